"""The Keras networks and their training loop: NumPy in, NumPy out."""

import os

# TensorFlow's start-up notices read like errors on a machine without a GPU.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN gains nothing on operations this small, and announces itself at any log level.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

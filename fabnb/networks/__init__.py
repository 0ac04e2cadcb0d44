"""The Keras networks and their training loop: NumPy in, NumPy out."""

import os

# TensorFlow's start-up notices read like errors on a machine without a GPU.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

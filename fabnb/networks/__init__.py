"""The Keras networks and their training loop: NumPy in, NumPy out."""

import os
from typing import Any


def keras_model(architecture: str, **shape: Any) -> Any:
    """An untrained Keras model. `shape` gives the other fields of its `Spec`."""
    from fabnb.networks.catalog import Spec, build

    return build(Spec(architecture, **shape))


def dedicate_process() -> None:
    """Sets TensorFlow up for these networks, before it loads. Its settings hold for the whole
    process and its children, so only fabnb's own commands and stages call this."""
    settings = {
        # Start-up notices read like errors on a machine without a GPU.
        "TF_CPP_MIN_LOG_LEVEL": "3",
        # oneDNN gains nothing on operations this small, and announces itself at any log level.
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "TF_DETERMINISTIC_OPS": "1",
        # Jobs take a core each, and splitting small operations as well only makes threads wait.
        "TF_NUM_INTRAOP_THREADS": str(max(1, (os.cpu_count() or 1) // 4)),
    }
    for name, value in settings.items():
        os.environ.setdefault(name, value)

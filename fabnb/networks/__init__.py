"""The Keras networks and their training loop: NumPy in, NumPy out."""

import os
from typing import Any


def keras_model(architecture: str, **shape: Any) -> Any:
    """Make an untrained network as a Keras model.

    Use it to train a network with Keras' own `fit`, or as a part of a larger model. It maps
    `[unit, token, feature]` values, or a pair of those and a `[unit, token]` mask, to a logit or
    a measurement for each target. The values must be scaled and have no gaps. The first call
    imports Keras, which takes a few seconds.

    Parameters
    ----------
    architecture : str
        `conformer`, `hn_transformer`, or one of the rivals that `fabnb.training.Spec` lists.
    **shape
        The other fields of `fabnb.training.Spec`. `tokens`, `features` and `binary` are required.

    Returns
    -------
    keras.Model
        The network. `keras.utils.set_random_seed` controls its initial weights.

    Examples
    --------
    Five wafers of four steps and three sensors, with a pass/fail and a measured target:

    >>> model = fabnb.keras_model("conformer", tokens=4, features=3, binary=[True, False])
    >>> tuple(model(np.zeros((5, 4, 3), "float32")).shape)
    (5, 2)
    """
    from fabnb.networks.architectures.catalog import build
    from fabnb.networks.spec import Architecture, Spec

    return build(Spec(Architecture.named(architecture), **shape))


def dedicate_process() -> None:
    """Set TensorFlow up to train these networks quickly and repeatably.

    The settings are environment variables, so they hold for the whole process and its children,
    and must be made before TensorFlow loads. Those that are already set are left as they are.
    fabnb's own commands and stages call this. Importing fabnb or fitting an estimator does not.

    Examples
    --------
    >>> import os
    >>> fabnb.dedicate_process()
    >>> "TF_DETERMINISTIC_OPS" in os.environ
    True
    """
    cores = os.cpu_count() or 1
    settings = {
        # Start-up notices read like errors on a machine without a GPU.
        "TF_CPP_MIN_LOG_LEVEL": "3",
        # oneDNN gains nothing on operations this small, and announces itself at any log level.
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "TF_DETERMINISTIC_OPS": "1",
        # Jobs take a core each, and splitting small operations as well only makes threads wait.
        "TF_NUM_INTRAOP_THREADS": str(max(1, cores // 4)),
    }
    for name, value in settings.items():
        os.environ.setdefault(name, value)

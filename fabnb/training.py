"""The loop that trains every network, for arrays that are already scaled.

Most users want the estimators, which also prepare the data. Importing this module imports Keras.
It needs nothing else but NumPy and a backend.
"""

from fabnb.networks.inference import predict
from fabnb.networks.jobs import Epoch, Examples, Job, Schedule, Trained
from fabnb.networks.spec import Spec
from fabnb.networks.training import device, train

__all__ = [
    "Epoch",
    "Examples",
    "Job",
    "Schedule",
    "Spec",
    "Trained",
    "device",
    "predict",
    "train",
]

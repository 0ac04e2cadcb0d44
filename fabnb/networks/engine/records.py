"""What a compiled training step is given.

Both backends can trace through named tuples. When jobs train together, each array but the noise
has one more axis in front, for the job.
"""

from typing import NamedTuple

from fabnb.networks.backend.tracing import Tensor

# A stage of training is this one, on labels, or a stage of pretraining, which count from 0.
SUPERVISED = -1


class Packed(NamedTuple):
    """A network's weights as two flat vectors."""

    parameters: Tensor  # What Adam trains.
    statistics: Tensor  # BatchNorm's means, variances and frozen flags, and alpha.


class State(NamedTuple):
    """What a step changes."""

    weights: Packed
    momentum: Tensor
    velocity: Tensor


class Rules(NamedTuple):
    """What a job lets change, and its penalties, as vectors that line up with `Packed`'s."""

    free_parameters: Tensor  # One where a value is not frozen.
    free_statistics: Tensor
    # The gradient of the L2 penalty plus the anchor's is `stiffness * parameters - pull`.
    stiffness: Tensor
    pull: Tensor


class Batch(NamedTuple):
    values: Tensor
    mask: Tensor
    targets: Tensor  # With zeros where a label is missing.
    shares: Tensor  # Each label's weight in the loss.


class Controls(NamedTuple):
    """The numbers that change from step to step. They reach the device as one vector."""

    learning_rate: Tensor  # With Adam's bias correction.
    active: Tensor  # One, or zero for a step that must leave the job as it was.
    statistics_pace: Tensor  # Multiplies the move that BatchNorm makes in its statistics.
    noise_start: Tensor  # Where in the pools of noise this step begins to read.

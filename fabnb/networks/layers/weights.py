"""Weights that know their role and how they are first drawn.

NumPy draws them, so that a seed means the same on every backend.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import keras
import numpy as np

type Shape = tuple[int, ...]
type Draw = Callable[[Any, Shape], np.ndarray]  # From a random generator and a shape.


def zeros(rng: Any, shape: Shape) -> np.ndarray:
    return np.zeros(shape)


def ones(rng: Any, shape: Shape) -> np.ndarray:
    return np.ones(shape)


def glorot_uniform(rng: Any, shape: Shape) -> np.ndarray:
    limit = np.sqrt(6 / sum(shape))
    return rng.uniform(-limit, limit, shape)


def normal(spread: float) -> Draw:
    return lambda rng, shape: rng.normal(0, spread, shape)


class Role(Enum):
    KERNEL = auto()  # Trained, under the L2 penalty.
    PARAMETER = auto()  # Trained, without a penalty.
    STATISTIC = auto()  # Set from the data, and not by a gradient.
    FROZEN_FLAG = auto()  # One while a job keeps a layer frozen. It is no part of a trained model.


class Weight(keras.Variable):
    """A variable whose name, such as `block_0.glu.kernel`, is unique in its network.

    Its first value comes from NumPy's global state, which `keras.utils.set_random_seed` controls.
    The training engine draws it again for each job.
    """

    def __init__(
        self, name: str, shape: Shape, draw: Draw = zeros, role: Role = Role.PARAMETER
    ) -> None:
        value = draw(np.random, shape).astype("float32")
        super().__init__(value, trainable=role in (Role.KERNEL, Role.PARAMETER), name=name)
        self.draw = draw
        self.role = role

"""Randomness for training steps, read from fixed pools.

Drawing random numbers inside a step is slow, and differs between the backends. So each use reads
a window of a pool that was drawn once, and each step starts its windows at a random place.
"""

from typing import NamedTuple

import numpy as np
from keras import ops

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.spec import Spec

NOISE_STARTS = 2**16  # The places at which a step may start.
WINDOW_STRIDE = 1009  # From one window of a step to the next. A prime lines up with no width.


class Noise(NamedTuple):
    uniform: Tensor
    dropout: Tensor  # Multipliers: zero, or one over the chance of being kept.


def noise_pools(spec: Spec, rows: int) -> Noise:
    """Pools that are long enough for any architecture on a batch of `rows`."""
    # A layer is as wide as all its tokens, or as four in the networks over whole rows.
    longest_window = rows * max(spec.tokens, 4) * spec.width
    most_windows = 6 * spec.blocks + 4
    size = NOISE_STARTS + WINDOW_STRIDE * most_windows + longest_window
    uniform = np.random.default_rng(0).random(size, "float32")
    is_kept = uniform >= spec.dropout
    return Noise(uniform, is_kept / np.float32(1 - spec.dropout))


class NoiseReader:
    """Hands out the windows of one step, one after another."""

    def __init__(self, noise: Noise, start: Tensor, dropout_rate: float) -> None:
        self._noise = noise
        self._start = ops.cast(start, "int32")
        self._dropout_rate = dropout_rate
        self._windows_read = 0

    def uniform_like(self, x: Tensor) -> Tensor:
        return self._next_window(self._noise.uniform, x)

    def dropout(self, x: Tensor) -> Tensor:
        if not self._dropout_rate:
            return x
        return x * self._next_window(self._noise.dropout, x)

    def _next_window(self, pool: Tensor, like: Tensor) -> Tensor:
        start = self._start + WINDOW_STRIDE * self._windows_read
        self._windows_read += 1
        columns = like.shape[1]
        size = ops.shape(like)[0] * columns
        return ops.reshape(ops.slice(pool, [start], [size]), (-1, columns))

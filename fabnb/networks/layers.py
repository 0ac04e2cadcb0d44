"""Dense and normalisation layers.

Activations are `[rows * tokens, width]` throughout, so that a dense layer is one plain matrix
product.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any
Drop = Callable[[Tensor], Tensor]

EPSILON = 1e-3
STATISTICS_RATE = 0.1
# Ends the name of a weight that belongs to a training run, not to the trained model.
FROZEN_FLAG = ".frozen"


@dataclass
class Stream:
    """What the layers that work on the same tokens share in one forward pass."""

    mask: Tensor  # [rows, tokens]: one where a token is present, and otherwise zero.
    drop: Drop = lambda x: x
    training: bool = False
    alpha: Tensor = None  # BatchNorm's share in `HybridNorm`.

    @cached_property
    def present(self) -> Tensor:
        """The mask as a column beside the activations."""
        return ops.reshape(self.mask, (-1, 1))

    def blank(self, values: Tensor) -> Tensor:
        return values * ops.expand_dims(self.mask, -1)

    def pool(self, x: Tensor) -> Tensor:
        """The mean of each row's present tokens, `[rows, width]`; a row with none gives zeros."""
        shares = self.mask / ops.maximum(ops.sum(self.mask, 1, keepdims=True), 1.0)
        by_row = ops.reshape(x, (-1, self.mask.shape[1], x.shape[1]))
        return ops.sum(by_row * ops.expand_dims(shares, -1), 1)

    def repeat(self, tokens: Tensor) -> Tensor:
        """The same learned `[tokens, width]` for each row."""
        return ops.reshape(ops.zeros_like(self.mask[:, :1, None]) + tokens, (-1, tokens.shape[1]))


def initial_value(name: str, shape: tuple[int, ...], rng: Any) -> np.ndarray:
    """Draws a weight by its name. NumPy does it, so a seed means the same on every backend."""
    kind = name.rpartition(".")[2]
    if kind == "kernel" and not name.startswith("adapter."):
        limit = np.sqrt(6 / sum(shape))
        value = rng.uniform(-limit, limit, shape)
    elif kind in ("slope", "identity", "steps"):
        value = rng.normal(0, {"slope": 1.0, "identity": 0.5, "steps": 0.02}[kind], shape)
    else:
        value = np.full(shape, kind in ("scale", "variance"))
    return value.astype("float32")


def weight(name: str, *shape: int, trainable: bool = True) -> keras.Variable:
    """Drawn from NumPy's global state, which `keras.utils.set_random_seed` controls."""
    return keras.Variable(initial_value(name, shape, np.random), trainable=trainable, name=name)


class SizedLayer(keras.layers.Layer):
    """A layer that is given its sizes, so its weights exist, fully named, once it is made."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.built = True


class Dense(SizedLayer):
    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        super().__init__(name)
        self.kernel = weight(f"{name}.kernel", inputs, outputs)
        self.bias = weight(f"{name}.bias", outputs)

    def call(self, x: Tensor) -> Tensor:
        return x @ self.kernel.value + self.bias.value


class LayerNorm(SizedLayer):
    def __init__(self, name: str, width: int) -> None:
        super().__init__(name)
        self.scale = weight(f"{name}.scale", width)
        self.offset = weight(f"{name}.offset", width)

    def standardise(self, x: Tensor, stream: Stream) -> Tensor:
        centred = x - ops.mean(x, -1, keepdims=True)
        return centred * ops.rsqrt(ops.mean(ops.square(centred), -1, keepdims=True) + EPSILON)

    def call(self, x: Tensor, stream: Stream) -> Tensor:
        return self.standardise(x, stream) * self.scale.value + self.offset.value


class BatchNorm(LayerNorm):
    """Batch normalisation over the tokens that are present."""

    def __init__(self, name: str, width: int) -> None:
        super().__init__(name, width)
        self.mean = weight(f"{name}.mean", width, trainable=False)
        self.variance = weight(f"{name}.variance", width, trainable=False)
        # A weight rather than a flag, so that frozen and free jobs share one compiled step.
        self.frozen = weight(name + FROZEN_FLAG, trainable=False)

    def standardise(self, x: Tensor, stream: Stream) -> Tensor:
        mean, variance = self.mean.value, self.variance.value
        if not stream.training or not self.trainable:
            return (x - mean) * ops.rsqrt(variance + EPSILON)
        count = ops.sum(stream.present)
        shares = ops.reshape(stream.present / ops.maximum(count, 1.0), (1, -1))
        live = (1.0 - self.frozen.value) * ops.minimum(count, 1.0)
        mean_shift = live * (ops.reshape(shares @ x, (-1,)) - mean)
        centred = x - (mean + mean_shift)
        variance_shift = live * (ops.reshape(shares @ ops.square(centred), (-1,)) - variance)
        scaled = centred * ops.rsqrt(variance + variance_shift + EPSILON)
        self.mean.assign(mean + STATISTICS_RATE * mean_shift)
        self.variance.assign(variance + STATISTICS_RATE * variance_shift)
        return scaled


class HybridNorm(BatchNorm):
    """`alpha * BatchNorm + (1 - alpha) * LayerNorm`, with one scale and offset for both."""

    def call(self, x: Tensor, stream: Stream) -> Tensor:
        by_batch = BatchNorm.standardise(self, x, stream) * (stream.alpha * self.scale.value)
        by_layer = LayerNorm.standardise(self, x, stream) * ((1 - stream.alpha) * self.scale.value)
        return by_batch + by_layer + self.offset.value


NORMS = {"layer": LayerNorm, "batch": BatchNorm, "hybrid": HybridNorm, "learned": HybridNorm}

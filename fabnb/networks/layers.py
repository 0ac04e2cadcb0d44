"""Dense and normalisation layers.

Activations are `[rows * tokens, width]` throughout, so that a dense layer is one plain matrix
product. `present` is the matching `[rows * tokens, 1]` column of ones and zeros.
"""

from collections.abc import Callable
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


def initial_value(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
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


class SizedLayer(keras.layers.Layer):
    """A layer that is given its sizes, so its weights exist, fully named, once it is made."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.built = True

    def weight(self, kind: str, *shape: int, trainable: bool = True) -> keras.Variable:
        name = f"{self.name}.{kind}"
        # Seeded from the global state, which `keras.utils.set_random_seed` controls.
        value = initial_value(name, shape, np.random.default_rng(np.random.randint(2**31 - 1)))
        return self.add_weight(shape, lambda *_, **__: value, trainable=trainable, name=name)


class Dense(SizedLayer):
    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        super().__init__(name)
        self.kernel = self.weight("kernel", inputs, outputs)
        self.bias = self.weight("bias", outputs)

    def call(self, x: Tensor) -> Tensor:
        return x @ self.kernel.value + self.bias.value


class FeedForward(SizedLayer):
    def __init__(self, name: str, width: int) -> None:
        super().__init__(name)
        self.expand = Dense(f"{name}.expand", width, 2 * width)
        self.contract = Dense(f"{name}.contract", 2 * width, width)

    def call(self, x: Tensor) -> Tensor:
        return self.contract(ops.relu(self.expand(x)))


class FeatureTokens(SizedLayer):
    """Gives each token its own linear map and its own learned identity."""

    def __init__(self, name: str, tokens: int, features: int, width: int) -> None:
        super().__init__(name)
        self.slope = self.weight("slope", tokens, features, width)
        self.identity = self.weight("identity", tokens, width)

    def call(self, values: Tensor) -> Tensor:
        tokens = ops.sum(ops.expand_dims(values, -1) * self.slope.value, 2) + self.identity.value
        return ops.reshape(tokens, (-1, self.identity.shape[1]))


class LayerNorm(SizedLayer):
    def __init__(self, name: str, width: int) -> None:
        super().__init__(name)
        self.scale = self.weight("scale", width)
        self.offset = self.weight("offset", width)

    def call(self, x: Tensor) -> Tensor:
        return _standardise_tokens(x) * self.scale.value + self.offset.value


class BatchNorm(LayerNorm):
    """Batch normalisation over the tokens that are present."""

    def __init__(self, name: str, width: int) -> None:
        super().__init__(name, width)
        self.mean = self.weight("mean", width, trainable=False)
        self.variance = self.weight("variance", width, trainable=False)
        # A weight rather than a flag, so that frozen and free jobs share one compiled step.
        self.frozen = self.weight("frozen", trainable=False)

    def standardise(self, x: Tensor, present: Tensor, training: bool) -> Tensor:
        mean, variance = self.mean.value, self.variance.value
        if not training or not self.trainable:
            return (x - mean) * ops.rsqrt(variance + EPSILON)
        count = ops.sum(present)
        shares = ops.reshape(present / ops.maximum(count, 1.0), (1, -1))
        live = (1.0 - self.frozen.value) * ops.minimum(count, 1.0)
        mean_shift = live * (ops.reshape(shares @ x, (-1,)) - mean)
        centred = x - (mean + mean_shift)
        variance_shift = live * (ops.reshape(shares @ ops.square(centred), (-1,)) - variance)
        scaled = centred * ops.rsqrt(variance + variance_shift + EPSILON)
        self.mean.assign(mean + STATISTICS_RATE * mean_shift)
        self.variance.assign(variance + STATISTICS_RATE * variance_shift)
        return scaled

    def call(self, x: Tensor, present: Tensor, training: bool = False) -> Tensor:  # type: ignore[override]
        return self.standardise(x, present, training) * self.scale.value + self.offset.value


class HybridNorm(BatchNorm):
    """`alpha * BatchNorm + (1 - alpha) * LayerNorm`, with one scale and offset for both."""

    def call(self, x: Tensor, present: Tensor, alpha: Tensor, training: bool = False) -> Tensor:  # type: ignore[override]
        by_batch = self.standardise(x, present, training) * (alpha * self.scale.value)
        by_layer = _standardise_tokens(x) * ((1.0 - alpha) * self.scale.value)
        return by_batch + by_layer + self.offset.value


def _standardise_tokens(x: Tensor) -> Tensor:
    centred = x - ops.mean(x, -1, keepdims=True)
    return centred * ops.rsqrt(ops.mean(ops.square(centred), -1, keepdims=True) + EPSILON)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """Pools each row's present tokens to `[rows, width]`; a row with none gives zeros."""
    shares = mask / ops.maximum(ops.sum(mask, 1, keepdims=True), 1.0)
    return ops.sum(ops.reshape(x, (-1, mask.shape[1], x.shape[1])) * ops.expand_dims(shares, -1), 1)


def repeat_per_row(tokens: Tensor, mask: Tensor) -> Tensor:
    """The same learned `[tokens, width]` for each row of `mask`."""
    return ops.reshape(ops.zeros_like(mask[:, :1, None]) + tokens, (-1, tokens.shape[1]))

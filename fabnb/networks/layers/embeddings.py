"""Layers that turn `[rows, tokens, features]` values into activations."""

from typing import Any

from keras import ops

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.base import InputShape, Layer
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.layers.weights import Role, Weight, glorot_uniform, normal

IDENTITY_SPREAD = 0.5  # Of the first values of a learned token.


class StepEmbedding(Layer):
    """A sigmoid dense layer over a step's sensors, plus a learned vector that names the step."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width

    def build(self, input_shape: InputShape) -> None:
        _, self.tokens, self.features = input_shape
        kernel_shape = (self.features, self.width)
        self.kernel = Weight(self.part("kernel"), kernel_shape, glorot_uniform, Role.KERNEL)
        self.bias = Weight(self.part("bias"), (self.width,))
        self.steps = Weight(self.part("steps"), (self.tokens, self.width), normal(0.02))

    def call(self, values: Tensor, context: TokenContext) -> Tensor:
        linear = ops.reshape(values, (-1, self.features)) @ self.kernel.value + self.bias.value
        # Masked here, where a token is narrow, rather than among the sensors.
        x = ops.sigmoid(ops.where(context.present > 0, linear, 0.0))
        x = ops.reshape(x, (-1, self.tokens, self.width)) + self.steps.value
        return ops.reshape(x, (-1, self.width))


class FeatureEmbedding(Layer):
    """Gives each token a linear map of its own, plus a learned vector that names the token."""

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width

    def build(self, input_shape: InputShape) -> None:
        _, tokens, features = input_shape
        self.slope = Weight(self.part("slope"), (tokens, features, self.width), normal(1.0))
        self.identity = Weight(self.part("identity"), (tokens, self.width), normal(IDENTITY_SPREAD))

    def call(self, values: Tensor, context: TokenContext) -> Tensor:
        values = context.masked(values)
        linear = ops.sum(ops.expand_dims(values, -1) * self.slope.value, 2)
        return ops.reshape(linear + self.identity.value, (-1, self.width))

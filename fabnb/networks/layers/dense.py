"""The dense layer."""

from typing import Any

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.base import InputShape, Layer
from fabnb.networks.layers.weights import Role, Weight, glorot_uniform, zeros


class Dense(Layer):
    """`x @ kernel + bias`. With `start_at_zero`, its output is zero until it is trained."""

    def __init__(self, units: int, start_at_zero: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.start_at_zero = start_at_zero

    def build(self, input_shape: InputShape) -> None:
        draw = zeros if self.start_at_zero else glorot_uniform
        self.kernel = Weight(self.part("kernel"), (input_shape[-1], self.units), draw, Role.KERNEL)
        self.bias = Weight(self.part("bias"), (self.units,))

    def call(self, x: Tensor) -> Tensor:
        return x @ self.kernel.value + self.bias.value

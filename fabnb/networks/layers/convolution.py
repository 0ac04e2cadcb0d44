"""The ConFormer's convolution over steps, and the block around it."""

from typing import Any

import numpy as np
from keras import ops

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.base import InputShape, Layer, built
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.layers.dense import Dense
from fabnb.networks.layers.normalization import BatchNorm
from fabnb.networks.layers.weights import Role, Weight, glorot_uniform

TAPS = 3  # The step before, the step itself, and the step after.
# Up to this many steps, one product with a banded matrix is faster than a convolution routine.
MOST_BANDED_STEPS = 6


class Convolution(Layer):
    """Mixes each step with its two neighbours. It has no bias, which BatchNorm would cancel."""

    def __init__(self, tokens: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tokens = tokens

    def build(self, input_shape: InputShape) -> None:
        self.width = input_shape[-1]
        shape = (TAPS * self.width, self.width)
        self.kernel = Weight(self.part("kernel"), shape, glorot_uniform, Role.KERNEL)

    def call(self, x: Tensor) -> Tensor:
        if self.tokens <= MOST_BANDED_STEPS:
            band = self._banded_matrix()
            mixed = ops.reshape(x, (-1, self.tokens * self.width)) @ band
        else:
            kernel = ops.reshape(self.kernel.value, (TAPS, self.width, self.width))
            by_row = ops.reshape(x, (-1, self.tokens, self.width))
            mixed = ops.conv(by_row, kernel, padding="same")
        return ops.reshape(mixed, (-1, self.width))

    def _banded_matrix(self) -> Tensor:
        """The convolution as a square matrix over all the channels of all a row's steps."""
        # For each pair of an input step and an output step, a one under the tap that joins them.
        diagonals = [np.eye(self.tokens, k=offset, dtype="float32") for offset in (1, 0, -1)]
        taps = ops.convert_to_tensor(np.stack(diagonals, -1).reshape(-1, TAPS, 1))
        kernels = ops.sum(taps * ops.reshape(self.kernel.value, (TAPS, -1)), 1)
        by_pair = ops.reshape(kernels, (self.tokens, self.tokens, self.width, self.width))
        return ops.reshape(ops.transpose(by_pair, (0, 2, 1, 3)), (self.tokens * self.width, -1))


class ConvolutionBlock(Layer):
    """A gated linear unit, convolution, BatchNorm, Swish and a dense layer."""

    def __init__(self, tokens: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tokens = tokens

    def build(self, input_shape: InputShape) -> None:
        width = input_shape[-1]
        self.glu = built(Dense(2 * width, name=self.part("glu")), width)
        self.convolution = built(Convolution(self.tokens, name=self.part("convolution")), width)
        self.norm = built(BatchNorm(name=self.part("norm")), width)
        self.dense = built(Dense(width, name=self.part("dense")), width)

    def call(self, x: Tensor, context: TokenContext) -> Tensor:
        signal, gate = ops.split(self.glu(x), 2, 1)
        # An absent step must give its neighbours nothing.
        x = signal * ops.sigmoid(gate) * context.present
        x = self.convolution(x)
        x = self.norm(x, context=context)
        return self.dense(x * ops.sigmoid(x))

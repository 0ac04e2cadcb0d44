"""The ConFormer: embedding, self-attention, convolution blocks, pooling."""

import numpy as np
from keras import ops

from fabnb.networks.attention import Attention, blocking
from fabnb.networks.layers import BatchNorm, Dense, SizedLayer, Stream, Tensor, weight
from fabnb.networks.network import Network
from fabnb.networks.spec import Spec

# Up to here, one product with a banded matrix is faster than a convolution routine.
MOST_BANDED_STEPS = 6


class StepEmbedding(Dense):
    """A sigmoid dense layer over a step's sensors, plus a vector that names the step."""

    def __init__(self, name: str, spec: Spec) -> None:
        super().__init__(name, spec.features, spec.width)
        self.steps = weight(f"{name}.steps", spec.tokens, spec.width)

    def call(self, values: Tensor, present: Tensor) -> Tensor:  # type: ignore[override]
        linear = super().call(ops.reshape(values, (-1, self.kernel.shape[0])))
        # Masked here, where a token is narrow, rather than among the sensors.
        x = ops.sigmoid(ops.where(present > 0, linear, 0.0))
        x = ops.reshape(x, (-1, *self.steps.shape)) + self.steps.value
        return ops.reshape(x, (-1, self.steps.shape[1]))


class Convolution(SizedLayer):
    """Mixes each step with its two neighbours. It has no bias, which BatchNorm would cancel."""

    def __init__(self, name: str, tokens: int, width: int) -> None:
        super().__init__(name)
        self.tokens, self.width = tokens, width
        self.kernel = weight(f"{name}.kernel", 3 * width, width)

    def call(self, x: Tensor) -> Tensor:
        tokens, width = self.tokens, self.width
        if tokens > MOST_BANDED_STEPS:
            kernel = ops.reshape(self.kernel.value, (3, width, width))
            x = ops.conv(ops.reshape(x, (-1, tokens, width)), kernel, padding="same")
            return ops.reshape(x, (-1, width))
        taps = np.stack([np.eye(tokens, k=k, dtype="float32").ravel() for k in (1, 0, -1)], 1)
        band = ops.sum(
            ops.convert_to_tensor(taps[..., None]) * ops.reshape(self.kernel.value, (3, -1)), 1
        )
        band = ops.transpose(ops.reshape(band, (tokens, tokens, width, width)), (0, 2, 1, 3))
        x = ops.reshape(x, (-1, tokens * width)) @ ops.reshape(band, (tokens * width, -1))
        return ops.reshape(x, (-1, width))


class ConvolutionBlock(SizedLayer):
    """GLU, convolution, BatchNorm, Swish and a dense layer."""

    def __init__(self, name: str, spec: Spec) -> None:
        super().__init__(name)
        self.glu = Dense(f"{name}.glu", spec.width, 2 * spec.width)
        self.convolution = Convolution(f"{name}.convolution", spec.tokens, spec.width)
        self.norm = BatchNorm(f"{name}.norm", spec.width)
        self.dense = Dense(f"{name}.dense", spec.width, spec.width)

    def call(self, x: Tensor, stream: Stream) -> Tensor:
        signal, gate = ops.split(self.glu(x), 2, 1)
        x = self.norm(self.convolution(signal * ops.sigmoid(gate) * stream.present), stream=stream)
        return self.dense(x * ops.sigmoid(x))


class ConFormer(Network):
    def assemble(self, spec: Spec) -> int:
        self.embedding = StepEmbedding("embedding", spec)
        self.attention = Attention("attention", spec, spec.tokens, spec.tokens, spec.tokens)
        self.blocks = [ConvolutionBlock(f"block_{i}", spec) for i in range(spec.blocks)]
        return spec.width

    def summarise(self, values: Tensor, stream: Stream) -> Tensor:
        x = self.embedding(values, stream.present)
        x = x + stream.drop(self.attention(x, blocking(stream.mask)))
        for block in self.blocks:
            x = x + stream.drop(block(x, stream=stream))
        return stream.pool(x)

"""The ConFormer: embedding, self-attention, convolution blocks, pooling."""

import keras
from keras import ops

from fabnb.networks.attention import Attention, blocking
from fabnb.networks.layers import BatchNorm, Dense, Drop, Part, Tensor, masked_mean
from fabnb.networks.network import Network
from fabnb.networks.spec import Spec


class StepEmbedding(Dense):
    """A sigmoid dense layer over a step's sensors, plus a vector that names the step."""

    def __init__(self, name: str, spec: Spec) -> None:
        super().__init__(name, spec.features, spec.width)
        self.steps = self.weight("steps", spec.tokens, spec.width)

    def call(self, values: Tensor, present: Tensor) -> Tensor:  # type: ignore[override]
        linear = super().call(ops.reshape(values, (-1, self.kernel.shape[0])))
        # Masked here, where a token is narrow, rather than among the sensors.
        x = ops.sigmoid(ops.where(present > 0, linear, 0.0))
        x = ops.reshape(x, (-1, *self.steps.shape)) + self.steps.value
        return ops.reshape(x, (-1, self.steps.shape[1]))


class ConvolutionBlock(Part):
    """GLU, a convolution of three steps, BatchNorm, Swish and a dense layer."""

    def __init__(self, name: str, spec: Spec) -> None:
        super().__init__(name)
        self.tokens, self.width = spec.tokens, spec.width
        self.glu = Dense(f"{name}.glu", spec.width, 2 * spec.width)
        # No bias: BatchNorm would cancel it.
        self.convolution = self.weight("convolution.kernel", 3 * spec.width, spec.width)
        self.norm = BatchNorm(f"{name}.norm", spec.width)
        self.dense = Dense(f"{name}.dense", spec.width, spec.width)

    def call(self, x: Tensor, present: Tensor, training: bool = False) -> Tensor:
        signal, gate = ops.split(self.glu(x), 2, 1)
        x = ops.reshape(signal * ops.sigmoid(gate) * present, (-1, self.tokens, self.width))
        padded = ops.pad(x, ((0, 0), (1, 1), (0, 0)))
        windows = ops.concatenate([padded[:, :-2], x, padded[:, 2:]], 2)
        x = ops.reshape(windows, (-1, 3 * self.width)) @ self.convolution.value
        return self.dense(ops.silu(self.norm(x, present, training=training)))


@keras.saving.register_keras_serializable("fabnb")
class ConFormer(Network):
    def assemble(self, spec: Spec) -> int:
        self.embedding = StepEmbedding("embedding", spec)
        self.attention = Attention("attention", spec.width, spec.heads, spec.tokens, spec.tokens)
        self.blocks = [ConvolutionBlock(f"block_{i}", spec) for i in range(spec.blocks)]
        return spec.width

    def summarise(self, values: Tensor, mask: Tensor, drop: Drop, training: bool) -> Tensor:
        present = ops.reshape(mask, (-1, 1))
        x = self.embedding(values, present)
        x = x + drop(self.attention(x, blocking(ops.expand_dims(mask, 1))))
        for block in self.blocks:
            x = x + drop(block(x, present, training=training))
        return masked_mean(x, mask)

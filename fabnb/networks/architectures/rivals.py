"""The networks that the HN Sparse Transformer is compared with, other than Transformers."""

from itertools import pairwise

from keras import ops

from fabnb.networks.architectures.network import Network
from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.attention import attention_bias
from fabnb.networks.layers.base import built
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.layers.dense import Dense
from fabnb.networks.layers.embeddings import FeatureEmbedding
from fabnb.networks.layers.transformer_blocks import EncoderBlock
from fabnb.networks.spec import Spec

WIDENING = 4  # A hidden layer over a whole row is this many times as wide as a token.


def _flatten(values: Tensor, context: TokenContext) -> Tensor:
    _, tokens, features = values.shape
    return ops.reshape(context.masked(values), (-1, tokens * features))


def _dense_stack(name: str, sizes: list[int]) -> list[Dense]:
    """Layers that lead from each size to the next."""
    return [
        built(Dense(outputs, name=f"{name}_{i}"), inputs)
        for i, (inputs, outputs) in enumerate(pairwise(sizes))
    ]


def _squared_error(guess: Tensor, values: Tensor, context: TokenContext) -> Tensor:
    """Each row's mean, to which absent tokens add nothing."""
    guess = ops.reshape(guess, (-1, *values.shape[1:]))
    return ops.mean(ops.square(context.masked(guess - values)), (1, 2))


class DeepNetwork(Network):
    """Rectified dense layers over the whole row."""

    def assemble(self, spec: Spec) -> int:
        hidden_sizes = [WIDENING * spec.width] * (spec.blocks + 1)
        self.deep = _dense_stack("deep", [spec.tokens * spec.features, *hidden_sizes])
        return hidden_sizes[-1]

    def summarise(self, values: Tensor, context: TokenContext) -> Tensor:
        x = _flatten(values, context)
        for layer in self.deep:
            x = context.dropout(ops.relu(layer(x)))
        return x


class DeepAndCross(DeepNetwork):
    """Beside the deep network, cross layers that each raise the polynomial degree by one."""

    def assemble(self, spec: Spec) -> int:
        inputs = spec.tokens * spec.features
        self.cross = _dense_stack("cross", [inputs] * (spec.blocks + 2))
        return inputs + super().assemble(spec)

    def summarise(self, values: Tensor, context: TokenContext) -> Tensor:
        inputs = _flatten(values, context)
        crossed = inputs
        for layer in self.cross:
            crossed = inputs * layer(crossed) + crossed
        deep = super().summarise(values, context)
        return ops.concatenate([crossed, deep], 1)


class Autoencoder(Network):
    """Learns to rebuild its input through a bottleneck. The head then reads the code."""

    pretraining_stages = 1

    def sizes(self, spec: Spec) -> list[int]:
        """The widths from the input to the code."""
        inputs = spec.tokens * spec.features
        code = max(2, min(spec.width, 3 * inputs // 4))
        return [inputs, WIDENING * spec.width, code]

    def assemble(self, spec: Spec) -> int:
        sizes = self.sizes(spec)
        self.encoder = _dense_stack("encoder", sizes)
        # Each decoder undoes the encoder of the same number.
        self.decoder = [
            built(Dense(inputs, name=f"decoder_{i}"), outputs)
            for i, (inputs, outputs) in enumerate(pairwise(sizes))
        ]
        return sizes[-1]

    def encode(self, x: Tensor, layer: Dense, context: TokenContext) -> Tensor:
        if layer is self.encoder[-1]:
            return layer(x)  # A rectifier or dropout would silence part of a narrow code.
        return context.dropout(ops.relu(layer(x)))

    def summarise(self, values: Tensor, context: TokenContext) -> Tensor:
        x = _flatten(values, context)
        for layer in self.encoder:
            x = self.encode(x, layer, context)
        return x

    def pretraining_loss(
        self, values: Tensor, context: TokenContext, stage: int, noise: Tensor
    ) -> Tensor:
        code = self.summarise(values, context)
        hidden = ops.relu(self.decoder[1](code))
        return _squared_error(self.decoder[0](hidden), values, context)


class StackedAutoencoder(Autoencoder):
    """Each layer in turn learns to rebuild the output of the fixed layers below it."""

    pretraining_stages = 3

    def sizes(self, spec: Spec) -> list[int]:
        inputs, hidden, code = super().sizes(spec)
        return [inputs, hidden, hidden // 2, code]

    def pretraining_loss(
        self, values: Tensor, context: TokenContext, stage: int, noise: Tensor
    ) -> Tensor:
        below = _flatten(values, context)
        for layer in self.encoder[:stage]:
            below = ops.stop_gradient(ops.relu(layer(below)))
        code = self.encode(below, self.encoder[stage], context)
        rebuilt = self.decoder[stage](code)
        if stage == 0:
            return _squared_error(rebuilt, values, context)
        return ops.mean(ops.square(rebuilt - below), 1)


class XLNet(Network):
    """Two-stream attention, pretrained to predict each feature from those before it in a
    random order. Labels then train the content stream alone."""

    pretraining_stages = 1

    def assemble(self, spec: Spec) -> int:
        embedding = FeatureEmbedding(spec.width, name="embedding")
        encoder = [
            EncoderBlock(spec.heads, spec.tokens, name=f"encoder_{i}") for i in range(spec.blocks)
        ]
        self.embedding = built(embedding, spec.tokens, spec.features)
        self.encoder = [built(block, spec.width) for block in encoder]
        self.readout = built(Dense(spec.features, name="readout"), spec.width)
        return spec.width

    def summarise(self, values: Tensor, context: TokenContext) -> Tensor:
        content = self.embedding(values, context=context)
        bias = attention_bias(context.mask)
        for block in self.encoder:
            content = block(content, bias, context=context)
        return context.pool(content)

    def guess(self, values: Tensor, context: TokenContext, order: Tensor) -> Tensor:
        """Predicts each token from those that are earlier in `order`, or as zero if none is."""
        lead = ops.expand_dims(order, 2) - ops.expand_dims(order, 1)
        earlier = ops.cast(lead > 0, "float32")
        query_bias = attention_bias(context.mask, earlier)
        content_bias = attention_bias(context.mask, ops.cast(lead >= 0, "float32"))

        content = self.embedding(values, context=context)
        query = context.repeat(self.embedding.identity.value)
        for block in self.encoder:
            query = block(query, query_bias, content, context=context)
            if block is not self.encoder[-1]:
                content = block(content, content_bias, context=context)

        guess = ops.reshape(self.readout(query), (-1, *values.shape[1:]))
        has_earlier = ops.max(ops.expand_dims(context.mask, 1) * earlier, 2, keepdims=True)
        return guess * has_earlier

    def pretraining_loss(
        self, values: Tensor, context: TokenContext, stage: int, noise: Tensor
    ) -> Tensor:
        return _squared_error(self.guess(values, context, order=noise), values, context)

"""The networks that the HN Sparse Transformer is compared with, other than Transformers."""

from itertools import pairwise

from keras import ops

from fabnb.networks.attention import blocking
from fabnb.networks.layers import Dense, Stream, Tensor
from fabnb.networks.network import Network
from fabnb.networks.spec import Spec
from fabnb.networks.transformer import EncoderBlock, FeatureTokens


def _flatten(values: Tensor, stream: Stream) -> Tensor:
    return ops.reshape(stream.blank(values), (-1, values.shape[1] * values.shape[2]))


def _stack(name: str, sizes: list[int]) -> list[Dense]:
    return [Dense(f"{name}_{i}", *pair) for i, pair in enumerate(pairwise(sizes))]


def _squared_error(guess: Tensor, values: Tensor, stream: Stream) -> Tensor:
    error = stream.blank(ops.reshape(guess, (-1, *values.shape[1:])) - values)
    return ops.mean(ops.square(error), (1, 2))


class DeepNetwork(Network):
    def assemble(self, spec: Spec) -> int:
        sizes = [spec.tokens * spec.features] + [4 * spec.width] * (spec.blocks + 1)
        self.deep = _stack("deep", sizes)
        return sizes[-1]

    def summarise(self, values: Tensor, stream: Stream) -> Tensor:
        x = _flatten(values, stream)
        for layer in self.deep:
            x = stream.drop(ops.relu(layer(x)))
        return x


class DeepAndCross(DeepNetwork):
    """Beside the deep network, cross layers that each raise the polynomial degree by one."""

    def assemble(self, spec: Spec) -> int:
        inputs = spec.tokens * spec.features
        self.cross = _stack("cross", [inputs] * (spec.blocks + 2))
        return super().assemble(spec) + inputs

    def summarise(self, values: Tensor, stream: Stream) -> Tensor:
        first = x = _flatten(values, stream)
        for layer in self.cross:
            x = first * layer(x) + x
        return ops.concatenate([x, super().summarise(values, stream)], 1)


class Autoencoder(Network):
    """Learns to rebuild its input through a bottleneck; the head then reads the code."""

    pretraining_stages = 1

    def sizes(self, spec: Spec) -> list[int]:
        inputs = spec.tokens * spec.features
        return [inputs, 4 * spec.width, max(2, min(spec.width, 3 * inputs // 4))]

    def assemble(self, spec: Spec) -> int:
        sizes = self.sizes(spec)
        self.encoder = _stack("encoder", sizes)
        self.decoder = [
            Dense(f"decoder_{i}", narrow, wide) for i, (wide, narrow) in enumerate(pairwise(sizes))
        ]
        return sizes[-1]

    def encode(self, x: Tensor, layer: Dense, stream: Stream) -> Tensor:
        # A rectifier or dropout would silence part of a code that is already narrow.
        return layer(x) if layer is self.encoder[-1] else stream.drop(ops.relu(layer(x)))

    def summarise(self, values: Tensor, stream: Stream) -> Tensor:
        x = _flatten(values, stream)
        for layer in self.encoder:
            x = self.encode(x, layer, stream)
        return x

    def pretext(self, values: Tensor, stream: Stream, stage: int, order: Tensor) -> Tensor:
        hidden = ops.relu(self.decoder[1](self.summarise(values, stream)))
        return _squared_error(self.decoder[0](hidden), values, stream)


class StackedAutoencoder(Autoencoder):
    """Each layer in turn learns to rebuild the output of the fixed layers below it."""

    pretraining_stages = 3

    def sizes(self, spec: Spec) -> list[int]:
        inputs, wide, code = super().sizes(spec)
        return [inputs, wide, 2 * spec.width, code]

    def pretext(self, values: Tensor, stream: Stream, stage: int, order: Tensor) -> Tensor:
        below = _flatten(values, stream)
        for layer in self.encoder[:stage]:
            below = ops.stop_gradient(ops.relu(layer(below)))
        rebuilt = self.decoder[stage](self.encode(below, self.encoder[stage], stream))
        if stage == 0:
            return _squared_error(rebuilt, values, stream)
        return ops.mean(ops.square(rebuilt - below), 1)


class XLNet(Network):
    """Two-stream attention, pretrained to predict each feature from those before it in a
    random order. Labels then train the content stream alone."""

    pretraining_stages = 1

    def assemble(self, spec: Spec) -> int:
        self.embedding = FeatureTokens("embedding", spec)
        self.encoder = [
            EncoderBlock(f"encoder_{i}", spec, spec.tokens, spec.tokens) for i in range(spec.blocks)
        ]
        self.readout = Dense("readout", spec.width, spec.features)
        return spec.width

    def summarise(self, values: Tensor, stream: Stream) -> Tensor:
        content, blocked = self.embedding(stream.blank(values)), blocking(stream.mask)
        for block in self.encoder:
            content = block(content, blocked, stream=stream)
        return stream.pool(content)

    def guess(self, values: Tensor, stream: Stream, order: Tensor) -> Tensor:
        """Predicts each token from earlier ones; zero for a token that has none."""
        lead = ops.expand_dims(order, 2) - ops.expand_dims(order, 1)
        earlier = ops.cast(lead > 0, "float32")
        for_query = blocking(stream.mask, earlier)
        for_content = blocking(stream.mask, ops.cast(lead >= 0, "float32"))
        content = self.embedding(stream.blank(values))
        query = stream.repeat(self.embedding.identity.value)
        for block in self.encoder:
            query = block(query, for_query, content, stream=stream)
            if block is not self.encoder[-1]:
                content = block(content, for_content, stream=stream)
        guess = ops.reshape(self.readout(query), (-1, *values.shape[1:]))
        return guess * ops.max(ops.expand_dims(stream.mask, 1) * earlier, 2, keepdims=True)

    def pretext(self, values: Tensor, stream: Stream, stage: int, order: Tensor) -> Tensor:
        return _squared_error(self.guess(values, stream, order), values, stream)

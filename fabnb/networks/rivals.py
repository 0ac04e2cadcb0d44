"""The networks that the HN Sparse Transformer is compared with, other than Transformers."""

from itertools import pairwise

import keras
from keras import ops

from fabnb.networks.attention import blocking
from fabnb.networks.layers import Dense, Drop, FeatureTokens, Tensor, masked_mean, repeat_per_row
from fabnb.networks.network import Network, blank_masked
from fabnb.networks.spec import Spec
from fabnb.networks.transformer import EncoderBlock, Stream


def _flatten(values: Tensor, mask: Tensor) -> Tensor:
    return ops.reshape(blank_masked(values, mask), (-1, values.shape[1] * values.shape[2]))


def _stack(name: str, sizes: list[int]) -> list[Dense]:
    return [Dense(f"{name}_{i}", *pair) for i, pair in enumerate(pairwise(sizes))]


def _squared_error(guess: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    error = blank_masked(ops.reshape(guess, (-1, *values.shape[1:])) - values, mask)
    return ops.mean(ops.square(error), (1, 2))


@keras.saving.register_keras_serializable("fabnb")
class DeepNetwork(Network):
    def assemble(self, spec: Spec) -> int:
        sizes = [spec.tokens * spec.features] + [4 * spec.width] * (spec.blocks + 1)
        self.deep = _stack("deep", sizes)
        return sizes[-1]

    def summarise(self, values: Tensor, mask: Tensor, drop: Drop, training: bool) -> Tensor:
        x = _flatten(values, mask)
        for layer in self.deep:
            x = drop(ops.relu(layer(x)))
        return x


@keras.saving.register_keras_serializable("fabnb")
class DeepAndCross(DeepNetwork):
    """Beside the deep network, cross layers that each raise the polynomial degree by one."""

    def assemble(self, spec: Spec) -> int:
        inputs = spec.tokens * spec.features
        self.cross = _stack("cross", [inputs] * (spec.blocks + 2))
        return super().assemble(spec) + inputs

    def summarise(self, values: Tensor, mask: Tensor, drop: Drop, training: bool) -> Tensor:
        first = x = _flatten(values, mask)
        for layer in self.cross:
            x = first * layer(x) + x
        return ops.concatenate([x, super().summarise(values, mask, drop, training)], 1)


@keras.saving.register_keras_serializable("fabnb")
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

    def encode(self, x: Tensor, depth: int, drop: Drop) -> Tensor:
        for layer in self.encoder[:depth]:
            x = layer(x)
            # A rectifier or dropout would silence part of a code that is already narrow.
            x = x if layer is self.encoder[-1] else drop(ops.relu(x))
        return x

    def summarise(self, values: Tensor, mask: Tensor, drop: Drop, training: bool) -> Tensor:
        return self.encode(_flatten(values, mask), len(self.encoder), drop)

    def pretext(
        self, values: Tensor, mask: Tensor, stage: int, drop: Drop, order: Tensor
    ) -> Tensor:
        hidden = ops.relu(self.decoder[1](self.summarise(values, mask, drop, True)))
        return _squared_error(self.decoder[0](hidden), values, mask)


@keras.saving.register_keras_serializable("fabnb")
class StackedAutoencoder(Autoencoder):
    """Each layer in turn learns to rebuild the output of the fixed layers below it."""

    pretraining_stages = 3

    def sizes(self, spec: Spec) -> list[int]:
        inputs, wide, code = super().sizes(spec)
        return [inputs, wide, 2 * spec.width, code]

    def pretext(
        self, values: Tensor, mask: Tensor, stage: int, drop: Drop, order: Tensor
    ) -> Tensor:
        below = ops.stop_gradient(self.encode(_flatten(values, mask), stage, lambda x: x))
        code = self.encoder[stage](below)
        code = code if stage == len(self.encoder) - 1 else drop(ops.relu(code))
        rebuilt = self.decoder[stage](code)
        if stage == 0:
            return _squared_error(rebuilt, values, mask)
        return ops.mean(ops.square(rebuilt - below), 1)


@keras.saving.register_keras_serializable("fabnb")
class XLNet(Network):
    """Two-stream attention, pretrained to predict each feature from those before it in a
    random order. Labels then train the content stream alone."""

    pretraining_stages = 1

    def assemble(self, spec: Spec) -> int:
        self.embedding = FeatureTokens("embedding", spec.tokens, spec.features, spec.width)
        self.encoder = [
            EncoderBlock(f"encoder_{i}", spec, spec.tokens, None) for i in range(spec.blocks)
        ]
        self.readout = Dense("readout", spec.width, spec.features)
        return spec.width

    def summarise(self, values: Tensor, mask: Tensor, drop: Drop, training: bool) -> Tensor:
        content = self.embedding(blank_masked(values, mask))
        blocked = blocking(ops.expand_dims(mask, 1))
        for block in self.encoder:
            content = block(content, blocked, stream=Stream(drop))
        return masked_mean(content, mask)

    def guess(self, values: Tensor, mask: Tensor, drop: Drop, order: Tensor) -> Tensor:
        """Predicts each token from earlier ones; zero for a token that has none."""
        keys, stream = ops.expand_dims(mask, 1), Stream(drop)
        lead = ops.expand_dims(order, 2) - ops.expand_dims(order, 1)
        earlier = keys * ops.cast(lead > 0, "float32")
        for_query, for_content = blocking(earlier), blocking(keys * ops.cast(lead >= 0, "float32"))
        content = self.embedding(blank_masked(values, mask))
        query = repeat_per_row(self.embedding.identity.value, mask)
        for block in self.encoder:
            query = block(query, for_query, memory=content, stream=stream)
            if block is not self.encoder[-1]:
                content = block(content, for_content, stream=stream)
        guess = ops.reshape(self.readout(query), (-1, *values.shape[1:]))
        return guess * ops.max(earlier, 2, keepdims=True)

    def pretext(
        self, values: Tensor, mask: Tensor, stage: int, drop: Drop, order: Tensor
    ) -> Tensor:
        return _squared_error(self.guess(values, mask, drop, order), values, mask)

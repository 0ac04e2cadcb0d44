"""The Transformer, the Sparse Transformer and the HN Sparse Transformer."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from fabnb.networks.attention import Attention, blocking, local_and_strided
from fabnb.networks.layers import NORMS, Dense, LayerNorm, SizedLayer, Stream, Tensor, weight
from fabnb.networks.network import Network
from fabnb.networks.spec import Spec

# The fewest for which the decoder's causal mask does anything.
QUERIES = 2
SWITCH_LOSS = 0.5
ALPHA, ALPHA_LOGIT = "hybrid.alpha", "hybrid.logit"


def alpha_after(loss: float) -> float:
    """The paper's equation 6: BatchNorm once the training loss is low, and LayerNorm until then."""
    return float(loss <= SWITCH_LOSS)


class FeatureTokens(SizedLayer):
    """Gives each token its own linear map and its own learned identity."""

    def __init__(self, name: str, spec: Spec) -> None:
        super().__init__(name)
        self.slope = weight(f"{name}.slope", spec.tokens, spec.features, spec.width)
        self.identity = weight(f"{name}.identity", spec.tokens, spec.width)

    def call(self, values: Tensor) -> Tensor:
        tokens = ops.sum(ops.expand_dims(values, -1) * self.slope.value, 2) + self.identity.value
        return ops.reshape(tokens, (-1, self.identity.shape[1]))


class AttentionSublayer(SizedLayer):
    """Attention, the HN model's extra normalisation, then add and norm."""

    def __init__(self, name: str, spec: Spec, queries: int, keys: int, top_k: int) -> None:
        super().__init__(name)
        self.attention = Attention(name, spec, queries, keys, top_k)
        kind, extra = NORMS[spec.normalization], spec.architecture == "hn_transformer"
        self.output_norm = kind(f"{name}.output_norm", spec.width) if extra else None
        self.norm = LayerNorm(f"{name}.norm", spec.width)

    def call(self, x: Tensor, blocked: Tensor, memory: Tensor = None, *, stream: Stream) -> Tensor:
        attended = self.attention(x, blocked, memory)
        if self.output_norm is not None:
            attended = self.output_norm(attended, stream=stream)
        return self.norm(x + stream.drop(attended), stream=stream)


class EncoderBlock(SizedLayer):
    def __init__(self, name: str, spec: Spec, tokens: int, top_k: int) -> None:
        super().__init__(name)
        self.attend = AttentionSublayer(f"{name}.attention", spec, tokens, tokens, top_k)
        self.expand = Dense(f"{name}.feed_forward.expand", spec.width, 2 * spec.width)
        self.contract = Dense(f"{name}.feed_forward.contract", 2 * spec.width, spec.width)
        self.norm = LayerNorm(f"{name}.norm", spec.width)

    def feed_forward(self, x: Tensor, stream: Stream) -> Tensor:
        return self.norm(x + stream.drop(self.contract(ops.relu(self.expand(x)))), stream=stream)

    def call(self, x: Tensor, blocked: Tensor, memory: Tensor = None, *, stream: Stream) -> Tensor:
        return self.feed_forward(self.attend(x, blocked, memory, stream=stream), stream)


class DecoderBlock(EncoderBlock):
    def __init__(self, name: str, spec: Spec, top_k: int) -> None:
        super().__init__(name, spec, QUERIES, top_k)
        self.consult = AttentionSublayer(f"{name}.cross", spec, QUERIES, spec.tokens, top_k)

    def call(self, x: Tensor, blocked: Tensor, memory: Tensor = None, *, stream: Stream) -> Tensor:
        causal = blocking(ops.ones((1, QUERIES)), np.tri(QUERIES, dtype="float32"))
        x = self.attend(x, causal, stream=stream)
        return self.feed_forward(self.consult(x, blocked, memory, stream=stream), stream)


class Transformer(Network):
    def assemble(self, spec: Spec) -> int:
        sparse = spec.architecture != "transformer" and spec.top_k < spec.tokens
        top_k = spec.top_k if sparse else max(spec.tokens, QUERIES)
        patterned = sparse and spec.ordered
        self.pattern = local_and_strided(spec.tokens) if patterned else 1.0
        self.embedding = FeatureTokens("embedding", spec)
        self.encoder = [
            EncoderBlock(f"encoder_{i}", spec, spec.tokens, spec.tokens if patterned else top_k)
            for i in range(spec.blocks)
        ]
        # Learned tokens stand in for a target sequence.
        self.queries = weight("queries.identity", QUERIES, spec.width)
        self.decoder = [DecoderBlock(f"decoder_{i}", spec, top_k) for i in range(spec.blocks)]
        return QUERIES * spec.width

    def summarise(self, values: Tensor, stream: Stream) -> Tensor:
        memory = self.embedding(stream.blank(values))
        blocked = blocking(stream.mask, self.pattern)
        for block in self.encoder:
            memory = block(memory, blocked, stream=stream)
        x, blocked = stream.repeat(self.queries.value), blocking(stream.mask)
        filled = ops.tile(ops.max(stream.mask, 1, keepdims=True), (1, QUERIES))
        stream = replace(stream, mask=filled)
        for block in self.decoder:
            x = block(x, blocked, memory, stream=stream)
        return ops.reshape(x, (-1, QUERIES * self.spec.width))


class HNSparseTransformer(Transformer):
    """Its own `fit` switches its normalisation. Another model's `fit` takes `switcher` as a
    callback, and a hand-written loop calls `switch_normalization` between epochs."""

    def assemble(self, spec: Spec) -> int:
        self.switch = weight(ALPHA, trainable=False) if spec.normalization == "hybrid" else None
        self.logit = weight(ALPHA_LOGIT) if spec.normalization == "learned" else None
        self.switcher = Switcher(self)
        return super().assemble(spec)

    def alpha(self) -> Tensor:
        """BatchNorm's share in the normalisation, or None if that is not a blend."""
        if self.logit is not None:
            return ops.sigmoid(self.logit.value)
        return None if self.switch is None else self.switch.value

    def summarise(self, values: Tensor, stream: Stream) -> Tensor:
        return super().summarise(values, replace(stream, alpha=self.alpha()))

    def switch_normalization(self, loss: float) -> None:
        """Sets alpha from an epoch's mean training loss, without the L2 penalty."""
        if self.switch is not None and self.trainable:
            self.switch.assign(alpha_after(loss))

    def fit(self, *data: Any, callbacks: Any = None, **options: Any) -> Any:
        return super().fit(*data, callbacks=[self.switcher, callbacks or []], **options)


class Switcher(keras.callbacks.Callback):
    """Alpha moves as an epoch begins, so weights are judged and kept with the alpha they had."""

    def __init__(self, network: HNSparseTransformer) -> None:
        super().__init__()
        self.network, self.label_loss = network, None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.first_penalty = float(sum(self.model.losses))
        if self.label_loss is not None:
            self.network.switch_normalization(self.label_loss)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        penalty = (self.first_penalty + float(sum(self.model.losses))) / 2
        self.label_loss = logs["label_loss"] = logs["loss"] - penalty

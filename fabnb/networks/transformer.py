"""The Transformer, the Sparse Transformer and the HN Sparse Transformer."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from fabnb.networks.attention import Attention, blocking, local_and_strided
from fabnb.networks.layers import (
    BatchNorm,
    Drop,
    FeatureTokens,
    FeedForward,
    HybridNorm,
    LayerNorm,
    SizedLayer,
    Tensor,
    repeat_per_row,
)
from fabnb.networks.network import Network, blank_masked
from fabnb.networks.spec import Spec

# The fewest for which the decoder's causal mask does anything.
QUERIES = 2
SWITCH_LOSS = 0.5


def alpha_after(loss: float) -> float:
    """The paper's equation 6: BatchNorm once the training loss is low, and LayerNorm until then."""
    return float(loss <= SWITCH_LOSS)


@dataclass
class Stream:
    """What the sublayers of the encoder, or of the decoder, share in one forward pass."""

    drop: Drop
    present: Tensor = None
    alpha: Tensor = None
    training: bool = False


class AttentionSublayer(SizedLayer):
    """Attention, the HN model's extra normalisation, then add and norm."""

    def __init__(self, name: str, spec: Spec, queries: int, keys: int, top_k: int | None) -> None:
        super().__init__(name)
        self.attention = Attention(name, spec.width, spec.heads, queries, keys, top_k)
        self.kind = spec.normalization if spec.architecture == "hn_transformer" else None
        if self.kind is not None:
            kind = {"layer": LayerNorm, "batch": BatchNorm}.get(self.kind, HybridNorm)
            self.output_norm = kind(f"{name}.output_norm", spec.width)
        self.norm = LayerNorm(f"{name}.norm", spec.width)

    def call(
        self, x: Tensor, blocked: Tensor, memory: Tensor | None = None, *, stream: Stream
    ) -> Tensor:
        attended = self.attention(x, blocked, memory=memory)
        if self.kind == "layer":
            attended = self.output_norm(attended)
        elif self.kind == "batch":
            attended = self.output_norm(attended, stream.present, training=stream.training)
        elif self.kind is not None:
            attended = self.output_norm(
                attended, stream.present, stream.alpha, training=stream.training
            )
        return self.norm(x + stream.drop(attended))


class EncoderBlock(SizedLayer):
    def __init__(self, name: str, spec: Spec, tokens: int, top_k: int | None) -> None:
        super().__init__(name)
        self.attend = AttentionSublayer(f"{name}.attention", spec, tokens, tokens, top_k)
        self.feed_forward = FeedForward(f"{name}.feed_forward", spec.width)
        self.norm = LayerNorm(f"{name}.norm", spec.width)

    def finish(self, x: Tensor, stream: Stream) -> Tensor:
        return self.norm(x + stream.drop(self.feed_forward(x)))

    def call(
        self, x: Tensor, blocked: Tensor, memory: Tensor | None = None, *, stream: Stream
    ) -> Tensor:
        return self.finish(self.attend(x, blocked, memory=memory, stream=stream), stream)


class DecoderBlock(EncoderBlock):
    def __init__(self, name: str, spec: Spec, top_k: int | None) -> None:
        super().__init__(name, spec, QUERIES, top_k)
        self.consult = AttentionSublayer(f"{name}.cross", spec, QUERIES, spec.tokens, top_k)

    def call(
        self, x: Tensor, blocked: Tensor, memory: Tensor | None = None, *, stream: Stream
    ) -> Tensor:
        causal = blocking(ops.convert_to_tensor(np.tri(QUERIES, dtype="float32")[None]))
        x = self.attend(x, causal, stream=stream)
        return self.finish(self.consult(x, blocked, memory=memory, stream=stream), stream)


class Queries(SizedLayer):
    """Learned tokens that stand in for a target sequence."""

    def __init__(self, name: str, tokens: int, width: int) -> None:
        super().__init__(name)
        self.identity = self.weight("identity", tokens, width)

    def call(self, rows: Tensor) -> Tensor:
        return repeat_per_row(self.identity.value, rows)


class Alpha(SizedLayer):
    """Holds alpha: set by the training loop, or learned through its logit."""

    def __init__(self, learned: bool) -> None:
        super().__init__("hybrid")
        self.learned = learned
        self.setting = self.weight("logit" if learned else "alpha", trainable=learned)

    def alpha(self) -> Tensor:
        return ops.sigmoid(self.setting.value) if self.learned else self.setting.value


@keras.saving.register_keras_serializable("fabnb")
class Transformer(Network):
    def assemble(self, spec: Spec) -> int:
        sparse = spec.architecture != "transformer" and spec.top_k < spec.tokens
        top_k = spec.top_k if sparse else None
        patterned = sparse and spec.ordered
        self.pattern = local_and_strided(spec.tokens).astype("float32") if patterned else 1.0
        self.embedding = FeatureTokens("embedding", spec.tokens, spec.features, spec.width)
        self.encoder = [
            EncoderBlock(f"encoder_{i}", spec, spec.tokens, None if patterned else top_k)
            for i in range(spec.blocks)
        ]
        self.queries = Queries("queries", QUERIES, spec.width)
        self.decoder = [DecoderBlock(f"decoder_{i}", spec, top_k) for i in range(spec.blocks)]
        kind = spec.normalization if spec.architecture == "hn_transformer" else None
        self.blend = Alpha(kind == "learned") if kind in ("hybrid", "learned") else None
        return QUERIES * spec.width

    def summarise(self, values: Tensor, mask: Tensor, drop: Drop, training: bool) -> Tensor:
        alpha = None if self.blend is None else self.blend.alpha()
        keys = ops.expand_dims(mask, 1)
        memory = self.embedding(blank_masked(values, mask))
        stream = Stream(drop, ops.reshape(mask, (-1, 1)), alpha, training)
        blocked = blocking(keys * self.pattern)
        for block in self.encoder:
            memory = block(memory, blocked, stream=stream)
        x = self.queries(mask)
        filled = ops.tile(ops.max(mask, 1, keepdims=True), (1, QUERIES))
        stream = Stream(drop, ops.reshape(filled, (-1, 1)), alpha, training)
        blocked = blocking(keys)
        for block in self.decoder:
            x = block(x, blocked, memory=memory, stream=stream)
        return ops.reshape(x, (-1, QUERIES * self.spec.width))


@keras.saving.register_keras_serializable("fabnb")
class HNSparseTransformer(Transformer):
    """Under `fit`, it switches its own normalisation. A hand-written loop has the only copy of
    the loss, so it calls `switch_normalization` between epochs."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.label_loss = keras.metrics.Mean(name="label_loss")
        self.last_epoch_loss: float | None = None

    def switch_normalization(self, loss: float) -> None:
        """Sets alpha from an epoch's mean training loss, without the L2 penalty."""
        if self.spec.normalization == "hybrid" and self.blend is not None and self.blend.trainable:
            self.blend.setting.assign(alpha_after(loss))

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        self.label_loss.update_state(loss - sum(self.losses), ops.shape(y_pred)[0])
        return loss

    def fit(self, *data: Any, callbacks: Any = None, **options: Any) -> Any:
        return super().fit(*data, callbacks=[_Switch(), *(callbacks or [])], **options)


class _Switch(keras.callbacks.Callback):
    """Alpha moves as an epoch begins, so weights are judged and kept with the alpha they had."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.model.last_epoch_loss is not None:
            self.model.switch_normalization(self.model.last_epoch_loss)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.last_epoch_loss = logs["label_loss"]

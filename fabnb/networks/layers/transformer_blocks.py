"""The encoder and decoder blocks of the Transformers."""

from typing import Any

import numpy as np
from keras import ops

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.attention import Attention, attention_bias
from fabnb.networks.layers.base import InputShape, Layer, built
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.layers.dense import Dense
from fabnb.networks.layers.normalization import NORMALIZATION_LAYERS, LayerNorm
from fabnb.networks.spec import Normalization


class AttentionSublayer(Layer):
    """Attention, the HN model's extra `normalization` if there is one, then add and norm."""

    def __init__(
        self,
        heads: int,
        queries: int,
        keys: int,
        top_k: int | None = None,
        normalization: Normalization | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.queries = queries
        self.keys = keys
        self.top_k = top_k
        self.normalization = normalization

    def build(self, input_shape: InputShape) -> None:
        width = input_shape[-1]
        attention = Attention(self.heads, self.queries, self.keys, self.top_k, name=self.name)
        self.attention = built(attention, width)
        if self.normalization is not None:
            norm_class = NORMALIZATION_LAYERS[self.normalization]
            self.output_norm = built(norm_class(name=self.part("output_norm")), width)
        self.norm = built(LayerNorm(name=self.part("norm")), width)

    def call(
        self, x: Tensor, bias: Tensor, memory: Tensor = None, *, context: TokenContext
    ) -> Tensor:
        attended = self.attention(x, bias, memory)
        if self.normalization is not None:
            attended = self.output_norm(attended, context=context)
        return self.norm(x + context.dropout(attended), context=context)


class EncoderBlock(Layer):
    """Attention among `tokens` tokens, then a feed-forward network on each."""

    def __init__(
        self,
        heads: int,
        tokens: int,
        top_k: int | None = None,
        normalization: Normalization | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.tokens = tokens
        self.top_k = top_k
        self.normalization = normalization

    def build(self, input_shape: InputShape) -> None:
        width = input_shape[-1]
        self.attend = built(self._attention("attention", keys=self.tokens), width)
        self.expand = built(Dense(2 * width, name=self.part("feed_forward.expand")), width)
        self.contract = built(Dense(width, name=self.part("feed_forward.contract")), 2 * width)
        self.norm = built(LayerNorm(name=self.part("norm")), width)

    def call(
        self, x: Tensor, bias: Tensor, memory: Tensor = None, *, context: TokenContext
    ) -> Tensor:
        x = self.attend(x, bias, memory, context=context)
        return self._feed_forward(x, context)

    def _attention(self, name: str, keys: int) -> AttentionSublayer:
        return AttentionSublayer(
            self.heads, self.tokens, keys, self.top_k, self.normalization, name=self.part(name)
        )

    def _feed_forward(self, x: Tensor, context: TokenContext) -> Tensor:
        update = self.contract(ops.relu(self.expand(x)))
        return self.norm(x + context.dropout(update), context=context)


class DecoderBlock(EncoderBlock):
    """Causal attention among `tokens` tokens, attention to the encoder's `memory_tokens`, then a
    feed-forward network on each. `bias` applies to the encoder's tokens."""

    def __init__(
        self,
        heads: int,
        tokens: int,
        memory_tokens: int,
        top_k: int | None = None,
        normalization: Normalization | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(heads, tokens, top_k, normalization, **kwargs)
        self.memory_tokens = memory_tokens

    def build(self, input_shape: InputShape) -> None:
        super().build(input_shape)
        self.consult = built(self._attention("cross", keys=self.memory_tokens), input_shape[-1])

    def call(
        self, x: Tensor, bias: Tensor, memory: Tensor = None, *, context: TokenContext
    ) -> Tensor:
        causal = attention_bias(ops.ones((1, self.tokens)), np.tri(self.tokens, dtype="float32"))
        x = self.attend(x, causal, context=context)
        x = self.consult(x, bias, memory, context=context)
        return self._feed_forward(x, context)

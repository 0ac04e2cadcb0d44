"""The Transformer and the Sparse Transformer."""

from dataclasses import replace

from keras import ops

from fabnb.networks.architectures.network import Network
from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.attention import attention_bias, local_and_strided
from fabnb.networks.layers.base import built
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.layers.embeddings import IDENTITY_SPREAD, FeatureEmbedding
from fabnb.networks.layers.transformer_blocks import DecoderBlock, EncoderBlock
from fabnb.networks.layers.weights import Weight, normal
from fabnb.networks.spec import Architecture, Normalization, Spec

# The decoder's learned tokens, which stand in for a target sequence. Two are the fewest for which
# its causal mask does anything.
QUERIES = 2


class Transformer(Network):
    """An encoder over the features, and a decoder whose learned tokens consult it."""

    def output_normalization(self) -> Normalization | None:
        """What follows each attention, before the usual add and norm."""
        return None

    def assemble(self, spec: Spec) -> int:
        is_sparse = spec.architecture is not Architecture.TRANSFORMER and spec.top_k < spec.tokens
        top_k = spec.top_k if is_sparse else None
        if is_sparse and spec.ordered:
            self.pattern: Tensor = local_and_strided(spec.tokens)
            encoder_top_k = None
        else:
            self.pattern = 1.0
            encoder_top_k = top_k

        norm = self.output_normalization()
        embedding = FeatureEmbedding(spec.width, name="embedding")
        encoder = [
            EncoderBlock(spec.heads, spec.tokens, encoder_top_k, norm, name=f"encoder_{i}")
            for i in range(spec.blocks)
        ]
        decoder = [
            DecoderBlock(spec.heads, QUERIES, spec.tokens, top_k, norm, name=f"decoder_{i}")
            for i in range(spec.blocks)
        ]
        self.embedding = built(embedding, spec.tokens, spec.features)
        self.encoder = [built(block, spec.width) for block in encoder]
        self.queries = Weight("queries.identity", (QUERIES, spec.width), normal(IDENTITY_SPREAD))
        self.decoder = [built(block, spec.width) for block in decoder]
        return QUERIES * spec.width

    def summarise(self, values: Tensor, context: TokenContext) -> Tensor:
        memory = self.encode(values, context)
        decoded = self.decode(memory, context)
        return ops.reshape(decoded, (-1, QUERIES * self.spec.width))

    def encode(self, values: Tensor, context: TokenContext) -> Tensor:
        x = self.embedding(values, context=context)
        bias = attention_bias(context.mask, self.pattern)
        for block in self.encoder:
            x = block(x, bias, context=context)
        return x

    def decode(self, memory: Tensor, context: TokenContext) -> Tensor:
        x = context.repeat(self.queries.value)
        bias = attention_bias(context.mask)
        # A row without tokens is padding, so its queries must not count in BatchNorm either.
        has_tokens = ops.max(context.mask, 1, keepdims=True)
        query_context = replace(context, mask=ops.tile(has_tokens, (1, QUERIES)))
        for block in self.decoder:
            x = block(x, bias, memory, context=query_context)
        return x

"""The ConFormer: embedding, self-attention, convolution blocks, pooling."""

from fabnb.networks.architectures.network import Network
from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.attention import Attention, attention_bias
from fabnb.networks.layers.base import built
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.layers.convolution import ConvolutionBlock
from fabnb.networks.layers.embeddings import StepEmbedding
from fabnb.networks.spec import Spec


class ConFormer(Network):
    def assemble(self, spec: Spec) -> int:
        embedding = StepEmbedding(spec.width, name="embedding")
        attention = Attention(spec.heads, spec.tokens, spec.tokens, name="attention")
        blocks = [ConvolutionBlock(spec.tokens, name=f"block_{i}") for i in range(spec.blocks)]
        self.embedding = built(embedding, spec.tokens, spec.features)
        self.attention = built(attention, spec.width)
        self.blocks = [built(block, spec.width) for block in blocks]
        return spec.width

    def summarise(self, values: Tensor, context: TokenContext) -> Tensor:
        x = self.embedding(values, context=context)
        x = x + context.dropout(self.attention(x, attention_bias(context.mask)))
        for block in self.blocks:
            x = x + context.dropout(block(x, context=context))
        return context.pool(x)

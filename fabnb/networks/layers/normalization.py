"""Layer normalisation, batch normalisation, and the blend of the two."""

from keras import ops

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.base import InputShape, Layer
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.layers.weights import Role, Weight, ones, zeros
from fabnb.networks.spec import Normalization

EPSILON = 1e-3
STATISTICS_RATE = 0.1  # How far a batch moves BatchNorm's stored mean and variance toward its own.


def _standardise_each_token(x: Tensor) -> Tensor:
    centred = x - ops.mean(x, -1, keepdims=True)
    variance = ops.mean(ops.square(centred), -1, keepdims=True)
    return centred * ops.rsqrt(variance + EPSILON)


class LayerNorm(Layer):
    """Standardises each token over its width, then scales and shifts it."""

    def build(self, input_shape: InputShape) -> None:
        self.scale = Weight(self.part("scale"), input_shape[-1:], ones)
        self.offset = Weight(self.part("offset"), input_shape[-1:])

    def call(self, x: Tensor, context: TokenContext) -> Tensor:
        return _standardise_each_token(x) * self.scale.value + self.offset.value


class BatchNorm(Layer):
    """Standardises each channel over the tokens that are present, then scales and shifts it."""

    def build(self, input_shape: InputShape) -> None:
        channels = input_shape[-1:]
        self.scale = Weight(self.part("scale"), channels, ones)
        self.offset = Weight(self.part("offset"), channels)
        self.mean = Weight(self.part("mean"), channels, zeros, Role.STATISTIC)
        self.variance = Weight(self.part("variance"), channels, ones, Role.STATISTIC)
        # A weight and not a Python flag, so that frozen and free jobs share one compiled step.
        self.frozen = Weight(self.part("frozen"), (), zeros, Role.FROZEN_FLAG)

    def call(self, x: Tensor, context: TokenContext) -> Tensor:
        return self.standardise(x, context) * self.scale.value + self.offset.value

    def standardise(self, x: Tensor, context: TokenContext) -> Tensor:
        """In training this uses the batch's statistics, and moves the stored ones toward them."""
        mean = self.mean.value
        variance = self.variance.value
        if not context.training or not self.trainable:
            return (x - mean) * ops.rsqrt(variance + EPSILON)

        count = ops.sum(context.present)
        shares = ops.reshape(context.present / ops.maximum(count, 1.0), (1, -1))
        # Zero if the layer is frozen or the batch is empty. The stored statistics then stand.
        uses_batch = (1.0 - self.frozen.value) * ops.minimum(count, 1.0)

        batch_mean = ops.reshape(shares @ x, (-1,))
        mean_shift = uses_batch * (batch_mean - mean)
        centred = x - (mean + mean_shift)
        batch_variance = ops.reshape(shares @ ops.square(centred), (-1,))
        variance_shift = uses_batch * (batch_variance - variance)
        standardised = centred * ops.rsqrt(variance + variance_shift + EPSILON)

        self.mean.assign(mean + STATISTICS_RATE * mean_shift)
        self.variance.assign(variance + STATISTICS_RATE * variance_shift)
        return standardised


class HybridNorm(BatchNorm):
    """`alpha * BatchNorm + (1 - alpha) * LayerNorm`, with one scale and offset for both."""

    def call(self, x: Tensor, context: TokenContext) -> Tensor:
        by_batch = self.standardise(x, context) * (context.alpha * self.scale.value)
        by_layer = _standardise_each_token(x) * ((1 - context.alpha) * self.scale.value)
        return by_batch + by_layer + self.offset.value


NORMALIZATION_LAYERS: dict[Normalization, type[Layer]] = {
    Normalization.LAYER: LayerNorm,
    Normalization.BATCH: BatchNorm,
    Normalization.HYBRID: HybridNorm,
    Normalization.LEARNED: HybridNorm,
}

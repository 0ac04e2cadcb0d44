"""The HN Sparse Transformer: a Sparse Transformer with hybrid normalisation.

Alpha is BatchNorm's share in that normalisation, and LayerNorm has the rest.
"""

from dataclasses import replace
from typing import Any

import keras
from keras import ops

from fabnb.networks.architectures.transformer import Transformer
from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.layers.weights import Role, Weight
from fabnb.networks.spec import Normalization, Spec

SWITCH_LOSS = 0.5
# The names of the weights that hold alpha, where it is switched and where it is learned.
ALPHA = "hybrid.alpha"
ALPHA_LOGIT = "hybrid.logit"


def alpha_after(loss: float) -> float:
    """The paper's equation 6: BatchNorm once the training loss is low, and LayerNorm until then."""
    return float(loss <= SWITCH_LOSS)


class HNSparseTransformer(Transformer):
    """Its `fit` switches its normalisation. Another model's `fit` takes `switcher` as a callback,
    and a hand-written loop calls `switch_normalization` between epochs."""

    def output_normalization(self) -> Normalization:
        return self.spec.normalization

    def assemble(self, spec: Spec) -> int:
        if spec.normalization is Normalization.HYBRID:
            self.switch = Weight(ALPHA, (), role=Role.STATISTIC)
        if spec.normalization is Normalization.LEARNED:
            self.logit = Weight(ALPHA_LOGIT, ())
        self.switcher = Switcher(self)
        return super().assemble(spec)

    def alpha(self) -> Tensor:
        """None if the normalisation is not a blend."""
        if self.spec.normalization is Normalization.HYBRID:
            return self.switch.value
        if self.spec.normalization is Normalization.LEARNED:
            return ops.sigmoid(self.logit.value)
        return None

    def summarise(self, values: Tensor, context: TokenContext) -> Tensor:
        return super().summarise(values, replace(context, alpha=self.alpha()))

    def switch_normalization(self, loss: float) -> None:
        """Sets alpha from an epoch's mean training loss, without the L2 penalty."""
        if self.spec.normalization is Normalization.HYBRID and self.trainable:
            self.switch.assign(alpha_after(loss))

    def fit(self, *data: Any, callbacks: Any = None, **options: Any) -> Any:
        # Keras flattens the list.
        return super().fit(*data, callbacks=[self.switcher, callbacks or []], **options)


class Switcher(keras.callbacks.Callback):
    """Moves alpha as an epoch begins, so that weights are judged and kept with the alpha that
    they were trained with."""

    def __init__(self, network: HNSparseTransformer) -> None:
        super().__init__()
        self.network = network
        self.label_loss: float | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.penalty_at_start = self._penalty()
        if self.label_loss is not None:
            self.network.switch_normalization(self.label_loss)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        mean_penalty = (self.penalty_at_start + self._penalty()) / 2
        self.label_loss = logs["loss"] - mean_penalty
        logs["label_loss"] = self.label_loss

    def _penalty(self) -> float:
        return float(sum(self.model.losses))

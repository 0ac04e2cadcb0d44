"""What every architecture shares: inputs, dropout, the head and serialisation."""

from dataclasses import asdict
from functools import partial
from typing import Any, Self

import keras
from keras import ops

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.base import built
from fabnb.networks.layers.context import Dropout, TokenContext
from fabnb.networks.layers.dense import Dense
from fabnb.networks.layers.weights import Role
from fabnb.networks.spec import Spec, check_inputs


class Network(keras.Model):
    """Maps `[rows, tokens, features]` values, or a pair of those and a `[rows, tokens]` mask, to
    `[rows, targets]` logits and measurements.

    An architecture defines `assemble` and `summarise`. The L2 penalty is in `losses`, as it is
    for any Keras model.
    """

    # Rounds of training without labels, each on `pretraining_loss`, that come first.
    pretraining_stages = 0

    def __init__(self, spec: Spec) -> None:
        super().__init__(name=spec.architecture.value)
        self.spec = spec
        summary_width = self.assemble(spec)
        self.dropout = keras.layers.Dropout(spec.dropout, name="dropout")
        if spec.adapter:
            adapter = Dense(summary_width, start_at_zero=True, name="adapter")
            self.adapter = built(adapter, summary_width)
        self.head = built(Dense(spec.targets, name="head"), summary_width)
        for weight in self.weights:
            if spec.l2 and weight.role is Role.KERNEL:
                weight.regularizer = keras.regularizers.L2(spec.l2)
        self.built = True

    def assemble(self, spec: Spec) -> int:
        """Makes and builds the architecture's layers, and returns the width of its summary."""
        raise NotImplementedError

    def summarise(self, values: Tensor, context: TokenContext) -> Tensor:
        """One vector for each row, which the head reads."""
        raise NotImplementedError

    def pretraining_loss(
        self, values: Tensor, context: TokenContext, stage: int, noise: Tensor
    ) -> Tensor:
        """Each row's loss. `noise` is uniform, `[rows, tokens]`."""
        raise NotImplementedError

    def call(
        self,
        inputs: Any,
        training: bool = False,
        dropout: Dropout | None = None,
        with_hidden: bool = False,
    ) -> Tensor:
        """`dropout` replaces Keras' own, whose random numbers are slow to draw. `with_hidden`
        puts the last hidden layer after the outputs, as further columns."""
        if isinstance(inputs, tuple | list):
            values, mask = inputs
        else:
            values = inputs
            mask = ops.ones_like(inputs[..., 0])
        check_inputs(self.spec, values, mask)
        dropout = dropout or partial(self.dropout, training=training)
        context = TokenContext(ops.cast(mask, "float32"), dropout, bool(training))

        hidden = self.summarise(values, context)
        if self.spec.adapter:
            hidden = hidden + ops.silu(self.adapter(hidden))
        outputs = self.head(hidden)
        return ops.concatenate([outputs, hidden], 1) if with_hidden else outputs

    def get_config(self) -> dict[str, Any]:
        return asdict(self.spec)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(Spec(**config))

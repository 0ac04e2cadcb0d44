"""What every architecture shares: inputs, dropout, the head and serialisation."""

from dataclasses import asdict
from typing import Any, Self

import keras
from keras import ops

from fabnb.networks.layers import Dense, Drop, Stream, Tensor
from fabnb.networks.spec import Spec

PENALISED = ".kernel"  # Ends the names of the weights that `Spec.l2` applies to.


class Network(keras.Model):
    """Maps `values [n, tokens, features]`, or `(values, mask [n, tokens])`, to `[n, targets]`
    raw outputs. The L2 penalty is in `losses`, as it is for any Keras model."""

    # Rounds of label-free training, each minimising `pretext`, that precede training on labels.
    pretraining_stages = 0

    def __init__(self, spec: Spec) -> None:
        super().__init__(name=spec.architecture)
        self.spec = spec
        summary_width = self.assemble(spec)
        self.dropout = keras.layers.Dropout(spec.dropout, name="dropout")
        self.adapter = Dense("adapter", summary_width, summary_width) if spec.adapter else None
        self.head = Dense("head", summary_width, spec.targets)
        for variable in self.weights:
            if spec.l2 and variable.name.endswith(PENALISED):
                variable.regularizer = keras.regularizers.L2(spec.l2)
        self.built = True

    def assemble(self, spec: Spec) -> int:
        """Makes the architecture's layers and returns the width of `summarise`."""
        raise NotImplementedError

    def summarise(self, values: Tensor, stream: Stream) -> Tensor:
        """One vector per row, for the head."""
        raise NotImplementedError

    def pretext(self, values: Tensor, stream: Stream, stage: int, order: Tensor) -> Tensor:
        """Each row's label-free loss. `order` is `[n, tokens]` uniform noise."""
        raise NotImplementedError

    def call(
        self, inputs: Any, training: bool = False, drop: Drop | None = None, hidden: bool = False
    ) -> Tensor:
        """`drop` replaces Keras' own dropout, whose random numbers are slow to draw. With
        `hidden`, the last hidden layer follows the outputs."""
        masked = isinstance(inputs, tuple | list)
        values, mask = inputs if masked else (inputs, ops.ones_like(inputs[..., 0]))
        self.spec.check(values, mask)
        drop = drop or (lambda x: self.dropout(x, training=training))
        summary = self.summarise(values, Stream(ops.cast(mask, "float32"), drop, bool(training)))
        if self.adapter is not None:
            summary = summary + ops.silu(self.adapter(summary))
        return ops.concatenate([self.head(summary), summary], 1) if hidden else self.head(summary)

    def get_config(self) -> dict[str, Any]:
        return asdict(self.spec)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(Spec(**config))

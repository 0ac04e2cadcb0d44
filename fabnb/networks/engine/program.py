"""A network as pure functions of flat vectors, compiled once for each spec.

Everything that varies between jobs (learning rate, frozen weights, anchor, alpha, dropout noise)
is an argument, so folds, seeds and transfer arms reuse one graph.
"""

import zlib
from functools import cache, partial

import keras
import numpy as np
from keras import KerasTensor, ops

from fabnb.networks import backend
from fabnb.networks.architectures.catalog import build
from fabnb.networks.backend.tracing import TRACING, Tensor
from fabnb.networks.engine.adam import adam_step
from fabnb.networks.engine.loss import label_losses
from fabnb.networks.engine.noise import Noise, NoiseReader
from fabnb.networks.engine.packing import Packing
from fabnb.networks.engine.records import SUPERVISED, Batch, Controls, Packed, Rules, State
from fabnb.networks.layers.context import TokenContext
from fabnb.networks.spec import Spec, Weights


class Program:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.network = build(spec)
        self.parameters = Packing(self.network.trainable_weights)
        self.statistics = Packing(self.network.non_trainable_weights)

        # The shapes of the arguments.
        parameters = KerasTensor((self.parameters.size,))
        statistics = KerasTensor((self.statistics.size,))
        values = KerasTensor((None, spec.tokens, spec.features))
        mask = KerasTensor((None, spec.tokens))
        labels = KerasTensor((None, spec.targets))
        weights = Packed(parameters, statistics)
        step_signature = (
            State(weights, parameters, parameters),
            Rules(parameters, statistics, parameters, parameters),
            Noise(KerasTensor((None,)), KerasTensor((None,))),
            KerasTensor((len(Controls._fields),)),
            Batch(values, mask, labels, labels),
        )

        self.compiled_forward = backend.Compiled(self.forward, weights, values, mask)
        self.compiled_slopes = backend.Compiled(
            self.slopes, KerasTensor((spec.targets,)), weights, values, mask
        )
        self.compiled_steps = {
            (stage, squared_error): backend.Compiled(
                partial(self.step, stage, squared_error), *step_signature
            )
            for stage in [*range(self.network.pretraining_stages), SUPERVISED]
            for squared_error in (False, True)
        }

    def initial_weights(self, seed: int) -> Weights:
        """Each weight is drawn by its name, so adding a layer leaves the others as they were."""
        weights = {}
        for variable in self.network.weights:
            rng = np.random.default_rng([seed, zlib.crc32(variable.name.encode())])
            weights[variable.name] = variable.draw(rng, tuple(variable.shape)).astype("float32")
        return weights

    def pack(self, weights: Weights) -> Packed:
        return Packed(self.parameters.pack(weights), self.statistics.pack(weights))

    def unpack(self, packed: Packed) -> Weights:
        return self.parameters.unpack(packed.parameters) | self.statistics.unpack(packed.statistics)

    def forward(self, weights: Packed, values: Tensor, mask: Tensor) -> Tensor:
        """The outputs, and then the last hidden layer as further columns."""
        with self._using(weights):
            return self.network((values, mask), training=False, with_hidden=True)

    def slopes(self, target: Tensor, weights: Packed, values: Tensor, mask: Tensor) -> Tensor:
        """The gradient, by the values, of the output that a one-hot `target` picks."""

        def output(values: Tensor) -> tuple[Tensor, None]:
            outputs = self.forward(weights, values, mask)[:, : self.spec.targets]
            return ops.sum(outputs * target), None

        slopes, _ = backend.gradient(output, values)
        return slopes

    def step(
        self,
        stage: int,
        squared_error: bool,
        state: State,
        rules: Rules,
        noise: Noise,
        control_vector: Tensor,
        batch: Batch,
    ) -> tuple[State, Tensor]:
        """Trains on one batch. Returns the new state and the batch's loss."""
        controls = Controls(*ops.unstack(control_vector, len(Controls._fields)))
        reader = NoiseReader(noise, controls.noise_start, self.spec.dropout)
        statistics = state.weights.statistics

        def objective(parameters: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            with self._using(Packed(parameters, statistics)) as scope:
                if stage == SUPERVISED:
                    loss = self._supervised_loss(batch, reader, squared_error)
                else:
                    loss = self._pretraining_loss(batch, reader, stage)
            assigned = [ops.ravel(scope.get_current_value(v)) for v in self.statistics.variables]
            return loss, (loss, ops.concatenate(assigned) if assigned else statistics)

        gradient, (loss, moved) = backend.gradient(objective, state.weights.parameters)
        state = adam_step(state, gradient, rules, controls)

        moved = statistics + controls.statistics_pace * (moved - statistics)
        moved = ops.where(rules.free_statistics > 0, moved, statistics)
        return state._replace(weights=Packed(state.weights.parameters, moved)), loss

    def _supervised_loss(self, batch: Batch, reader: NoiseReader, squared_error: bool) -> Tensor:
        outputs = self.network((batch.values, batch.mask), training=True, dropout=reader.dropout)
        losses = label_losses(ops, outputs, batch.targets, self.spec.binary, squared_error)
        return ops.sum(batch.shares * losses)

    def _pretraining_loss(self, batch: Batch, reader: NoiseReader, stage: int) -> Tensor:
        noise = reader.uniform_like(batch.mask)
        context = TokenContext(batch.mask, reader.dropout)
        total = ops.sum(self.network.pretraining_loss(batch.values, context, stage, noise))
        rows_with_tokens = ops.sum(ops.max(batch.mask, 1))
        return total / ops.maximum(rows_with_tokens, 1.0)

    def _using(self, weights: Packed) -> keras.StatelessScope:
        """A scope in which the network has these weights. What it assigns stays in the scope."""
        parameters = self.parameters.bind(weights.parameters)
        statistics = self.statistics.bind(weights.statistics)
        return keras.StatelessScope(parameters + statistics)


@cache
def program_for(spec: Spec) -> Program:
    with TRACING:
        return Program(spec)

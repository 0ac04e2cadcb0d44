"""A network as pure functions of flat vectors, compiled once per spec.

Everything that varies between jobs (learning rate, frozen set, anchor, alpha, dropout noise) is
an argument, so folds, seeds and arms reuse one graph, and Adam is a handful of operations.
"""

import itertools
import math
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import keras
import numpy as np
from keras import ops

from fabnb.networks import backend
from fabnb.networks.catalog import build
from fabnb.networks.layers import FROZEN_FLAG, Stream, Tensor, initial_value
from fabnb.networks.loss import losses
from fabnb.networks.spec import Spec, Weights

BETA_1, BETA_2, ADAM_EPSILON = 0.9, 0.999, 1e-7
# Dropout reads windows of one fixed pool of noise, starting anywhere under NOISE_STARTS.
NOISE_STARTS, NOISE_STRIDE = 2**16, 1009
# The stage that trains on labels; pretraining stages count from 0.
SUPERVISED = -1


class Packing:
    """Where each named weight lies in a flat vector."""

    def __init__(self, variables: list[keras.Variable]) -> None:
        self.variables = sorted(variables, key=lambda variable: variable.name)
        self.shapes = {variable.name: tuple(variable.shape) for variable in self.variables}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.starts = dict(zip(self.shapes, itertools.accumulate([0, *self.sizes]), strict=False))
        self.size = sum(self.sizes)

    def pack(self, weights: Weights) -> np.ndarray:
        parts = [np.zeros(0, "float32")]
        for name, shape in self.shapes.items():
            value = np.zeros((), "float32") if name.endswith(FROZEN_FLAG) else weights.get(name)
            if value is None or value.shape != shape:
                found = "it is missing" if value is None else f"got {value.shape}"
                raise ValueError(f"weight {name!r} must have shape {shape}; {found}")
            parts.append(value.ravel())
        return np.concatenate(parts, dtype="float32")

    def unpack(self, vector: np.ndarray) -> Weights:
        return {
            name: vector[start : start + size].reshape(self.shapes[name]).copy()
            for (name, start), size in zip(self.starts.items(), self.sizes, strict=True)
            if not name.endswith(FROZEN_FLAG)
        }

    def select(self, chosen: Callable[[str], bool]) -> np.ndarray:
        """Ones over the weights whose names are `chosen`."""
        return np.repeat(np.array([chosen(name) for name in self.shapes], "float32"), self.sizes)

    def bind(self, vector: Tensor) -> list[tuple[keras.Variable, Tensor]]:
        if not self.variables:
            return []
        parts = ops.split(vector, list(self.starts.values())[1:])
        return [
            (variable, part if len(variable.shape) == 1 else ops.reshape(part, variable.shape))
            for variable, part in zip(self.variables, parts, strict=True)
        ]


class Program:
    """`parameters` are what Adam trains; `statistics` are BatchNorm's and alpha."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.network = build(spec)
        self.parameters = Packing(self.network.trainable_weights)
        self.statistics = Packing(self.network.non_trainable_weights)
        each, kept = (self.parameters.size,), (self.statistics.size,)
        inputs = [(None, spec.tokens, spec.features), (None, spec.tokens)]
        self.outputs = backend.compiled(self.forward, each, kept, *inputs)
        self.slopes = backend.compiled(self.sensitivity, (spec.targets,), each, kept, *inputs)
        shapes = [[each, kept, each, each], [each, each, each, kept], [(None,)] * 2, (4,)]
        batch = [*inputs, (None, spec.targets), (None, spec.targets)]
        self.steps = {
            (stage, literal): backend.compiled(partial(self.step, stage, literal), *shapes, batch)
            for stage in range(SUPERVISED, self.network.pretraining_stages)
            for literal in (False, True)
        }

    def initial_weights(self, seed: int) -> Weights:
        shapes = self.parameters.shapes | self.statistics.shapes
        rngs = {name: np.random.default_rng([seed, zlib.crc32(name.encode())]) for name in shapes}
        return {name: initial_value(name, shape, rngs[name]) for name, shape in shapes.items()}

    def noise(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Uniform noise and dropout multipliers, enough for any layer on a batch of `rows`."""
        spec = self.spec
        size = rows * max(spec.tokens, 4) * spec.width + NOISE_STRIDE * (6 * spec.blocks + 4)
        uniform = np.random.default_rng(0).random(size + NOISE_STARTS, "float32")
        return uniform, (uniform >= spec.dropout) / np.float32(1 - spec.dropout)

    def _scope(self, parameters: Tensor, statistics: Tensor) -> keras.StatelessScope:
        bound = self.parameters.bind(parameters) + self.statistics.bind(statistics)
        return keras.StatelessScope(bound)

    def forward(self, parameters: Tensor, statistics: Tensor, *inputs: Tensor) -> Tensor:
        """The outputs, then the last hidden layer. `inputs` are the values and their mask."""
        with self._scope(parameters, statistics):
            return self.network(inputs, training=False, hidden=True)

    def sensitivity(self, target: Tensor, *arguments: Tensor) -> Tensor:
        """The gradient, by the values, of the output of `forward` that a one-hot `target` picks."""
        *weights, values, mask = arguments

        def output(values: Tensor) -> tuple[Tensor, None]:
            outputs = self.forward(*weights, values, mask)[:, : self.spec.targets]
            return ops.sum(outputs * target), None

        return backend.gradient(output, values)[0]

    def step(self, stage: int, literal: bool, *arguments: Any) -> tuple[Any, Tensor]:
        """One step of Adam. Returns the new state and the batch's loss."""
        state, rules, noise, controls, (values, mask, targets, shares) = arguments
        parameters, statistics, momentum, velocity = state
        free, stiffness, pull, free_statistics = rules
        rate, active, statistics_pace, noise_start = ops.unstack(controls, 4)
        first, sites = ops.cast(noise_start, "int32"), itertools.count()
        spec, network = self.spec, self.network

        def window(pool: Tensor, like: Tensor) -> Tensor:
            start, size = first + NOISE_STRIDE * next(sites), ops.shape(like)[0] * like.shape[1]
            return ops.reshape(ops.slice(pool, [start], [size]), (-1, like.shape[1]))

        def drop(x: Tensor) -> Tensor:
            return x * window(noise[1], x) if spec.dropout else x

        def objective(parameters: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            with self._scope(parameters, statistics) as scope:
                if stage == SUPERVISED:
                    outputs = network((values, mask), training=True, drop=drop)
                    loss = ops.sum(shares * losses(ops, outputs, targets, spec.binary, literal))
                else:
                    order = window(noise[0], mask)
                    each = network.pretext(values, Stream(mask, drop), stage, order)
                    loss = ops.sum(each) / ops.maximum(ops.sum(ops.max(mask, 1)), 1.0)
            moved = [ops.ravel(scope.get_current_value(v)) for v in self.statistics.variables]
            return loss, (loss, ops.concatenate(moved) if moved else statistics)

        slope, (loss, moved) = backend.gradient(objective, parameters)
        slope = ops.where(free > 0, slope + stiffness * parameters - pull, 0.0)
        momentum += (slope - momentum) * (active * (1 - BETA_1))
        velocity += (ops.square(slope) - velocity) * (active * (1 - BETA_2))
        parameters -= rate * momentum / (ops.sqrt(velocity) + ADAM_EPSILON)
        moved = statistics + statistics_pace * (moved - statistics)
        statistics = ops.where(free_statistics > 0, moved, statistics)
        return (parameters, statistics, momentum, velocity), loss


@cache
def program_for(spec: Spec) -> Program:
    with backend.TRACING:
        return Program(spec)

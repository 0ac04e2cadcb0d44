"""Outputs and attributions from trained weights."""

from typing import Any

import numpy as np

from fabnb.networks.program import program_for
from fabnb.networks.spec import Spec, Weights
from fabnb.networks.stepwise import in_chunks, tensor

MOST_KEPT = 16
# Packing takes as long as one row does. Holding the weights keeps their id from being reused.
_kept: dict[tuple[Spec, int], tuple[Weights, Any]] = {}


def _packed(spec: Spec, weights: Weights) -> tuple[Any, Any]:
    """Trained weights are never changed in place."""
    if found := _kept.get((spec, id(weights))):
        return found[1]
    program = program_for(spec)
    if unknown := set(weights).difference(program.parameters.shapes, program.statistics.shapes):
        raise ValueError(f"this {spec.architecture} has no weight {min(unknown)!r}")
    if len(_kept) >= MOST_KEPT:
        _kept.clear()
    packed = tensor(program.parameters.pack(weights)), tensor(program.statistics.pack(weights))
    _kept[spec, id(weights)] = weights, packed
    return packed


def predict(spec: Spec, weights: Weights, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`[n, targets]` logits or standardised measurements."""
    spec.check(values, mask)
    forward, packed = program_for(spec).compiled_forward(), _packed(spec, weights)
    return in_chunks(lambda *chunk: forward(*packed, *chunk), values, mask)


def attribution(spec: Spec, weights: Weights, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Gradient times input, as `[n, tokens, features, targets]`; zero for masked tokens."""
    spec.check(values, mask)
    sensitivity, packed = program_for(spec).compiled_sensitivity(), _packed(spec, weights)

    def slopes(target: np.ndarray) -> np.ndarray:
        return in_chunks(lambda *chunk: sensitivity(*packed, *chunk, tensor(target)), values, mask)

    return np.stack([slopes(target) * values for target in np.eye(spec.targets)], -1)

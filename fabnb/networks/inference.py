"""Outputs and attributions from trained weights."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fabnb.networks.backend import IS_JAX, Tensor, tensor
from fabnb.networks.program import program_for
from fabnb.networks.spec import Spec, Weights

# JAX compiles for each shape, so there chunks are padded to one size.
CHUNK_ROWS = 256 if IS_JAX else 1024


def padded(array: np.ndarray, size: int, axis: int = 0, fill: int = 0) -> np.ndarray:
    if array.shape[axis] == size:
        return array
    widths = [(0, size - length if i == axis else 0) for i, length in enumerate(array.shape)]
    return np.pad(array, widths, constant_values=fill)


def in_chunks(function: Callable[..., Tensor], values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    results = []
    for start in range(0, max(1, len(values)), CHUNK_ROWS):
        chunk = values[start : start + CHUNK_ROWS], mask[start : start + CHUNK_ROWS]
        count = len(chunk[0])
        size = CHUNK_ROWS if IS_JAX and len(values) > 1 else max(1, count)
        result = function(*(tensor(padded(part, size)) for part in chunk))
        results.append(np.asarray(result)[:count])
    return np.concatenate(results)


def _packed(spec: Spec, weights: Weights) -> tuple[Tensor, Tensor]:
    program = program_for(spec)
    if unknown := set(weights).difference(program.parameters.shapes, program.statistics.shapes):
        raise ValueError(f"this {spec.architecture} has no weight {min(unknown)!r}")
    return tensor(program.parameters.pack(weights)), tensor(program.statistics.pack(weights))


def with_hidden(spec: Spec, weights: Weights, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The outputs, followed by the last hidden layer."""
    spec.check(values, mask)
    return in_chunks(partial(program_for(spec).outputs, *_packed(spec, weights)), values, mask)


def attribution(spec: Spec, weights: Weights, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Gradient times input, as `[n, tokens, features, targets]`; zero for masked tokens."""
    spec.check(values, mask)
    slopes, packed = program_for(spec).slopes, _packed(spec, weights)
    by_target = (partial(slopes, tensor(target), *packed) for target in np.eye(spec.targets))
    return np.stack([in_chunks(slope, values, mask) * values for slope in by_target], -1)

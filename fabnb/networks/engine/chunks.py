"""Runs a compiled function over any number of rows, a chunk at a time."""

from collections.abc import Callable

import numpy as np

from fabnb.networks import backend
from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.engine.batches import padded

CHUNK_ROWS = 256 if backend.IS_JAX else 1024


def in_chunks(
    function: Callable[[Tensor, Tensor], Tensor], values: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    # JAX compiles for each shape, so it is given either one row or full chunks.
    pad_to_full = backend.IS_JAX and len(values) > 1
    results = []
    # With no rows, one row of padding is run, to learn the shape of the empty result.
    for start in range(0, max(1, len(values)), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        count = len(values[rows])
        size = CHUNK_ROWS if pad_to_full else max(1, count)
        chunk_values = backend.tensor(padded(values[rows], size))
        chunk_mask = backend.tensor(padded(mask[rows], size))
        results.append(np.asarray(function(chunk_values, chunk_mask))[:count])
    return np.concatenate(results)

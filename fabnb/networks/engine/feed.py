"""Gets the rows of many jobs to the device, under JAX."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fabnb.networks.backend.on_jax import tensor
from fabnb.networks.engine.batches import NO_ROW

type Table = Sequence[np.ndarray]  # Arrays with the same rows.

FLOAT_BYTES = 4
MOST_STREAMED_BYTES = 2**28  # At a time.
ASSUMED_DEVICE_BYTES = 2**33  # For a device that does not tell its memory.


def memory_budget() -> int:
    """Bytes that the training rows, the stop rows and the activations may each take."""
    statistics = jax.devices()[0].memory_stats() or {}
    return statistics.get("bytes_limit", ASSUMED_DEVICE_BYTES) // 4


class Piece(NamedTuple):
    """What some steps of every job read."""

    table: list[jax.Array]  # The jobs' tables, end to end.
    starts: np.ndarray  # The row of `table` at which each job's table starts.
    rows: np.ndarray  # `[step, job, place in the batch]`: row numbers in that job's table.

    def table_rows(self) -> jax.Array:
        """`rows` as row numbers in `table`."""
        return jnp.where(self.rows == NO_ROW, NO_ROW, self.rows + self.starts[:, None])


class Feed:
    """Keeps the jobs' tables on the device if they fit, and otherwise sends a few steps at a time.

    Seeds and transfer arms often share their rows. Tables with equal `keys` are sent only once.
    """

    def __init__(self, tables: Sequence[Table], keys: Sequence[Hashable]) -> None:
        self._tables = tables
        self._row_bytes = sum(FLOAT_BYTES * column[0].size for column in tables[0])
        distinct = dict(zip(keys, tables, strict=True))
        rows = sum(len(table[0]) for table in distinct.values())
        self.is_streamed = rows * self._row_bytes > memory_budget()
        if not self.is_streamed:
            self._resident, starts = _joined(list(distinct.values()))
            start_of = dict(zip(distinct, starts, strict=True))
            self._starts = np.array([start_of[key] for key in keys])

    def pieces(self, rows: np.ndarray) -> Iterator[tuple[slice, Piece]]:
        """Cuts `[step, job, place in the batch]` row numbers into runs of steps."""
        if not self.is_streamed:
            yield slice(None), Piece(self._resident, self._starts, rows)
            return
        step_bytes = rows[0].size * self._row_bytes
        steps_at_once = max(1, min(MOST_STREAMED_BYTES, memory_budget()) // step_bytes)
        for first in range(0, len(rows), steps_at_once):
            steps = slice(first, first + steps_at_once)
            yield steps, self._send(rows[steps])

    def _send(self, rows: np.ndarray) -> Piece:
        """A piece that holds only these rows, in the order in which they are read."""
        steps, _, batch_rows = rows.shape
        wanted = [
            [column[rows[:, job].ravel()] for column in table]
            for job, table in enumerate(self._tables)
        ]
        table, starts = _joined(wanted)
        places = np.arange(steps * batch_rows, dtype="int32").reshape(steps, 1, batch_rows)
        return Piece(table, starts, np.where(rows == NO_ROW, NO_ROW, places))


def _joined(tables: Sequence[Table]) -> tuple[list[jax.Array], np.ndarray]:
    """The tables as one on the device, and the row at which each starts."""
    columns = zip(*tables, strict=True)
    joined = [jnp.concatenate([tensor(part) for part in column]) for column in columns]
    lengths = [len(table[0]) for table in tables]
    return joined, np.cumsum([0, *lengths[:-1]], dtype="int32")

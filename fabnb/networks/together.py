"""Drives many jobs at once on JAX: `vmap` over jobs inside a `scan` over an epoch's steps."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fabnb.networks.backend import TRACING, jit, tensor
from fabnb.networks.inference import padded
from fabnb.networks.jobs import Schedule
from fabnb.networks.program import Program
from fabnb.networks.run import EpochSteps, Run, gather
from fabnb.networks.spec import Spec
from fabnb.networks.stepwise import Stepwise

MOST_JOBS = 64
STOP_CHUNK_ROWS = 4096
STREAMED_BYTES = 2**28


def memory_budget() -> int:
    """Bytes that the training rows, the stop rows and the activations may each take."""
    return (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 2**33) // 4


def most_jobs(spec: Spec, schedule: Schedule) -> int:
    """How many jobs fit on the device together, by a generous estimate of their activations."""
    per_token = 2 * spec.features + spec.blocks * (40 * spec.width + 8 * spec.heads * spec.tokens)
    per_job = 4 * schedule.batch_size * spec.tokens * per_token
    return int(np.clip(memory_budget() // per_job, 1, MOST_JOBS))


class Feed:
    """Every job's table: on the device if they fit, otherwise sent a few steps at a time."""

    def __init__(self, tables: list[Sequence[np.ndarray]], keys: list[Any]) -> None:
        self.tables = tables
        self.row_bytes = sum(4 * column[0].size for column in tables[0])
        distinct = dict(zip(keys, tables, strict=True))
        self.resident = None
        if sum(len(table[0]) for table in distinct.values()) * self.row_bytes <= memory_budget():
            self.resident, starts = _joined(list(distinct.values()))
            self.starts = starts[[list(distinct).index(key) for key in keys]]

    def pieces(self, rows: np.ndarray) -> Iterator[tuple[slice, Any, Any, Any]]:
        """Splits `[steps, jobs, batch]` row numbers into steps, table, rows and job offsets."""
        if self.resident is not None:
            yield slice(None), self.resident, rows, self.starts
            return
        _, jobs, batch = rows.shape
        count = max(1, min(STREAMED_BYTES, memory_budget()) // (jobs * batch * self.row_bytes))
        for start in range(0, len(rows), count):
            steps = slice(start, start + count)
            by_job = rows[steps].swapaxes(0, 1).reshape(jobs, -1)
            pairs = zip(self.tables, by_job, strict=True)
            table, starts = _joined([[column[wanted] for column in own] for own, wanted in pairs])
            places = np.arange(by_job.shape[1], dtype="int32").reshape(-1, 1, batch)
            yield steps, table, np.where(rows[steps] >= 0, places, -1), starts


def _joined(tables: Sequence[Sequence[np.ndarray]]) -> tuple[list[jax.Array], np.ndarray]:
    """The tables as one on the device, and the row at which each starts."""
    joined = [jnp.concatenate(list(map(tensor, parts))) for parts in zip(*tables, strict=True)]
    return joined, np.cumsum([0, *(len(table[0]) for table in tables[:-1])], dtype="int32")


def _placed(rows: jax.Array, starts: jax.Array) -> jax.Array:
    return jnp.where(rows >= 0, rows + starts[:, None], -1)


@cache
def _over_steps(program: Program, stage: int, literal: bool, alone: bool) -> Callable[..., Any]:
    every_job = jax.vmap(partial(program.step, stage, literal), (0, 0, None, 0, 0))

    def epoch(state: Any, rules: Any, noise: Any, controls: Any, table: Any, *rows: Any) -> Any:
        def advance(state: Any, line: Any) -> Any:
            return every_job(state, rules, noise, line[0], gather(table, line[1]))

        with TRACING:
            return jax.lax.scan(advance, state, (controls, _placed(*rows)))

    return jit(epoch, alone)


@cache
def _over_chunks(program: Program, alone: bool) -> Callable[..., Any]:
    def outputs(weights: Any, table: Any, rows: Any, starts: Any) -> Any:
        def chunk(rows: Any) -> Any:
            return jax.vmap(program.forward)(*weights, *(column[rows] for column in table))

        with TRACING:
            return jax.lax.map(chunk, _placed(rows, starts))

    return jit(outputs, alone)


def _by_step(arrays: Sequence[np.ndarray], fill: int = 0) -> np.ndarray:
    """Stacks each job's `[steps, ...]` as `[steps, jobs, ...]`, padding the shorter ones."""
    steps = max(map(len, arrays))
    return np.stack([padded(array, steps, 0, fill) for array in arrays], 1)


class Together(Stepwise):
    def __init__(self, runs: list[Run]) -> None:
        super().__init__(runs)
        # Seeds and arms often share their rows, which are then sent only once.
        self.train = Feed([r.table for r in runs], [tuple(map(id, r.job.train)) for r in runs])
        self.stop = Feed([r.stop[:2] for r in runs], [tuple(map(id, r.stop)) for r in runs])
        counts = [len(run.stop.values) for run in runs]
        chunk = min(max(counts), STOP_CHUNK_ROWS, 8 * self.batch_rows)
        self.stop_rows = _by_step(
            [padded(np.arange(n, dtype="int32"), n + -n % chunk).reshape(-1, chunk) for n in counts]
        )

    def stacked(self, by_job: Sequence[np.ndarray]) -> jax.Array:
        return tensor(np.stack(by_job))

    def epoch(self, stage: int, plans: Sequence[EpochSteps | None]) -> jax.Array:
        """Returns while the device is still working."""
        advance = _over_steps(self.program, stage, self.schedule.literal, len(self.runs) == 1)
        filled = [
            plan or EpochSteps.idle(run.steps) for run, plan in zip(self.runs, plans, strict=True)
        ]
        rows = _by_step([padded(plan.rows, self.batch_rows, 1, -1) for plan in filled], -1)
        controls = _by_step([plan.controls for plan in filled])
        losses: list[Any] = []
        for steps, *piece in self.train.pieces(rows):
            # The next piece is gathered while one runs; waiting here keeps more from piling up.
            jax.block_until_ready(losses[-1:])
            self.state, loss = advance(self.state, self.rules, self.noise, controls[steps], *piece)
            losses.append(loss)
        return jnp.concatenate(losses).sum(0) / np.array([run.steps for run in self.runs])

    def stop_outputs(self) -> list[np.ndarray]:
        forward = _over_chunks(self.program, len(self.runs) == 1)
        pieces = self.stop.pieces(self.stop_rows)
        outputs = np.concatenate([np.asarray(forward(self.state[:2], *p)) for _, *p in pieces])
        return [
            outputs[:, index].reshape(-1, outputs.shape[-1])[: len(run.stop.values)]
            for index, run in enumerate(self.runs)
        ]

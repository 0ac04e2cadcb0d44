"""Drives many jobs at once on JAX: `vmap` over the jobs, inside a `scan` over an epoch's steps."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fabnb.networks.backend.on_jax import jit, tensor
from fabnb.networks.engine import feed
from fabnb.networks.engine.batches import NO_ROW, EpochPlan, gather, idle_plan, padded
from fabnb.networks.engine.driver import Driver
from fabnb.networks.engine.feed import FLOAT_BYTES, Feed, Piece
from fabnb.networks.engine.noise import Noise
from fabnb.networks.engine.program import Program
from fabnb.networks.engine.records import Batch, Packed, Rules, State
from fabnb.networks.gpu_options import XlaOptions, gpu_options
from fabnb.networks.jobs import Examples, Job, Schedule
from fabnb.networks.spec import Spec

type HashableOptions = tuple[tuple[str, Any], ...]

MOST_JOBS = 64
# A chunk of stop rows is no longer than either of these.
MOST_STOP_ROWS = 4096
MOST_STOP_BATCHES = 8


def most_jobs(spec: Spec, schedule: Schedule) -> int:
    """How many jobs fit on the device together, by a generous estimate of their activations."""
    floats_per_block = 40 * spec.width + 8 * spec.heads * spec.tokens
    floats_per_token = 2 * spec.features + spec.blocks * floats_per_block
    bytes_per_job = FLOAT_BYTES * schedule.batch_size * spec.tokens * floats_per_token
    return int(np.clip(feed.memory_budget() // bytes_per_job, 1, MOST_JOBS))


class Together(Driver):
    def __init__(
        self,
        program: Program,
        jobs: Sequence[Job],
        schedule: Schedule,
        xla_options: XlaOptions | None = None,
    ) -> None:
        super().__init__(program, jobs, schedule)
        options = gpu_options(len(jobs)) | (xla_options or {})
        self._options = tuple(options.items())

        train_tables = [run.table for run in self.runs]
        self.train_feed = Feed(train_tables, [_identity(job.train) for job in jobs])
        stops = [run.stopping.rows for run in self.runs]
        stop_tables = [(stop.values, stop.mask) for stop in stops]
        self.stop_feed = Feed(stop_tables, [_identity(stop) for stop in stops])

        self._stop_counts = [len(stop.values) for stop in stops]
        chunk = min(max(self._stop_counts), MOST_STOP_ROWS, MOST_STOP_BATCHES * self.batch_rows)
        self._stop_rows = _by_step([_chunked_rows(count, chunk) for count in self._stop_counts])

    def stack(self, *by_job: np.ndarray) -> jax.Array:
        return tensor(np.stack(by_job))

    def run_epoch(
        self, state: State, stage: int, plans: Sequence[EpochPlan | None]
    ) -> tuple[State, jax.Array]:
        """Returns while the device is still working."""
        run_steps = _compiled_steps(self.program, stage, self.schedule.literal, self._options)
        step_counts = [run.planner.steps for run in self.runs]
        rows, controls = self._stacked_plans(
            [plan or idle_plan(count) for plan, count in zip(plans, step_counts, strict=True)]
        )
        losses: list[jax.Array] = []
        for steps, piece in self.train_feed.pieces(rows):
            # The next piece is gathered while one runs. Waiting here keeps more from piling up.
            jax.block_until_ready(losses[-1:])
            state, piece_losses = run_steps(state, self.rules, self.noise, controls[steps], piece)
            losses.append(piece_losses)
        return state, jnp.concatenate(losses).sum(0) / np.array(step_counts)

    def stop_outputs(self, weights: Packed) -> list[np.ndarray]:
        forward = _compiled_forward(self.program, self._options)
        pieces = self.stop_feed.pieces(self._stop_rows)
        # `[chunk, job, place in the chunk, output]`
        outputs = np.concatenate([np.asarray(forward(weights, piece)) for _, piece in pieces])
        return [
            outputs[:, job].reshape(-1, outputs.shape[-1])[:count]
            for job, count in enumerate(self._stop_counts)
        ]

    def _stacked_plans(self, plans: list[EpochPlan]) -> EpochPlan:
        """One plan with an axis for the job. Jobs with fewer steps idle at the end."""
        rows = [padded(plan.rows, self.batch_rows, axis=1, fill=NO_ROW) for plan in plans]
        controls = [plan.controls for plan in plans]
        return EpochPlan(_by_step(rows, fill=NO_ROW), _by_step(controls))


@cache
def _compiled_steps(
    program: Program, stage: int, squared_error: bool, options: HashableOptions
) -> Callable[..., tuple[State, jax.Array]]:
    # Every argument of a step has an axis for the job, except the noise.
    step_every_job = jax.vmap(partial(program.step, stage, squared_error), (0, 0, None, 0, 0))

    def run_steps(
        state: State, rules: Rules, noise: Noise, controls: jax.Array, piece: Piece
    ) -> tuple[State, jax.Array]:
        def step(state: State, plan: EpochPlan) -> tuple[State, jax.Array]:
            batch = gather(Batch(*piece.table), plan.rows)
            return step_every_job(state, rules, noise, plan.controls, batch)

        return jax.lax.scan(step, state, EpochPlan(piece.table_rows(), controls))

    return jit(run_steps, dict(options))


@cache
def _compiled_forward(program: Program, options: HashableOptions) -> Callable[..., jax.Array]:
    def forward(weights: Packed, piece: Piece) -> jax.Array:
        values, mask = piece.table

        def forward_chunk(rows: jax.Array) -> jax.Array:
            return jax.vmap(program.forward)(weights, values[rows], mask[rows])

        return jax.lax.map(forward_chunk, piece.table_rows())

    return jit(forward, dict(options))


def _identity(rows: Examples) -> tuple[int, ...]:
    """Equal for examples that are made of the very same arrays."""
    return tuple(id(array) for array in rows)


def _chunked_rows(count: int, chunk: int) -> np.ndarray:
    """The row numbers up to `count`, as `[chunk, place in the chunk]`. Row 0 pads the last."""
    chunks = math.ceil(count / chunk)
    return padded(np.arange(count, dtype="int32"), chunks * chunk).reshape(chunks, chunk)


def _by_step(arrays: Sequence[np.ndarray], fill: int = 0) -> np.ndarray:
    """Stacks each job's `[step, ...]` as `[step, job, ...]`, padding the shorter ones."""
    steps = max(len(array) for array in arrays)
    return np.stack([padded(array, steps, fill=fill) for array in arrays], 1)

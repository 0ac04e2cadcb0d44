"""Which rows go into each step of an epoch, and at what learning rate."""

import math
from typing import NamedTuple

import numpy as np

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.engine.adam import bias_corrected
from fabnb.networks.engine.noise import NOISE_STARTS
from fabnb.networks.engine.records import SUPERVISED, Batch, Controls
from fabnb.networks.jobs import Job, Schedule
from fabnb.networks.layers.normalization import STATISTICS_RATE

NO_ROW = -1  # Pads a batch.


class EpochPlan(NamedTuple):
    rows: Tensor  # `[step, place in the batch]`: row numbers.
    controls: Tensor  # `[step, field of Controls]`.


def idle_plan(steps: int) -> EpochPlan:
    """Steps that leave a job as it was."""
    rows = np.full((steps, 1), NO_ROW, "int32")
    return EpochPlan(rows, np.zeros((steps, len(Controls._fields)), "float32"))


def padded(array: np.ndarray, size: int, axis: int = 0, fill: int = 0) -> np.ndarray:
    """The array, lengthened to `size` along an axis."""
    if array.shape[axis] == size:
        return array
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return np.pad(array, widths, constant_values=fill)


def gather(table: Batch, rows: Tensor) -> Batch:
    """Some rows of a table, on the host or the device. Padding is masked and has no loss."""
    values, mask, targets, shares = (column[rows] for column in table)
    is_row = (rows != NO_ROW)[..., None]
    return Batch(values, mask * is_row, targets, shares * is_row)


def learning_rates(schedule: Schedule, steps: np.ndarray, total_steps: int) -> np.ndarray:
    """The rate at `steps`, which count from 1."""
    if not schedule.warmup:
        return np.full(len(steps), schedule.learning_rate)
    peak = max(1.0, schedule.warmup * total_steps)
    return schedule.learning_rate * np.minimum(steps / peak, np.sqrt(peak / steps))


class Planner:
    """Plans a job's epochs, one after another, from its seed."""

    def __init__(self, job: Job, schedule: Schedule) -> None:
        self._schedule = schedule
        self._from_scratch = not job.start
        self._rng = np.random.default_rng(job.seed)
        self._rows = len(job.train.values)
        self.steps = math.ceil(self._rows / schedule.batch_size)
        self.batch_rows = math.ceil(self._rows / self.steps)

    def plan(self, stage: int, epoch: int) -> EpochPlan:
        rows = self._shuffled_rows()
        steps = epoch * self.steps + np.arange(1, self.steps + 1)
        controls = Controls(
            learning_rate=bias_corrected(self._rates(stage, steps), steps),
            active=np.ones(self.steps),
            statistics_pace=self._statistics_pace(steps),
            noise_start=self._rng.integers(NOISE_STARTS, size=self.steps),
        )
        return EpochPlan(rows, np.stack(controls, 1).astype("float32"))

    def _shuffled_rows(self) -> np.ndarray:
        order = np.full(self.batch_rows * self.steps, NO_ROW, "int32")
        order[: self._rows] = self._rng.permutation(self._rows)
        # Dealt out like cards, so that no batch is left too small for BatchNorm.
        return order.reshape(-1, self.steps).T

    def _rates(self, stage: int, steps: np.ndarray) -> np.ndarray:
        if stage == SUPERVISED:
            return learning_rates(self._schedule, steps, self.steps * self._schedule.epochs)
        return np.full(self.steps, self._schedule.learning_rate)

    def _statistics_pace(self, steps: np.ndarray) -> np.ndarray:
        if self._from_scratch:
            # New statistics begin as a plain average, so that they are usable after one step.
            return np.maximum(1, 1 / (STATISTICS_RATE * steps))
        return np.ones(self.steps)

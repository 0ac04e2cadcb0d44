"""One job's bookkeeping: batches, learning rates, the normalisation switch and early stopping."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fabnb.networks.jobs import Examples, Job, Schedule, Trained
from fabnb.networks.layers import FROZEN_FLAG, STATISTICS_RATE
from fabnb.networks.loss import label_shares, losses
from fabnb.networks.network import PENALISED
from fabnb.networks.program import BETA_1, BETA_2, NOISE_STARTS, SUPERVISED, Program
from fabnb.networks.transformer import ALPHA, alpha_after

HISTORY = ("loss", "stop_loss", "alpha", "seconds")


class EpochSteps(NamedTuple):
    """An epoch, a line per step: its row numbers, padded with -1, and the step's controls."""

    rows: np.ndarray
    controls: np.ndarray

    @classmethod
    def idle(cls, steps: int) -> EpochSteps:
        """Steps whose controls are all zero leave a job as it was."""
        return cls(np.full((steps, 1), -1, "int32"), np.zeros((steps, 4), "float32"))


def gather(table: Sequence[Any], rows: Any) -> tuple[Any, ...]:
    """A batch from `Run.table`, on the host or the device. Padding is masked and has no loss."""
    values, mask, labels, shares = (column[rows] for column in table)
    real = (rows >= 0)[..., None]
    return values, mask * real, labels, shares * real


class Run:
    def __init__(self, program: Program, job: Job, schedule: Schedule) -> None:
        self.program, self.job, self.schedule = program, job, schedule
        self.rng = np.random.default_rng(job.seed)
        self.steps = math.ceil(len(job.train.values) / schedule.batch_size)
        self.batch_rows = math.ceil(len(job.train.values) / self.steps)
        self.shares = self._shares(job.train.targets)
        labels = np.nan_to_num(job.train.targets).astype("float32")
        self.table = (job.train.values, job.train.mask, labels, self.shares * self.steps)
        self.stop, self.stop_shares = self._stop_rows()
        self.history: dict[str, list[float]] = {key: [] for key in HISTORY}
        self.best_score, self.waited = math.inf, 0
        self.best: Any = None

        weights = program.initial_weights(job.seed) | job.start
        for prefix in job.frozen:
            if not any(name.startswith(prefix) for name in weights):
                raise ValueError(f"no weight begins with the frozen prefix {prefix!r}")
        frozen = program.statistics.select(self._is_frozen)
        flags = frozen * program.statistics.select(lambda name: name.endswith(FROZEN_FLAG))
        parameters = program.parameters.pack(weights)
        self.start = parameters, np.where(flags > 0, flags, program.statistics.pack(weights))
        self.switches = ALPHA in program.statistics.shapes and not self._is_frozen(ALPHA)
        self.alpha = float(weights.get(ALPHA, program.spec.normalization == "batch"))
        # The gradient of both penalties is `stiffness * parameters - pull`.
        decay = 2 * program.spec.l2 * program.parameters.select(lambda n: n.endswith(PENALISED))
        anchor = 2 * job.anchor * program.parameters.select(lambda n: n in job.start)
        free = 1 - program.parameters.select(self._is_frozen)
        self.rules = (free, decay + anchor, anchor * parameters, 1 - frozen)

    def _is_frozen(self, name: str) -> bool:
        return name.startswith(tuple(self.job.frozen))

    def _shares(self, targets: np.ndarray) -> np.ndarray:
        return label_shares(targets, self.program.spec.binary, not self.schedule.literal)

    def _stop_rows(self) -> tuple[Examples, np.ndarray]:
        """Leaves out a target with one class, which would reward always guessing that class.
        If nothing is left, the training rows stand in."""
        targets = self.job.stop.targets
        both = (targets == 0).any(0) & (targets == 1).any(0)
        shares = self._shares(np.where(both | ~np.array(self.program.spec.binary), targets, np.nan))
        return (self.job.stop, shares) if shares.any() else (self.job.train, self.shares)

    def plan(self, stage: int, epoch: int) -> EpochSteps:
        count = len(self.shares)
        order = np.full(self.batch_rows * self.steps, -1, "int32")
        order[:count] = self.rng.permutation(count)
        # Dealt out like cards, so no batch is left too small for BatchNorm.
        rows = order.reshape(-1, self.steps).T
        steps = epoch * self.steps + np.arange(1, self.steps + 1)
        if stage == SUPERVISED:
            rates = self.schedule.rates(steps, self.steps * self.schedule.epochs)
        else:
            rates = np.full(self.steps, self.schedule.learning_rate)
        ones = np.ones(self.steps)
        rates = rates * np.sqrt(1 - BETA_2**steps) / (1 - BETA_1**steps)
        # New BatchNorm statistics begin as a plain average, so they are usable after one step.
        pace = ones if self.job.start else np.maximum(1, 1 / (STATISTICS_RATE * steps))
        noise_starts = self.rng.integers(NOISE_STARTS, size=self.steps)
        controls = np.stack([rates, ones, pace, noise_starts], 1).astype("float32")
        return EpochSteps(rows, controls)

    def judge(self, outputs: np.ndarray, snapshot: Any) -> float:
        """Scores the stop rows' outputs, keeps `snapshot` if it is the best, returns the loss."""
        binary, literal = self.program.spec.binary, self.schedule.literal
        targets, outputs = np.nan_to_num(self.stop.targets), outputs[:, : len(binary)]
        each = losses(np, outputs.astype(float), targets, binary, literal)
        score = loss = float((each * self.stop_shares).sum())
        if literal and math.isfinite(loss):
            errors = np.where(binary, (outputs > 0) != (targets > 0), each)
            score = float((errors * self.stop_shares).sum())
        if score < self.best_score:
            self.best_score, self.best, self.waited = score, snapshot, 0
        else:
            self.waited += 1
        return loss

    def record(self, loss: float, stop_loss: float, alpha: float, seconds: float) -> bool:
        """Notes an epoch, and returns whether it is the last."""
        for key, value in zip(self.history, (loss, stop_loss, alpha, seconds), strict=True):
            self.history[key].append(float(value))
        if self.switches:
            self.alpha = alpha_after(loss)
        return self.waited >= self.schedule.patience

    def result(self, index: int) -> Trained:
        """`index` is this job's place among those whose weights a snapshot holds."""
        if self.best is None:
            raise FloatingPointError(
                "the loss was never finite: check the values for NaN or lower the learning rate"
            )
        parameters, statistics = (np.atleast_2d(vectors)[index] for vectors in self.best)
        program = self.program
        weights = program.parameters.unpack(parameters) | program.statistics.unpack(statistics)
        return Trained(weights, self.history)

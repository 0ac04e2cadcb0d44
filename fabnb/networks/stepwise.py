"""The one training loop, a batch at a time. The data stays on the host, and may be mapped."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fabnb.networks.backend import IS_JAX, Tensor, tensor
from fabnb.networks.inference import in_chunks, padded
from fabnb.networks.jobs import Trained
from fabnb.networks.program import SUPERVISED
from fabnb.networks.run import EpochSteps, Run, gather
from fabnb.networks.transformer import ALPHA, ALPHA_LOGIT

# Label-free training gets this share of `Schedule.epochs`, in addition to them.
PRETRAINING_SHARE = 1 / 3
SMALL_BATCH = 128


class Stepwise:
    """Takes one job through its epochs. `Together` takes many in step, by replacing `stacked`,
    `epoch` and `stop_outputs`."""

    def __init__(self, runs: list[Run]) -> None:
        self.runs, self.program, self.schedule = runs, runs[0].program, runs[0].schedule
        self.batch_rows = max(run.batch_rows for run in runs)
        if IS_JAX:  # It compiles for each shape, so batches are padded to few sizes.
            full = self.schedule.batch_size
            self.batch_rows = min(full, SMALL_BATCH) if self.batch_rows <= SMALL_BATCH else full
        self.noise = tuple(map(tensor, self.program.noise(self.batch_rows)))
        self.rules = tuple(map(self.stacked, zip(*(run.rules for run in runs), strict=True)))
        self.restart(*map(self.stacked, zip(*(run.start for run in runs), strict=True)))

    def stacked(self, by_job: Sequence[np.ndarray]) -> Tensor:
        return tensor(by_job[0])

    def restart(self, parameters: Tensor, statistics: Tensor) -> None:
        """Goes on from these weights with a new optimiser."""
        zeros = tensor(np.zeros(parameters.shape))
        self.state = (parameters, statistics, zeros, zeros)

    def epoch(self, stage: int, plans: Sequence[EpochSteps | None]) -> Tensor:
        """Each job's mean loss. A job without a plan stays as it was."""
        step = self.program.steps[stage, self.schedule.literal]
        plan, losses = plans[0] or EpochSteps.idle(1), []
        batches = padded(plan.rows, self.batch_rows, 1, -1)
        for rows, controls in zip(batches, plan.controls, strict=True):
            batch = tuple(map(tensor, gather(self.runs[0].table, rows)))
            self.state, loss = step(self.state, self.rules, self.noise, tensor(controls), batch)
            losses.append(loss)
        return [np.mean([np.asarray(loss) for loss in losses])]

    def stop_outputs(self) -> list[np.ndarray]:
        return [in_chunks(partial(self.program.outputs, *self.state[:2]), *self.runs[0].stop[:2])]

    def fit(self, advance: Callable[[int], None]) -> list[Trained]:
        """`advance` is told of the epochs that are done or skipped."""
        runs, epochs = self.runs, self.schedule.epochs
        from_scratch = any(not run.job.start for run in runs)
        stages = range(self.program.network.pretraining_stages if from_scratch else 0)
        # Compiled before the clock starts, or the first job would seem the slowest.
        for stage in (*stages, SUPERVISED):
            self.epoch(stage, [None] * len(runs))
        for run, outputs in zip(runs, self.stop_outputs(), strict=True):
            if run.job.start:
                run.judge(outputs, self.state[:2])

        clock = time.perf_counter()
        for stage in stages:
            for epoch in range(max(1, round(epochs * PRETRAINING_SHARE))):
                self.epoch(stage, [None if r.job.start else r.plan(stage, epoch) for r in runs])
            self.restart(*self.state[:2])
        # Only the jobs that have not stopped have a plan.
        plans = {index: run.plan(SUPERVISED, 0) for index, run in enumerate(runs)}
        for epoch in range(epochs):
            self._set_alphas()
            losses = self.epoch(SUPERVISED, [plans.get(index) for index in range(len(runs))])
            # Shuffled now, while a GPU is still busy with this epoch.
            plans = {index: runs[index].plan(SUPERVISED, epoch + 1) for index in plans}
            losses, stop_outputs, alphas = np.asarray(losses), self.stop_outputs(), self._alphas()
            elapsed = time.perf_counter() - clock
            clock, seconds = clock + elapsed, elapsed / len(plans)
            for index in list(plans):
                stop_loss = runs[index].judge(stop_outputs[index], self.state[:2])
                stopped = runs[index].record(losses[index], stop_loss, alphas[index], seconds)
                advance(epochs - epoch if stopped else 1)
                if stopped:
                    del plans[index]
            if not plans:
                break
        return [run.result(index) for index, run in enumerate(runs)]

    def _set_alphas(self) -> None:
        if (place := self.program.statistics.starts.get(ALPHA)) is not None:
            statistics = np.array(self.state[1])
            np.atleast_2d(statistics)[:, place] = [run.alpha for run in self.runs]
            self.state = (self.state[0], tensor(statistics), *self.state[2:])

    def _alphas(self) -> Sequence[float]:
        if (place := self.program.parameters.starts.get(ALPHA_LOGIT)) is None:
            return [run.alpha for run in self.runs]
        return list(1 / (1 + np.exp(-np.atleast_1d(self.state[0][..., place]))))

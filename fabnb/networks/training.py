"""The one training loop."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from fabnb.networks import backend
from fabnb.networks.jobs import Job, Schedule, Trained
from fabnb.networks.program import SUPERVISED, program_for
from fabnb.networks.run import ALPHA, ALPHA_LOGIT, Run
from fabnb.networks.spec import Spec
from fabnb.networks.stepwise import Stepwise

# Label-free training gets this share of `Schedule.epochs`, in addition to them.
PRETRAINING_SHARE = 1 / 3
MOST_THREADS = 8


def train(
    spec: Spec,
    jobs: Sequence[Job],
    schedule: Schedule,
    progress: Callable[[int, int], None] | None = None,
) -> list[Trained]:
    """Fits every job. `progress` is told the epochs done, or skipped, and their total."""
    for job in jobs:
        _check_job(spec, job)
    done, counting = 0, threading.Lock()

    def advance(epochs: int) -> None:
        nonlocal done
        with counting:
            done += epochs
            if progress:
                progress(done, len(jobs) * schedule.epochs)

    program = program_for(spec)
    if backend.IS_JAX and backend.gpu_name():
        from fabnb.networks import together

        size = together.most_jobs(spec, schedule)
        groups = (
            [Run(program, job, schedule) for job in jobs[start : start + size]]
            for start in range(0, len(jobs), size)
        )
        return [fitted for runs in groups for fitted in fit(together.Together, runs, advance)]

    def fit_alone(job: Job) -> Trained:
        return fit(Stepwise, [Run(program, job, schedule)], advance)[0]

    if len(jobs) == 1:
        return [fit_alone(jobs[0])]
    # These operations are too small to share between cores, so each core takes a job. Jobs that
    # would be left to run alone at the end start early instead.
    rounds = max(len(jobs) // backend.CORES, 1)
    with ThreadPoolExecutor(min(MOST_THREADS, -(-len(jobs) // rounds))) as pool:
        return list(pool.map(fit_alone, jobs))


def fit(make_driver: Any, runs: list[Run], advance: Callable[[int], None]) -> list[Trained]:
    """Takes `runs` through their epochs in step. The driver is `Stepwise` or `Together`."""
    program, schedule = runs[0].program, runs[0].schedule
    driver = make_driver(runs)
    from_scratch = any(not run.job.start for run in runs)
    stages = range(program.network.pretraining_stages if from_scratch else 0)
    # Compiled before the clock starts, or the first job would seem the slowest.
    driver.reset_optimizer()
    for stage in (*stages, SUPERVISED):
        driver.epoch(stage, [None] * len(runs))
    for index, outputs in enumerate(driver.stop_outputs()):
        if runs[index].job.start:
            runs[index].judge(outputs, driver.snapshot(index))

    clock = time.perf_counter()
    for stage in stages:
        for epoch in range(max(1, round(schedule.epochs * PRETRAINING_SHARE))):
            driver.epoch(stage, [None if run.job.start else run.plan(stage, epoch) for run in runs])
        driver.reset_optimizer()
    plans: list[Any] = [run.plan(SUPERVISED, 0) for run in runs]
    for epoch in range(schedule.epochs):
        alphas = [run.alpha for run in runs]
        if ALPHA in program.statistics.starts:
            driver.set_statistic(program.statistics.starts[ALPHA], alphas)
        pairs = zip(runs, plans, strict=True)
        losses = driver.epoch(SUPERVISED, [None if run.stopped else plan for run, plan in pairs])
        # Shuffled now, while a GPU is still busy with this epoch.
        plans = [None if run.stopped else run.plan(SUPERVISED, epoch + 1) for run in runs]
        losses, outputs_by_run = np.asarray(losses), driver.stop_outputs()
        if ALPHA_LOGIT in program.parameters.starts:
            logits = driver.parameter(program.parameters.starts[ALPHA_LOGIT])
            alphas = list(1 / (1 + np.exp(-logits)))
        live = [index for index, run in enumerate(runs) if not run.stopped]
        elapsed = time.perf_counter() - clock
        clock += elapsed
        for index in live:
            run = runs[index]
            stop_loss = run.judge(outputs_by_run[index], driver.snapshot(index))
            run.record(losses[index], stop_loss, alphas[index], elapsed / len(live))
            advance(schedule.epochs - epoch if run.stopped else 1)
        if all(run.stopped for run in runs):
            break
    return [run.result() for run in runs]


def _check_job(spec: Spec, job: Job) -> None:
    if not len(job.train.values):
        raise ValueError(f"job {job.name!r} has no training rows")
    for values, mask, targets in job.train, job.stop:
        spec.check(values, mask)
        if targets.shape != (len(values), spec.targets):
            expected = (len(values), spec.targets)
            raise ValueError(f"targets must have shape {expected}, got {targets.shape}")
        labels = targets[:, np.array(spec.binary)]
        if not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
            raise ValueError("a pass/fail target must be 0, 1 or NaN")


def device() -> str:
    """What training runs on, such as `CPU (tensorflow)`."""
    return f"{backend.gpu_name() or 'CPU'} ({keras.backend.backend()})"

"""Trains a batch of jobs: all at once on a GPU, and otherwise one to a core."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np

from fabnb.networks import backend
from fabnb.networks.jobs import Job, Progress, Schedule, Trained
from fabnb.networks.program import program_for
from fabnb.networks.run import Run
from fabnb.networks.spec import Spec
from fabnb.networks.stepwise import Stepwise

MOST_THREADS = 8


def train(
    spec: Spec, jobs: Sequence[Job], schedule: Schedule, progress: Progress = None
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
        return [fitted for runs in groups for fitted in together.Together(runs).fit(advance)]

    def fit_alone(job: Job) -> Trained:
        return Stepwise([Run(program, job, schedule)]).fit(advance)[0]

    if len(jobs) == 1:
        return [fit_alone(jobs[0])]
    # These operations are too small to share between cores, so each core takes a job. Jobs that
    # would be left to run alone at the end start early instead.
    rounds = max(len(jobs) // backend.CORES, 1)
    with ThreadPoolExecutor(min(MOST_THREADS, -(-len(jobs) // rounds))) as pool:
        return list(pool.map(fit_alone, jobs))


def _check_job(spec: Spec, job: Job) -> None:
    if not len(job.train.values):
        raise ValueError("a job has no training rows")
    for values, mask, targets in job.train, job.stop:
        spec.check(values, mask)
        if targets.shape != (expected := (len(values), spec.targets)):
            raise ValueError(f"targets must have shape {expected}, got {targets.shape}")
        labels = targets[:, np.array(spec.binary)]
        if not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
            raise ValueError("a pass/fail target must be 0, 1 or NaN")


def device() -> str:
    """What training runs on, such as `CPU (tensorflow)`."""
    return f"{backend.gpu_name() or 'CPU'} ({keras.backend.backend()})"

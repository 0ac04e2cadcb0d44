"""Trains a batch of jobs: all at once on a GPU under JAX, and otherwise one to a core."""

import math
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fabnb.networks import backend
from fabnb.networks.engine import loop
from fabnb.networks.engine.alone import Alone
from fabnb.networks.engine.program import program_for
from fabnb.networks.gpu_options import XlaOptions
from fabnb.networks.jobs import Examples, Job, Progress, Schedule, Trained
from fabnb.networks.spec import Spec, check_inputs

MOST_THREADS = 8


def train(
    spec: Spec,
    jobs: Sequence[Job],
    schedule: Schedule,
    progress: Progress = None,
    xla_options: XlaOptions | None = None,
) -> list[Trained]:
    """Train a network for each job.

    This is the loop under every fabnb network. A spec is compiled once in a process, which takes
    seconds, so further folds and seeds cost only their steps. On a GPU under JAX the jobs train
    together, and otherwise each takes a core. The same call on the same machine gives the same
    weights.

    Parameters
    ----------
    spec : Spec
        The network.
    jobs : sequence of Job
        The rows and the seed of each.
    schedule : Schedule
        The learning rate, the batch size and when to stop.
    progress : callable, optional
        Is called with the epochs that are done or skipped, and their total.
    xla_options : dict, optional
        Compiler options to lay over fabnb's own, on a GPU under JAX. Those that the installed
        XLA does not know are left out.

    Returns
    -------
    list of Trained
        Each job's best weights and its history.

    Examples
    --------
    Two seeds of a small network learn a target that is the first of two tokens:

    >>> from fabnb import training
    >>> values = np.random.default_rng(0).normal(size=(200, 2, 1))
    >>> rows = training.Examples(values, np.ones((200, 2)), values[:, 0])
    >>> spec = training.Spec("dnn", tokens=2, features=1, binary=[False], width=4, blocks=1)
    >>> jobs = [training.Job(rows.take(slice(150)), rows.take(slice(150, None)), s) for s in (0, 1)]
    >>> schedule = training.Schedule(learning_rate=0.01, batch_size=32, epochs=10, patience=3)
    >>> [each.history[-1].stop_loss < 0.05 for each in training.train(spec, jobs, schedule)]
    [True, True]
    """
    for job in jobs:
        _check_job(spec, job)
    advance = _EpochCounter(len(jobs) * schedule.epochs, progress).advance
    if backend.IS_JAX and backend.gpu_name():
        return _train_together(spec, jobs, schedule, advance, xla_options)
    return _train_on_threads(spec, jobs, schedule, advance)


def device() -> str:
    """Name what training runs on.

    Returns
    -------
    str
        The GPU, or `CPU`, and then Keras' backend, as in `CPU (tensorflow)`.

    Examples
    --------
    >>> from fabnb import training
    >>> training.device().endswith(("(tensorflow)", "(jax)"))
    True
    """
    return f"{backend.gpu_name() or 'CPU'} ({backend.NAME})"


class _EpochCounter:
    """Adds up the epochs of jobs on several threads."""

    def __init__(self, total: int, progress: Progress) -> None:
        self._total = total
        self._progress = progress
        self._done = 0
        self._lock = threading.Lock()

    def advance(self, epochs: int) -> None:
        with self._lock:
            self._done += epochs
            if self._progress:
                self._progress(self._done, self._total)


def _train_together(
    spec: Spec,
    jobs: Sequence[Job],
    schedule: Schedule,
    advance: loop.Advance,
    xla_options: XlaOptions | None,
) -> list[Trained]:
    from fabnb.networks.engine.together import Together, most_jobs  # It imports JAX.

    group_size = most_jobs(spec, schedule)
    trained = []
    for first in range(0, len(jobs), group_size):
        group = jobs[first : first + group_size]
        trained += loop.fit(Together(program_for(spec), group, schedule, xla_options), advance)
    return trained


def _train_on_threads(
    spec: Spec, jobs: Sequence[Job], schedule: Schedule, advance: loop.Advance
) -> list[Trained]:
    """A network's operations are too small to share between cores, so each core takes a job."""
    program = program_for(spec)

    def train_one(job: Job) -> Trained:
        (trained,) = loop.fit(Alone(program, [job], schedule), advance)
        return trained

    if len(jobs) == 1:
        return [train_one(jobs[0])]
    # Jobs that would be left to run alone in a last round start early instead.
    rounds = max(1, len(jobs) // (os.cpu_count() or 1))
    threads = min(MOST_THREADS, math.ceil(len(jobs) / rounds))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(train_one, jobs))


def _check_job(spec: Spec, job: Job) -> None:
    if not len(job.train.values):
        raise ValueError("a job has no training rows")
    _check_examples(spec, job.train)
    _check_examples(spec, job.stop)


def _check_examples(spec: Spec, rows: Examples) -> None:
    check_inputs(spec, rows.values, rows.mask)
    expected = (len(rows.values), spec.targets)
    if rows.targets.shape != expected:
        raise ValueError(f"targets must have shape {expected}, got {rows.targets.shape}")
    labels = rows.targets[:, np.array(spec.binary)]
    if not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
        raise ValueError("a pass/fail target must be 0, 1 or NaN")

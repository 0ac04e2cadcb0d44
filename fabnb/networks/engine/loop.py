"""The one training loop: pretraining, then epochs on the labels until every job has stopped."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from fabnb.networks import backend
from fabnb.networks.architectures.hn_transformer import ALPHA, ALPHA_LOGIT
from fabnb.networks.engine.driver import Driver
from fabnb.networks.engine.records import SUPERVISED, Packed, State
from fabnb.networks.jobs import Epoch, Trained

# Is told of a number of further epochs that are done or skipped.
type Advance = Callable[[int], None]

# Each stage of pretraining gets this share of `Schedule.epochs`, in addition to them.
PRETRAINING_SHARE = 1 / 3


def fit(driver: Driver, advance: Advance) -> list[Trained]:
    """Trains the driver's jobs."""
    from_scratch = any(not run.job.start for run in driver.runs)
    stages = range(driver.program.network.pretraining_stages if from_scratch else 0)

    # Idle epochs compile the steps before the clock starts, or the first job would seem slowest.
    state = with_new_optimiser(driver.start)
    for stage in [*stages, SUPERVISED]:
        state, _ = driver.run_epoch(state, stage, [None] * len(driver.runs))

    # Inherited weights are kept unless training does better.
    for run, outputs in zip(driver.runs, driver.stop_outputs(state.weights), strict=True):
        if run.job.start:
            run.stopping.judge(outputs, state.weights)

    started = time.perf_counter()
    for stage in stages:
        state = _pretrain(driver, state, stage)
    _train_on_labels(driver, state, started, advance)
    return [_result(driver, job) for job in range(len(driver.runs))]


def with_new_optimiser(weights: Packed) -> State:
    zeros = backend.tensor(np.zeros(weights.parameters.shape))
    return State(weights, momentum=zeros, velocity=zeros)


def _pretrain(driver: Driver, state: State, stage: int) -> State:
    """One stage without labels, which jobs that have inherited weights sit out."""
    epochs = max(1, round(driver.schedule.epochs * PRETRAINING_SHARE))
    for epoch in range(epochs):
        plans = [None if run.job.start else run.planner.plan(stage, epoch) for run in driver.runs]
        state, _ = driver.run_epoch(state, stage, plans)
    return with_new_optimiser(state.weights)


def _train_on_labels(driver: Driver, state: State, clock: float, advance: Advance) -> None:
    """Leaves each run with its history and its best weights. `clock` is when timing began."""
    runs = driver.runs
    # Only the jobs that have not stopped have a plan.
    plans = {job: run.planner.plan(SUPERVISED, 0) for job, run in enumerate(runs)}
    for epoch in range(driver.schedule.epochs):
        state = _with_alphas(driver, state)
        plan_of_each = [plans.get(job) for job in range(len(runs))]
        state, losses = driver.run_epoch(state, SUPERVISED, plan_of_each)
        # Shuffled now, while a GPU is still busy with this epoch.
        plans = {job: runs[job].planner.plan(SUPERVISED, epoch + 1) for job in plans}

        losses = np.asarray(losses).tolist()
        outputs = driver.stop_outputs(state.weights)
        alphas = _alphas(driver, state)
        elapsed = time.perf_counter() - clock
        clock += elapsed
        seconds_each = elapsed / len(plans)

        for job in list(plans):
            stop_loss = runs[job].stopping.judge(outputs[job], state.weights)
            runs[job].record(Epoch(losses[job], stop_loss, alphas[job], seconds_each))
            if runs[job].stopping.is_out_of_patience:
                del plans[job]
                advance(driver.schedule.epochs - epoch)
            else:
                advance(1)
        if not plans:
            return


def _with_alphas(driver: Driver, state: State) -> State:
    """The state with each job's alpha in it, if the network switches its normalisation."""
    place = driver.program.statistics.places.get(ALPHA)
    if place is None:
        return state
    statistics = np.array(state.weights.statistics)
    by_job = np.atleast_2d(statistics)  # A view.
    by_job[:, place.start] = [run.alpha for run in driver.runs]
    return state._replace(weights=Packed(state.weights.parameters, backend.tensor(statistics)))


def _alphas(driver: Driver, state: State) -> Sequence[float]:
    """The alpha that each job was set for this epoch, or has learned by its end."""
    place = driver.program.parameters.places.get(ALPHA_LOGIT)
    if place is None:
        return [run.alpha for run in driver.runs]
    logits = np.atleast_1d(state.weights.parameters[..., place.start])
    return (1 / (1 + np.exp(-logits))).tolist()


def _result(driver: Driver, job: int) -> Trained:
    run = driver.runs[job]
    best = run.stopping.best_weights
    if best is None:
        raise FloatingPointError(
            "the loss was never finite: check the values for NaN or lower the learning rate"
        )
    # These are the weights of all the driver's jobs, at this job's best epoch.
    parameters, statistics = (np.atleast_2d(vectors)[job] for vectors in best)
    return Trained(driver.program.unpack(Packed(parameters, statistics)), run.history)

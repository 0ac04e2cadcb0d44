"""One measurement for `training.py`, which starts a process for each. It prints a line of JSON."""

import hashlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import stock_keras
from sklearn.metrics import roc_auc_score

from fabnb import training
from fabnb.training import Examples, Job, Schedule, Spec

# The papers' sizes.
SPECS = {
    "conformer": Spec("conformer", 2, 817, (True,), width=64, dropout=0.5),
    "hn_transformer": Spec("hn_transformer", 8, 1, (True,), width=32, blocks=6),
}
BATCH_SIZE = {"conformer": 1024, "hn_transformer": 64}
CPU_ROWS = {"conformer": 20_480, "hn_transformer": 1440}
GPU_ROWS = {"conformer": 196_608, "hn_transformer": 1152}
GPU_EPOCHS = 6
TEST_ROWS = 2000
LEARNING_RATE = 1e-3

type Predictor = Callable[[Examples], np.ndarray]


def planted(spec: Spec, count: int, seed: int) -> Examples:
    """Rows of which about one in six fails, by a noisy rule over the first two tokens."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((count, spec.tokens, spec.features), "float32")
    drivers = values[:, :2, :200].sum((1, 2))
    risk = drivers / drivers.std() + 0.5 * rng.normal(size=count)
    failed = (risk > 1.2)[:, None].astype("float32")
    return Examples(values, np.ones((count, spec.tokens), bool), failed)


def median_milliseconds(call: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(21):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)


def fit_with_fabnb(spec: Spec, jobs: list[Job], schedule: Schedule) -> list[Predictor]:
    def predictor(weights: dict[str, np.ndarray]) -> Predictor:
        return lambda rows: training.predict(spec, weights, rows.values, rows.mask)

    return [predictor(trained.weights) for trained in training.train(spec, jobs, schedule)]


def fit_with_keras(spec: Spec, jobs: list[Job], schedule: Schedule) -> list[Predictor]:
    def predictor(job: Job) -> Predictor:
        model, _ = stock_keras.fit(spec, job, schedule)
        return lambda rows: model.predict(rows.values, batch_size=500, verbose=0)

    return [predictor(job) for job in jobs]


def cross_validate(network: str, stock: bool, folds: int, epochs: int) -> dict[str, float]:
    spec = SPECS[network]
    schedule = Schedule(LEARNING_RATE, BATCH_SIZE[network], epochs, patience=epochs)
    rows = planted(spec, CPU_ROWS[network], seed=0)
    fold = np.arange(len(rows.values)) % folds
    jobs = [Job(rows.take(fold != k), rows.take(fold == k), seed=k) for k in range(folds)]

    began = time.perf_counter()
    cpu_began = time.process_time()
    predictors = (fit_with_keras if stock else fit_with_fabnb)(spec, jobs, schedule)
    times = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu_began}

    test = planted(spec, TEST_ROWS, seed=1)
    one_row = test.take(slice(1))
    return times | {
        "auc": float(np.mean([roc_auc_score(test.targets, each(test)) for each in predictors])),
        "row": median_milliseconds(lambda: predictors[0](one_row)),
    }


def gpu_job(network: str) -> tuple[Job, Schedule]:
    spec = SPECS[network]
    schedule = Schedule(LEARNING_RATE, BATCH_SIZE[network], GPU_EPOCHS, patience=GPU_EPOCHS)
    train = planted(spec, GPU_ROWS[network], seed=0)
    stop = planted(spec, 4 * schedule.batch_size, seed=1)
    return Job(train, stop, seed=0), schedule


def steady_state(seconds: list[float], total: float, jobs: int) -> dict[str, Any]:
    """From one job's `seconds` for each epoch. Setup is what the steady epochs leave of `total`."""
    epoch = statistics.median(seconds[1:])
    setup = total - epoch * len(seconds) * jobs
    return {"epoch": epoch, "setup": setup, "device": training.device()}


def keras_epochs(network: str, steps_per_execution: int) -> dict[str, Any]:
    job, schedule = gpu_job(network)
    began = time.perf_counter()
    model, seconds = stock_keras.fit(SPECS[network], job, schedule, steps_per_execution)
    total = time.perf_counter() - began
    return steady_state(seconds, total, jobs=1) | {"loss": min(model.history.history["val_loss"])}


def fabnb_epochs(
    network: str, jobs: int, blocks: int | None = None, xla_options: dict[str, Any] | None = None
) -> dict[str, Any]:
    spec = replace(SPECS[network], blocks=blocks or SPECS[network].blocks)
    job, schedule = gpu_job(network)
    seeds = [replace(job, seed=seed) for seed in range(jobs)]
    began = time.perf_counter()
    first, *_ = training.train(spec, seeds, schedule, xla_options=xla_options)
    total = time.perf_counter() - began
    weights = b"".join(array.tobytes() for array in first.weights.values())
    return steady_state([epoch.seconds for epoch in first.history], total, jobs) | {
        "loss": min(epoch.stop_loss for epoch in first.history),
        "weights": hashlib.sha256(weights).hexdigest()[:8],
    }


if __name__ == "__main__":
    measurements = {each.__name__: each for each in (cross_validate, keras_epochs, fabnb_epochs)}
    print(json.dumps(measurements[sys.argv[1]](**json.loads(sys.argv[2]))))

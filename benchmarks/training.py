"""Times training and one-row prediction beside stock Keras, and prints Markdown tables.

    python benchmarks/training.py cpu [--epochs N]
    python benchmarks/training.py gpu [--network NAME]

Each measurement has its own process, so that it pays for its own tracing and compiling.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from fabnb.networks import dedicate_process
from fabnb.networks.jobs import Examples, Job, Schedule
from fabnb.networks.spec import Spec

SPECS = {
    "conformer": Spec("conformer", 2, 817, (True,), width=64, dropout=0.5),
    "hn_transformer": Spec("hn_transformer", 8, 1, (True,), width=32, blocks=6),
}
BATCH_SIZE = {"conformer": 1024, "hn_transformer": 64}
CPU_ROWS = {"conformer": 20_480, "hn_transformer": 1440}
GPU_ROWS = {"conformer": 196_608, "hn_transformer": 1152}
GPU_JOBS = {"conformer": 10, "hn_transformer": 25}
STEPS_PER_EXECUTION = {"conformer": (8, 64), "hn_transformer": (6, 18)}
FOLDS = 5


def planted(spec: Spec, count: int, seed: int) -> Examples:
    """Rows of which about one in six fails, by a noisy rule over the first two tokens."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((count, spec.tokens, spec.features), "float32")
    drivers = values[:, :2, :200].sum((1, 2))
    risk = drivers / drivers.std() + 0.5 * rng.normal(size=count)
    return Examples(
        values, np.ones(values.shape[:2], bool), (risk > 1.2)[:, None].astype("float32")
    )


def median_milliseconds(call: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(21):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)


def cross_validate(network: str, stock: bool, epochs: int) -> dict[str, float]:
    if stock:
        import stock_keras
    else:
        from fabnb.networks.inference import with_hidden
        from fabnb.networks.training import train

    spec, schedule = SPECS[network], Schedule(1e-3, BATCH_SIZE[network], epochs, epochs)
    rows, test = planted(spec, CPU_ROWS[network], 0), planted(spec, 2000, 1)
    folds = np.arange(len(rows.values)) % FOLDS
    jobs = [
        Job(Examples(*(a[folds != k] for a in rows)), Examples(*(a[folds == k] for a in rows)), k)
        for k in range(FOLDS)
    ]
    began, cpu_began = time.perf_counter(), time.process_time()
    if stock:
        models = [stock_keras.fit(spec, job, schedule)[0] for job in jobs]
    else:
        models = [trained.weights for trained in train(spec, jobs, schedule)]
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu_began

    def scores(model: Any, count: int) -> np.ndarray:
        if stock:
            return model.predict(test.values[:count], batch_size=500, verbose=0)
        return with_hidden(spec, model, test.values[:count], test.mask[:count])[:, :1]

    aucs = [roc_auc_score(test.targets, scores(model, len(test.values))) for model in models]
    row = median_milliseconds(lambda: scores(models[0], 1))
    return {"seconds": seconds, "cpu": cpu, "auc": float(np.mean(aucs)), "row": row}


def steady_state(network: str, stock: bool, count: int) -> dict[str, Any]:
    """`count` is the peer's `steps_per_execution`, or the number of jobs trained together."""
    import stock_keras

    from fabnb.networks.training import device, train

    spec, schedule = SPECS[network], Schedule(1e-3, BATCH_SIZE[network], 6, 6)
    rows, stop = planted(spec, GPU_ROWS[network], 0), planted(spec, 4 * schedule.batch_size, 1)
    began = time.perf_counter()
    if stock:
        model, seconds = stock_keras.fit(spec, Job(rows, stop, 0), schedule, count)
        losses = model.history.history["val_loss"]
    else:
        trained = train(spec, [Job(rows, stop, seed) for seed in range(count)], schedule)[0]
        seconds, losses = trained.history["seconds"], trained.history["stop_loss"]
    total, epoch = time.perf_counter() - began, statistics.median(seconds[1:])
    return {
        "setup": total - epoch * len(seconds) * (1 if stock else count),
        "epoch": epoch,
        "loss": min(losses),
        "device": device(),
    }


def measure(backend: str, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    command = [sys.executable, __file__, "measure", json.dumps([function.__name__, *arguments])]
    environment = os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def line(*cells: str, header: bool = False) -> None:
    print("| " + " | ".join(cells) + " |" + ("\n" + "|---" * len(cells) + "|") * header, flush=True)


def cpu_table(networks: list[str], epochs: int) -> None:
    print(f"{FOLDS} folds of {epochs} epochs on {os.cpu_count()} cores, compiling included.\n")
    columns = "Seconds", "Speed-up", "CPU seconds", "Test AUC", "One row, ms", "Speed-up"
    line("Network", "Trained by", *columns, header=True)
    backends = [name for name in ("tensorflow", "jax") if importlib.util.find_spec(name)]
    for network in networks:
        peer = measure("tensorflow", cross_validate, network, True, epochs)
        results = {"stock Keras, tensorflow": peer}
        for name in backends:
            results[f"fabnb, {name}"] = measure(name, cross_validate, network, False, epochs)
        for label, got in results.items():
            line(
                network,
                label,
                f"{got['seconds']:.1f}",
                f"{peer['seconds'] / got['seconds']:.1f}x",
                f"{got['cpu']:.1f}",
                f"{got['auc']:.3f}",
                f"{got['row']:.1f}",
                f"{peer['row'] / got['row']:.0f}x",
            )


def gpu_table(networks: list[str]) -> None:
    columns = "Seconds per epoch and model", "Speed-up", "Setup, s", "Validation loss", "Device"
    line("Network", "Trained by", *columns, header=True)
    for network in networks:
        cases = [(True, steps) for steps in (1, *STEPS_PER_EXECUTION[network])]
        peer = None
        for stock, count in [*cases, (False, 1), (False, GPU_JOBS[network])]:
            got = measure("jax", steady_state, network, stock, count)
            peer = peer or got
            line(
                network,
                f"stock Keras, steps_per_execution={count}" if stock else f"fabnb, {count} at once",
                f"{got['epoch']:.4f}",
                f"{peer['epoch'] / got['epoch']:.1f}x",
                f"{got['setup']:.0f}",
                f"{got['loss']:.3f}",
                got["device"],
            )


def main() -> None:
    if sys.argv[1:2] == ["measure"]:
        name, *arguments = json.loads(sys.argv[2])
        if not arguments[1]:  # As in a stage. The peer keeps TensorFlow's defaults.
            dedicate_process()
        print(json.dumps(globals()[name](*arguments)))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["cpu", "gpu"], nargs="?", default="cpu")
    parser.add_argument("--network", choices=list(SPECS), action="append")
    parser.add_argument("--epochs", type=int, default=8, help="per fold, for the cpu table")
    options = parser.parse_args()
    if options.table == "cpu":
        cpu_table(options.network or list(SPECS), options.epochs)
    else:
        gpu_table(options.network or list(SPECS))


if __name__ == "__main__":
    main()

"""Times training and one-row prediction beside stock Keras, and prints Markdown tables.

    python benchmarks/training.py cpu [--epochs N]
    python benchmarks/training.py gpu [--network NAME]
    python benchmarks/training.py options [--network NAME] [--candidate NAME] [--runs N]

`options` compares XLA's compiler options on a GPU. Each measurement has its own process, so that
it pays for its own tracing and compiling.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import Any

import fabnb

NETWORKS = ["conformer", "hn_transformer"]
FOLDS = 5
GPU_JOBS = {"conformer": 10, "hn_transformer": 25}
STEPS_PER_EXECUTION = {"conformer": (1, 8, 64), "hn_transformer": (1, 6, 18)}

# Each is laid over fabnb's own options. The tiles' option has had two names.
NO_TILES = {"xla_gpu_override_triton_config": "", "xla_gpu_override_gemm_autotuner": ""}
CANDIDATES: dict[str, dict[str, Any]] = {
    "fabnb": {},
    "no_tiles": NO_TILES,
    "cost_model": NO_TILES | {"xla_gpu_experimental_cost_model_gemm_tiling_default": True},
    "cublas": {"xla_gpu_enable_triton_gemm": False},
    "triton": {"xla_gpu_enable_triton_gemm": True},
    "autotuned": NO_TILES | {"xla_gpu_autotune_level": 4, "xla_gpu_enable_triton_gemm": True},
}
OPTIONS_BLOCKS = 2  # More blocks would only repeat the same kernels, and take longer to compile.

# The peer keeps TensorFlow's defaults, and fabnb runs as it does in a stage.
PEER_ENVIRONMENT = dict(os.environ)
fabnb.dedicate_process()
FABNB_ENVIRONMENT = dict(os.environ)


def measure(name: str, backend: str, environment: dict[str, str], **arguments: Any) -> Any:
    """What the function of that name in `training_runs.py` returns."""
    script = Path(__file__).with_name("training_runs.py")
    command = [sys.executable, str(script), name, json.dumps(arguments)]
    environment = environment | {"KERAS_BACKEND": backend}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def cpu_table(networks: list[str], epochs: int) -> None:
    print(f"{FOLDS} folds of {epochs} epochs on {os.cpu_count()} cores, compiling included.\n")
    columns = "Seconds", "Speed-up", "CPU seconds", "Test AUC", "One row, ms", "Speed-up"
    print_header("Network", "Trained by", *columns)
    backends = [name for name in ("tensorflow", "jax") if importlib.util.find_spec(name)]
    for network in networks:
        task = {"network": network, "folds": FOLDS, "epochs": epochs}
        peer = measure("cross_validate", "tensorflow", PEER_ENVIRONMENT, stock=True, **task)
        results = {"stock Keras, tensorflow": peer}
        for backend in backends:
            results[f"fabnb, {backend}"] = measure(
                "cross_validate", backend, FABNB_ENVIRONMENT, stock=False, **task
            )
        for label, result in results.items():
            print_row(
                network,
                label,
                f"{result['seconds']:.1f}",
                f"{peer['seconds'] / result['seconds']:.1f}x",
                f"{result['cpu']:.1f}",
                f"{result['auc']:.3f}",
                f"{result['row']:.1f}",
                f"{peer['row'] / result['row']:.0f}x",
            )


def print_gpu_row(network: str, label: str, result: dict[str, Any], peer_epoch: float) -> None:
    print_row(
        network,
        label,
        f"{result['epoch']:.4f}",
        f"{peer_epoch / result['epoch']:.1f}x",
        f"{result['setup']:.0f}",
        f"{result['loss']:.3f}",
        result["device"],
    )


def gpu_table(networks: list[str]) -> None:
    columns = "Seconds per epoch and model", "Speed-up", "Setup, s", "Validation loss", "Device"
    print_header("Network", "Trained by", *columns)
    for network in networks:
        peer_epochs = []
        for steps in STEPS_PER_EXECUTION[network]:
            peer = measure(
                "keras_epochs", "jax", PEER_ENVIRONMENT, network=network, steps_per_execution=steps
            )
            peer_epochs.append(peer["epoch"])
            label = f"stock Keras, steps_per_execution={steps}"
            print_gpu_row(network, label, peer, peer_epochs[0])
        for jobs in (1, GPU_JOBS[network]):
            result = measure("fabnb_epochs", "jax", FABNB_ENVIRONMENT, network=network, jobs=jobs)
            print_gpu_row(network, f"fabnb, {jobs} at once", result, peer_epochs[0])


def options_table(networks: list[str], candidates: list[str], runs: int) -> None:
    """Options are repeatable if every run with them gives the same digest of the weights."""
    columns = "Seconds per epoch and model", "Setup, s", "Weights", "Device"
    print_header("Network", "Jobs", "Options", *columns)
    for network in networks:
        for jobs, candidate, _ in product((1, GPU_JOBS[network]), candidates, range(runs)):
            task = {"network": network, "jobs": jobs, "blocks": OPTIONS_BLOCKS}
            options = CANDIDATES[candidate]
            result = measure("fabnb_epochs", "jax", FABNB_ENVIRONMENT, xla_options=options, **task)
            figures = f"{result['epoch']:.5f}", f"{result['setup']:.0f}", result["weights"]
            print_row(network, str(jobs), candidate, *figures, result["device"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["cpu", "gpu", "options"], nargs="?", default="cpu")
    parser.add_argument("--network", choices=NETWORKS, action="append")
    parser.add_argument("--epochs", type=int, default=8, help="for each fold of the cpu table")
    parser.add_argument("--candidate", choices=list(CANDIDATES), action="append")
    parser.add_argument("--runs", type=int, default=1, help="of each row of the options table")
    arguments = parser.parse_args()
    networks = arguments.network or NETWORKS
    if arguments.table == "cpu":
        cpu_table(networks, arguments.epochs)
    elif arguments.table == "gpu":
        gpu_table(networks)
    else:
        options_table(networks, arguments.candidate or list(CANDIDATES), arguments.runs)


if __name__ == "__main__":
    main()

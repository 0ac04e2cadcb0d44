"""Times every command and Python call on a generated table, with peak memory (POSIX only).

    python benchmarks/commands.py [--units 2000] [--columns 50] [--scored 100000]

The peer for one unit is Keras' own `predict` on the same network, with no preprocessing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import fabnb
from fabnb import HNSparseTransformerModel, Study
from fabnb._io.reading import read_units
from fabnb.config.settings import PAPER, HnTransformer, Selection
from fabnb.models.blend import Blend
from fabnb.study.history import with_history


def export(path: Path, units: int, columns: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((units, columns), np.float32).round(3)
    odds = values[:, 0] + values[:, 1] * values[:, 2] + np.abs(values[:, 3]) - 4
    table = {
        "Wafer": [f"W{seed}-{number}" for number in range(units)],
        "Lot": [f"L{number // 25}" for number in range(units)],
        "Time": pd.date_range(f"{2025 + seed}-01-01", periods=units, freq="2min", unit="s"),
        "Tool": rng.choice(list("ABCD"), units),
        "Result": np.where(odds + rng.logistic(size=units) > 0, "Fail", "Pass"),
    }
    sensors = {f"sensor {number}": column for number, column in enumerate(values.T)}
    pyarrow.csv.write_csv(pa.table(table | sensors), path)


def command(label: str, line: str, folder: Path) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    began = time.perf_counter()
    process = subprocess.Popen(
        line.split(), cwd=folder, env=os.environ | {"PATH": path}, stdout=sys.stderr
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`{line}` failed")
    print(f"| {label} | {time.perf_counter() - began:.1f} s | {usage.ru_maxrss / 2**20:.1f} GB |")


def calls(functions: dict[str, Callable[[], object]]) -> None:
    """Medians. The calls take turns, so that a busy moment slows them all. The peer is last."""
    rounds = [
        [timeit.repeat(f, number=1, repeat=10) for f in functions.values()] for _ in range(20)
    ]
    medians = np.median(rounds, axis=(0, 2))
    for label, median in zip(functions, medians, strict=True):
        print(f"| {label} | {1000 * median:.1f} ms ({medians[-1] / median:.1f}x) | |")


def one_unit(root: Path) -> None:
    from fabnb.networks.catalog import build

    scorer = fabnb.load(root / "results" / "line" / "model")
    row = pd.read_csv(root / "new.csv", nrows=1)

    study = Study.load(root / "results" / "line" / "prepare" / "study")
    options = HnTransformer(**PAPER["hn_transformer"] | {"epochs": 1})
    recipe = HNSparseTransformerModel(options=options, selection=Selection(most=8))
    network = recipe.fit(with_history(study.take(np.arange(1000))))
    alone = Blend(members={"hn": network}, shares={"Result": {"hn": 1}}, calibrations={})
    paper_sized = scorer.model_copy(update={"champion": alone})
    read = partial(read_units, scorer.data, scorer.layout, row)
    unit, stock = read(), build(network.spec, network.weights)
    tokens = network.tokens(unit)
    calls(
        {
            "One unit, `predict` with the champion": lambda: scorer.predict(row),
            "`predict` with a paper-sized network": lambda: paper_sized.predict(row),
            "... less trust, reasons and plan": lambda: network.predict(read()),
            "... reading alone": read,
            "... the network alone": lambda: network.predict(unit),
            "Keras `model.predict`": lambda: stock.predict(tokens, verbose=0),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=2000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--scored", type=int, default=100_000)
    size = parser.parse_args()
    print(f"| {size.units:,} units by {size.columns} columns | Time | Peak memory |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        command("`fabnb --help`", "fabnb --help", root)
        command("`fabnb init`", "fabnb init .", root)
        export(root / "line.csv", size.units, size.columns, 0)
        export(root / "new.csv", size.scored, size.columns, 1)
        roles = "--target Result --fail Fail --id Wafer --time Time --lot Lot --only"
        command("`fabnb add`", f"fabnb add line line.csv {roles}", root)
        command("`fabnb check`", "fabnb check line", root)
        command("`dvc repro`", "dvc repro", root)
        for path in sorted(root.glob("results/line/*/run.json"), key=os.path.getmtime):
            print(f"| ... {path.parent.name} | {json.loads(path.read_bytes())['seconds']} s | |")
        command("`dvc repro`, nothing changed", "dvc repro", root)
        command(f"`fabnb score`, {size.scored:,} rows", "fabnb score line new.csv -o out.csv", root)
        print("Champion:", fabnb.load(root / "results/line/model").champion.shares, file=sys.stderr)
        one_unit(root)


if __name__ == "__main__":
    main()

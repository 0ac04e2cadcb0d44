"""Time trace reduction beside its peers, reading included, and print a Markdown table.

    python benchmarks/traces.py --cases 1m.csv 10m.csv 10m.parquet
    python benchmarks/traces.py --cases 100m.parquet --tools fabnb --turns 1
    python benchmarks/traces.py --cases cmp --cmp PROJECT --tools fabnb polars pandas

A case is a number of generated rows, in millions, and a format. Each tool runs in its own
process and computes the same six statistics per unit, step and sensor. `parsing` is Arrow reading
the files on every core and doing nothing else. The tools
take turns, and each one's median counts. Imports are not timed.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import platform
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from ruamel.yaml import YAML

import fabnb

SENSORS = 19
STEPS = 3
SAMPLES_PER_UNIT = 1000
UNITS_PER_FILE = 250

type Options = dict[str, Any]  # The `data` section of a study.


class TraceFiles(NamedTuple):
    """What the peers need to know of a study's traces."""

    paths: list[Path]
    keys: list[str]  # The columns that name a unit's step.
    clock: str
    not_sensors: list[str]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float


def generate(folder: Path, rows: int, suffix: str) -> Options:
    random = np.random.default_rng(0)
    units = rows // SAMPLES_PER_UNIT
    write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
    for first in range(0, units, UNITS_PER_FILE):
        end = min(first + UNITS_PER_FILE, units)
        row = np.arange(first * SAMPLES_PER_UNIT, end * SAMPLES_PER_UNIT)
        wafer, sample = np.divmod(row, SAMPLES_PER_UNIT)
        keys = {"wafer": wafer, "step": sample * STEPS // SAMPLES_PER_UNIT, "time": row}
        signals = {f"s{i}": random.normal(100, 5, len(row)).round(3) for i in range(SENSORS)}
        write(pa.table(keys | signals), folder / f"traces_{first:09}.{suffix}")
    table = pd.DataFrame({"wafer": range(units), "rate": random.normal(size=units)})
    table.to_csv(folder / "table.csv", index=False)
    traces = {"files": f"traces_*.{suffix}", "step": "step", "time": "time"}
    return {"files": "table.csv", "targets": {"rate": {}}, "id": "wafer", "traces": traces}


def cmp_options(project: Path) -> Options:
    return YAML(typ="safe").load(project / "params.yaml")["studies"]["cmp"]["data"]


def trace_files(data: Any, root: Path) -> TraceFiles:
    paths = [path for pattern in data.traces.files for path in sorted(root.glob(pattern))]
    step = data.derive[data.traces.step].source if data.derive else data.traces.step
    keys = [*data.id, step]
    clock = data.traces.time or data.time
    return TraceFiles(paths, keys, clock, not_sensors=[*keys, clock, *data.ignore])


def with_pandas(data: Any, root: Path) -> None:
    files = trace_files(data, root)
    read = pd.read_csv if files.paths[0].suffix == ".csv" else pd.read_parquet
    frame = pd.concat([part for part in map(read, files.paths) if len(part)], ignore_index=True)
    group = frame.groupby(files.keys).ngroup()
    sensors = frame.drop(columns=files.not_sensors)
    grouped = sensors.groupby(group)
    times = frame[files.clock].groupby(group)
    middle = (times.transform("min") + times.transform("max")) / 2
    mean = grouped.mean()
    trend = sensors[frame[files.clock] > middle].groupby(group).mean() - mean
    active = sensors.where(sensors >= grouped.transform("mean")).groupby(group).mean()
    pd.concat([mean, grouped.std(), grouped.min(), grouped.max(), trend, active])


def with_polars(data: Any, root: Path) -> None:
    import polars as pl

    files = trace_files(data, root)
    if files.paths[0].suffix == ".csv":
        names = [name for name in pd.read_csv(files.paths[0], nrows=0) if name not in files.keys]
        rows = pl.scan_csv(files.paths, schema_overrides=dict.fromkeys(names, pl.Float64))
    else:
        rows = pl.scan_parquet(files.paths)
    sensor = pl.exclude(*files.not_sensors)
    clock = pl.col(files.clock)
    trend = sensor.filter(2 * clock > clock.min() + clock.max()).mean() - sensor.mean()
    active = sensor.filter(sensor >= sensor.mean()).mean()
    statistics = [sensor.mean(), sensor.std(), sensor.min(), sensor.max(), trend, active]
    named = [statistic.name.suffix(f" {i}") for i, statistic in enumerate(statistics)]
    rows.group_by(files.keys).agg(named).collect()


def parsing(data: Any, root: Path) -> None:
    for path in trace_files(data, root).paths:
        read = pyarrow.csv.read_csv if path.suffix == ".csv" else pyarrow.parquet.read_table
        read(path)


PEERS = {"polars": with_polars, "pandas": with_pandas, "parsing": parsing}


def timed(tool: str, options: Options, root: Path) -> tuple[float, float]:
    """Seconds, and seconds of CPU. fabnb does what the first step of its `prepare` stage does."""
    if tool == "polars":
        importlib.import_module("polars")
    with tempfile.TemporaryDirectory() as project, contextlib.chdir(project):
        YAML().dump(
            {"run": ["timed"], "studies": {"timed": {"data": options}}}, Path("params.yaml")
        )
        stage = fabnb.open_stage("prepare")
    stage.root = root
    start = time.perf_counter()
    cpu_start = time.process_time()
    if tool in PEERS:
        PEERS[tool](stage.settings.data, root)
    else:
        stage.read()
    return time.perf_counter() - start, time.process_time() - cpu_start


def measure(tool: str, options: Options, root: Path) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(os.getpid).result())
        job = pool.submit(timed, tool, options, root)
        peak = 0
        while not job.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        return Cost(*job.result(), peak_gb=peak / 1e9)


def median_costs(case: str, tools: list[str], arguments: argparse.Namespace) -> list[Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        if case == "cmp":
            root = arguments.cmp.resolve()
            options = cmp_options(root)
        else:
            root = Path(scratch)
            millions, suffix = case.split("m.")
            options = generate(root, round(float(millions) * 1e6), suffix)
        turns = [[measure(tool, options, root) for tool in tools] for _ in range(arguments.turns)]
    return [Cost(*medians) for medians in np.median(turns, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", default=["1m.csv", "10m.csv", "10m.parquet"])
    parser.add_argument("--cmp", type=Path, help="a project in which `fabnb fetch cmp` was run")
    parser.add_argument("--tools", nargs="+", choices=["fabnb", *PEERS])
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    tools = arguments.tools or ["fabnb", "polars", "parsing"]
    print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}\n")
    print(f"| Traces | Tool | Seconds | Times {tools[0]}'s | CPU seconds | Peak GB |")
    print("|---|---|---|---|---|---|")
    for case in arguments.cases:
        costs = median_costs(case, tools, arguments)
        for tool, cost in zip(tools, costs, strict=True):
            ratio = cost.seconds / costs[0].seconds
            cells = (
                f"{cost.seconds:.2f} | {ratio:.1f} | {cost.cpu_seconds:.1f} | {cost.peak_gb:.2f}"
            )
            print(f"| {case} | {tool} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

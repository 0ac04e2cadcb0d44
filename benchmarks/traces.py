"""Time trace reduction beside its peers, reading included, and print a Markdown table.

    python benchmarks/traces.py --cases 1m.csv 10m.csv 10m.parquet --release ../fabnb-0.1.0
    python benchmarks/traces.py --cases 100m.parquet --tools fabnb --turns 1
    python benchmarks/traces.py --cases cmp --cmp data/cmp --tools fabnb polars pandas

A case is a number of generated rows, in millions, and a format. Each tool runs in its own
process and computes the same six statistics per unit, step and sensor. `parsing` is Arrow reading
the files on every core and doing nothing else. `--release` names a checkout of fabnb 0.1.0. The
tools take turns, and each one's median counts. Imports are not timed.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import platform
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

SENSORS, STEPS, SAMPLES = 19, 3, 1000  # SAMPLES a unit.
UNITS_PER_FILE = 250


def generate(folder: Path, rows: int, suffix: str) -> dict[str, Any]:
    random, units = np.random.default_rng(0), rows // SAMPLES
    for first in range(0, units, UNITS_PER_FILE):
        row = np.arange(first * SAMPLES, min(first + UNITS_PER_FILE, units) * SAMPLES)
        keys = {"wafer": row // SAMPLES, "step": row % SAMPLES * STEPS // SAMPLES, "time": row}
        signals = {f"s{i}": random.normal(100, 5, len(row)).round(3) for i in range(SENSORS)}
        write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
        write(pa.table(keys | signals), folder / f"traces_{first:09}.{suffix}")
    table = pd.DataFrame({"wafer": range(units), "rate": random.normal(size=units)})
    table.to_csv(folder / "table.csv", index=False)
    traces = {"files": f"traces_*.{suffix}", "step": "step", "time": "time"}
    return {"files": "table.csv", "targets": {"rate": {}}, "id": "wafer", "traces": traces}


def cmp_data() -> dict[str, Any]:
    from fabnb._project.public import DATA_SETS

    return json.loads(json.dumps(DATA_SETS["cmp"].studies["cmp"]["data"]).replace("data/cmp/", ""))


def layout(data: Any, root: Path) -> tuple[list[Path], list[str], str]:
    """For the peers: the files, the columns that name a unit's step, and that of the time."""
    files = [file for pattern in data.traces.files for file in sorted(root.glob(pattern))]
    step = data.derive[data.traces.step].source if data.derive else data.traces.step
    return files, [*data.id, step], data.traces.time or data.time


def with_pandas(data: Any, root: Path) -> None:
    files, keys, clock = layout(data, root)
    read = pd.read_csv if files[0].suffix == ".csv" else pd.read_parquet
    frame = pd.concat([part for part in map(read, files) if len(part)], ignore_index=True)
    group, sensors = frame.groupby(keys).ngroup(), frame.drop(columns=[*keys, clock, *data.ignore])
    grouped, times = sensors.groupby(group), frame[clock].groupby(group)
    middle = (times.transform("min") + times.transform("max")) / 2
    mean = grouped.mean()
    trend = sensors[frame[clock] > middle].groupby(group).mean() - mean
    active = sensors.where(sensors >= grouped.transform("mean")).groupby(group).mean()
    pd.concat([mean, grouped.std(), grouped.min(), grouped.max(), trend, active])


def with_polars(data: Any, root: Path) -> None:
    import polars as pl

    files, keys, clock = layout(data, root)
    if files[0].suffix == ".csv":
        names = [name for name in pd.read_csv(files[0], nrows=0) if name not in keys]
        rows = pl.scan_csv(files, schema_overrides=dict.fromkeys(names, pl.Float64))
    else:
        rows = pl.scan_parquet(files)
    x, time = pl.exclude(*keys, clock, *data.ignore), pl.col(clock)
    trend = x.filter(2 * time > time.min() + time.max()).mean() - x.mean()
    six = [x.mean(), x.std(), x.min(), x.max(), trend, x.filter(x >= x.mean()).mean()]
    rows.group_by(keys).agg(each.name.suffix(f" {i}") for i, each in enumerate(six)).collect()


def parsing(data: Any, root: Path) -> None:
    for file in layout(data, root)[0]:
        (pyarrow.csv.read_csv if file.suffix == ".csv" else pyarrow.parquet.read_table)(file)


PEERS = {"polars": with_polars, "pandas": with_pandas, "parsing": parsing}


def timed(tool: str, written: dict[str, Any], root: Path, release: str) -> tuple[float, float]:
    if tool == "release":
        sys.path.insert(0, release)
        modules = ["fabnb.data.options", "fabnb.data.reading", "duckdb"]
    else:
        modules = ["fabnb.config.options", "fabnb.read.reading", *{tool} & {"polars"}]
    options, reading, *_ = map(importlib.import_module, modules)
    start, cpu = time.perf_counter(), time.process_time()
    PEERS.get(tool, reading.read_study)(options.Data(**written), root)
    return time.perf_counter() - start, time.process_time() - cpu


def measure(*arguments: Any) -> tuple[float, float, float]:
    """Seconds, seconds of CPU, and the peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(os.getpid).result())
        job, peak = pool.submit(timed, *arguments), 0
        while not job.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        return *job.result(), peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", default=["1m.csv", "10m.csv", "10m.parquet"])
    parser.add_argument("--cmp", type=Path, help="the folder that `fabnb fetch cmp` wrote")
    parser.add_argument("--tools", nargs="+", choices=["fabnb", *PEERS])
    parser.add_argument("--release", help="a checkout of fabnb 0.1.0, which needs duckdb")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    tools = (options.tools or ["fabnb", "polars", "parsing"]) + ["release"] * bool(options.release)
    print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}\n")
    print(f"| Traces | Tool | Seconds | Times {tools[0]}'s | CPU seconds | Peak GB |")
    print("|---|---|---|---|---|---|")
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            if case == "cmp":
                root, data = options.cmp.resolve(), cmp_data()
            else:
                root, (millions, suffix) = Path(scratch), case.split("m.")
                data = generate(root, round(float(millions) * 1e6), suffix)
            turns = [
                [measure(tool, data, root, options.release) for tool in tools]
                for _ in range(options.turns)
            ]
        medians = np.median(turns, axis=0)
        for tool, (seconds, cpu, peak) in zip(tools, medians, strict=True):
            cells = f"{seconds:.2f} | {seconds / medians[0, 0]:.1f} | {cpu:.1f} | {peak:.2f}"
            print(f"| {case} | {tool} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

"""Time trace reduction beside pandas and tsfresh, reading included, and print a Markdown table.

    python benchmarks/traces.py --rows 10_000_000
    python benchmarks/traces.py --rows 100_000_000 --tools fabnb --format parquet --turns 1
    python benchmarks/traces.py --cmp data/cmp --tools fabnb pandas tsfresh
    python benchmarks/traces.py --rows 10_000_000 --tools fabnb parsing pandas

Each tool runs in its own process and computes six statistics per unit, step and sensor. fabnb
and pandas compute the same six; tsfresh has neither `trend` nor `active mean`, and computes a
median and a sum in their place. `parsing` is Arrow reading the CSV files on every core and doing
nothing else. The tools take turns, and each one's median counts. Imports are not timed. tsfresh
is installed separately.
"""

import argparse
import importlib
import multiprocessing
import os
import platform
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from fabnb._io.files import expand
from fabnb._io.reading import read_study
from fabnb._project.public import DATA_SETS
from fabnb.config.options import Data

SENSORS, STEPS, SAMPLES = 19, 3, 1000  # SAMPLES a unit.
UNITS_PER_FILE = 250


def generate(folder: Path, rows: int, suffix: str) -> Data:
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
    return Data(files="table.csv", targets={"rate": {}}, id="wafer", traces=traces)


def load(data: Data, root: Path) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """For the peers: the sensors, each row's unit and step as one number, and its time."""
    files = expand(data.traces.files, root)
    read = pd.read_csv if files[0].suffix == ".csv" else pd.read_parquet
    frame = pd.concat([part for part in map(read, files) if len(part)], ignore_index=True)
    step = data.derive[data.traces.step].source if data.derive else data.traces.step
    clock = data.traces.time or data.time
    group = frame.groupby([*data.id, step]).ngroup()
    return frame.drop(columns=[*data.id, step, clock, *data.ignore]), group, frame[clock]


def with_pandas(data: Data, root: Path) -> None:
    sensors, group, clock = load(data, root)
    grouped, times = sensors.groupby(group), clock.groupby(group)
    middle = (times.transform("min") + times.transform("max")) / 2
    mean = grouped.mean()
    trend = sensors[clock > middle].groupby(group).mean() - mean
    active = sensors.where(sensors >= grouped.transform("mean")).groupby(group).mean()
    pd.concat([mean, grouped.std(), grouped.min(), grouped.max(), trend, active])


def with_tsfresh(data: Data, root: Path) -> None:
    from tsfresh import extract_features

    sensors, group, clock = load(data, root)
    wanted = ["mean", "standard_deviation", "minimum", "maximum", "median", "sum_values"]
    extract_features(
        sensors.assign(group=group, clock=clock),
        column_id="group",
        column_sort="clock",
        default_fc_parameters=dict.fromkeys(wanted),
        n_jobs=os.cpu_count(),
        disable_progressbar=True,
    )


def parsing(data: Data, root: Path) -> None:
    for file in expand(data.traces.files, root):
        pyarrow.csv.read_csv(file)


TOOLS = {
    "fabnb": (read_study, ["duckdb", "fabnb._io.traces"]),
    "parsing": (parsing, []),
    "pandas": (with_pandas, []),
    "tsfresh": (with_tsfresh, ["tsfresh"]),
}


def timed(tool: str, data: Data, root: Path) -> float:
    run, modules = TOOLS[tool]
    for module in modules:
        importlib.import_module(module)
    start = time.perf_counter()
    run(data, root)
    return time.perf_counter() - start


def measure(tool: str, data: Data, root: Path) -> tuple[float, float]:
    """Seconds, and the peak memory of the tool's main process in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(os.getpid).result())
        job, peak = pool.submit(timed, tool, data, root), 0
        while not job.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        return job.result(), peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000, help="generated trace rows")
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--cmp", type=Path, help="the folder that `fabnb fetch cmp` wrote")
    parser.add_argument("--tools", nargs="+", choices=list(TOOLS), default=["fabnb", "pandas"])
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    if "tsfresh" in options.tools and not find_spec("tsfresh"):
        parser.error("install tsfresh first")
    with tempfile.TemporaryDirectory() as scratch:
        if options.cmp:
            data = Data(**DATA_SETS["cmp"].studies["cmp"]["data"])
            for patterns in (data.files, data.traces.files):
                patterns[0] = patterns[0].removeprefix("data/cmp/")
            root, title = options.cmp.resolve(), "CMP"
        else:
            root, title = Path(scratch), f"{options.rows:,} rows, {options.format}"
            data = generate(root, options.rows, options.format)
        turns = [
            [measure(tool, data, root) for tool in options.tools] for _ in range(options.turns)
        ]
    results = dict(zip(options.tools, np.median(turns, axis=0), strict=True))
    print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}\n")
    print(f"| Traces | Tool | Seconds | Times {options.tools[0]}'s | Peak GB |")
    print("|---|---|---|---|---|")
    for tool, (seconds, peak) in results.items():
        ratio = seconds / results[options.tools[0]][0]
        print(f"| {title} | {tool} | {seconds:.1f} | {ratio:.1f} | {peak:.2f} |")


if __name__ == "__main__":
    main()

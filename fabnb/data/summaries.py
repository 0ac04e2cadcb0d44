"""Reduce staged trace samples to statistics per step. One query serves DuckDB and Spark."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import narwhals as nw
import pandas as pd

from fabnb.errors import InputError

STATISTICS = ("mean", "std", "min", "max", "trend", "active mean")
KEYS = ["unit", "step", "channel"]  # `channel` numbers the sensor in the long layout.
WORKERS = min(os.cpu_count() or 1, 4)
SIGNALS_PER_QUERY = 10


def summarise(
    samples: Any, signals: list[str], segments: int | None, keep: Callable[[Any], Any]
) -> pd.DataFrame:
    """A row for each of `KEYS`, with `start`, `end` and a column `<signal>_<statistic>`.

    `trend` is the mean of the step's second half less that of the step. `active mean` is the
    mean of the samples at or above the step's mean: the plateau of a signal that switches on.
    `keep` is the engine's way to store the first pass, which is used twice.
    """
    time, col = nw.col("time"), nw.col
    frame = nw.from_native(samples).select(*KEYS, "time", *signals)
    span = [time.min().alias("start"), time.max().alias("end")]
    if segments:
        frame = frame.join(frame.group_by("unit").agg(span), on="unit")
        position = (time - col("start")) * segments / (col("end") - col("start")).clip(1e-9)
        step = position.floor().clip(0, segments - 1).cast(nw.Int32)
        frame = frame.with_columns(step=step).drop("start", "end")
    first: list[nw.Expr] = []
    second: list[nw.Expr] = []
    middle = (col("start") + col("end")) / 2
    for name in signals:
        signal, mean = col(name), col(f"{name}_mean")
        first += [
            signal.mean().alias(f"{name}_mean"),
            signal.std().alias(f"{name}_std"),
            signal.min().alias(f"{name}_min"),
            signal.max().alias(f"{name}_max"),
        ]
        # The slack keeps rounding in the mean from deciding about a sample that equals it.
        active = signal >= mean - mean.abs() * 1e-11 - 1e-14
        parts = {"late": time > middle, "active": active}
        second += [nw.when(rows).then(signal).alias(f"{name}_{p}") for p, rows in parts.items()]
    whole = nw.from_native(keep(frame.group_by(KEYS).agg(*span, *first).to_native()))
    levels = whole.select(*KEYS, "start", "end", *(f"{name}_mean" for name in signals))
    parts = frame.join(levels, on=KEYS).select(*KEYS, *second)
    means = parts.group_by(KEYS).agg(nw.exclude(*KEYS).mean())
    found = whole.join(means, on=KEYS).collect("pandas").to_native().set_index(KEYS)
    derived = {}
    for name in signals:
        derived[f"{name}_trend"] = found[f"{name}_late"] - found[f"{name}_mean"]
        derived[f"{name}_active mean"] = found[f"{name}_active"]
    return pd.concat([found, pd.DataFrame(derived)], axis=1)


def reduce(folder: Path, signals: list[str], segments: int | None, engine: str) -> pd.DataFrame:
    """Summarise the Parquet files in `folder`, a few signals at a time to bound the memory."""
    files = [str(path) for path in sorted(folder.glob("*.parquet"))]
    fewest = 1 if engine == "spark" else min(WORKERS, len(signals))  # Spark spreads its own work.
    queries = max(fewest, -(-len(signals) // SIGNALS_PER_QUERY))
    groups = [signals[i::queries] for i in range(queries)]

    def on_duckdb(group: list[str]) -> pd.DataFrame:
        import duckdb

        # One thread a query adds in a fixed order, so the same files give the same bits.
        limits = {"threads": 1, "memory_limit": f"{2400 // min(WORKERS, queries)}MB"}
        spill = {"temp_directory": str(folder / group[0]), "autoinstall_known_extensions": False}
        with duckdb.connect(config=limits | spill) as connection:  # type: ignore[arg-type]
            # In a notebook without ipywidgets the bar is already off, and DuckDB refuses this.
            with suppress(duckdb.InvalidInputException):
                connection.execute("SET enable_progress_bar = false")

            def keep(relation: Any) -> Any:
                relation.create("kept")
                return connection.table("kept")

            samples = connection.read_parquet(files, union_by_name=True)
            return summarise(samples, group, segments, keep)

    def on_spark(group: list[str]) -> pd.DataFrame:
        samples = session.read.option("mergeSchema", True).parquet(*files)
        return summarise(samples, group, segments, lambda frame: frame.localCheckpoint())

    if engine == "spark":
        if not find_spec("pyspark"):
            raise InputError("`traces.engine: spark` needs Java and: pip install 'fabnb[spark]'")
        from pyspark.sql import SparkSession

        session = SparkSession.builder.appName("fabnb").getOrCreate()
    with ThreadPoolExecutor(WORKERS) as pool:
        first, *others = pool.map(on_spark if engine == "spark" else on_duckdb, groups)
    others = [part.drop(columns=["start", "end"]) for part in others]
    return pd.concat([first, *others], axis=1).sort_index()

"""Reduce staged trace samples to statistics per step. One query serves DuckDB and Spark."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd

from fabnb.errors import InputError

STATISTICS = ("mean", "std", "min", "max", "trend", "active mean")
KEYS = ["unit", "step", "channel"]  # `channel` numbers the sensor in the long layout.
WORKERS = min(os.cpu_count() or 1, 4)
SIGNALS_PER_QUERY = 10
# `start` and `end`, sorted by `KEYS`, and for those rows `[row, signal, statistic]`.
Summaries: TypeAlias = tuple[pd.DataFrame, np.ndarray]


def summarise(
    samples: Any, signals: list[str], segments: int | None, keep: Callable[[Any], Any]
) -> Summaries:
    """Two passes over the samples: one for the levels, and one for the heights above them.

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
    each = col(signals)
    first = {"sum": each.sum(), "count": each.count(), "min": each.min(), "max": each.max()}
    whole = nw.from_native(keep(frame.group_by(KEYS).agg(*span, *_named(first)).to_native()))
    floors, heights, squares = [], [], []
    for name in signals:
        mean = col(f"{name}_sum") / col(f"{name}_count").clip(1)
        # The slack keeps rounding in the mean from deciding about a sample that equals it.
        slack = mean.abs() * 1e-11 + (col(f"{name}_max") - col(f"{name}_min")) * 1e-13
        floors.append((mean - slack).alias(f"{name}_floor"))
        heights.append(col(name) - col(f"{name}_floor"))
        squares.append((col(name) * col(name)).sum().alias(f"{name}_squares"))
    levels = whole.select(*KEYS, *floors, middle=(col("start") + col("end")) / 2)
    frame = frame.join(levels, on=KEYS).select(*KEYS, *heights, late=time > col("middle"))
    # Plain sums of heights above the floor are several times faster than `std` and `when`.
    active = (each >= 0).cast(nw.Float64).sum()
    second = {"sum": each.sum(), "count": each.count(), "size": each.abs().sum(), "active": active}
    halves = frame.group_by(*KEYS, "late").agg(*_named(second), *squares)
    found = whole.sort(KEYS).collect("pandas").to_native().set_index(KEYS)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = _statistics(found, halves.collect("pandas").to_native(), signals)
    return found[["start", "end"]].copy(), statistics


def _named(expressions: dict[str, nw.Expr]) -> list[nw.Expr]:
    return [expression.name.suffix(f"_{name}") for name, expression in expressions.items()]


def _statistics(whole: pd.DataFrame, halves: pd.DataFrame, signals: list[str]) -> np.ndarray:
    """`trend` is the mean of the step's second half less that of the step. `active mean` is the
    mean of the samples at or above the step's mean: the plateau of a signal that switches on."""
    rows = whole.index.get_indexer(pd.MultiIndex.from_frame(halves[KEYS]))
    is_late = halves["late"].to_numpy(bool)

    def added(column: str, share: np.ndarray | int = 1) -> np.ndarray:
        return np.bincount(rows, halves[column].to_numpy(float) * share, len(whole))

    found = np.empty((len(whole), len(signals), len(STATISTICS)), np.float32)
    for i, name in enumerate(signals):
        total, count, low, high = (
            whole[f"{name}_{part}"].to_numpy(float) for part in ("sum", "count", "min", "max")
        )
        height, squares, size, active = (
            added(f"{name}_{part}") for part in ("sum", "squares", "size", "active")
        )
        late = added(f"{name}_sum", is_late) / added(f"{name}_count", is_late)
        mean, slack = total / count, height / count
        varies = low < high  # A constant signal must give exact zeros, which mark a dead sensor.
        spread = np.sqrt(np.maximum(squares - slack * height, 0) * varies / (count - 1))
        plateau = mean + ((size + height) / 2 / active - slack) * varies
        found[:, i] = np.column_stack([mean, spread, low, high, (late - slack) * varies, plateau])
        # What is left of a zero by rounding must not look like a signal.
        found[:, i, -2:] *= np.abs(found[:, i, -2:]) >= 1e-12 * (high - low)[:, None]
    return found


def reduce(folder: Path, signals: list[str], segments: int | None, engine: str) -> Summaries:
    """Summarise the Parquet files in `folder`, a few signals at a time to bound the memory."""
    files = [str(path) for path in sorted(folder.glob("*.parquet"))]
    fewest = 1 if engine == "spark" else min(WORKERS, len(signals), len(files))
    queries = max(fewest, -(-len(signals) // SIGNALS_PER_QUERY))
    groups = [part.tolist() for part in np.array_split(signals, queries)]

    def on_duckdb(group: list[str]) -> Summaries:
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

    def on_spark(group: list[str]) -> Summaries:
        samples = session.read.option("mergeSchema", True).parquet(*files)
        return summarise(samples, group, segments, lambda frame: frame.localCheckpoint())

    if engine == "spark":
        if not find_spec("pyspark"):
            raise InputError("`traces.engine: spark` needs Java and: pip install 'fabnb[spark]'")
        from pyspark.sql import SparkSession

        session = SparkSession.builder.appName("fabnb").getOrCreate()
    with ThreadPoolExecutor(WORKERS) as pool:
        found = list(pool.map(on_spark if engine == "spark" else on_duckdb, groups))
    return found[0][0], np.concatenate([statistics for _, statistics in found], axis=1)

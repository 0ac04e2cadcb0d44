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
    first = {
        f"{name}_{what}": getattr(col(name), what)()
        for name in signals
        for what in ("sum", "count", "min", "max")
    }
    whole = nw.from_native(keep(frame.group_by(KEYS).agg(*span, **first).to_native()))
    means = {name: col(f"{name}_sum") / col(f"{name}_count").clip(1) for name in signals}
    # The slack keeps rounding in the mean from deciding about a sample that equals it.
    floors = {f"{name}_floor": mean - mean.abs() * 1e-11 - 1e-14 for name, mean in means.items()}
    levels = whole.select(*KEYS, middle=(col("start") + col("end")) / 2, **floors)
    heights = frame.join(levels, on=KEYS).select(
        *KEYS, *(col(name) - col(f"{name}_floor") for name in signals), late=time > col("middle")
    )
    # Plain sums of heights above the floor run several times faster than the engine's `std` and `when`.
    terms = {
        f"{name}_{what}": term
        for name, height in zip(signals, map(col, signals), strict=True)
        for what, term in {
            "sum": height.sum(),
            "count": height.count(),
            "squares": (height * height).sum(),
            "size": height.abs().sum(),
            "active": (height >= 0).cast(nw.Float64).sum(),
        }.items()
    }
    halves = heights.group_by(*KEYS, "late").agg(**terms)
    return _statistics(_collected(whole), _collected(halves), signals)


def _collected(frame: Any) -> pd.DataFrame:
    return frame.collect("pandas").to_native().set_index(KEYS).astype(float)


def _statistics(whole: pd.DataFrame, halves: pd.DataFrame, signals: list[str]) -> pd.DataFrame:
    """`trend` is the mean of the step's second half less that of the step. `active mean` is the
    mean of the samples at or above the step's mean: the plateau of a signal that switches on."""
    both = halves.groupby(KEYS).sum().reindex(whole.index)
    late = halves[halves["late"] > 0].reindex(whole.index)

    def part(frame: pd.DataFrame, name: str) -> pd.DataFrame:
        return frame[[f"{signal}_{name}" for signal in signals]].set_axis(signals, axis=1)

    count, low, high = (part(whole, name) for name in ("count", "min", "max"))
    mean, slack = part(whole, "sum") / count, part(both, "sum") / count
    varies = low < high  # A constant signal must give exact zeros, which mark a dead sensor.
    squares = (part(both, "squares") - slack**2 * count).clip(lower=0) * varies
    above = (part(both, "size") + part(both, "sum")) / 2
    found = {
        "mean": mean,
        "std": (squares / (count - 1)) ** 0.5,
        "min": low,
        "max": high,
        "trend": (part(late, "sum") / part(late, "count") - slack) * varies,
        "active mean": mean + (above / part(both, "active") - slack) * varies,
    }
    named = [frame.add_suffix(f"_{name}") for name, frame in found.items()]
    return pd.concat([whole[["start", "end"]], *named], axis=1)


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

"""Reduce staged trace samples to statistics per step. One query serves DuckDB and Spark."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from threading import get_ident
from typing import Any

import numpy as np
import pandas as pd

from fabnb.errors import InputError

STATISTICS = ("mean", "std", "min", "max", "trend", "active mean")
KEYS = ["unit", "step", "channel"]  # `channel` numbers the sensor in the long layout.
WORKERS = min(os.cpu_count() or 1, 4)
SIGNALS_PER_QUERY = 10
SEGMENTED = """(
    SELECT unit, channel, time, {signals},
        least(floor((time - start) * {count} / greatest(finish - start, 1e-9)), {count} - 1) AS step
    FROM staged JOIN (SELECT unit, min(time) AS start, max(time) AS finish FROM staged GROUP BY 1)
    USING (unit)
)"""
# Plain sums of heights above the mean are much faster than `stddev` and conditional means.
QUERY = """
WITH levels AS (
    SELECT unit, step, channel, min(time) AS start, max(time) AS finish, {levels}
    FROM {samples} GROUP BY 1, 2, 3
), heights AS (
    SELECT unit, step, channel, {heights}, CASE WHEN 2 * time > start + finish THEN 0e0 END AS late
    FROM {samples} JOIN levels USING (unit, step, channel)
), shapes AS (SELECT unit, step, channel, {shapes} FROM heights GROUP BY 1, 2, 3)
SELECT * FROM levels JOIN shapes USING (unit, step, channel) ORDER BY 1, 2, 3
"""
FOR_EACH_SIGNAL = {
    # The floor lies just under the mean, so that rounding cannot decide about an equal sample.
    "levels": "avg({s}), min({s}), max({s}), "
    "avg({s}) - abs(avg({s})) * 1e-11 - (max({s}) - min({s})) * 1e-13 AS {s}_floor",
    "heights": "{s} - {s}_floor AS {s}",
    "shapes": "sum({s} * {s}) / nullif(count({s}) - 1, 0), avg({s} + late), "
    "sum(abs({s}) + {s}) / 2, sum(CAST({s} >= 0 AS DOUBLE))",
}


def samples(signals: list[str], segments: int | None) -> str:
    """The staged samples as a table in a query, cut into segments if they have no steps."""
    return SEGMENTED.format(signals=", ".join(signals), count=segments) if segments else "staged"


def on_duckdb(files: list[str], query: str) -> pd.DataFrame:
    import duckdb  # A table alone needs no query engine.

    config: dict[str, Any] = {
        "threads": 1,  # It adds in a fixed order, so the same files give the same bits.
        "memory_limit": f"{2400 // WORKERS}MB",
        "temp_directory": f"{files[0]}.{get_ident()}",
        "autoinstall_known_extensions": False,
        # These would hash the samples and not their levels, which is slower and fills the memory.
        "disabled_optimizers": "join_order,build_side_probe_side",
    }
    with duckdb.connect(config=config) as connection:
        # In a notebook without ipywidgets the bar is already off, and DuckDB refuses this.
        with suppress(duckdb.InvalidInputException):
            connection.execute("SET enable_progress_bar = false")
        connection.read_parquet(files, union_by_name=True).create_view("staged")
        return connection.execute(query).df()


def on_spark(files: list[str], query: str) -> pd.DataFrame:
    if not find_spec("pyspark"):
        raise InputError("`traces.engine: spark` needs Java and: pip install 'fabnb[spark]'")
    from pyspark.sql import SparkSession

    session = SparkSession.builder.appName("fabnb").getOrCreate()
    staged = session.read.option("mergeSchema", True).parquet(*files)
    return session.sql(query.replace("staged", "{staged}"), staged=staged).toPandas()


def reduce(
    files: list[str], signals: list[str], segments: int | None, engine: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """`KEYS`, `start` and `finish`, and for those rows `[row, signal, statistic]`.

    `trend` is the mean of the step's second half less that of the step. `active mean` is the
    mean of the samples at or above the step's mean: the plateau of a signal that switches on.
    """
    count = max(min(WORKERS, len(signals), len(files)), -(-len(signals) // SIGNALS_PER_QUERY))
    queries = []
    for group in np.array_split(signals, count):  # A few at a time, to bound the memory.
        lists = {k: ", ".join(v.format(s=s) for s in group) for k, v in FOR_EACH_SIGNAL.items()}
        queries.append(QUERY.format(samples=samples(list(group), segments), **lists))
    with ThreadPoolExecutor(WORKERS) as pool:
        found = list(
            pool.map(partial(on_spark if engine == "spark" else on_duckdb, files), queries)
        )
    blocks = [f.iloc[:, 5:].to_numpy(float).reshape(len(f), 2, -1, 4) for f in found]
    levels, sums = np.concatenate(blocks, 2).transpose(1, 3, 0, 2)
    (mean, low, high, floor), (variance, late, height, active) = levels, sums
    varies = low < high  # A constant signal must give exact zeros, which mark a dead sensor.
    shapes = [(late - (mean - floor)) * varies, np.where(varies, floor + height / active, mean)]
    # What is left of a zero by rounding must not look like a signal.
    shapes = [shape * (np.abs(shape) >= 1e-12 * (high - low)) for shape in shapes]
    return found[0].iloc[:, :5], np.stack(
        [mean, np.sqrt(variance) * varies, low, high, *shapes], axis=2
    )

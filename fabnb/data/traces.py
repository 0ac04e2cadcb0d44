"""Lay the summaries of tool traces out by unit and step."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.data.columns import Columns
from fabnb.data.examples import example_samples
from fabnb.data.rows import ID_JOIN
from fabnb.data.staging import Staging
from fabnb.data.study import UNIT_STEP, Feature, check_size
from fabnb.data.summaries import KEYS, STATISTICS, reduce
from fabnb.data.tables import Source
from fabnb.data.times import Clock
from fabnb.data.values import key
from fabnb.errors import InputError

DURATION = Feature(sensor="duration")


@dataclass
class Traced:
    ids: np.ndarray
    labels: dict[str, np.ndarray]  # Each text column's first value in the unit's trace.
    start: np.ndarray
    end: np.ndarray
    clock: Clock  # Its `dated` is None when the samples have no time.
    steps: list[str]
    features: list[Feature]
    values: np.ndarray
    examples: pd.DataFrame


def read_traces(source: Source, columns: Columns, examples: Iterable[str] = ()) -> Traced:
    """`examples` are the ids of units whose samples are kept, to be drawn."""
    with tempfile.TemporaryDirectory(prefix="fabnb-") as folder:
        staging = Staging(columns, Path(folder), examples)
        try:
            staging.write(source)
        except OSError as error:
            raise InputError(
                f"Traces could not be staged in {folder} ({error}). "
                "Point the TMPDIR variable at a folder with as much room as the traces take."
            ) from None
        return _laid_out(staging)


def _laid_out(staging: Staging) -> Traced:
    options, sensors = staging.options, list(staging.sensors)
    if not staging.firsts or not sensors:
        raise InputError(
            "The traces have no sample with an id, a time and a known sensor. For a sensor "
            "column and a value column, set `traces.sensor` and `traces.value`.\n"
            + staging.columns.audit.text()
        )
    segments = None if options.step else options.segments
    steps = list(staging.steps) or [f"segment {i + 1}" for i in range(options.segments)]
    features = [Feature(sensor=s, statistic=t) for s in sensors for t in STATISTICS]
    check_size(len(staging.units), len(steps), len(features))
    signals = [i for i in range(len(sensors)) if f"s{i}" in staging.staged]
    engine = "duckdb" if staging.columns.layout else options.engine
    found, statistics = reduce(staging.folder, [f"s{i}" for i in signals], segments, engine)
    unit, step, channel = (found.index.get_level_values(name).to_numpy() for name in KEYS)
    present, unit = np.unique(unit, return_inverse=True)
    shape = (len(present), len(steps))
    values = np.full((*shape, len(features) + 1), np.nan, np.float32)
    for i, of_signal in zip(signals, statistics.T.swapaxes(0, 1), strict=True):
        for j, column in enumerate(of_signal):
            values[unit, step, (channel + i) * len(STATISTICS) + j] = column
    start, end = np.full(shape, np.nan), np.full(shape, np.nan)
    np.fmin.at(start, (unit, step), found["start"].to_numpy())
    np.fmax.at(end, (unit, step), found["end"].to_numpy())
    values[:, :, -1] = end - start
    first = np.nanmin(start, axis=1)
    offsets = pd.DataFrame(start - first[:, None]).median().dropna()
    order = sorted(offsets.index, key=lambda i: (offsets[i], steps[i]))
    visits = ", ".join(f"{steps[i]} ({(~np.isnan(start[:, i])).sum():,})" for i in order)
    staging.columns.audit.note(f"Steps, with the units that took each: {visits}.")
    if len(sensors) == 1 and staging.texts and not options.sensor:
        staging.columns.audit.note(
            f"The traces have one sensor, '{sensors[0]}'. If another column says which sensor "
            "each row is for, set `traces.sensor` and `traces.value` (--sensor, --value)."
        )
    steps = [f"{step} step" if key(step) == UNIT_STEP else step for step in steps]
    wanted = {
        staging.units[i]: i.replace(ID_JOIN, "/") for i in staging.examples if i in staging.units
    }
    texts = pd.concat(staging.firsts).sort_index(kind="stable").replace("", None)
    texts = texts.groupby(level=0).first().fillna("")
    return Traced(
        ids=np.array(list(staging.units), object)[present],
        labels={name: texts[name].to_numpy(object) for name in texts},
        start=first,
        end=np.nanmax(end, axis=1),
        clock=staging.clock,
        steps=[steps[i] for i in order],
        examples=example_samples(staging.shown, wanted, sensors, steps, segments),
        features=[*features, DURATION],
        values=values[:, order],
    )

"""Lay the summaries of tool traces out by unit and step."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb._io.columns import ID_JOIN, Columns
from fabnb._io.mending import mend, respelt_steps, staged_rows
from fabnb._io.schema import Schema
from fabnb._io.staging import Staging
from fabnb._io.summaries import KEYS, STATISTICS, reduce
from fabnb._io.tables import Source
from fabnb._io.values import key
from fabnb._project.examples import example_samples
from fabnb.errors import InputError
from fabnb.study.study import UNIT_STEP, Feature, Layout, check_size

DURATION = Feature(sensor="duration")


@dataclass
class Traced:
    ids: np.ndarray
    labels: dict[str, np.ndarray]  # Each text column's first value in the unit's trace.
    start: np.ndarray
    end: np.ndarray
    schema: Schema
    timed: bool
    steps: list[str]
    features: list[Feature]
    values: np.ndarray


def read_traces(
    source: Source,
    columns: Columns,
    schema: Schema,
    saved: Layout | None,
    shown: Iterable[str] = (),
) -> Traced:
    """The samples of the `shown` units go to the audit, to be drawn."""
    known = [f.sensor for f in saved.features if f.statistic] if saved else []
    with tempfile.TemporaryDirectory(prefix="fabnb-") as folder:
        staging = Staging(columns, schema, Path(folder), known)
        try:
            staging.write(source)
        except OSError as error:
            raise InputError(
                f"Traces could not be staged in {folder} ({error}). "
                "Point the TMPDIR variable at a folder with as much room as the traces take."
            ) from None
        return _laid_out(staging, saved.steps if saved else [], shown)


def _laid_out(staging: Staging, known_steps: list[str], shown: Iterable[str]) -> Traced:
    options, sensors, audit = staging.options, list(staging.sensors), staging.columns.audit
    if not staging.edges or not sensors:
        raise InputError(
            "The traces have no sample with an id, a time and a known sensor. For a sensor "
            "column and a value column, set `traces.sensor` and `traces.value`.\n" + audit.text()
        )
    edges, ids = pd.concat(staging.edges), np.array(list(staging.units), object)
    spelling = respelt_steps(staging.steps, edges.index.to_frame(False), known_steps, audit)
    mend(staging.folder, ids, spelling, audit)
    segments = None if options.step else options.segments
    steps = list(staging.steps) or [f"segment {i + 1}" for i in range(options.segments)]
    features = [Feature(sensor=s, statistic=t) for s in sensors for t in STATISTICS]
    check_size(len(staging.units), len(steps), len(features))
    signals = [i for i in range(len(sensors)) if f"s{i}" in staging.staged]
    engine = "duckdb" if staging.known else options.engine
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
    order = sorted(offsets.index, key=lambda i: (offsets[i], i))
    visits = ", ".join(f"{steps[i]} ({(~np.isnan(start[:, i])).sum():,})" for i in order)
    audit.note(f"Steps, with the units that took each: {visits}.")
    if len(sensors) == 1 and staging.schema.texts and not options.sensor:
        audit.note(
            f"The traces have one sensor, '{sensors[0]}'. If another column says which sensor "
            "each row is for, set `traces.sensor` and `traces.value` (--sensor, --value)."
        )
    steps = [f"{step} step" if key(step) == UNIT_STEP else step for step in steps]
    if wanted := {staging.units[i]: i.replace(ID_JOIN, "/") for i in shown if i in staging.units}:
        rows = staged_rows(staging.folder, [("unit", "in", list(wanted))])
        audit.examples = example_samples(rows, wanted, sensors, steps, segments)
    # An earlier run that was dropped may have been in another chamber.
    unit, time = (edges.index.get_level_values(level) for level in ("unit", "time"))
    texts = edges.replace("", None).assign(_early=time < first[np.searchsorted(present, unit)] - 1)
    texts = texts.sort_values(["_early", "time"], kind="stable").drop(columns="_early")
    texts = texts.groupby(level=0).first().fillna("")
    return Traced(
        ids=ids[present],
        labels={name: texts[name].to_numpy(object) for name in texts},
        start=first,
        end=np.nanmax(end, axis=1),
        schema=staging.schema,
        timed=bool(staging.time),
        steps=[steps[i] for i in order],
        features=[*features, DURATION],
        values=values[:, order],
    )

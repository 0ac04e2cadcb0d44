"""Lay the summaries of tool traces out by unit and step."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb._io.assembly import Part
from fabnb._io.columns import Columns
from fabnb._io.examples import example_samples
from fabnb._io.mending import mend
from fabnb._io.schema import Schema
from fabnb._io.staging import Staging
from fabnb._io.summaries import KEYS, STATISTICS, reduce
from fabnb._io.tables import Source
from fabnb._io.values import key
from fabnb.errors import InputError
from fabnb.study.study import UNIT_STEP, Layout, check_size


def read_traces(
    source: Source, columns: Columns, schema: Schema, saved: Layout | None, tables: list[Part]
) -> Part:
    """The samples of some units that `tables` has results for go to the audit, to be drawn."""
    known = [f.sensor for f in saved.features if f.statistic] if saved else []
    staging, audit = Staging(columns, schema, known), columns.audit
    with tempfile.TemporaryDirectory(prefix="fabnb-") as folder:
        try:
            staging.write(source, Path(folder))
        except OSError as error:
            raise InputError(
                f"Traces could not be staged in {folder} ({error}). "
                "Point the TMPDIR variable at a folder with as much room as the traces take."
            ) from None
        if not sum(map(len, staging.edges)) or not staging.sensors:
            raise InputError(
                "The traces have no sample with an id, a time, a step and a known sensor. If a "
                "column names the sensor, set `traces.sensor` and `traces.value`.\n"
                f"{audit.text()}"
            )
        mend(staging, saved.steps if saved else [])
        options, sensors = staging.options, list(staging.sensors)
        segments = None if options.step else options.segments
        steps = [f"{step} step" if key(step) == UNIT_STEP else step for step in staging.steps]
        steps = steps or [f"segment {i + 1}" for i in range(options.segments)]
        check_size(len(staging.units), len(steps), len(sensors) * len(STATISTICS))
        signals = [f"s{i}" for i in range(1 if options.sensor else len(sensors))]
        found = reduce(staging.files, signals, segments, "duckdb" if saved else options.engine)
        if tables or audit.shown:
            audit.examples = example_samples(staging, tables, signals, steps, segments)
    if len(sensors) == 1 and staging.schema.texts and not options.sensor:
        audit.note(
            f"The traces have one sensor, '{sensors[0]}'. If another column says which sensor "
            "each row is for, set `traces.sensor` and `traces.value` (--sensor, --value)."
        )
    return _laid_out(staging, steps, *found)


def _laid_out(
    staging: Staging, steps: list[str], found: pd.DataFrame, statistics: np.ndarray
) -> Part:
    unit, step, channel = found[KEYS].to_numpy(int).T
    present, unit = np.unique(unit, return_inverse=True)
    features = [(sensor, name) for sensor in staging.sensors for name in STATISTICS]
    values = np.full((len(present), len(steps), len(features) + 1), np.nan, np.float32)
    places = channel[:, None] * len(STATISTICS) + np.arange(statistics[0].size)
    values[unit[:, None], step[:, None], places] = statistics.reshape(len(found), -1)
    start, end = np.full((2, len(present), len(steps)), np.nan)
    np.fmin.at(start, (unit, step), found["start"].to_numpy())
    np.fmax.at(end, (unit, step), found["finish"].to_numpy())
    values[:, :, -1] = end - start
    facts = {"start": np.nanmin(start, axis=1), "end": np.nanmax(end, axis=1)}
    offsets = pd.DataFrame(start - facts["start"][:, None]).median().dropna()
    order = offsets.sort_values(kind="stable").index
    visits = ", ".join(f"{steps[i]} ({(~np.isnan(start[:, i])).sum():,})" for i in order)
    staging.columns.audit.note(f"Steps, with the units that took each: {visits}.")

    # An earlier run that was dropped may have been in another chamber.
    edges = pd.concat(staging.edges).replace("", None)
    unit, time = (edges.index.get_level_values(level) for level in ("unit", "time"))
    early = time < facts["start"][np.searchsorted(present, unit)] - 1
    first = edges.iloc[np.lexsort((time, early))].groupby(level="unit").first().fillna("")
    labels = {name: cells.to_numpy(object) for name, cells in first.items()}
    ids, steps = np.array(list(staging.units), object)[present], [steps[i] for i in order]
    features.append(("duration", ""))
    return Part(staging.schema, ids, labels, {}, facts, steps, features, values[:, order])

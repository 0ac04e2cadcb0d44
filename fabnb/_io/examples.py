"""The raw samples of a few units, so that the book can overlay good and bad traces."""

import numpy as np
import pandas as pd

from fabnb._io.assembly import Part
from fabnb._io.staging import Staging
from fabnb._io.summaries import on_duckdb, samples

MOST_FAILED, MOST_OTHERS, MOST_SAMPLES = 100, 200, 400


def example_samples(
    staging: Staging, tables: list[Part], signals: list[str], steps: list[str], segments: int | None
) -> pd.DataFrame:
    """`unit`, `step`, `sensor`, `sample` and `value`, for failed units and a spread of others."""
    named = staging.columns.audit.shown
    units = [-1, *np.flatnonzero(pd.Index(staging.names).isin(named)).tolist()]
    for ids, results in [(t.ids, results) for t in tables for results in t.targets.values()][:1]:
        failed, measured = ids[results == 1], ids[~np.isnan(results)]
        shown = [*failed[:: len(failed) // MOST_FAILED + 1]]
        shown += [*measured[:: len(measured) // MOST_OTHERS + 1]]
        units += [staging.units.get(unit, -1) for unit in shown]
    if len(units) == 1:
        return pd.DataFrame()
    query = f"SELECT * FROM {samples(signals, segments)} WHERE unit IN {units}"
    rows = on_duckdb(staging.files, query).sort_values("time", kind="stable")
    by_trace = rows.groupby(["unit", "step", "channel"])["time"]
    rows["sample"] = by_trace.cumcount()
    if not named:
        rows = rows[rows["sample"] % (by_trace.transform("size") // MOST_SAMPLES + 1) == 0]
    values = rows[signals].to_numpy(float).T
    filled = ~np.isnan(values)

    def spread(name: str, step: int = 0) -> np.ndarray:
        offsets = step * np.arange(len(signals), dtype=np.int32)[:, None]
        return (rows[name].to_numpy(np.int32) + offsets)[filled]

    columns = {
        "unit": pd.Categorical.from_codes(spread("unit"), staging.names),
        "step": pd.Categorical.from_codes(spread("step"), steps),
        "sensor": pd.Categorical.from_codes(spread("channel", 1), list(staging.sensors)),
    }
    return pd.DataFrame(columns | {"sample": spread("sample"), "value": values[filled]}, copy=False)

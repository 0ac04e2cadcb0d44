"""Put a table's units and their traces together as a `Study` of a given layout."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fabnb._io.columns import ID_JOIN, Columns, joined, without_zeros
from fabnb._io.rows import Rows
from fabnb._io.values import key
from fabnb.study.study import UNIT_STEP, Layout, Study, check_size

if TYPE_CHECKING:
    from fabnb._io.traces import Traced


def match(listed: np.ndarray, traced: np.ndarray) -> np.ndarray:
    """Each listed id's position among the traced (-1 for none), then those of the rest."""
    bare = [without_zeros(listed), without_zeros(traced)]
    left, right = bare if all(side.is_unique for side in bare) else map(pd.Index, (listed, traced))
    found = right.get_indexer(left)
    return np.concatenate([found, np.setdiff1d(np.arange(len(traced)), found)])


def assemble(
    rows: Rows, traced: "Traced | None", layout: Layout, columns: Columns
) -> tuple[Study, np.ndarray]:
    """The table's units, then those that only the traces have; and which of them have a trace."""
    data, ids, in_trace = columns.data, rows.ids, np.full(len(rows.ids), -1)
    if traced:
        in_trace = match(rows.ids, traced.ids)
        ids = np.concatenate([ids, traced.ids[in_trace[len(ids) :]]])
        if len(lacking := ids[in_trace < 0]):
            example = lacking[0].replace(ID_JOIN, "/")
            columns.audit.note(f"Units without a trace: {len(lacking):,}, such as '{example}'.")
    size = len(ids)

    def padded(column: np.ndarray | None, blank: float | str = np.nan) -> np.ndarray:
        whole = np.full(size, blank, object if blank == "" else float)
        if column is not None:
            whole[: len(column)] = column
        return whole

    def label(name: str) -> np.ndarray:
        own = padded(rows.labels.get(name), "")
        if traced and name in traced.labels:
            return np.where((own == "") & (in_trace >= 0), traced.labels[name][in_trace], own)
        return own

    def text(names: list[str]) -> pd.api.extensions.ExtensionArray:
        return pd.array(joined(list(map(label, names)), size), "str")

    time = end = padded(rows.times.get("time"))
    if traced and traced.timed:
        time, end = _timed_by_traces(time, traced, in_trace, layout, columns)
    measured_at = padded(rows.times.get("arrival"))
    delay = np.nan if data.delay_hours is None else data.delay_hours * 3600
    units = {
        "unit": pd.array([name.replace(ID_JOIN, "/") for name in ids], "str"),
        "lot": text([data.lot] if data.lot else []),
        "domain": text(data.domain),
        "chamber": text(data.chamber or data.domain),
        "named": np.all([label(name) != "" for name in data.id or [""]], axis=0),
        "listed": np.arange(size) < len(rows.ids),
        "runs": padded(rows.runs, 1).astype(int),
        "time": time,
        # No result is known before its unit ends, whatever a date without a time of day says.
        "arrival": np.where(np.isnan(measured_at), end + delay, np.fmax(measured_at, end)),
    }
    context = {name: text([name]) for name in layout.context}
    targets = {name: padded(rows.targets.get(name)) for name in layout.targets}
    frames = (pd.DataFrame(part, range(size), copy=False) for part in (units, context, targets))
    return Study(*frames, _values(layout, rows, traced, in_trace), layout), in_trace >= 0


def _timed_by_traces(
    time: np.ndarray, traced: "Traced", in_trace: np.ndarray, layout: Layout, columns: Columns
) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's start and end. Traces may keep the table's clock, or count from their start."""
    first, last = (np.where(in_trace >= 0, t[in_trace], np.nan) for t in (traced.start, traced.end))
    clock, span = traced.schema.clock or "dates", np.median(traced.end - traced.start)
    restarts = clock != "dates" and np.median(np.abs(traced.start)) <= span / 2
    if restarts or clock != ("dates" if layout.dated else "seconds"):
        columns.audit.note("Trace times are not on the units' clock; they only order the samples.")
        return time, time + np.nan_to_num(last - first)
    time = np.where(np.isnan(time), first, time)
    return time, np.fmax(time, last)


def _values(
    layout: Layout, rows: Rows, traced: "Traced | None", in_trace: np.ndarray
) -> np.ndarray:
    shape = (len(in_trace), len(layout.steps), len(layout.features))
    check_size(*shape)
    values = np.full(shape, np.nan, np.float32)
    position = {(f.sensor, f.statistic): i for i, f in enumerate(layout.features)}
    if rows.sensors:
        features = [position[name, ""] for name in rows.sensors]
        values[: len(rows.ids), layout.steps.index(UNIT_STEP), features] = rows.values
    if traced:
        steps = {key(step): i for i, step in enumerate(layout.steps)}
        target = np.array([position.get((f.sensor, f.statistic), -1) for f in traced.features])
        units = np.flatnonzero(in_trace >= 0)
        for i, step in enumerate(traced.steps):
            if key(step) in steps:
                block = traced.values[in_trace[units], i][:, target >= 0]
                values[units[:, None], steps[key(step)], target[target >= 0]] = block
    return values

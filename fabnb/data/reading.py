"""From a study's options to a `Study`: for training, and for scoring new units alike."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fabnb.data.arrays import read_arrays
from fabnb.data.audit import Audit
from fabnb.data.columns import Columns, joined
from fabnb.data.examples import example_ids
from fabnb.data.files import expand
from fabnb.data.frames import frame_of
from fabnb.data.options import Data
from fabnb.data.rows import ID_JOIN, Rows
from fabnb.data.study import UNIT_STEP, Feature, Layout, Study, check_size
from fabnb.data.tables import Source
from fabnb.data.times import Clock
from fabnb.data.units import read_table
from fabnb.data.values import key
from fabnb.errors import InputError

if TYPE_CHECKING:
    from fabnb.data.traces import Traced

FEWEST_MEASURED = 30


def read_study(data: Data, root: Path) -> tuple[Study, Audit]:
    """The study's units in time order, and what became of every row and column."""
    audit, files = Audit(), expand(data.files, root)
    audit.format = data.format
    if files[0].suffix.lower() == ".npy":
        study = read_arrays(files, data.targets, audit)
    else:
        traces = expand(data.traces.files, root) if data.traces else None
        study = _read(Columns(data, audit), files, traces)
    for name in data.targets:
        _check_target(study, name, audit)
    return study, audit


def read_units(
    data: Data,
    layout: Layout,
    table: pd.DataFrame | list[str] | None,
    traces: pd.DataFrame | list[str] | None = None,
    audit: Audit | None = None,
) -> Study:
    """New units in input order, with the steps, features and context of a saved layout.

    Any column may be absent, so a file of ids and results reads too. `units` also has `named`
    (the id is the user's, not a row number), `listed` (it has a row in the table) and `runs`
    (how many rows with other times and readings were merged into it).
    """
    audit = audit or Audit()
    if traces is not None and not data.traces:
        raise InputError("This model was trained without traces. Give it the table alone.")
    rows, samples = (expand(s, Path()) if isinstance(s, list) else s for s in (table, traces))
    if isinstance(rows, list) and rows and rows[0].suffix.lower() == ".npy":
        return read_arrays(rows, layout.targets, audit, layout)
    rows, samples = (None if isinstance(s, list) and not s else s for s in (rows, samples))
    columns = Columns(data, audit, layout)
    study = _read(columns, rows, samples)
    columns.report()
    return study


def _read(columns: Columns, table: Source | None, traces: Source | None) -> Study:
    data, audit, layout = columns.data, columns.audit, columns.layout
    clock = Clock(data.format, layout.dated if layout else None)
    rows = Rows(np.zeros(0, object))
    if table is not None:
        rows = read_table(table, columns, clock, needs_id=not layout or traces is not None)
    audit.count("table", "became a unit", len(rows.ids))
    traced, in_trace, ids = None, np.full(len(rows.ids), -1), rows.ids
    if traces is not None:
        from fabnb.data.traces import read_traces  # A table alone needs no query engine.

        shown = [] if layout else example_ids(rows.ids, next(iter(rows.targets.values())))
        traced = read_traces(traces, columns, shown)
        audit.examples = traced.examples
        ids, in_trace = _match(rows.ids, traced.ids, columns)
    size = len(ids)

    def of_table(column: np.ndarray | None, blank: float | str) -> np.ndarray:
        padded = np.full(size, blank, object if blank == "" else float)
        if column is not None:
            padded[: len(column)] = column
        return padded

    labels = {name: of_table(column, "") for name, column in rows.labels.items()}
    for name, column in traced.labels.items() if traced else ():
        own = labels.get(name, of_table(None, ""))
        labels[name] = np.where((own == "") & (in_trace >= 0), column[in_trace], own)
    time = end = of_table(rows.times.get("time"), np.nan)
    if traced and traced.clock.dated is not None:
        time, end = _timed_by_traces(time, traced, in_trace, clock, columns)
    measured_at = of_table(rows.times.get("arrival"), np.nan)
    delay = np.nan if data.delay_hours is None else data.delay_hours * 3600
    # No result is known before its unit ends, whatever a date without a time of day says.
    arrival = np.where(np.isnan(measured_at), end + delay, np.fmax(measured_at, end))

    if not layout:
        layout = _layout(columns, rows, traced, labels, bool(clock.dated))
        _remember_format(columns, [clock, traced.clock] if traced else [clock])

    def named(names: list[str]) -> np.ndarray:
        return joined([labels.get(name, of_table(None, "")) for name in names], size)

    units: dict[str, list[str] | np.ndarray] = {
        "unit": [text.replace(ID_JOIN, "/") for text in ids],
        "lot": named([data.lot] if data.lot else []),
        "domain": named(data.domain),
        "chamber": named(data.chamber or data.domain),
    }
    if columns.layout:
        parts = [labels.get(name, of_table(None, "")) != "" for name in data.id]
        units["named"] = np.all(parts, axis=0) if parts else np.zeros(size, bool)
        units["listed"] = np.arange(size) < len(rows.ids)
        units["runs"] = np.nan_to_num(of_table(rows.runs, 1), nan=1).astype(int)
    study = Study(
        frame_of(units | {"time": time, "arrival": arrival}, size),
        frame_of({name: named([name]) for name in layout.context}, size),
        frame_of({n: of_table(rows.targets.get(n), np.nan) for n in layout.targets}, size),
        _values(layout, rows, traced, in_trace),
        layout,
    )
    return study if columns.layout else _usable(study, len(rows.ids), in_trace, columns)


def _match(
    listed: np.ndarray, traced: np.ndarray, columns: Columns
) -> tuple[np.ndarray, np.ndarray]:
    """All ids, the table's first, and each one's position among the traced (-1 for none)."""
    sides = [pd.Index(listed), pd.Index(traced)]
    # Spreadsheets strip leading zeros. They are overlooked unless they tell two units apart.
    zeros = re.compile(f"(^|{ID_JOIN})0+(?=\\d+(?:$|{ID_JOIN}))")
    bare = [pd.Index([zeros.sub(r"\1", text) for text in side], object) for side in sides]
    left, right = bare if all(side.is_unique for side in bare) else sides
    found = right.get_indexer(left)
    extra = np.setdiff1d(np.arange(len(traced)), found)
    if len(listed) and (found < 0).any():
        example = f"'{listed[found < 0][0]}'".replace(ID_JOIN, "/")
        if (found < 0).all() and not columns.layout:
            raise InputError(
                f"No id of the table, such as {example}, is in the traces, whose ids look like "
                f"'{traced[0].replace(ID_JOIN, '/')}'. Do the files belong together?"
            )
        columns.audit.note(f"Units without a trace: {(found < 0).sum():,}, such as {example}.")
    return np.concatenate([listed, traced[extra]]), np.concatenate([found, extra])


def _timed_by_traces(
    time: np.ndarray, traced: "Traced", in_trace: np.ndarray, clock: Clock, columns: Columns
) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's start and end. Traces may keep the table's clock, or count from their start."""
    first, last = (np.where(in_trace >= 0, t[in_trace], np.nan) for t in (traced.start, traced.end))
    span = np.median(traced.end - traced.start)
    restarts = not traced.clock.dated and np.median(np.abs(traced.start)) <= span / 2
    if restarts or clock.dated not in (None, traced.clock.dated):
        columns.audit.note("Trace times are not on the units' clock; they only order the samples.")
        return time, time + np.nan_to_num(last - first)
    clock.dated = traced.clock.dated
    time = np.where(np.isnan(time), first, time)
    return time, np.fmax(time, last)


def _layout(
    columns: Columns,
    rows: Rows,
    traced: "Traced | None",
    labels: dict[str, np.ndarray],
    dated: bool,
) -> Layout:
    data, audit = columns.data, columns.audit
    for name in [*columns.named, *data.valid, *data.keep]:
        optional = columns.roles.get(key(name)) == "ignored" or name in data.derive
        if key(name) not in columns.seen and not optional:
            raise columns.absent(name, ", ".join(data.files), columns.seen)
    for name in data.ignore:
        if key(name) not in columns.seen:
            audit.note(f"`ignore` names '{name}', which is in none of the files.")
    features = [Feature(sensor=name) for name in rows.sensors] + (traced.features if traced else [])
    if not features:
        raise InputError(
            f"{', '.join(data.files)} has no column of numbers to predict from. Add sensor "
            "columns or traces (--traces); numbers must stand without their units."
        )
    sensors = {key(feature.sensor) for feature in features}
    roles = {name: columns.roles.get(key(name), "context") for name in labels}
    texts = [name for name in labels if roles[name] in ("context", "domain", "chamber")]
    context = [name for name in texts if not columns.is_free_text(name, labels[name])]
    for folded, spelt in (columns.seen | {key(name): name for name in data.derive}).items():
        name = columns.names.get(folded, spelt)
        if folded in columns.roles:
            audit.role(name, columns.roles[folded])
        elif folded in sensors:
            audit.role(name, "sensor")
        elif name in context:
            audit.role(name, "context")
        else:
            why = "text that seldom repeats; list it under `context` to use it"
            audit.role(name, "dropped", why if name in texts else "holds no readings to use")
    columns.report()
    return Layout(
        steps=[UNIT_STEP] * bool(rows.sensors) + (traced.steps if traced else []),
        features=list(dict.fromkeys(features)),
        context=context,
        targets=rows.kinds,
        dated=dated,
    )


def _remember_format(columns: Columns, clocks: list[Clock]) -> None:
    proven = {"date_order": {c.order for c in clocks if c.order}, "decimal": columns.marks}
    given = columns.data.format
    settled = {k: min(v) for k, v in proven.items() if len(v) == 1 and not getattr(given, k)}
    columns.audit.format = given.model_copy(update=settled)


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


def _usable(study: Study, listed: int, in_trace: np.ndarray, columns: Columns) -> Study:
    """The units that can be learnt from, in time order."""
    audit, time = columns.audit, study.units["time"].to_numpy()
    timed = ~np.isnan(time)
    if columns.data.has_feedback and not timed.any():
        raise InputError("`measured_at` and `delay_hours` need each unit's `time` (--time).")
    in_table, has_trace = np.arange(len(study)) < listed, in_trace >= 0
    untraced = ~has_trace & (UNIT_STEP not in study.layout.steps)
    untimed = ~timed & timed.any() & ~untraced
    kept = ~untraced & ~untimed
    for what, units in {
        "found": np.ones(len(study), bool),
        "dropped: no trace": untraced,
        "dropped: no time": untimed,
        "kept: table row and trace": kept & in_table & has_trace,
        "kept: table row only" if columns.data.traces else "kept": kept & ~has_trace,
        "kept: trace only, so unmeasured": kept & ~in_table,
    }.items():
        audit.count("units", what, units.sum())
    if timed.any():
        ends = [time[timed].min(), time[timed].max()]
        if study.layout.dated:
            ends = [f"{pd.Timestamp(end, unit='s'):%Y-%m-%d %H:%M}" for end in ends]
            audit.note(f"Times run from {ends[0]} to {ends[1]}.")
        else:
            days = (ends[1] - ends[0]) / 86400
            audit.note(f"Times have no dates, and span {days:.4g} days.")
    else:
        audit.note("There is no time, so no test can show how the model does on later units.")
    order = np.argsort(time, kind="stable")
    return study.take(order[kept[order]])


def _check_target(study: Study, name: str, audit: Audit) -> None:
    measured, source = study.targets[name].dropna(), f"target {name}"
    if study.layout.targets[name].binary:
        audit.count(source, "passed", (measured == 0).sum())
        audit.count(source, "failed", (measured == 1).sum())
    else:
        audit.count(source, "measured", len(measured))
    audit.count(source, "unmeasured", len(study) - len(measured))
    if len(measured) < FEWEST_MEASURED:
        raise InputError(
            f"Only {len(measured)} units have a value for '{name}', and training and testing "
            f"need at least {FEWEST_MEASURED}. Export a longer period.\n{audit.text()}"
        )
    if measured.nunique() == 1:
        raise InputError(
            f"Every measured unit has the same result for '{name}', so there is nothing to "
            f"learn. Export a period in which it varies, or check the target.\n{audit.text()}"
        )

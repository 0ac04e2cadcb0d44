"""From a study's options to a `Study`: for training, and for scoring new units alike."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fabnb._io import units
from fabnb._io.arrays import read_arrays
from fabnb._io.assembly import assemble, match
from fabnb._io.columns import ID_JOIN, Columns
from fabnb._io.files import expand
from fabnb._io.inference import NAMELESS
from fabnb._io.rows import Rows
from fabnb._io.schema import Schema
from fabnb._io.tables import Source
from fabnb._io.values import BLANK, MISSING, key
from fabnb._project.examples import example_ids
from fabnb.config.options import Data, Target
from fabnb.errors import InputError
from fabnb.study.audit import Audit
from fabnb.study.study import UNIT_STEP, Feature, Layout, Study

if TYPE_CHECKING:
    from fabnb._io.traces import Traced

FEWEST_MEASURED = 30


def read_study(
    data: Data, root: Path, table: pd.DataFrame | None = None, traces: pd.DataFrame | None = None
) -> tuple[Study, Audit]:
    """The study's units in time order, and what became of every row and column.

    A data frame given as `table` or `traces` stands in for the files that `data` names.
    """
    audit, rows = Audit(), expand(data.files, root) if table is None else table
    audit.format = data.format
    if isinstance(rows, list) and rows[0].suffix.lower() == ".npy":
        study = read_arrays(rows, data.targets, audit)
    else:
        samples = expand(data.traces.files, root) if data.traces and traces is None else traces
        study = _without_retired(_infer_and_read(rows, samples, Columns(data, audit)), data, audit)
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
    # A model that was saved without a schema learnt categories such as `None` as blank.
    columns = Columns(data, audit, BLANK if layout.schemas else MISSING)
    listed, traced = Rows(np.zeros(0, object)), None
    has_table, has_traces = (isinstance(s, pd.DataFrame) or bool(s) for s in (rows, samples))
    if has_table:
        schema = _saved_schema(layout, data, "table")
        parts = list(columns.batches(rows, schema, "table"))
        for batch in parts if has_traces else ():
            columns.require(batch, data.id)
        listed = units.read_table(parts, columns, schema, layout.targets)
        for row in np.flatnonzero(listed.ids == ""):  # A unit to be scored may never be lost.
            listed.ids[row] = f"row {row + 1}"
        listed = units.as_units(listed, columns)
    if has_traces:
        from fabnb._io.traces import read_traces  # A table alone needs no query engine.

        traced = read_traces(samples, columns, _saved_schema(layout, data, "traces"), layout)
    study, _ = assemble(listed, traced, layout, columns)
    return study


def _saved_schema(layout: Layout, data: Data, kind: str) -> Schema:
    """The saved schema with today's options, for the columns that the model went on to use."""
    clock = "seconds" if not layout.dated else "dates" if kind == "table" else None
    saved = layout.schemas.get(kind) or Schema(clock=clock)
    names = [f.sensor for f in layout.features if bool(f.statistic) == (kind == "traces")]
    if kind == "table":
        names = names * (UNIT_STEP in layout.steps) + [
            n for n, t in layout.targets.items() if not t.binary
        ]
    elif data.traces and data.traces.value:
        names = [data.traces.value]
    own = {
        "numbers": {name: saved.numbers.get(name, "") for name in names},
        "texts": layout.context,
    }
    given = data.format if kind == "table" else _trace_schema(data).given
    return saved.model_copy(update=own | {"given": given})


def _trace_schema(data: Data) -> Schema:
    """What the options say about trace files, before any is seen."""
    assert data.traces
    inherited = data.format.model_copy(update={"header_row": None, "sheet": None})
    file_name = data.traces.file_name or (f"{{{data.id[0]}}}" if len(data.id) == 1 else None)
    return Schema(
        given=data.traces.format or inherited, firm=bool(data.traces.format), file_name=file_name
    )


def _infer_and_read(files: Source, samples: Source | None, columns: Columns) -> Study:
    data, audit, traced = columns.data, columns.audit, None
    parts = list(columns.batches(files, Schema(given=data.format), "table"))
    schema, targets = units.infer_table(parts, columns)
    rows = units.as_units(units.read_table(parts, columns, schema, targets), columns)
    units.refuse_unread_targets(parts, columns)
    if schema.clock == "elapsed times" and np.nanmax(rows.times["time"], initial=0) < 86400:
        raise InputError(
            f"{parts[0].where(str(data.time))} has times of day but no dates. Join the column of "
            f'dates to it, as in --time "Day+{data.time}".'
        )
    del parts  # The text takes far more room than its numbers.
    schemas = {"table": schema}
    if samples is not None:
        from fabnb._io.traces import read_traces

        shown = example_ids(rows.ids, next(iter(rows.targets.values())))
        traced = read_traces(samples, columns, _trace_schema(data), None, shown)
        schemas["traces"] = traced.schema
        if len(rows.ids) and (match(rows.ids, traced.ids)[: len(rows.ids)] < 0).all():
            hint = " Those are file names; `traces.file_name` (--file-name) picks a part."
            raise InputError(
                f"No id of the table, such as '{rows.ids[0]}', is in the traces, whose ids look "
                f"like '{traced.ids[0]}'. Do the files belong together?".replace(ID_JOIN, "/")
                + hint * bool(traced.schema.file_name)
            )
    for kind, found in schemas.items():
        audit.note(f"Read the {kind} with {found}.")
    study, has_trace = assemble(
        rows, traced, _layout(columns, rows, traced, targets, schemas), columns
    )
    study = study.without([name for name in study.context if _is_free_text(study, name, columns)])
    _note_roles(study.layout, columns)
    return _usable(study, has_trace, columns)


def _layout(
    columns: Columns,
    rows: Rows,
    traced: "Traced | None",
    targets: dict[str, Target],
    schemas: dict[str, Schema],
) -> Layout:
    data = columns.data
    for name in [*columns.names.values(), *data.valid, *data.keep]:
        if key(name) not in columns.seen and name not in data.derive:
            if columns.roles.get(key(name)) != "ignored":
                raise columns.absent(name, ", ".join(data.files), columns.seen)
            columns.audit.note(f"`ignore` names '{name}', which is in none of the files.")
    features = [Feature(sensor=name) for name in rows.sensors] + (traced.features if traced else [])
    if not features:
        raise InputError(
            f"{', '.join(data.files)} has no column of numbers to predict from. Add sensor "
            "columns, another table (--join) or traces (--traces)."
        )
    texts = rows.labels | (traced.labels if traced else {})
    roles = {name: columns.roles.get(key(name), "context") for name in texts}
    return Layout(
        steps=[UNIT_STEP] * bool(rows.sensors) + (traced.steps if traced else []),
        features=list(dict.fromkeys(features)),
        context=[name for name in texts if roles[name] in ("context", "domain", "chamber")],
        targets=targets,
        dated=(schemas["table"].clock or schemas.get("traces", Schema()).clock) == "dates",
        schemas=schemas,
    )


def _is_free_text(study: Study, name: str, columns: Columns) -> bool:
    filled = study.context[name][study.context[name] != ""]
    return filled.nunique() > max(20, len(filled) / 2) and key(name) not in columns.roles


def _note_roles(layout: Layout, columns: Columns) -> None:
    roles = {key(feature.sensor): "sensor" for feature in layout.features}
    roles |= {key(name): "context" for name in layout.context} | columns.roles
    texts = {name for schema in layout.schemas.values() for name in schema.texts}
    for own, name in (columns.seen | {key(name): name for name in columns.data.derive}).items():
        why = "holds no readings to use"
        if NAMELESS.fullmatch(own):
            why = "has no name; give it a role by this one, or list it under `keep`"
        elif name in texts:
            why = "text that seldom repeats; list it under `context` to use it"
        columns.audit.role(
            columns.names.get(own, name), roles.get(own, "dropped"), why * (own not in roles)
        )


def _without_retired(study: Study, data: Data, audit: Audit) -> Study:
    """Less the sensors that have stopped reporting, since new units will lack them too."""
    filled, recent = ~np.isnan(study.values), max(20, len(study) // 10)
    expected = filled.any(axis=2) @ filled.any(axis=0)  # The unit took a step that logs it.
    late = np.zeros(len(study), bool)
    for rows in study.units.groupby("domain").indices.values():
        late[rows[-recent:]] = study.units["time"].notna().all()
    reports = filled.any(axis=1)
    sensors = np.array([feature.sensor for feature in study.layout.features])
    stopped = (expected[late].sum(axis=0) >= recent) & (
        2 * reports.sum(axis=0) > expected.sum(axis=0)
    )
    retired = set(sensors[stopped]) - set(sensors[reports[late].any(axis=0)])
    names = sorted(str(name) for name in retired if key(name) not in map(key, data.keep))
    for name in names:
        audit.role(name, "dropped", "blank for the newest units; list it under `keep` to use it")
    return study.without(names)


def _usable(study: Study, has_trace: np.ndarray, columns: Columns) -> Study:
    """The units that can be learnt from, in time order."""
    audit, time = columns.audit, study.units["time"].to_numpy()
    timed = ~np.isnan(time)
    if columns.data.has_feedback and not timed.any():
        raise InputError("`measured_at` and `delay_hours` need each unit's `time` (--time).")
    in_table = study.units["listed"].to_numpy()
    untraced = ~has_trace & (UNIT_STEP not in study.layout.steps)
    untimed = ~timed & timed.any() & ~untraced
    kept = ~untraced & ~untimed
    for what, marked in {
        "found": np.ones(len(study), bool),
        "dropped: no trace": untraced,
        "dropped: no time": untimed,
        "kept: table row and trace": kept & in_table & has_trace,
        "kept: table row only" if columns.data.traces else "kept": kept & ~has_trace,
        "kept: trace only, so unmeasured": kept & ~in_table,
    }.items():
        audit.count("units", what, marked.sum())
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
    study = replace(study, units=study.units.drop(columns=["named", "listed", "runs"]))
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

"""From a study's options to a `Study`: for training, and for scoring new units alike."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Data, Target
from fabnb.errors import InputError, NoRows
from fabnb.files import expand
from fabnb.read import units
from fabnb.read.arrays import read_arrays
from fabnb.read.assembly import Part, assemble, places
from fabnb.read.columns import ID_JOIN, ColumnReader
from fabnb.read.inference import infer_columns, infer_times
from fabnb.read.numbers import UNREAD
from fabnb.read.repeats import one_per_unit
from fabnb.read.sites import site_columns, with_site_targets
from fabnb.read.stdf import COLUMNS
from fabnb.read.tables import Source
from fabnb.read.traces import read_traces
from fabnb.read.values import BLANK, MISSING
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.schema import Schema
from fabnb.study.study import UNIT_STEP, Feature, Layout, Study

FEWEST_MEASURED = 30


def read_study(
    data: Data, root: Path, table: pd.DataFrame | None = None, traces: pd.DataFrame | None = None
) -> tuple[Study, Audit]:
    """The study's units in time order, and what became of every row and column.

    A data frame given as `table` or `traces` stands in for the files that `data` names.
    """
    audit, rows = Audit(), _source(data.files if table is None else table, root)
    if isinstance(rows, list) and rows[0].suffix.lower() == ".npy":
        study = read_arrays(rows, data.targets, audit)
    else:
        columns = ColumnReader(data, audit)
        parts, targets = _infer_and_read(rows, columns)
        if data.traces:
            samples = _source(data.traces.files if traces is None else traces, root)
            parts.append(read_traces(samples, columns, _schema(data, "traces"), None, parts))
        study = _usable(assemble(parts, _layout(parts, columns, targets), columns), parts, columns)
        _note_roles(study.layout, columns)
        study = with_site_targets(study, audit)
    for name in data.targets:
        _check_target(study, name, audit)
    if not data.targets:
        audit.note("With no target, these units are taken as normal. Leave out any result column.")
        if len(study) < FEWEST_MEASURED:
            raise InputError(f"{len(study)} units are too few: {FEWEST_MEASURED} are needed.")
    return study, audit


def read_units(
    data: Data,
    layout: Layout,
    table: pd.DataFrame | list[str] | None,
    traces: pd.DataFrame | list[str] | None = None,
    audit: Audit | None = None,
    passes: bool = False,
) -> Study:
    """New units in input order, with the steps, features and context of a saved layout.

    Any column may be absent, so a file of ids and results reads too. `units` also has `named`
    (the id is the user's, not a row number) and `runs` (how many rows with other times and
    readings were merged into it). With `passes`, an id's rows at different times stay apart, and
    each later one's id ends in one more `PASS_MARK`.
    """
    if traces is not None and not data.traces:
        raise InputError("This model was trained without traces. Give it the table alone.")
    rows = _source(table, Path())
    # A model that was saved without a schema learnt categories such as `None` as blank.
    columns, parts = ColumnReader(data, audit or Audit(), BLANK if layout.schemas else MISSING), []
    if isinstance(rows, list) and rows[0].suffix.lower() == ".npy":
        return read_arrays(rows, layout.targets, columns.audit, layout)
    if rows is not None:
        schema = _saved_schema(layout, data, "table")
        batches = list(columns.batches(rows, schema, "table"))
        if not any(batch.size for batch in batches):
            raise NoRows("There are no units to score.")
        for batch in batches if traces is not None else ():
            columns.require(data.id, batch.file, batch.names)
        if schema.sites:  # A site that the training units lacked is held to the limits too.
            new = site_columns(columns, required=False)
            numbers = dict.fromkeys(new, "") | schema.numbers
            new = {name: new[name] for name in new if key(name) not in map(key, schema.sites)}
            schema = schema.model_copy(update={"sites": schema.sites | new, "numbers": numbers})
        given = {name: layout.targets[name] for name in data.targets if name in layout.targets}
        for part in units.read_tables(batches, columns, schema, given):
            for row in np.flatnonzero(part.ids == ""):  # A unit to be scored may never be lost.
                part.ids[row] = f"row {row + 1}"
            parts.append(one_per_unit(part, columns, passes))
    listed = len(places(parts)[0]) if parts else None
    if (samples := _source(traces, Path())) is not None:
        schema = _saved_schema(layout, data, "traces")
        parts.append(read_traces(samples, columns, schema, layout, []))
    if not parts:
        raise InputError("There are no units to score. Give a table, traces or both.")
    study = assemble(parts, layout, columns)
    if listed and listed < len(study):
        columns.audit.count(
            "units", "ignored: in the traces but not the table", len(study) - listed
        )
        study = study.take(np.arange(listed))
    return study.with_maps(layout.maps) if layout.maps else study


def _source(given: pd.DataFrame | list[str] | None, root: Path) -> Source:
    return (expand(given, root) or None) if isinstance(given, list) else given


def _schema(data: Data, kind: str) -> Schema:
    """What the options say about the `table` or the `traces`, before any file is seen."""
    own = data.traces.format if data.traces and kind == "traces" else data.format
    inherited = data.format.model_copy(update={"header_row": None, "sheet": None})
    return Schema(given=own or inherited, firm=bool(own))


def _saved_schema(layout: Layout, data: Data, kind: str) -> Schema:
    """The saved schema with today's options, for the columns that the model went on to use."""
    given, names = _schema(data, kind).given, [f.sensor for f in layout.features if f.statistic]
    clock = "seconds" if not layout.dated else "dates" if kind == "table" else None
    saved = layout.schemas.get(kind) or Schema(given=given, clock=clock)
    if kind == "table":
        names = [f.sensor for f in layout.features if not f.statistic and UNIT_STEP in layout.steps]
        names += [name for name, target in layout.targets.items() if not target.binary]
        names += [*saved.sites, *filter(None, [data.x, data.y])]
    elif data.traces and data.traces.value:
        names = [data.traces.value]
    numbers = {name: saved.numbers.get(name, "") for name in names}
    firm = (given.decimal, given.date_order) != (saved.given.decimal, saved.given.date_order)
    own = {"given": given, "firm": firm, "numbers": numbers, "texts": layout.context}
    return saved.model_copy(update=own)


def _infer_and_read(source: Source, columns: ColumnReader) -> tuple[list[Part], dict[str, Target]]:
    """The tables, and the targets with their passing words."""
    data, schema = columns.data, _schema(columns.data, "table")
    batches = list(columns.batches(source, schema, "table"))
    for batch in batches:
        columns.require(data.id, batch.file, batch.names)
    if any(batch.sites is not None for batch in batches):  # Dies bring their own sites.
        columns.seen |= {name: name for name in map(key, COLUMNS[2:7]) if name in columns.roles}
    schema = schema.model_copy(update={"sites": site_columns(columns)})
    columns.roles |= dict.fromkeys(map(key, schema.sites), "site")
    named = [name for name in data.targets if name not in schema.sites.values()]
    columns.require(named, batches[0].file, columns.seen)
    targets = {n: units.with_passing(batches, columns, n, t) for n, t in data.targets.items()}
    measured = [*(name for name in targets if not targets[name].binary), *schema.sites]
    schema = infer_columns(batches, columns, schema, [*measured, *filter(None, [data.x, data.y])])
    for batch in batches:  # Any of the files may settle the date order.
        schema = infer_times([batch], list(filter(None, [data.time, data.measured_at])), schema)
    parts = units.read_tables(batches, columns, schema, targets)
    for name in measured:
        if cell := columns.audit.odd_cells.get((UNREAD, name)):
            raise InputError(
                f"{batches[0].where(name)}: the target holds '{cell}', which is not a number. If "
                "it means a failure, name it with `fail` (--fail); if not measured, with `missing` "
                f"(--missing). Values seen: {units.seen(units.words(batches, columns, name))}."
            )
    if schema.clock == "elapsed times" and not any((p.facts["time"] > 86400).any() for p in parts):
        raise InputError(
            f"{batches[0].where(str(data.time))} has times of day but no dates. Join the column "
            f'of dates to it, as in --time "Day+{data.time}".'
        )
    return [one_per_unit(part, columns) for part in parts], targets


def _layout(parts: list[Part], columns: ColumnReader, targets: dict[str, Target]) -> Layout:
    data, files = columns.data, ", ".join(columns.data.files)
    wide = parts[0].schema.sites
    exempt = [*data.site, *wide.values()] * bool(wide)
    used = [name for name, role in data.roles.items() if role != "ignored" and name not in exempt]
    columns.require([*used, *data.valid, *data.keep], files, columns.seen)
    steps, features, context = [], [], []
    for part in parts:
        # A table's blank column is no sensor. In traces, each sensor has every statistic.
        filled = ~np.isnan(part.values).all(axis=(0, 1)) | ("start" in part.facts)
        steps += part.steps * int(filled.any())
        features += [Feature(sensor=s, statistic=t) for s, t in compress(part.features, filled)]
        for name, cells in part.labels.items():
            role, cells = columns.roles.get(key(name)), cells[cells != ""]
            repeats = 0 < len(set(cells)) <= max(20, len(cells) / 2)
            context += [name] * (role in ("context", "domain", "chamber") if role else repeats)
    if not features:
        raise InputError(
            f"{files} has no column of numbers to predict from. Add sensor columns, another "
            f"table (--join) or traces (--traces).\n{columns.audit.text()}"
        )
    schemas = {"traces" if "start" in part.facts else "table": part.schema for part in parts}
    return Layout(
        steps=list(dict.fromkeys(steps)),
        features=list(dict.fromkeys(features)),
        context=list(dict.fromkeys(context)),
        targets=targets,
        dated=(parts[0].schema.clock or parts[-1].schema.clock) == "dates",
        schemas=schemas,
    )


def _note_roles(layout: Layout, columns: ColumnReader) -> None:
    roles = {key(feature.sensor): "sensor" for feature in layout.features}
    roles |= {key(name): "context" for name in layout.context} | columns.roles
    texts = {name for schema in layout.schemas.values() for name in schema.texts}
    for own, name in columns.seen.items():
        why = "holds no readings to use"
        if not columns.is_free(own):
            why = "has no name; give it a role by this one, or list it under `keep`"
        elif name in texts:
            why = "text that seldom repeats; list it under `context` to use it"
        columns.audit.role(name, roles.get(own, "dropped"), why * (own not in roles))
    for name in columns.data.ignore:
        if key(name) not in columns.seen:
            columns.audit.note(f"`ignore` names '{name}', which is in none of the files.")
    for kind, schema in layout.schemas.items():
        columns.audit.note(f"Read the {kind} with {schema}.")


def _usable(study: Study, parts: list[Part], columns: ColumnReader) -> Study:
    """The units that can be learnt from, in time order."""
    audit, time = columns.audit, study.units["time"].to_numpy()
    timed, traced = ~np.isnan(time), bool(columns.data.traces)
    if columns.data.has_feedback and not timed.any():
        raise InputError("`measured_at` and `delay_hours` need each unit's `time` (--time).")
    has = np.array([np.isin(np.arange(len(study)), rows) for rows in places(parts)[1]])
    other = next((part for part in parts if part.targets), parts[0])
    for part, own in zip(parts, has, strict=True):
        alone = set(has[:, own].sum(axis=0)) == {1}  # Each of its ids is in no other part.
        if alone and not part.targets and part is not other:
            raise InputError(
                f"No id of the table, such as '{other.ids[0]}', is among those to be joined to it, "
                f"such as '{part.ids[0]}'. Do the files belong together? If the ids are in file "
                "names, `traces.file_name` (--file-name) picks them out.".replace(ID_JOIN, "/")
            )
    in_table, has_trace = has[: len(parts) - traced].any(axis=0), has[-1] & traced
    untraced = ~has_trace & (UNIT_STEP not in study.layout.steps)
    untimed = ~timed & timed.any() & ~untraced
    kept = ~untraced & ~untimed
    for what, marked in {
        "found": np.ones(len(study), bool),
        "dropped: no trace": untraced,
        "dropped: no time": untimed,
        "kept: table row and trace": kept & in_table & has_trace,
        "kept: table row only" if traced else "kept": kept & ~has_trace,
        "kept: trace only, so unmeasured": kept & ~in_table,
    }.items():
        audit.count("units", what, marked.sum())
    if not timed.any():
        audit.note("There is no time, so no test can show how the model does on later units.")
    elif study.layout.dated:
        first, last = pd.to_datetime([np.nanmin(time), np.nanmax(time)], unit="s")
        audit.note(f"Times run from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M}.")
    else:
        audit.note(f"Times have no dates, and span {np.ptp(time[timed]) / 86400:.4g} days.")
    order = np.argsort(time, kind="stable")
    return replace(study, units=study.units.drop(columns=["named", "runs"])).take(
        order[kept[order]]
    )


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


def read_results(
    data: Data, layout: Layout, table: pd.DataFrame | list[str] | None, audit: Audit
) -> list[Study]:
    """A study for each pass through the tool, in which no id repeats."""
    study = read_units(data, layout, table, None, audit, passes=True)
    reworks = study.units["unit"].str.count(units.PASS_MARK)
    passes = []
    for rework in sorted(set(reworks)):
        one = study.take(reworks == rework)
        ids = one.units["unit"].str.rstrip(units.PASS_MARK)
        sites = one.sites.assign(unit=one.sites["unit"].str.rstrip(units.PASS_MARK))
        frame = one.units.assign(unit=ids, rework=rework)
        passes.append(Study(frame, one.context, one.targets, one.values, one.layout, sites))
    return passes

"""Read new units and their results by a saved layout. No column's type is inferred anew."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.errors import InputError, NoRows
from fabnb.read.arrays import are_arrays, read_arrays
from fabnb.read.columns import ColumnReader
from fabnb.read.files import Source, find_source
from fabnb.read.inference import schema_from_options
from fabnb.read.joining import Join, as_study
from fabnb.read.tables.merging import merge_rows, merge_rows_by_pass
from fabnb.read.tables.rows import Rows, read_rows
from fabnb.read.tables.sites import find_site_columns
from fabnb.read.traces import read_traces
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.layout import UNIT_STEP, Layout
from fabnb.study.schema import Clock, FileKind, Schema
from fabnb.study.study import Study

type Given = pd.DataFrame | list[str] | None  # A frame, or paths and globs.

NOTHING_GIVEN = "There are no units to score. Give a table, traces or both."


def read_units(
    data: Data, layout: Layout, table: Given, traces: Given = None, audit: Audit | None = None
) -> Study:
    """New units in input order, with the steps, features and context of a saved layout.

    Any column may be absent. `units` has two further columns: `named` says that the id is the
    user's and not a row number, and `conflicting_rows` is how many rows with differing times and
    readings were merged into the unit. A table without rows raises `NoRows`.
    """
    if traces is not None and not data.traces:
        raise InputError("This model was trained without traces. Give it the table alone.")
    columns = _column_reader(data, layout, audit or Audit())
    source = _source(table)
    if isinstance(source, list) and are_arrays(source):
        return read_arrays(source, layout.targets, columns.audit, layout)

    tables = []
    if source is not None:
        all_rows = _read_rows(source, layout, columns, needs_id=traces is not None)
        tables = [merge_rows(rows, columns) for rows in all_rows]
    trace_source = _source(traces)
    traced = None
    if trace_source is not None:
        schema = _saved_schema(layout, data, FileKind.TRACES)
        traced = read_traces(trace_source, columns, schema, saved=layout)
    if not tables and not traced:
        raise InputError(NOTHING_GIVEN)

    join = Join(tables, traced)
    study = as_study(join, layout, data, columns.audit)
    is_listed = join.is_in(tables)
    if tables and not is_listed.all():
        columns.audit.count("units", "ignored: in the traces but not the table", (~is_listed).sum())
        study = study.take(is_listed)
    return _with_maps(study)


def read_results(data: Data, layout: Layout, table: Given, audit: Audit) -> list[Study]:
    """As `read_units`, but a reworked unit keeps the result of each pass through the tool.

    There is a study for each pass, the earliest first, and no id repeats within one.
    """
    source = _source(table)
    if source is None:
        raise InputError(NOTHING_GIVEN)
    if isinstance(source, list) and are_arrays(source):
        return [read_arrays(source, layout.targets, audit, layout)]
    columns = _column_reader(data, layout, audit)
    all_rows = _read_rows(source, layout, columns, needs_id=False)
    tables = [merge_rows_by_pass(rows, columns) for rows in all_rows]
    studies = []
    for rework in range(max(map(len, tables))):
        join = Join([passes[rework] for passes in tables if rework < len(passes)])
        studies.append(_with_maps(as_study(join, layout, data, audit)))
    return studies


def _source(given: Given) -> Source | None:
    if given is None or (isinstance(given, list) and not given):
        return None
    return find_source(given, Path())


def _column_reader(data: Data, layout: Layout, audit: Audit) -> ColumnReader:
    as_trained = all(schema.none_is_a_category for schema in layout.schemas.values())
    return ColumnReader(data, audit, is_scoring=True, none_is_a_category=as_trained)


def _with_maps(study: Study) -> Study:
    return study.with_maps(study.layout.maps) if study.layout.maps else study


def _read_rows(source: Source, layout: Layout, columns: ColumnReader, needs_id: bool) -> list[Rows]:
    data = columns.data
    schema = _saved_schema(layout, data, FileKind.TABLE)
    batches = list(columns.batches(source, schema, FileKind.TABLE))
    if not any(batch.size for batch in batches):
        raise NoRows("There are no units to score.")
    if needs_id:
        for batch in batches:
            columns.require(data.id, batch.file, batch.names)
    if schema.sites:
        schema = _with_new_sites(schema, columns)
    targets = {name: layout.targets[name] for name in data.targets if name in layout.targets}
    return [_with_an_id_for_all(rows) for rows in read_rows(batches, columns, schema, targets)]


def _with_new_sites(schema: Schema, columns: ColumnReader) -> Schema:
    """A site that the training units lacked is held to the limits too."""
    found = find_site_columns(columns, required=False)
    known = set(map(key, schema.sites))
    sites = schema.sites | {name: found[name] for name in found if key(name) not in known}
    numbers = dict.fromkeys(found, "") | schema.numbers
    return schema.model_copy(update={"sites": sites, "numbers": numbers})


def _with_an_id_for_all(rows: Rows) -> Rows:
    """Training drops a row that has no id, but a unit to be scored may never be lost."""
    ids = rows.ids.copy()
    for row in np.flatnonzero(ids == ""):
        ids[row] = f"row {row + 1}"
    return replace(rows, ids=ids)


def _saved_schema(layout: Layout, data: Data, kind: FileKind) -> Schema:
    """The schema from training with today's options, for just the columns that the model uses."""
    options = schema_from_options(data, kind).options
    # A study that was made from arrays has no schema, and may still be sent a file of results.
    unknown = Schema(options=options, clock=Clock.DATES if layout.dated else Clock.SECONDS)
    saved = layout.schemas.get(kind, unknown)
    names = _columns_of_numbers(layout, data, kind, saved)
    # An option that has changed since training was given for these very files.
    changed_decimal = options.decimal != saved.options.decimal
    changed_date_order = options.date_order != saved.options.date_order
    return saved.model_copy(
        update={
            "options": options,
            "options_win": changed_decimal or changed_date_order,
            "numbers": {name: saved.numbers.get(name, "") for name in names},
            "texts": layout.context,
        }
    )


def _columns_of_numbers(layout: Layout, data: Data, kind: FileKind, saved: Schema) -> list[str]:
    if kind is FileKind.TRACES:
        if data.traces and data.traces.value:
            return [data.traces.value]
        return [feature.sensor for feature in layout.features if feature.statistic]
    sensors = []
    if UNIT_STEP in layout.steps:
        sensors = [feature.sensor for feature in layout.features if not feature.statistic]
    measured = [name for name, target in layout.targets.items() if not target.binary]
    coordinates = [name for name in (data.x, data.y) if name]
    return [*sensors, *measured, *saved.sites, *coordinates]

"""Read a study for training: infer how its files are written, and what it has to learn from."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Data, Target
from fabnb.config.roles import Role
from fabnb.durations import DAY
from fabnb.errors import InputError
from fabnb.read.arrays import are_arrays, read_arrays
from fabnb.read.batch import RowBatch
from fabnb.read.columns import ColumnReader
from fabnb.read.contribution import TableContribution, shown_id
from fabnb.read.files import Source, find_source
from fabnb.read.inference import schema_from_options
from fabnb.read.joining import Join, as_study
from fabnb.read.layout import choose_layout, note_layout
from fabnb.read.site_targets import with_site_targets
from fabnb.read.stdf import SITE_COLUMNS
from fabnb.read.tables.merging import merge_rows
from fabnb.read.tables.rows import read_rows
from fabnb.read.tables.schema import (
    infer_table_schema,
    refuse_times_without_dates,
    refuse_words_in_measurements,
)
from fabnb.read.tables.sites import find_site_columns
from fabnb.read.tables.verdicts import with_passing_word
from fabnb.read.traces import read_traces, units_to_draw
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.layout import UNIT_STEP
from fabnb.study.schema import FileKind
from fabnb.study.scores import failed
from fabnb.study.study import Study

FEWEST_UNITS = 30  # That are measured, where there is a target.


def read_study(
    data: Data, root: Path, table: pd.DataFrame | None = None, traces: pd.DataFrame | None = None
) -> tuple[Study, Audit]:
    """The study's units in time order, and what became of every row and column.

    The paths in `data` start at `root`. A data frame given as `table` or `traces` stands in for
    those files.
    """
    audit = Audit()
    source = find_source(data.files if table is None else table, root)
    if isinstance(source, list) and are_arrays(source):
        study = read_arrays(source, data.targets, audit)
    else:
        study = _read_exports(source, traces, root, ColumnReader(data, audit))
    for name in data.targets:
        _check_target(study, name, audit)
    for name in study.layout.targets:
        _refuse_all_out_of_spec(study, name)
    if not data.targets:
        audit.note("With no target, these units are taken as normal. Leave out any result column.")
        if len(study) < FEWEST_UNITS:
            raise InputError(f"{len(study)} units are too few: {FEWEST_UNITS} are needed.")
    return study, audit


def _read_exports(
    source: Source, samples: pd.DataFrame | None, root: Path, columns: ColumnReader
) -> Study:
    data = columns.data
    tables, targets = _read_tables(source, columns)
    traces = None
    if data.traces:
        trace_source = find_source(data.traces.files if samples is None else samples, root)
        schema = schema_from_options(data, FileKind.TRACES)
        traces = read_traces(trace_source, columns, schema, drawn=units_to_draw(tables))
    join = Join(tables, traces)
    layout = choose_layout(join, targets, columns)
    study = as_study(join, layout, data, columns.audit)
    if data.has_feedback and study.units["time"].isna().all():
        raise InputError("`measured_at` and `delay_hours` need each unit's `time` (--time).")
    _refuse_unrelated_contributions(join)
    study = _usable_in_time_order(study, join, columns.audit)
    note_layout(layout, columns)
    return with_site_targets(study, columns.audit)


def _read_tables(
    source: Source, columns: ColumnReader
) -> tuple[list[TableContribution], dict[str, Target]]:
    """The tables, and the targets with the words that mean a pass."""
    data = columns.data
    schema = schema_from_options(data, FileKind.TABLE)
    batches = list(columns.batches(source, schema, FileKind.TABLE))
    for batch in batches:
        columns.require(data.id, batch.file, batch.names)
    schema = schema.model_copy(update={"sites": _claim_site_columns(batches, columns)})

    with_columns = [name for name in data.targets if name not in schema.sites.values()]
    files = " or ".join(dict.fromkeys(batch.file for batch in batches))
    columns.require(with_columns, files, columns.seen)
    targets = {
        name: with_passing_word(name, target, batches, columns)
        for name, target in data.targets.items()
    }
    schema = infer_table_schema(batches, columns, schema)
    tables = read_rows(batches, columns, schema, targets)
    refuse_words_in_measurements(batches, columns, schema)
    timed = next((batch for batch in batches if data.time in batch), batches[0])
    refuse_times_without_dates(tables, timed, data)
    return [merge_rows(table, columns) for table in tables], targets


def _claim_site_columns(batches: list[RowBatch], columns: ColumnReader) -> dict[str, str]:
    """Give the columns that are sites that role, so that they do not become sensors."""
    if any(batch.dies is not None for batch in batches):
        # The options may name a die's own columns, which the table of wafers does not show.
        columns.see(name for name in SITE_COLUMNS if name in columns.roles)
    sites = find_site_columns(columns, required=True)
    columns.roles |= dict.fromkeys(map(key, sites), Role.SITE)
    return sites


def _refuse_unrelated_contributions(join: Join) -> None:
    """A contribution that has no results must share an id with another."""
    main = next(
        (contribution for contribution in join.contributions if contribution.results),
        join.contributions[0],
    )
    for contribution in join.contributions:
        if contribution is main or contribution.results or not len(contribution.ids):
            continue
        is_elsewhere = join.is_in(
            other for other in join.contributions if other is not contribution
        )
        if not is_elsewhere[join.positions(contribution)].any():
            raise InputError(
                f"No id of the table, such as '{shown_id(main.ids[0])}', is among those to be "
                f"joined to it, such as '{shown_id(contribution.ids[0])}'. "
                "Do the files belong together? "
                "If the ids are in file names, `file_name` (--file-name) picks them out."
            )


def _usable_in_time_order(study: Study, join: Join, audit: Audit) -> Study:
    """Drop the units that have no readings for lack of a trace, and those that lack a time."""
    time = study.units["time"].to_numpy()
    has_time = ~np.isnan(time)
    has_row = join.is_in(join.tables)
    has_trace = join.is_in([join.traces] if join.traces else [])
    tables_have_sensors = UNIT_STEP in study.layout.steps
    has_readings = has_trace | tables_have_sensors
    is_kept = has_readings & has_time if has_time.any() else has_readings

    audit.count("units", "found", len(study))
    audit.dropped("units", "no trace", (~has_readings).sum())
    audit.dropped("units", "no time", (has_readings & ~is_kept).sum())
    if join.traces:
        audit.count("units", "kept: table row and trace", (is_kept & has_row & has_trace).sum())
        audit.count("units", "kept: table row only", (is_kept & ~has_trace).sum())
        audit.count("units", "kept: trace only, so unmeasured", (is_kept & ~has_row).sum())
    else:
        audit.count("units", "kept", is_kept.sum())
    audit.note(_describe_times(time[has_time], dated=study.layout.dated))

    order = np.argsort(time, kind="stable")
    study = replace(study, units=study.units.drop(columns=["named", "conflicting_rows"]))
    return study.take(order[is_kept[order]])


def _describe_times(times: np.ndarray, *, dated: bool) -> str:
    if not len(times):
        return "There is no time, so no test can show how the model does on later units."
    if not dated:
        return f"Times have no dates, and span {np.ptp(times) / DAY:.4g} days."
    first, last = pd.to_datetime([times.min(), times.max()], unit="s")
    return f"Times run from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M}."


def _check_target(study: Study, name: str, audit: Audit) -> None:
    """Count the target's results, and refuse one that nothing could be learnt from."""
    measured = study.targets[name].dropna()
    source = f"target {name}"
    if study.layout.targets[name].binary:
        audit.count(source, "passed", (measured == 0).sum())
        audit.count(source, "failed", (measured == 1).sum())
    else:
        audit.count(source, "measured", len(measured))
    audit.count(source, "unmeasured", len(study) - len(measured))
    if len(measured) < FEWEST_UNITS:
        raise InputError(
            f"Only {len(measured)} units have a value for '{name}', and training and testing "
            f"need at least {FEWEST_UNITS}. Export a longer period.\n{audit.text()}"
        )
    if measured.nunique() == 1:
        raise InputError(
            f"Every measured unit has the same result for '{name}', so there is nothing to "
            f"learn. Export a period in which it varies, or check the target.\n{audit.text()}"
        )


def _refuse_all_out_of_spec(study: Study, name: str) -> None:
    """No line runs so. The limits are in another unit, or are for another statistic."""
    target = study.layout.targets[name]
    results = study.targets[name].dropna().to_numpy()
    if not target.has_limits or not len(results) or not failed(results, target).all():
        return
    remedy = "Give the limits (--lower, --upper) in the unit of the results."
    if study.layout.maps:
        remedy += " If they are for a unit's mean, set `limits_for` (--limits-for mean)."
    raise InputError(
        f"All {len(results):,} results of '{name}' are out of spec: they run from "
        f"{results.min():.6g} to {results.max():.6g}. {remedy}"
    )

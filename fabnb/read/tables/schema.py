"""Infer the schema of a study's tables, and then check that their rows bore it out."""

from fabnb.config.options import Data, Target
from fabnb.durations import DAY
from fabnb.errors import InputError
from fabnb.read.batch import RowBatch
from fabnb.read.columns import ColumnReader
from fabnb.read.inference import infer_columns, infer_times
from fabnb.read.tables.rows import Rows
from fabnb.read.tables.verdicts import describe_values
from fabnb.study.schema import Clock, Schema


def infer_table_schema(batches: list[RowBatch], columns: ColumnReader, schema: Schema) -> Schema:
    """`schema` has the options, and the columns that are sites."""
    data = columns.data
    coordinates = [name for name in (data.x, data.y) if name]
    numeric = [*_measurements(data.targets, schema), *coordinates]
    schema = infer_columns(batches, columns, schema, numeric)
    times = [name for name in (data.time, data.measured_at) if name]
    for batch in batches:  # One at a time, since any of them may settle the date order.
        schema = infer_times([batch], times, schema)
    return schema


def refuse_words_in_measurements(
    batches: list[RowBatch], columns: ColumnReader, schema: Schema
) -> None:
    """A word such as `Scrap` may mean the worst of results, so it is not taken as unmeasured."""
    for name in _measurements(columns.data.targets, schema):
        if name in columns.non_numbers:
            cell, where = columns.non_numbers[name]
            values = describe_values(columns.labels(batches, name))
            raise InputError(
                f"{where}: the target holds '{cell}', which "
                "is not a number. If it means a failure, name it with `fail` (--fail); if not "
                f"measured, with `missing` (--missing). Values seen: {values}."
            )


def refuse_times_without_dates(tables: list[Rows], first: RowBatch, data: Data) -> None:
    """Times such as 08:30:00 that never pass a day cannot put the units in order."""
    is_elapsed = tables[0].schema.clock is Clock.ELAPSED
    if is_elapsed and not any((table.time > DAY).any() for table in tables):
        raise InputError(
            f"{first.where(str(data.time))} has times of day but no dates. Join the column "
            f'of dates to it, as in --time "Day+{data.time}".'
        )


def _measurements(targets: dict[str, Target], schema: Schema) -> list[str]:
    """The columns that hold measured results: of whole units, and of sites."""
    return [*(name for name, target in targets.items() if not target.binary), *schema.sites]

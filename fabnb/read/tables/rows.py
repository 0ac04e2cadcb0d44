"""Read every row of a study's tables by their schema. Rows that share an id are still apart."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabnb.config.options import Data, Target
from fabnb.config.roles import Role
from fabnb.read.batch import RowBatch
from fabnb.read.columns import ColumnReader
from fabnb.read.contribution import ID_SEPARATOR, joined_labels
from fabnb.read.tables.file_ids import with_known_ids
from fabnb.read.tables.verdicts import read_verdicts
from fabnb.spelling import key
from fabnb.study.layout import check_size
from fabnb.study.schema import Schema


@dataclass(frozen=True, kw_only=True)
class Rows:
    """One table. Every array has an entry for each row of its files."""

    schema: Schema
    ids: np.ndarray  # Empty where any of the id's columns is. Row numbers, with no such columns.
    labels: dict[str, np.ndarray]  # Text by column.
    results: dict[str, np.ndarray]  # By target, or by the name of a column that is a site.
    time: np.ndarray
    arrival: np.ndarray
    coordinates: dict[str, np.ndarray]  # `x` and `y` of each row's site, if the table has them.
    sensors: list[str]
    readings: np.ndarray  # float32 `[row, sensor]`.
    dies: pd.DataFrame | None  # Of STDF: rows of `Study.sites`, whose `unit` is a row's number.


class _Shape(NamedTuple):
    """What tells one table from another."""

    readings: frozenset[str]  # The keys of its sensors and targets.
    has_site_rows: bool


def read_rows(
    batches: list[RowBatch], columns: ColumnReader, schema: Schema, targets: dict[str, Target]
) -> list[Rows]:
    """Files that share most of their readings continue one table. Others are tables to join."""
    tables = _group_into_tables(with_known_ids(batches, columns), columns)
    return [_read_table(table, columns, schema, targets) for table in tables]


def _group_into_tables(batches: list[RowBatch], columns: ColumnReader) -> list[list[RowBatch]]:
    data = columns.data
    in_any_table = {name for name, role in columns.roles.items() if role is not Role.TARGET}
    tables: dict[_Shape, list[RowBatch]] = {}
    for batch in batches:
        # Without an id nothing can be joined, so all files make one table.
        readings = frozenset(batch.names.keys() - in_any_table if data.id else ())
        alike = (shape.readings for shape in tables if _mostly_shared(readings, shape.readings))
        has_site_rows = any(name in batch for name in [*data.site, data.x])
        tables.setdefault(_Shape(next(alike, readings), has_site_rows), []).append(batch)
    return list(tables.values())


def _mostly_shared(some: frozenset[str], others: frozenset[str]) -> bool:
    return 2 * len(some & others) > min(len(some), len(others))


class _Numbers:
    """A table's columns of numbers, over all its batches."""

    def __init__(self, batches: list[RowBatch], columns: ColumnReader, schema: Schema) -> None:
        check_size(sum(batch.size for batch in batches), 1, len(schema.numbers))
        self._columns = columns
        self._batches = [(batch.size, columns.numbers(batch, schema)) for batch in batches]

    def block(self, names: list[str]) -> np.ndarray:
        """`[column, row]`, NaN where a value is impossible or a batch lacks the column."""
        blocks = []
        for size, numbers in self._batches:
            absent = np.full(size, np.nan)
            stacked = [numbers.get(name, absent) for name in names]
            blocks.append(np.reshape(stacked, (len(names), size)))
        return self._columns.without_impossible(names, np.concatenate(blocks, axis=1))

    def column(self, name: str) -> np.ndarray:
        return self.block([name])[0]


def _read_table(
    batches: list[RowBatch], columns: ColumnReader, schema: Schema, targets: dict[str, Target]
) -> Rows:
    data = columns.data
    present = {column_key for batch in batches for column_key in batch.names}
    numbers = _Numbers(batches, columns, schema)
    labels = {name: columns.labels(batches, name) for name in [*data.labels, *schema.texts]}
    ids = _ids(data, labels, present, size=sum(batch.size for batch in batches))

    results = {}
    for name, target in targets.items():
        if key(name) in present and target.binary:
            results[name] = read_verdicts(name, target, batches, columns)
        elif key(name) in present:
            results[name] = numbers.column(name)
    results |= {name: numbers.column(name) for name in schema.sites if key(name) in present}

    not_sensors = {*targets, *schema.sites, data.x, data.y}
    sensors = [name for name in schema.numbers if name not in not_sensors and key(name) in present]
    return Rows(
        schema=schema,
        ids=ids,
        labels=labels,
        results=results,
        time=_seconds(batches, data.time, columns, schema),
        arrival=_seconds(batches, data.measured_at, columns, schema),
        coordinates=_coordinates(data, numbers, present),
        sensors=sensors,
        readings=numbers.block(sensors).T.astype(np.float32),
        dies=_dies(batches[-1], ids),
    )


def _ids(data: Data, labels: dict[str, np.ndarray], present: set[str], size: int) -> np.ndarray:
    if not data.id or not present.issuperset(map(key, data.id)):
        return np.arange(1, size + 1).astype(str).astype(object)
    pieces = [labels[name] for name in data.id]
    is_whole = np.all([piece != "" for piece in pieces], axis=0)
    return np.where(is_whole, joined_labels(pieces, size, ID_SEPARATOR), "")


def _seconds(
    batches: list[RowBatch], name: str | None, columns: ColumnReader, schema: Schema
) -> np.ndarray:
    return np.concatenate([columns.seconds(batch, name, schema) for batch in batches])


def _coordinates(data: Data, numbers: _Numbers, present: set[str]) -> dict[str, np.ndarray]:
    if not (data.x and data.y and key(data.x) in present):
        return {}
    x, y = numbers.block([data.x, data.y])
    return {"x": x, "y": y}


def _dies(last: RowBatch, ids: np.ndarray) -> pd.DataFrame | None:
    """All STDF files make one batch, which comes after every other."""
    if last.dies is None:
        return None
    rows = last.dies["row"].to_numpy() + len(ids) - last.size
    return last.dies.drop(columns="row").assign(unit=rows)[ids[rows] != ""]

"""A run of rows as named columns, whatever kind of file they came from."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fabnb.errors import InputError
from fabnb.read.values import TEXT, Column, as_text, cell_text, fits
from fabnb.spelling import key, tidy


@dataclass
class Batch:
    file: str
    size: int
    names: dict[str, str]  # The spelling of each column, by its key.
    columns: dict[str, Column]
    doubled: set[str]  # Keys that differing columns have.
    dialect: dict[str, str]  # Of text: `delimiter` and `encoding`.
    sites: pd.DataFrame | None = None  # Of STDF: the dies, each with its wafer's `row`.

    def __contains__(self, name: str | None) -> bool:
        return key(name or "") in self.columns

    def __getitem__(self, name: str) -> Column:
        if key(name) in self.doubled:
            raise InputError(
                f"{self.file} has two columns named '{name}' (letter case aside) that differ. "
                "Rename one, or leave both out with `ignore` (--ignore)."
            )
        return self.columns[key(name)]

    def where(self, name: str) -> str:
        return f"{self.file}, column '{name}'"

    def take(self, rows: np.ndarray) -> Batch:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, size=len(rows), columns=columns)


def from_table(file: str, table: pa.Table) -> Batch:
    dialect = {k.decode(): v.decode() for k, v in (table.schema.metadata or {}).items()}
    batch = Batch(file, len(table), {}, {}, set(), dialect)
    for i, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True), 1):
        column = _simplified(column)
        if not key(name) and not fits(as_text(column), r"\S").any():
            continue
        name = tidy(name) or f"column {i}"
        if name not in batch:
            batch.names[key(name)], batch.columns[key(name)] = name, column
        elif not as_text(column).equals(as_text(batch.columns[key(name)])):
            batch.doubled.add(key(name))
    return batch


def from_frame(frame: pd.DataFrame) -> Batch:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    floats = frame.dtypes.to_numpy() == np.dtype(float)  # Most columns, so taken as one block.
    block, size = pa.array(frame.iloc[:, floats].to_numpy(float).ravel("F")), len(frame)
    slices = (block.slice(i * size, size) for i in range(len(floats)))
    arrays = [next(slices) if f else _array(frame.iloc[:, i]) for i, f in enumerate(floats)]
    return from_table("The data frame", pa.table(arrays, list(map(str, frame.columns.tolist()))))


def _array(cells: pd.Series) -> pa.Array:
    if cells.dtype != object:
        with suppress(pa.ArrowException):  # Arrow has no sparse, complex or mixed columns.
            return pa.array(cells)
    return pa.array(map(cell_text, cells), TEXT)


def _simplified(column: pa.ChunkedArray) -> Column:
    if column.type == TEXT:
        return column.fill_null("") if column.null_count else column
    kind = str(column.type)
    if kind.startswith(("double", "float", "int", "uint", "timestamp")):
        return column
    if kind.startswith("decimal"):
        with suppress(pa.ArrowInvalid):  # Whole numbers may be ids, which a float would round.
            return _simplified(column.cast(pa.decimal256(76)).cast(TEXT))
        return column.cast(pa.float64())
    is_castable = not re.search("binary|extension|duration|list|struct|map", kind)
    return _simplified(column.cast(TEXT)) if is_castable else as_text(column)

"""A run of rows as named columns, whatever kind of file they came from."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.read.cells.text import TEXT, Column, as_text, cell_text, matches
from fabnb.spelling import key, tidy
from fabnb.study.audit import Audit
from fabnb.study.schema import FileKind, Schema

MOST_COLUMNS = 20_000
NAMELESS = re.compile(r"column \d+")  # What a column with no name is called.
NOT_CASTABLE_TO_TEXT = "binary|extension|duration|list|struct|map"


@dataclass(frozen=True)
class FileContext:
    """What is known of a study's table or traces before their files are opened."""

    kind: FileKind
    data: Data
    schema: Schema
    expected: frozenset[str]  # The keys of the study's columns, by which a header is known.
    audit: Audit
    is_scoring: bool  # The files hold new units or results, for a model that is already trained.
    empty_files: list[Path]  # Filled in as files without rows are met.


@dataclass(frozen=True)
class Dialect:
    """How a text file is written. Other kinds of file have neither."""

    delimiter: str | None = None
    encoding: str | None = None  # None for Unicode.


@dataclass(frozen=True)
class RowBatch:
    """Cells as they were written. `batch["Temp"]` finds the column under any spelling."""

    file: str  # For messages. It may name a run of files, or a data frame.
    size: int
    names: dict[str, str]  # The spelling of each column, by its key.
    columns: dict[str, Column]  # By key.
    clashing: frozenset[str] = frozenset()  # Keys that two differing columns have.
    dialect: Dialect = field(default_factory=Dialect)
    is_named_by_file: bool = False  # Its ids are whole file names, which may hold more than the id.
    dies: pd.DataFrame | None = None  # Of STDF: rows of `Study.sites`, each with its wafer's `row`.

    def __contains__(self, name: str | None) -> bool:
        return key(name or "") in self.columns

    def __getitem__(self, name: str) -> Column:
        if key(name) in self.clashing:
            raise InputError(
                f"{self.file} has two columns named '{name}' (letter case aside) that differ. "
                "Rename one, or leave both out with `ignore` (--ignore)."
            )
        return self.columns[key(name)]

    def where(self, name: str) -> str:
        """How a message about one column begins."""
        return f"{self.file}, column '{name}'"

    def take(self, rows: np.ndarray) -> Self:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, size=len(rows), columns=columns)

    def with_column(self, name: str, column: Column) -> Self:
        names = self.names | {key(name): name}
        return replace(self, names=names, columns=self.columns | {key(name): column})

    def without(self, keys: set[str]) -> Self:
        kept = [column_key for column_key in self.columns if column_key not in keys]
        names = {column_key: self.names[column_key] for column_key in kept}
        columns = {column_key: self.columns[column_key] for column_key in kept}
        return replace(self, names=names, columns=columns)


def refuse_too_many_columns(count: int, path: Path) -> None:
    if count > MOST_COLUMNS:
        raise InputError(f"{path} has over {MOST_COLUMNS:,} columns. Export fewer.")


def batch_from_table(file: str, table: pa.Table, dialect: Dialect) -> RowBatch:
    """A column with neither name nor cells is left out. Two that are the same count once."""
    names: dict[str, str] = {}
    columns: dict[str, Column] = {}
    clashing = set()
    for number, (header, cells) in enumerate(zip(table.column_names, table.columns, strict=True)):
        column = _as_column(cells)
        if not key(header) and not matches(as_text(column), r"\S").any():
            continue
        name = tidy(header) or f"column {number + 1}"
        if key(name) not in columns:
            names[key(name)] = name
            columns[key(name)] = column
        elif not as_text(column).equals(as_text(columns[key(name)])):
            clashing.add(key(name))
    return RowBatch(file, len(table), names, columns, frozenset(clashing), dialect)


def batch_from_frame(frame: pd.DataFrame, file: str = "The data frame") -> RowBatch:
    """A named index counts as columns."""
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    # Most columns hold floats, and converting those as one block is far faster than one by one.
    is_float = frame.dtypes.to_numpy() == np.dtype(float)
    floats = pa.array(frame.iloc[:, is_float].to_numpy(float).ravel("F"))
    arrays = []
    start = 0
    for number, in_block in enumerate(is_float):
        if in_block:
            arrays.append(floats.slice(start, len(frame)))
            start += len(frame)
        else:
            arrays.append(_as_array(frame.iloc[:, number]))
    names = list(map(str, frame.columns.tolist()))
    return batch_from_table(file, pa.table(arrays, names), Dialect())


def _as_array(cells: pd.Series) -> pa.Array:
    if cells.dtype != object:
        try:
            return pa.array(cells)
        except pa.ArrowException:
            pass  # Arrow has no sparse, complex or mixed columns.
    return pa.array(map(cell_text, cells), TEXT)


def _as_column(cells: pa.ChunkedArray) -> Column:
    """Numbers and timestamps stay as they are. Every other type becomes text without nulls."""
    if cells.type == TEXT:
        return cells.fill_null("") if cells.null_count else cells
    kind = str(cells.type)
    if kind.startswith(("double", "float", "int", "uint", "timestamp")):
        return cells
    if pa.types.is_decimal(cells.type):
        try:  # Whole numbers may be ids, which a float would round.
            return _as_column(cells.cast(pa.decimal256(76)).cast(TEXT))
        except pa.ArrowInvalid:
            return cells.cast(pa.float64())
    if re.search(NOT_CASTABLE_TO_TEXT, kind):
        return as_text(cells)
    return _as_column(cells.cast(TEXT))

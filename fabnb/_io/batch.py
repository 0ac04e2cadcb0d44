"""A run of rows as named columns, whatever kind of file they came from."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb._io.numbers import plain_numbers
from fabnb._io.values import Column, as_text, cell_text, fits, key, spread, tidy

DATE_OR_TIME = "date|time|datum|uhrzeit|zeit|日期|日付|时间|時間|時刻|날짜|시간"
FEW_ROWS = 20  # Up to here, one copy of every cell is faster than picking columns.
MIDNIGHT = r"[ T](00:00(:00(\.0+)?)?|12:00:00 AM)$"
DAY = r"^(\d{8}|[^:]*\w[^\w:]+\w+[^\w:]+\d\d?\d?\d?[日일.]?)\s*$"
HOUR = r"^\s*(\D{0,3}\d\d?[:.]\d\d([:.]\d\d([.,:]\d+)?)?\D*(\d\d:\d\d)?|\d{5,6})\s*$"


@dataclass
class Batch:
    file: str
    size: int
    names: dict[str, str] = field(default_factory=dict)  # The spelling of each column, by its key.
    columns: dict[str, Column] = field(default_factory=dict)
    doubled: list[str] = field(default_factory=list)  # Keys that differing columns have.
    dialect: dict[str, str] = field(default_factory=dict)  # `delimiter`, `encoding`, `file_name`.
    _plain: dict[str, np.ndarray | None] = field(default_factory=dict)

    def where(self, name: str) -> str:
        return f"{self.file}, column '{name}'"

    def plain(self, name: str) -> np.ndarray | None:
        """Kept, since both inferring and reading ask."""
        if name not in self._plain:
            self._plain[name] = plain_numbers(self.columns[key(name)])
        return self._plain[name]

    def take(self, rows: np.ndarray) -> "Batch":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, size=len(rows), columns=columns, _plain={})

    def join_time(self, name: str, wanted: frozenset[str]) -> list[str]:
        """Join a date and a time of day into `name`, and return the columns that were used.

        They are named as `Day+Clock`, or their names differ as `Start Date` and `Start Time` do.
        """
        own = key(name)
        swapped = (re.sub(DATE_OR_TIME, word, own) for word in DATE_OR_TIME.split("|"))
        alike = [other for other in dict.fromkeys(swapped) if other in self.names]
        pair = alike if own in self.names else list(map(key, own.split("+")))
        if len(pair) != 2 or not set(pair) <= set(self.names):
            return []
        for day, hour in (pair, pair[::-1]):
            days = pc.replace_substring_regex(as_text(self.columns[day]), MIDNIGHT, "")
            hours = as_text(self.columns[hour])
            if (fits(spread(days, 99), DAY) & fits(spread(hours, 99), HOUR)).mean() > 0.5:
                hours = pc.replace_substring_regex(hours, r"^(\d\d?)(\d\d)(\d\d)$", r"\1:\2:\3")
                joined = pc.binary_join_element_wise(days, hours, " ")
                used = [self.names[day], self.names[hour]]
                for part in {day, hour} - wanted:
                    del self.names[part], self.columns[part]
                self.names.setdefault(own, name)
                self.columns[own] = pc.if_else(pc.equal(days, ""), "", joined)
                return used
        return []


def _batch(file: str, size: int, names: Sequence[str], columns: Iterable[Column]) -> Batch:
    batch = Batch(file, size)
    for position, (name, column) in enumerate(zip(names, columns, strict=True), 1):
        if not key(name) and not fits(as_text(column), r"\S").any():
            continue
        name = name if key(name) else f"column {position}"
        if (own := key(name)) not in batch.names:
            batch.names[own], batch.columns[own] = tidy(name), column
        elif not as_text(column).equals(as_text(batch.columns[own])):
            batch.doubled.append(own)
    return batch


def from_table(file: str, table: pa.Table) -> Batch:
    batch = _batch(file, len(table), table.column_names, map(_from_arrow, table.columns))
    batch.dialect = {k.decode(): v.decode() for k, v in (table.schema.metadata or {}).items()}
    return batch


def _from_arrow(column: pa.ChunkedArray) -> Column:
    kind, types = column.type, pa.types
    if kind == pa.string():
        return column.fill_null("") if column.null_count else column
    if types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):  # Whole numbers may be ids, which a float would round.
            return _from_arrow(column.cast(pa.decimal256(76)).cast(pa.string()))
        return column.cast(pa.float64()).to_numpy()
    whole = types.is_integer(kind) and not column.null_count
    if whole or types.is_floating(kind) or types.is_timestamp(kind):
        return column.to_numpy()
    if types.is_nested(kind):
        return np.full(len(column), np.nan)
    if re.search("binary|extension|duration", str(kind)):
        return pa.chunked_array([list(map(cell_text, column.to_pylist()))], pa.string())
    return _from_arrow(column.cast(pa.string()))


def from_frame(frame: pd.DataFrame) -> Batch:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    floats = frame.dtypes.to_numpy() == np.dtype(float)  # Most columns, so taken as one block.
    few = len(frame) <= FEW_ROWS
    cells = frame.to_numpy(object)[:, floats] if few else frame.loc[:, floats]
    block = iter(np.asarray(cells, float).T)
    columns = (next(block) if f else _from_series(frame.iloc[:, i]) for i, f in enumerate(floats))
    return _batch("The data frame", len(frame), list(map(str, frame.columns.tolist())), columns)


def _from_series(column: pd.Series) -> Column:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiuM":
        return column.to_numpy()
    if isinstance(column.dtype, pd.StringDtype):
        return _from_arrow(pa.chunked_array(pa.table([column.array], ["text"])[0]))
    # Gaps are set aside, since one would turn long integers into rounded floats.
    filled, cells = column.notna().to_numpy(), np.full(len(column), "", object)
    cells[filled] = list(map(cell_text, column[filled].to_numpy()))
    return pa.chunked_array([cells], pa.string())

"""A run of rows as named columns, whatever kind of file they came from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fabnb.data.values import Column, cell_text, key, tidy

FEW_ROWS = 20  # Up to here, one copy of every cell is faster than a call for each type.


@dataclass
class Batch:
    file: str
    size: int
    names: dict[str, str]  # The spelling of each column, by its key.
    columns: dict[str, Column]
    doubled: list[str] = field(default_factory=list)  # Keys that several columns have.
    comma_separated: bool = False

    def where(self, name: str) -> str:
        return f"{self.file}, column '{name}'"


def _batch(file: str, size: int, names: Sequence[str], columns: Iterable[Column]) -> Batch:
    batch = Batch(file, size, {}, {})
    for name, column in zip(names, columns, strict=True):
        if (name_key := key(name)) in batch.names:
            batch.doubled.append(name_key)
        elif name_key:
            batch.names[name_key], batch.columns[name_key] = tidy(name), column
    return batch


def from_tables(parts: list[tuple[Path, pa.Table]]) -> Batch:
    table = pa.concat_tables([table for _, table in parts])
    first, last = parts[0][0], parts[-1][0]
    file = str(first) if first == last else f"{first} to {last.name}"
    batch = _batch(file, len(table), table.column_names, map(_from_arrow, table.columns))
    batch.comma_separated = (table.schema.metadata or {}).get(b"by") == b","
    return batch


def _from_arrow(column: pa.ChunkedArray) -> Column:
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_timestamp(kind):
        return column.to_numpy()
    if pa.types.is_integer(kind) and not column.null_count:
        return column.to_numpy()
    if pa.types.is_decimal(kind):
        return column.cast(pa.float64()).to_numpy()
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        return np.full(len(column), np.nan)
    return column.cast(pa.string()).fill_null("")


def from_frame(frame: pd.DataFrame) -> Batch:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    by_type: dict[Any, list[int]] = {}
    for position, dtype in enumerate(frame.dtypes.tolist()):
        by_type.setdefault(dtype, []).append(position)
    cells = frame.to_numpy(object) if len(frame) <= FEW_ROWS else None
    columns: dict[int, Column] = {}
    for dtype, positions in by_type.items():
        typed = isinstance(dtype, np.dtype) and dtype.kind in "fiuM"
        block: Iterable[Any]
        if typed and (cells is None or dtype.kind == "M"):
            block = frame.take(positions, axis=1).to_numpy().T
        elif typed and cells is not None:
            block = cells[:, positions].T.astype(dtype)
        elif cells is not None and isinstance(dtype, pd.StringDtype):
            block = map(_as_text, cells[:, positions].T)
        else:
            block = (_as_text(_own_values(frame.iloc[:, position])) for position in positions)
        columns.update(zip(positions, block, strict=True))
    names = list(map(str, frame.columns.tolist()))
    return _batch("The data frame", len(frame), names, (columns[i] for i in range(len(names))))


def _own_values(column: pd.Series) -> np.ndarray:
    """Gaps are set aside, since one would turn long integers into rounded floats."""
    filled, values = column.notna().to_numpy(), np.full(len(column), None)
    values[filled] = np.fromiter(column[filled].to_numpy(), object)
    return values


def _as_text(cells: np.ndarray) -> pa.ChunkedArray:
    return pa.chunked_array([list(map(cell_text, cells))], pa.string())

"""Cells as text and as labels."""

import re
from datetime import timedelta
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.spelling import tidy

Column: TypeAlias = pa.ChunkedArray  # Text without nulls, or a typed source's numbers or dates.
TEXT = pa.string()

BLANK = frozenset({"", "-", "--", "---", "—", "–", "n/a", "#n/a", "nan", "nat", "<na>", "null"})
# These mean no value among numbers, times and ids, but may be a category's name.
MISSING = BLANK | frozenset(
    "?|.|na|n.a.|-nan|none|nil|inf|+inf|-inf|infinity|-infinity|#div/0!|#value!|#ref!|#num!|"  # noqa: SIM905
    "#name?|#null!|missing|not measured|unmeasured|not tested|untested|pending|tbd".split("|")
)
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is a thousand or one and a bit.
_WHOLE = re.compile(r"\+?(-?\d+)(?:\.0+|,00?)?")


def label(text: str) -> str:
    """An id or category. One blank cell makes other tools write 7 as 7.0."""
    text = tidy(text)
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def cell_text(cell: Any) -> str:
    """A typed cell as text that reads back the same under either decimal mark."""
    if isinstance(cell, str | bytes):
        return cell if isinstance(cell, str) else cell.hex()
    if pd.isna(cell) is True:
        return ""
    cell = cell.total_seconds() if isinstance(cell, timedelta) else cell
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell)) if abs(cell) < 2**53 else f"{cell:.16e}"  # Digits were lost.
    return f"{cell}0" if re.match(EITHER_MARK, str(cell)) else str(cell)


def as_text(column: Column) -> Column:
    if column.type == TEXT:
        return column
    return pa.chunked_array([list(map(cell_text, column.to_pylist()))], TEXT)


def fits(column: Column, pattern: str) -> np.ndarray:
    """Which cells fit. Each distinct one is tried once, which is faster for traces."""
    cells = column.unique()
    fitting = cells.filter(pc.match_substring_regex(cells, pattern))
    return pc.is_in(column, fitting).to_numpy() if len(fitting) else np.zeros(len(column), bool)


def spread(column: Column, most: int) -> Column:
    """At most this many cells, from first to last."""
    return column.take(np.linspace(0, len(column) - 1, min(most, len(column))).astype(int))


def blanked(column: Column, missing: frozenset[str] = MISSING) -> Column:
    """Trimmed text, empty where it says "no value"."""
    column = pc.utf8_trim(as_text(column), " \t\0\xa0\x1a\ufeff")
    return pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(list(missing))), "", column)

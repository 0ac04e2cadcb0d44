"""Cells as text, and the spellings of "no value"."""

import re
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.spelling import tidy

# Text without nulls. A typed source, such as Parquet, may also give numbers or timestamps.
type Column = pa.ChunkedArray
TEXT = pa.string()

# These mean no value in any column.
BLANK = frozenset({"", "-", "--", "---", "—", "–", "n/a", "#n/a", "nan", "nat", "<na>", "null"})
# These mean no value among numbers, times and ids, but the further ones may name a category.
MISSING = BLANK.union(
    {"?", ".", "na", "n.a.", "-nan", "none", "nil"},
    {"inf", "+inf", "-inf", "infinity", "-infinity"},
    {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"},
    {"missing", "not measured", "unmeasured", "not tested", "untested", "pending", "tbd"},
)
PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is a thousand, or one and a bit.
WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:\.0+|,00?)?")
LARGEST_EXACT_FLOAT = 2**53
PADDING = " \t\0\xa0\x1a\ufeff"


def as_label(text: str) -> str:
    """An id or a category. 7.0 is 7, since one blank cell makes other tools write it so."""
    text = tidy(text)
    whole = WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def cell_text(cell: Any) -> str:
    """A typed cell as text that reads back the same under either decimal mark."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.hex()
    if pd.isna(cell) is True:  # Of a list, it gives an array.
        return ""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float) and cell.is_integer():
        # An exponent shows that digits were lost, so that such an id is refused.
        return str(int(cell)) if abs(cell) < LARGEST_EXACT_FLOAT else f"{cell:.16e}"
    text = str(cell)
    return f"{text}0" if re.match(AMBIGUOUS_NUMBER, text) else text


def as_text(column: Column) -> Column:
    if column.type == TEXT:
        return column
    return pa.chunked_array([list(map(cell_text, column.to_pylist()))], TEXT)


def with_blanks(column: Column, missing: frozenset[str] = MISSING) -> Column:
    """The column as trimmed text, which is empty where it says "no value"."""
    text = pc.utf8_trim(as_text(column), PADDING)
    is_missing = pc.is_in(pc.utf8_lower(text), pa.array(list(missing)))
    return pc.if_else(is_missing, "", text)


def without_empty(column: Column) -> Column:
    return column.filter(pc.not_equal(column, ""))


def matches(column: Column, pattern: str) -> np.ndarray:
    """Which cells hold the pattern. Each distinct one is tried once, which is faster for traces."""
    distinct = column.unique()
    matching = distinct.filter(pc.match_substring_regex(distinct, pattern))
    if not len(matching):
        return np.zeros(len(column), bool)
    return pc.is_in(column, matching).to_numpy()


def sample_evenly(column: Column, most: int) -> Column:
    """At most this many cells, evenly spaced from the first to the last."""
    rows = np.linspace(0, len(column) - 1, min(most, len(column)))
    return column.take(rows.astype(int))


def named_groups(column: Column, rewrites: list[tuple[str, str]], pattern: str) -> pd.DataFrame:
    """A column for each named group of `pattern`, empty for a cell that does not fit it.

    Cells are first put in lower case, and each `(pattern, replacement)` in `rewrites` is applied.
    """
    text = pc.utf8_lower(pc.utf8_normalize(column, "NFKC"))
    for spelling, replacement in rewrites:
        text = pc.replace_substring_regex(text, spelling, replacement)
    groups = pa.Table.from_struct_array(pc.extract_regex(text, pattern))
    return groups.to_pandas().fillna("")

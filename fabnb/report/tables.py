"""A data frame as an HTML table, rounded for reading."""

import html
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from fabnb.report.words import number

MISSING = "–"
UNBREAKABLE_HYPHEN = "\u2011"
MOST_OPEN_ROWS = 20  # A longer table is folded.
MOST_ON_ONE_LINE = 20  # Characters. Longer text may wrap.


def as_html(frame: pd.DataFrame, name: str) -> str:
    """The frame without its index. A text column with nothing in it is left out."""
    columns = [column for _, column in frame.items() if column.empty or column.ne("").any()]
    texts = [_column_texts(column) for column in columns]
    classes = [_css_class(column, text) for column, text in zip(columns, texts, strict=True)]

    head = _row("th", [column.name for column in columns], classes)
    body = "".join(_row("td", cells, classes) for cells in zip(*texts, strict=True))
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    if len(frame) <= MOST_OPEN_ROWS:
        return table
    summary = f"<summary>Table: {html.escape(name)} ({len(frame):,} rows)</summary> "
    return f"<details>{summary}{table}</details>"


def _row(tag: str, texts: Sequence[str], classes: list[str]) -> str:
    cells = []
    for text, css_class in zip(texts, classes, strict=True):
        # A long name may break after an underscore, but not before its number.
        markup = re.sub(r"_(?=\D)", "_<wbr>", html.escape(text))
        cells.append(f"<{tag} class='{css_class}'>{markup}</{tag}>")
    return f"<tr>{' '.join(cells)} </tr>"  # Without spaces, search would glue cells together.


def _css_class(column: pd.Series, texts: list[str]) -> str:
    if pd.api.types.is_numeric_dtype(column):
        return "number"
    longest = max(map(len, texts), default=0)
    return "text" if longest > MOST_ON_ONE_LINE else "text short"


def _column_texts(column: pd.Series) -> list[str]:
    """The cells of a column. Small numbers share their decimals, so that the points line up."""
    if pd.api.types.is_float_dtype(column):
        sizes = column.dropna().abs()
        is_count = (sizes % 1 == 0) & (sizes < 1e9)
        if is_count.all():
            return [_count_text(value) for value in column]
        if sizes.max() < 100:
            decimals = 3 if sizes.max() <= 1 else 2
            return [_aligned_text(value, decimals) for value in column]
    return [_cell_text(value) for value in column]


def _count_text(value: float) -> str:
    return MISSING if pd.isna(value) else f"{value + 0:,.0f}"  # Adding zero turns -0 into 0.


def _aligned_text(value: float, decimals: int) -> str:
    keeps_two_digits = abs(value) >= 10 ** (1 - decimals)
    if value == 0 or keeps_two_digits:
        return f"{value + 0:.{decimals}f}"
    return _cell_text(value)


def _cell_text(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING
    match value:
        case bool() | np.bool_():
            return "yes" if value else "no"
        case int() | np.integer():
            return f"{value:,}"
        case float() | np.floating():
            return number(float(value))
        case datetime():
            text = f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
            return text.replace("-", UNBREAKABLE_HYPHEN)
    return str(value)

"""A data frame as an HTML table, rounded for reading."""

import html
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from fabnb.report.words import number

DASH, UNBREAKABLE_HYPHEN = "–", "\u2011"
MOST_OPEN_ROWS = 20  # A longer table is folded.
SHORT = 20  # Characters; text up to this long stays on one line.


def as_html(frame: pd.DataFrame, name: str) -> str:
    """A text column with nothing in it is left out."""
    columns = [column for _, column in frame.items()]
    columns = [column for column in columns if column.empty or column.ne("").any()]
    texts = [_rounded(column) for column in columns]
    kinds = [_kind(*pair) for pair in zip(columns, texts, strict=True)]

    def row(tag: str, cells: Iterable[Any]) -> str:
        # A long name may break after an underscore, but not before its number.
        cells = (re.sub(r"_(?=\D)", "_<wbr>", html.escape(cell)) for cell in cells)
        tags = [f"<{tag} class={k!r}>{cell}</{tag}>" for k, cell in zip(kinds, cells, strict=True)]
        return f"<tr>{' '.join(tags)} </tr>"  # Without spaces, search would glue cells together.

    head = row("th", (column.name for column in columns))
    body = "".join(row("td", cells) for cells in zip(*texts, strict=True))
    table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
    if len(frame) <= MOST_OPEN_ROWS:
        return table
    summary = f"<summary>Table: {html.escape(name)} ({len(frame):,} rows)</summary> "
    return f"<details>{summary}{table}</details>"


def _kind(column: pd.Series, texts: list[str]) -> str:
    if pd.api.types.is_numeric_dtype(column):
        return "number"
    return "text" if max(map(len, texts), default=0) > SHORT else "text short"


def _rounded(column: pd.Series) -> list[str]:
    if not pd.api.types.is_float_dtype(column):
        return [_cell(value) for value in column]
    sizes = column.dropna().abs()
    if ((sizes % 1 == 0) & (sizes < 1e9)).all():
        return [DASH if pd.isna(value) else f"{value + 0:,.0f}" for value in column]
    if not sizes.max() < 100:
        return [_cell(value) for value in column]
    # Decimal points line up, unless that would leave a small value under two digits.
    decimals = 3 if sizes.max() <= 1 else 2
    return [
        f"{value + 0:.{decimals}f}"
        if not value or abs(value) >= 10 ** (1 - decimals)
        else _cell(value)
        for value in column
    ]


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return DASH
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00").replace("-", UNBREAKABLE_HYPHEN)
    return number(float(value)) if isinstance(value, float | np.floating) else str(value)

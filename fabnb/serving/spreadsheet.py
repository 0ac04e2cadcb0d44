"""CSV that a spreadsheet opens as data, never as formulas."""

from typing import Any

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(frame: pd.DataFrame) -> str:
    """The frame without its index, and with an apostrophe before any text like a formula."""
    safe = frame.rename(columns=_not_formula)
    for position, (_, column) in enumerate(frame.items()):  # By position, as names may repeat.
        if not pd.api.types.is_numeric_dtype(column):
            safe.isetitem(position, [_not_formula(value) for value in column.tolist()])
    return safe.to_csv(index=False, lineterminator="\n")


def _not_formula(value: Any) -> Any:
    if not isinstance(value, str) or not value.startswith(FORMULA_STARTS):
        return value
    is_negative_number = value.removeprefix("-").isdigit()
    return value if is_negative_number else f"'{value}"

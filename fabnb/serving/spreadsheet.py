"""CSV that a spreadsheet opens as data, never as formulas."""

from typing import Any

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(frame: pd.DataFrame) -> str:
    safe = frame.rename(columns=_not_formula)
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            safe.isetitem(position, [_not_formula(value) for value in column.tolist()])
    return safe.to_csv(index=False, lineterminator="\n")


def _not_formula(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe leads."""
    risky = isinstance(value, str) and value.startswith(FORMULA_STARTS)
    return f"'{value}" if risky and not value.removeprefix("-").isdigit() else value

"""CSV that a spreadsheet opens as data, never as formulas."""

from typing import Any

import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(frame: pd.DataFrame) -> str:
    """Write a table as CSV in which a spreadsheet runs no formula.

    Parameters
    ----------
    frame : pandas.DataFrame
        Its index is left out.

    Returns
    -------
    str
        The CSV, with an apostrophe before any text that looks like a formula.

    Examples
    --------
    >>> fabnb.report.as_csv(pd.DataFrame({"lot": ["=1+1"]})).split()
    ['lot', "'=1+1"]
    """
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

"""The statistics that exports put below their rows, and how exactly such a row can match one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

ROUNDING = 0.6  # Of the last digit. It is over a half, since the rows were rounded too.
MOST_DIGITS = 7


def _range(values: np.ndarray, axis: int) -> np.ndarray:
    return np.nanmax(values, axis) - np.nanmin(values, axis)


STATISTICS: list[Callable[..., Any]] = [
    np.nanmean,
    np.nanmedian,
    np.nansum,
    np.nanmin,
    np.nanmax,
    _range,
    partial(np.nanstd, ddof=1),
    np.nanstd,
]


def last_digits(values: np.ndarray) -> np.ndarray:
    """The size of each value's last written digit, such as 0.01 for 45.13."""
    sizes = 10.0 ** -np.arange(MOST_DIGITS + 1)
    counts = values[:, None] / sizes
    is_whole = np.abs(counts - counts.round()) < 1e-6
    is_whole[:, -1] = True
    return sizes[is_whole.argmax(axis=1)]

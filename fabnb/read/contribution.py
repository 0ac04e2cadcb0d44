"""What one table, or the traces, says about each unit. A study is these, joined by id."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabnb.study.schema import Schema

# Until the units are joined, this stands between the columns of an id such as lot and wafer.
# Users see a slash there, but a column may itself hold one.
ID_SEPARATOR = "\x1f"


def shown_id(unit: str) -> str:
    return unit.replace(ID_SEPARATOR, "/")


def joined_labels(columns: list[np.ndarray], size: int, separator: str = "/") -> np.ndarray:
    """Columns of labels joined row by row. The result is empty where all of them are."""
    if not columns:
        return np.full(size, "", object)
    if len(columns) == 1:
        return columns[0]
    rows = zip(*columns, strict=True)
    return np.array([separator.join(row) if any(row) else "" for row in rows], object)


class FeatureName(NamedTuple):
    sensor: str
    statistic: str = ""  # Empty for a table's column.


@dataclass(frozen=True, kw_only=True)
class Contribution:
    """Every array has a row for each unit."""

    schema: Schema
    ids: np.ndarray
    labels: dict[str, np.ndarray]  # Text by column, such as the lot and the chamber.
    results: dict[str, np.ndarray]  # By target.
    steps: list[str]
    features: list[FeatureName]
    values: np.ndarray  # float32 `[unit, step, feature]`.


@dataclass(frozen=True, kw_only=True)
class TableContribution(Contribution):
    time: np.ndarray  # When the unit was processed, in seconds.
    arrival: np.ndarray  # When its result was measured.
    conflicting_rows: np.ndarray  # Its rows that differ both in time and in their readings.
    sites: pd.DataFrame | None  # As `Study.sites`, but `unit` is a position in `ids`.


@dataclass(frozen=True, kw_only=True)
class TraceContribution(Contribution):
    start: np.ndarray  # The times of the unit's first and last samples.
    end: np.ndarray

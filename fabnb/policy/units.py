"""Small tables as records of arrays. Data frames would be most of the cost of a small batch."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Table:
    """A record in which every field has one entry for each row."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        """Some of the rows, by a mask, positions or a slice."""
        columns = {field.name: getattr(self, field.name)[rows] for field in fields(self)}
        return type(self)(**columns)

    @classmethod
    def joined(cls, tables: Sequence[Self]) -> Self:
        """The rows of these tables, one after the other."""
        columns: dict[str, Any] = {}
        for field in fields(cls):
            parts = [getattr(table, field.name) for table in tables]
            is_table = isinstance(parts[0], Table)
            columns[field.name] = parts[0].joined(parts) if is_table else np.concatenate(parts)
        return cls(**columns)


@dataclass(frozen=True)
class Units(Table):
    """Which units ran, where and when. Text is empty, and seconds are NaN, where unknown."""

    unit: np.ndarray
    lot: np.ndarray
    domain: np.ndarray
    chamber: np.ndarray
    time: np.ndarray
    arrival: np.ndarray  # When its result arrived, or is due to.

    @staticmethod
    def of(frame: pd.DataFrame) -> Units:
        """From a frame such as `Study.units`."""
        return Units(
            unit=frame["unit"].to_numpy(object),
            lot=frame["lot"].to_numpy(object),
            domain=frame["domain"].to_numpy(object),
            chamber=frame["chamber"].to_numpy(object),
            time=frame["time"].to_numpy(float),
            arrival=frame["arrival"].to_numpy(float),
        )

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame({field.name: getattr(self, field.name) for field in fields(Units)})


@dataclass(frozen=True)
class Results(Table):
    """Results beside what the model had said. Arrays are `[unit, target]`, NaN if unknown."""

    units: Units
    actual: np.ndarray
    raw: np.ndarray  # The champion's answer before recalibration.
    scaled_error: np.ndarray  # The size of the error, as a multiple of its usual scale.

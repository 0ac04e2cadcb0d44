"""The columns that are checked, and the ways in which one can give the answer away."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np


class ColumnKind(Enum):
    TEXT = auto()
    NUMBER = auto()
    # It moves within a trace, so it was recorded during processing. If it tells failures apart,
    # that is the fault that the study looks for.
    SIGNAL = auto()


@dataclass(frozen=True)
class Suspect:
    """One of the user's columns, at one step."""

    name: str
    kind: ColumnKind
    values: np.ndarray  # NaN where blank. Text is numbered.
    filled: np.ndarray  # The units that have it, at any step.


class Leak(Enum):
    FILLED_FOR_FAILS = auto()
    BLANK_FOR_FAILS = auto()
    BIN_CODE = auto()
    ROW_NUMBER = auto()
    MEASUREMENT = auto()
    COPY = auto()
    GRADE = auto()
    SITE = auto()


LEAK_LABELS = {
    Leak.FILLED_FOR_FAILS: "filled only for units that fail '{target}'",
    Leak.BLANK_FOR_FAILS: "blank exactly for the units that fail '{target}'",
    Leak.BIN_CODE: "its values spell out pass or fail for '{target}', as a bin code does",
    Leak.ROW_NUMBER: "a running number in a file sorted by '{target}'",
    Leak.MEASUREMENT: (
        "limits on it reproduce '{target}' exactly, so it is probably the measurement"
    ),
    Leak.COPY: "a copy of '{target}', or a running number in a file sorted by it",
    Leak.GRADE: "a grade or a rounded copy of '{target}'",
    Leak.SITE: "a site of the measurement that '{target}' sums up, or a statistic of those sites",
}

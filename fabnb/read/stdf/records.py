"""Fields that many kinds of STDF record share, and what the files say beside their parts."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

import numpy as np
import pyarrow as pa

type Records = pa.Table | pa.RecordBatch


class BinKind(StrEnum):
    """The values are the columns that hold each kind."""

    HARD_BIN = auto()
    SOFT_BIN = auto()


@dataclass(frozen=True)
class TestDefinition:
    """As the test's first record gives it."""

    number: int
    units: str
    scale: int
    lower: float | None
    upper: float | None


@dataclass
class Catalogue:
    """Filled in as the files are read. The first file to define a test or a bin counts."""

    tests: dict[str, TestDefinition] = field(default_factory=dict)  # By the column of results.
    bin_names: dict[tuple[BinKind, int], str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def define(self, column: str, test: TestDefinition) -> None:
        first = self.tests.setdefault(column, test)
        if test.lower not in (None, first.lower) or test.upper not in (None, first.upper):
            self.note_changed_limits(column)

    def note_changed_limits(self, column: str) -> None:
        note = f"The limits of '{column}' change during the run. The first are given."
        if note not in self.notes:
            self.notes.append(note)


def positions(records: Records) -> np.ndarray:
    """Numbers that sort records by head and site, and then by their place in the file.

    Sites are tested at the same time, so their records interleave. In this order, the results of
    a part lie between its own opening and closing records.
    """
    head = np.asarray(records["HEAD_NUM"], np.int64)
    site = np.asarray(records["SITE_NUM"], np.int64)
    place = np.asarray(records["sequence_number"], np.int64)
    return head << 48 | site << 40 | place


def flag_bytes(records: Records, name: str) -> np.ndarray:
    """A field of eight flags as a number. Where a record leaves it out, all are set."""
    cells = pa.table([records[name].fill_null(b"\xff")], [name])[name].combine_chunks()
    return np.asarray(cells.cast(pa.binary(1)).view(pa.uint8()))

"""Read one STDF file's test results, as a column for each test with a value for each part."""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from fabnb.read.stdf.records import Catalogue, TestDefinition, flag_bytes, positions

USED_FIELDS = {"TEST_NUM", "PARM_FLG", "RESULT", "RTN_RSLT", "RSLT_CNT"}
USED_FIELDS |= {"OPT_FLAG", "UNITS", "RES_SCAL", "LO_LIMIT", "HI_LIMIT"}
# Bits of TEST_FLG.
NOT_EXECUTED = 0x10
NO_VALID_RESULT = 0x3F  # An alarm, invalid, unreliable, timed out, not executed or aborted.
NO_VERDICT = 0x40 | NOT_EXECUTED
TEST_FAILED = 0x80
# Bits of PARM_FLG.
FAULTY_MEASUREMENT = 0x07  # A scale error, a drift error or oscillation.
# Bits of OPT_FLAG. Each pair says that the limit is left to the default, or that there is none.
NO_LOWER_LIMIT = 0x10 | 0x40
NO_UPPER_LIMIT = 0x20 | 0x80
AFTER_ALL_RECORDS = 2**62


class TestKind(StrEnum):
    """The values are the types of record."""

    PARAMETRIC = "PTR"
    MULTI_PIN = "MPR"
    FUNCTIONAL = "FTR"


class _Names:
    """Names the columns of the tests that share one number.

    They are told apart by name. After the first part, names may be left blank, so a test is also
    known by its *turn*: how many records with its number the part has had before.
    """

    def __init__(self, number: int, parts: int) -> None:
        self._number = number
        self._records_so_far = np.zeros(parts, np.int16)
        self._name_at_turn: dict[int, str] = {}

    def next_turns(self, part: np.ndarray) -> np.ndarray:
        """The turn of each of the next records, from the part that each is for."""
        turn = self._records_so_far[part] + _earlier_occurrences(part)
        self._records_so_far[part] = turn + 1
        return turn

    def declare(self, written: str) -> str:
        """The column of a record that holds only defaults. Such records come in order of turn."""
        name = " ".join(written.split())
        if name not in self._name_at_turn.values():
            self._name_at_turn[len(self._name_at_turn)] = name
        return f"{self._number} {name}".strip()

    def column(self, written: str, turn: int) -> str:
        """Such as `1010 Idd`, or `1010 Idd #2` when a part has that test a second time."""
        written = " ".join(written.split())
        usual = self._name_at_turn.setdefault(turn, written or self._name_at_turn.get(0, ""))
        name = written or usual
        repeats = sum(self._name_at_turn[earlier] == name for earlier in range(turn))
        column = f"{self._number} {name}".strip()
        return f"{column} #{repeats + 1}" if repeats else column


def _earlier_occurrences(values: np.ndarray) -> np.ndarray:
    if np.bincount(values).max() == 1:  # As is usual, and this is far faster.
        return np.zeros(len(values), int)
    return pd.Series(values).groupby(values).cumcount().to_numpy()


class ResultReader:
    """Takes a file's test records a batch at a time, and fills in `columns`."""

    def __init__(self, parts: pd.DataFrame, catalogue: Catalogue) -> None:
        self.columns: dict[str, np.ndarray] = {}
        self.flagged = 0  # Results that were measured, but that the tester says not to use.
        self._catalogue = catalogue
        self._parts = len(parts)
        self._names: dict[tuple[TestKind, int], _Names] = {}
        self._defaults: dict[str, pa.RecordBatch] = {}  # A record, by the test's name.
        self._has_run: set[tuple[TestKind, int]] = set()
        # The parts in order of position, and then a stand-in that no record can belong to.
        order = np.argsort(parts["closes"].to_numpy())
        self._sorted_parts = np.append(order, -1)
        self._opens = np.append(parts["opens"].to_numpy()[order], AFTER_ALL_RECORDS)
        self._closes = np.append(parts["closes"].to_numpy()[order], AFTER_ALL_RECORDS)

    def add(self, kind: TestKind, batch: pa.RecordBatch) -> None:
        part = self._part_of_each(batch)
        flags = flag_bytes(batch, "TEST_FLG")
        if kind is not TestKind.FUNCTIONAL:
            has_run = (part >= 0) & (flags & NOT_EXECUTED == 0)
            self.flagged += int(np.count_nonzero(has_run & _is_unusable(batch, flags)))
        fields = batch.select([name for name in batch.schema.names if name in USED_FIELDS])
        for name, rows in self._tests(kind, batch, part):
            records = fields.take(rows)
            for column, values in _values(kind, name, records, flags[rows]):
                if name in self._defaults:
                    self._define(column, self._defaults[name])
                self._define(column, records)
                if column not in self.columns:
                    self.columns[column] = np.full(self._parts, np.nan, np.float32)
                self.columns[column][part[rows]] = values

    def _part_of_each(self, batch: pa.RecordBatch) -> np.ndarray:
        """It is -1 for a record outside any part, or of a part that was never closed."""
        position = positions(batch)
        next_to_close = np.searchsorted(self._closes, position)
        is_inside = position > self._opens[next_to_close]
        return np.where(is_inside, self._sorted_parts[next_to_close], -1)

    def _tests(
        self, kind: TestKind, batch: pa.RecordBatch, part: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each test's name, with its rows in the batch."""
        numbers = batch["TEST_NUM"].to_numpy()
        for number, rows in pd.Series(numbers).groupby(numbers).indices.items():
            if (kind, number) not in self._names:
                self._names[kind, number] = _Names(number, self._parts)
            names = self._names[kind, number]
            if (kind, number) not in self._has_run:
                rows = self._without_defaults(batch, rows, part, names)
            rows = rows[part[rows] >= 0]
            if not len(rows):
                continue
            self._has_run.add((kind, number))
            turn = names.next_turns(part[rows])
            text = batch["TEST_TXT"].take(rows).fill_null("").dictionary_encode()
            text_and_turn = text.indices.to_numpy().astype(int) << 16 | turn
            _, firsts = np.unique(text_and_turn, return_index=True)
            for first in np.sort(firsts):
                name = names.column(text[first].as_py(), turn[first])
                yield name, rows[text_and_turn == text_and_turn[first]]

    def _without_defaults(
        self, batch: pa.RecordBatch, rows: np.ndarray, part: np.ndarray, names: _Names
    ) -> np.ndarray:
        """A test's first rows, less those that serve only to give its name, units and limits."""
        is_inside = part[rows] >= 0
        count = int(is_inside.argmax()) if is_inside.any() else len(rows)
        if not count and _starts_with_defaults(batch, rows, part):
            count = 1
        for row in rows[:count].tolist():
            name = names.declare(batch["TEST_TXT"][row].as_py() or "")
            self._defaults.setdefault(name, batch.take([row]))
        return rows[count:]

    def _define(self, column: str, records: pa.RecordBatch) -> None:
        """A test's first record gives its units and limits. Later ones may leave them out."""
        lowers = _stated_limits(records, "LO_LIMIT", NO_LOWER_LIMIT)
        uppers = _stated_limits(records, "HI_LIMIT", NO_UPPER_LIMIT)
        tests = self._catalogue.tests
        if column not in tests:
            [first] = records.slice(0, 1).to_pylist()
            tests[column] = TestDefinition(
                number=first["TEST_NUM"],
                units=(first.get("UNITS") or "").strip(),
                scale=first.get("RES_SCAL") or 0,
                lower=next(iter(lowers), None),
                upper=next(iter(uppers), None),
            )
        if set(lowers) - {tests[column].lower} or set(uppers) - {tests[column].upper}:
            self._catalogue.note_changed_limits(column)


def _starts_with_defaults(batch: pa.RecordBatch, rows: np.ndarray, part: np.ndarray) -> bool:
    """Whether a test's first record was not executed, and its part then has the test itself."""
    of_first_part = rows[part[rows] == part[rows[0]]][:2]
    if len(of_first_part) < 2:
        return False
    records = batch.take(of_first_part)
    name, next_name = records["TEST_TXT"].fill_null("").to_pylist()
    return bool(flag_bytes(records, "TEST_FLG")[0] & NOT_EXECUTED) and next_name in ("", name)


def _is_unusable(records: pa.RecordBatch, flags: np.ndarray) -> np.ndarray:
    return (flags & NO_VALID_RESULT) | (flag_bytes(records, "PARM_FLG") & FAULTY_MEASUREMENT) > 0


def _stated_limits(records: pa.RecordBatch, name: str, absent_flags: int) -> list[float]:
    """The distinct limits that the records give in this field, in order."""
    if name not in records.schema.names or records[name].null_count == len(records):
        return []
    is_stated = flag_bytes(records, "OPT_FLAG") & absent_flags == 0
    limits = records[name].to_numpy(zero_copy_only=False)[is_stated]
    # Through text, a float32 of 0.9 becomes 0.9 and not 0.89999998.
    return [float(str(limit)) for limit in pd.unique(limits[np.isfinite(limits)])]


def _values(
    kind: TestKind, name: str, records: pa.RecordBatch, flags: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """The columns that one test gives, each with a value for each of its records."""
    if kind is TestKind.PARAMETRIC:
        results = records["RESULT"].to_numpy(zero_copy_only=False)
        yield name, np.where(_is_unusable(records, flags), np.nan, results)
    elif kind is TestKind.MULTI_PIN and records["RSLT_CNT"].to_numpy().any():
        pins = pd.DataFrame(records["RTN_RSLT"].fill_null([]).to_pylist(), dtype=float)
        for pin, results in enumerate(pins.to_numpy().T, start=1):
            yield f"{name} (pin {pin})", np.where(_is_unusable(records, flags), np.nan, results)
    else:
        yield f"{name} (passed)", np.where(flags & NO_VERDICT, np.nan, flags & TEST_FAILED == 0)

"""Read a batch's columns as labels, numbers or times, as their roles and the schema require."""

import copy
import difflib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from fabnb.config.options import Data
from fabnb.config.roles import Role
from fabnb.errors import InputError
from fabnb.read.batch import NAMELESS, FileContext, RowBatch
from fabnb.read.cells.dates import ASK_FOR_FORMAT
from fabnb.read.cells.decimal_marks import OTHER_MARK, STRAY_SHARE, find_decimal_marks
from fabnb.read.cells.numbers import Oddity, plain_numbers, read_numbers
from fabnb.read.cells.text import (
    BLANK,
    MISSING,
    PLAIN_NUMBER,
    TEXT,
    as_label,
    as_text,
    matches,
    with_blanks,
)
from fabnb.read.cells.times import read_times
from fabnb.read.files import Source, read_batches
from fabnb.read.split_times import with_joined_time
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.schema import Clock, FileKind, Schema

LARGEST_READING = 9e29  # Meters and testers write 1e30 or 9.91e37 for no reading.
ROUNDED_ID = re.compile(r"\d[.,]\d+e\+\d+|\de\+\d\d", re.IGNORECASE)
MOST_COLUMNS_LISTED = 12
ODDITY_WORDS = {
    Oddity.NOT_A_NUMBER: "read as missing (not numbers)",
    Oddity.STATES_A_LIMIT: "read as the limit that they state",
    Oddity.OTHER_DECIMAL_MARK: "read with the other decimal mark",
    Oddity.THOUSANDS_SEPARATOR: "whose '{separator}' separates thousands",
}


class CodedLabels(NamedTuple):
    """A column of labels, as `labels[codes]`. Traces have many rows and few labels."""

    codes: np.ndarray
    labels: np.ndarray


class NonNumber(NamedTuple):
    cell: str
    where: str


class ColumnReader:
    """Reads the columns of all of a study's files, and tells the audit of any odd cells.

    It keeps no readings. From file to file it remembers only the columns that it has seen, and one
    spelling of each label, so that `etch a` in a later file is the `Etch A` of an earlier one.
    """

    def __init__(
        self, data: Data, audit: Audit, *, is_scoring: bool = False, none_is_a_category: bool = True
    ) -> None:
        self.data = data
        self.audit = audit
        self.is_scoring = is_scoring
        self.roles = {key(name): role for name, role in data.roles.items()}
        self.valid = {key(name): limits for name, limits in data.valid.items()}
        self.seen: dict[str, str] = {}  # The first spelling of each column's name, by its key.
        self.non_numbers: dict[str, NonNumber] = {}  # The first, by its column's name.
        self.dates: set[str] = set()  # The keys of columns of times that have no role.
        self.empty_files: list[Path] = []
        self._derived = {key(name): derived for name, derived in data.derive.items()}
        self._spellings: dict[str, dict[str, str]] = {}  # By the keys of the column and the label.

        sentinels = [word for word in data.missing if re.match(PLAIN_NUMBER, key(word))]
        missing_words = {key(word) for word in data.missing if word not in sentinels}
        self._sentinels = np.array(sentinels, np.float32)
        self.missing = MISSING | missing_words
        self._blank_categories = BLANK | missing_words if none_is_a_category else self.missing

    def with_new_audit(self) -> Self:
        """A reader that reads alike, and whose counts are kept apart from this one's."""
        other = copy.copy(self)
        other.audit = Audit()
        other.seen = dict(self.seen)
        return other

    def see(self, names: Iterable[str]) -> None:
        for name in names:
            self.seen.setdefault(key(name), name)

    def is_inferred(self, column_key: str) -> bool:
        """Whether the column's cells decide if it is a sensor. The options may say otherwise."""
        if column_key in self.roles:
            return False
        return not NAMELESS.fullmatch(column_key) or column_key in map(key, self.data.keep)

    def batches(self, source: Source, schema: Schema, kind: FileKind) -> Iterator[RowBatch]:
        """The source's data rows, with the columns that the options make out of other columns."""
        expected = frozenset([*self.roles, *map(key, [*schema.numbers, *schema.texts])])
        context = FileContext(
            kind, self.data, schema, expected, self.audit, self.is_scoring, self.empty_files
        )
        times = [name for name, role in self.roles.items() if role in (Role.TIME, Role.MEASURED_AT)]
        for batch in read_batches(source, context):
            for time in times:
                batch = with_joined_time(batch, time, context)
            for name, derived in self.data.derive.items():
                if derived.source in batch:  # Its values are grouped when they are read.
                    batch = batch.with_column(name, batch[derived.source])
            self.see(batch.names.values())
            yield batch

    def require(self, names: Iterable[str], file: str, present: dict[str, str]) -> None:
        """Refuse a file that lacks one of these columns. `present` has its names, by key."""
        for name in names:
            if key(name) not in present:
                derived = self._derived.get(key(name))
                raise InputError(
                    self._no_column(derived.source if derived else name, file, present)
                )

    def _no_column(self, name: str, file: str, present: dict[str, str]) -> str:
        role = self.roles.get(key(name), "named in `data`")
        if self.empty_files:
            return (
                f"{self.empty_files[0]} has no rows, and there is no column '{name}' ({role}) in "
                f"{file}. Export it again."
            )
        close = difflib.get_close_matches(key(name), present, n=1)
        suggestion = f"Did you mean '{present[close[0]]}'? " if close else ""
        listed = ", ".join(list(present.values())[:MOST_COLUMNS_LISTED])[:300]
        if len(present) > MOST_COLUMNS_LISTED:
            listed += ", ..."
        return (
            f"{file} has no column '{name}' ({role}). {suggestion}Its columns are: {listed}. "
            "Correct the name or, if those look wrong, set `format.header_row`, "
            "`format.delimiter` or `format.encoding`."
        )

    def labels(self, batches: list[RowBatch], name: str) -> np.ndarray:
        """The column as text, which is empty where a cell is blank or a batch lacks the column."""
        coded = [self.coded_labels(batch, name) for batch in batches]
        return np.concatenate([labels[codes] for codes, labels in coded])

    def coded_labels(self, batch: RowBatch, name: str) -> CodedLabels:
        if name not in batch:
            return CodedLabels(np.zeros(batch.size, np.int32), np.array([""], object))
        encoded = batch[name].combine_chunks().dictionary_encode(null_encoding="encode")
        codes = encoded.indices.to_numpy()
        labels = self._grouped(name, _as_labels(encoded.dictionary))
        if name in self.data.id:
            _refuse_rounded_ids(labels, batch.where(name))

        # Of several new spellings of one label, the commonest is kept.
        blanks = self._blank_labels(name)
        spellings = self._spellings.setdefault(key(name), {})
        for code in np.argsort(-np.bincount(codes), kind="stable").tolist():
            label_key = key(labels[code])
            if label_key in blanks:
                labels[code] = ""
            else:
                labels[code] = spellings.setdefault(label_key, labels[code])
        return CodedLabels(codes, np.array(labels, object))

    def _grouped(self, name: str, labels: list[str]) -> list[str]:
        """For a column that `derive` makes, the group of each of its source's labels."""
        derived = self._derived.get(key(name))
        if not derived:
            return labels
        group_of = {
            key(as_label(member)): group
            for group, members in derived.groups.items()
            for member in members
        }
        return [group_of.get(key(label), label) for label in labels]

    def _blank_labels(self, name: str) -> frozenset[str]:
        match self.roles.get(key(name)):
            case Role.TARGET:  # A pass may be written "none", so the target judges its own words.
                return frozenset()
            case Role.ID | Role.LOT:
                return self.missing
            case _:
                return self._blank_categories

    def numbers(self, batch: RowBatch, schema: Schema) -> dict[str, np.ndarray]:
        """Each of the schema's columns of numbers that the batch has."""
        names = [name for name in schema.numbers if name in batch]
        plain = {name: plain_numbers(batch[name]) for name in names}
        numbers = {name: values for name, values in plain.items() if values is not None}
        all_plain = len(numbers) == len(names)
        if not batch.size or (all_plain and not _may_have_decimal_commas(batch, schema)):
            return numbers

        written = [name for name in names if name not in numbers or batch[name].type == TEXT]
        if written:
            marks = find_decimal_marks([as_text(batch[name]) for name in written], schema)
            for name, mark in zip(written, marks.of_columns, strict=True):
                # Beside decimal commas, even a plain 1.234 may mean a thousand.
                if name not in numbers:
                    _refuse_mangled_numbers(batch, name, marks.of_file, schema)
                if name not in numbers or mark != ".":
                    numbers[name] = self._written_numbers(batch, name, mark, schema.numbers[name])
        return {name: numbers[name] for name in names}

    def _written_numbers(
        self, batch: RowBatch, name: str, mark: str | None, unit: str
    ) -> np.ndarray:
        cells = with_blanks(batch[name], self.missing)
        plain = plain_numbers(cells, mark) if mark else None
        if plain is not None:
            return plain
        numbers = read_numbers(cells, mark, unit, batch.where(name))
        for oddity, rows in numbers.odd_rows.items():
            example = cells[rows[0]].as_py()
            words = ODDITY_WORDS[oddity].format(separator=OTHER_MARK[mark or "."])
            self.audit.cells(name, words, len(rows), example)
            if oddity is Oddity.NOT_A_NUMBER:
                self.non_numbers.setdefault(name, NonNumber(example, batch.where(name)))
        return numbers.values

    def without_impossible(self, names: list[str], block: np.ndarray) -> np.ndarray:
        """`[column, row]` numbers, with NaN for sentinels and for values outside `valid`."""
        is_bad = np.abs(block) > LARGEST_READING
        if len(self._sentinels):
            is_bad |= np.isin(np.where(is_bad, np.nan, block).astype(np.float32), self._sentinels)
        for column in np.flatnonzero(is_bad.any(axis=1)).tolist():
            count = is_bad[column].sum()
            self.audit.cells(names[column], "read as missing (sentinels or overflow)", count)
        for column, name in enumerate(names):
            if key(name) in self.valid:
                low, high = np.array(self.valid[key(name)], float)  # NaN for an open side.
                is_outside = ((block[column] < low) | (block[column] > high)) & ~is_bad[column]
                self.audit.cells(name, "read as missing (outside `valid`)", is_outside.sum())
                is_bad[column] |= is_outside
        return np.where(is_bad, np.nan, block) if is_bad.any() else block

    def seconds(self, batch: RowBatch, name: str | None, schema: Schema) -> np.ndarray:
        """A column of times. One cell in a hundred may be no time, and is then NaN."""
        if not name or name not in batch:
            return np.full(batch.size, np.nan)
        times = read_times(batch[name], schema, batch.where(name))
        is_gap = np.isnan(times.seconds)
        if not is_gap.all():
            _refuse_mixed_clocks(times.clock, schema.clock, batch.where(name))
        gaps = as_text(batch[name].filter(is_gap)).to_pylist() if is_gap.any() else []
        unread = [cell for cell in gaps if key(cell) not in self.missing]
        if not unread:
            return times.seconds
        if len(unread) > max(1, batch.size / 100) or len(unread) == batch.size:
            raise InputError(
                f"{batch.where(name)}: '{unread[0]}' is not a date, and nor are {len(unread) - 1} "
                f"other cells. {ASK_FOR_FORMAT} '%d.%m.%Y %H:%M', or check `format.date_order`."
            )
        self.audit.cells(name, "read as missing (not times)", len(unread), unread[0])
        return times.seconds


def _as_labels(cells: pa.Array) -> list[str]:
    # Through NumPy, a float32 prints as 0.1 and not as 0.10000000149.
    values = cells.to_numpy(False) if pa.types.is_floating(cells.type) else cells.to_pylist()
    return ["" if value is None else as_label(str(value)) for value in values]


def _refuse_rounded_ids(ids: list[str], where: str) -> None:
    rounded = next(filter(ROUNDED_ID.fullmatch, ids), None)
    if rounded:
        raise InputError(
            f"{where}: ids such as '{rounded}' were rounded by a spreadsheet, so "
            "different units look alike. Export them again, with the column formatted as text."
        )


def _refuse_mangled_numbers(
    batch: RowBatch, name: str, of_file: str | None, schema: Schema
) -> None:
    """A spreadsheet that expects the other decimal mark makes 2.703.144 of 2.703144."""
    if schema.options.decimal:
        return
    for mark, other in OTHER_MARK.items():
        is_grouped = matches(as_text(batch[name]), rf"^[+-]?\d{{1,3}}([{mark}]\d{{3}}){{2,}}$")
        if of_file != other and is_grouped.sum() > max(1, batch.size / STRAY_SHARE):
            raise InputError(
                f"{batch.where(name)}: in '{batch[name][is_grouped.argmax()]}', '{mark}' seems to "
                "separate thousands, but the file's other numbers have it as their decimal mark. "
                "If a spreadsheet mangled the column, export it again or leave it out (--ignore). "
                "If these are thousands, confirm the file's mark with `format.decimal` (--decimal)."
            )


def _may_have_decimal_commas(batch: RowBatch, schema: Schema) -> bool:
    """A file that is delimited by commas has decimal points, unless an option insists."""
    expects_commas = "," in (schema.options.decimal, schema.decimal)
    return expects_commas and (schema.options_win or batch.dialect.delimiter != ",")


def _refuse_mixed_clocks(found: Clock | None, expected: Clock | None, where: str) -> None:
    if found and expected and (found is Clock.DATES) != (expected is Clock.DATES):
        raise InputError(
            f"{where} holds {found.describe()}, but the study's other times are "
            f"{expected.describe()}. Export them alike, or set `format.time_unit`."
        )

"""Turn cells into numbers. Given the decimal mark and the unit, each cell is read on its own."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.durations import DAY, HOUR
from fabnb.errors import InputError
from fabnb.read.cells.decimal_marks import NUMBER_WITH, OTHER_MARK
from fabnb.read.cells.text import AMBIGUOUS_NUMBER, TEXT, Column, named_groups, with_blanks

CURRENCIES = "$€£¥₩"
REWRITES = [
    ("−", "-"),
    (r"""^(?:="(.*)"|'(.*))$""", r"\1\2"),  # ="1.5" and '1.5, which a spreadsheet leaves alone.
    (r"(\d)[ '’](\d{3})(?:[ '’](\d{3}))?(?:[ '’](\d{3}))?", r"\1\2\3\4"),  # 1 234 and 1'234.
    (r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", r"-\1\2"),  # (1.5) and 1.5-, which are negative.
    (rf"^(-?)([{CURRENCIES}]) ?(-?[\d.,]+)$", r"\1\3\2"),  # $46 has its unit in front.
]
READING = (  # Such as <0.01 sccm.
    r"^(?P<bound>[<>≤≥]?=?) ?(?P<number>[+-]?[\d.,]*\d\.?(?:e[+-]?\d+)?) ?"
    rf"(?P<unit>(?:[%°{CURRENCIES}\pL\[](?:[\pL\d%°/^.·\]-]| \pL){{0,11}})?)$"
)
DURATION = r"^(\d+ days?,? )?\d+:[0-5]\d(:[0-5]\d)?([.,]\d+)?$"
SPELT_DURATION = (  # Such as 1m 40s.
    r"^(?:(?P<days>\d+) ?d(?:ays?)? ?)?(?:(?P<hours>\d+) ?h(?:rs?|ours?)? ?)?"
    r"(?:(?P<minutes>\d+) ?m(?:ins?)? ?)?(?:(?P<seconds>\d+(?:\.\d+)?) ?s(?:ecs?)?)?$"
)
SECONDS = "s"  # The unit of a column of such durations.
TRIAL_CELLS = 20


class Oddity(Enum):
    """What can be unusual in a cell. It counts for the first of these that applies."""

    NOT_A_NUMBER = auto()
    STATES_A_LIMIT = auto()
    OTHER_DECIMAL_MARK = auto()
    THOUSANDS_SEPARATOR = auto()


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # NaN for a cell that is blank, or is no number.
    odd_rows: dict[Oddity, np.ndarray]  # Only the kinds that occur.


def cast_if_possible(column: Column, kind: pa.DataType) -> np.ndarray | None:
    """The column as this type, if Arrow can read every cell so."""
    try:
        column[:TRIAL_CELLS].cast(kind)  # Arrow is slow to refuse a long column of words.
        return column.cast(kind).to_numpy()
    except pa.ArrowInvalid:
        return None


def plain_numbers(column: Column, mark: str = ".") -> np.ndarray | None:
    """The fast way: the numbers, if every cell is empty or written as a program writes them."""
    if pa.types.is_timestamp(column.type):
        return None
    if column.type != TEXT:
        return np.asarray(column.to_numpy(), float)
    if mark == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    has_empty_cells = pc.min(pc.binary_length(column)).as_py() == 0
    if has_empty_cells:
        column = pc.if_else(pc.equal(column, ""), None, column)
    return cast_if_possible(column, pa.float64())


def split_readings(column: Column) -> pd.DataFrame:
    """Each cell's `bound`, `number` and `unit` as text, or its `seconds` if it is a duration."""
    column = with_blanks(column)
    return named_groups(column, REWRITES, READING).assign(seconds=_duration_seconds(column))


def _duration_seconds(column: Column) -> pd.Series:
    """For just the cells that are durations. 03:20.0 starts with minutes, and 3:20 with hours."""
    text = column.to_pandas()
    durations = text[text.str.match(DURATION)]
    durations = durations.str.replace(", ", " ").str.replace(",", ".")
    durations = durations.str.replace(r"^(\d+:\d+\.)", r"0:\1", regex=True)
    lacks_seconds = durations.str.count(":") == 1
    durations = durations.mask(lacks_seconds, durations + ":00")
    return pd.to_timedelta(durations).dt.total_seconds()


def spelt_durations(column: Column) -> pd.DataFrame:
    """Each cell's `days`, `hours`, `minutes` and `seconds`, NaN for those that it does not give."""
    groups = named_groups(with_blanks(column), [], SPELT_DURATION)
    return groups.replace("", None).astype(float)


def read_numbers(column: Column, mark: str | None, unit: str, where: str) -> Numbers:
    """The thorough way: numbers as people write them, with units, limits and separators.

    A cell with another unit than `unit` is no number. With no `mark`, a cell such as 1,234 is
    refused, in a message that begins with `where`.
    """
    cells = split_readings(column)
    text = cells["number"].where(cells["unit"].isin(["", unit]), "")
    if mark is None:
        _refuse_ambiguous(text, where)
        mark = "."
    other = OTHER_MARK[mark]
    holds_other = text.str.contains(other, regex=False)
    is_usual = text.str.match(NUMBER_WITH[mark]) & (text != "")
    is_stray = ~is_usual & text.str.match(NUMBER_WITH[other]) & holds_other

    stray_digits = text.str.replace(mark, "").where(is_stray)
    digits = text.str.replace(other, "").where(is_usual, stray_digits)
    values = pa.array(digits.str.replace(",", ".")).cast(pa.float64()).to_pandas()
    values = _just_beyond(values, cells["bound"]).fillna(cells["seconds"])
    if unit == SECONDS:  # Elsewhere 2m may be metres.
        values = values.fillna(
            (spelt_durations(column) * [DAY, HOUR, 60, 1]).sum(axis=1, min_count=1)
        )
    oddities = {
        Oddity.NOT_A_NUMBER: values.isna() & (column.to_pandas() != ""),
        Oddity.STATES_A_LIMIT: cells["bound"] != "",
        Oddity.OTHER_DECIMAL_MARK: is_stray,
        Oddity.THOUSANDS_SEPARATOR: is_usual & holds_other,
    }
    return Numbers(values.to_numpy(), rows_by_first_match(oddities))


def rows_by_first_match[Kind](marked: dict[Kind, np.ndarray]) -> dict[Kind, np.ndarray]:
    """The rows of each kind that occurs. A row that is marked as several is of the first."""
    first = np.select(list(marked.values()), list(range(len(marked))), -1)
    rows = {kind: np.flatnonzero(first == number) for number, kind in enumerate(marked)}
    return {kind: found for kind, found in rows.items() if len(found)}


def _just_beyond(values: pd.Series, bounds: pd.Series) -> pd.Series:
    """A reading of >100, beyond a meter's range, must also fall beyond a spec limit of 100."""
    towards = bounds.map({"<": -np.inf, ">": np.inf}).astype(float).fillna(values)
    return np.nextafter(values, towards)


def _refuse_ambiguous(text: pd.Series, where: str) -> None:
    ambiguous = text[text.str.match(AMBIGUOUS_NUMBER)]
    if len(ambiguous):
        raise InputError(
            f"{where}: is the mark in '{ambiguous.iloc[0]}' a decimal mark, or does it separate "
            "thousands? Set `format.decimal` (--decimal) to this file's mark, ',' or '.'. If "
            "the study's files differ in their marks, leave it unset."
        )

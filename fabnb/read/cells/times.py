"""Turn cells into seconds, whether they hold dates, durations or plain numbers."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from fabnb.durations import DAY
from fabnb.errors import InputError
from fabnb.read.cells import numbers
from fabnb.read.cells.dates import ASK_FOR_FORMAT, read_dates
from fabnb.read.cells.decimal_marks import find_decimal_marks
from fabnb.read.cells.text import (
    Column,
    as_text,
    matches,
    sample_evenly,
    with_blanks,
    without_empty,
)
from fabnb.study.schema import Clock, DateOrder, Schema

SAMPLE_CELLS = 200  # So many show how a column is written.
MOST = 0.8  # The share of cells that must be written in one way for the column to be.

_MONTH_AND_DAY = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_HOUR_DIGITS = r"([01]\d|2[0-3])"
# Digits that are surely a date, such as 20260314083000, and that may be one, such as 260314.
DATE_DIGITS = rf"^(19|20)\d\d{_MONTH_AND_DAY}({_HOUR_DIGITS}[0-5]\d(\d\d(\d{{2,}}|\.\d+)?)?)?$"
MAYBE_DATE_DIGITS = (
    rf"^((20)?\d\d{_MONTH_AND_DAY}|[0-3]?\d[0-3]\d20[0-4]\d)({_HOUR_DIGITS}([0-5]\d){{0,2}})?$"
)
ROUNDED_BY_A_SPREADSHEET = r"^\d[.,]\d{1,5}E\+(09|1\d)$"
WITH_SECONDS = r":.*[:.,]"  # 0:03:20 and 03:20.0, but not 3:20.
NUMBER_OF_SECONDS = r"^[+-]?\d*[.,]?\d+ ?s?$"

# The values of `format.time_unit`.
PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
SPREADSHEET_DAYS = "spreadsheet_days"
SPREADSHEET_1970 = 25_569
YEAR_2000 = 946_684_800
YEAR_2050 = 2_524_608_000
MOST_PLAIN_SECONDS = 1e10  # Three centuries.


@dataclass(frozen=True)
class Times:
    """A column's times, and what its cells showed of how they are written."""

    seconds: np.ndarray  # NaN for a cell that is no time.
    clock: Clock | None = None
    date_order: DateOrder | None = None


def read_times(column: Column, schema: Schema, where: str) -> Times:
    """Try each spelling of times, the surest and fastest first. Errors begin with `where`."""
    if pa.types.is_timestamp(column.type):
        return Times(_since_1970(column.to_numpy()), Clock.DATES)
    if schema.options.time_format:
        times = _from_format(column, schema.options.time_format)
        if times:
            return times
    plain = numbers.plain_numbers(column)
    if plain is not None:
        return _from_numbers(plain, column, schema, where)
    iso_dates = numbers.cast_if_possible(column, pa.timestamp("us"))
    if iso_dates is not None:
        return Times(_since_1970(iso_dates), Clock.DATES)
    return _from_text(with_blanks(column), schema, where)


def _from_format(column: Column, time_format: str) -> Times | None:
    """None unless most cells fit, since the study's other times may be spelt otherwise."""
    text = with_blanks(column).to_pandas()
    dates = pd.to_datetime(text, format=time_format, utc=True, errors="coerce").dt.tz_localize(None)
    if 2 * dates.count() <= (text != "").sum():
        return None
    names_a_day = re.search("%[dj]", time_format)
    if names_a_day:
        return Times(_since_1970(dates), Clock.DATES)
    return Times(_since_1970(dates) % DAY, Clock.ELAPSED)


def _from_text(column: Column, schema: Schema, where: str) -> Times:
    sample = without_empty(column)[:SAMPLE_CELLS]
    is_duration = matches(sample, numbers.DURATION) & matches(sample, WITH_SECONDS)
    if 2 * is_duration.sum() > len(sample):
        return Times(numbers.split_readings(column)["seconds"].to_numpy(), Clock.ELAPSED)
    if 2 * matches(sample, NUMBER_OF_SECONDS).sum() >= len(sample):
        [mark] = find_decimal_marks([column], schema).of_columns
        counts = numbers.read_numbers(column, mark, "s", where).values
        return _from_numbers(counts, column, schema, where)
    return _from_dates(column, schema, where)


def _from_dates(column: Column, schema: Schema, where: str) -> Times:
    seconds, date_order = read_dates(column, schema, where)
    return Times(seconds, Clock.DATES, date_order)


def _from_numbers(counts: np.ndarray, column: Column, schema: Schema, where: str) -> Times:
    """Numbers may be a tool's own seconds, a count since 1970, or the digits of a date."""
    unit = schema.options.time_unit
    is_known = np.isfinite(counts)
    counts = np.where(is_known, counts, np.nan)
    if not is_known.any() or (schema.clock is Clock.SECONDS and unit != SPREADSHEET_DAYS):
        return Times(counts / PER_SECOND.get(unit or "seconds", 1))

    digits = as_text(sample_evenly(column.filter(is_known), SAMPLE_CELLS))
    if matches(digits, ROUNDED_BY_A_SPREADSHEET).mean() > MOST:
        raise InputError(f"{where}: a spreadsheet rounded times such as {digits[0]}. Export text.")
    if unit:
        is_dated = unit in (SPREADSHEET_DAYS, _unit_giving_recent_dates(counts))
        return Times(_in_seconds(counts, unit), Clock.DATES if is_dated else Clock.SECONDS)
    if matches(digits, DATE_DIGITS).mean() > MOST:
        return _from_dates(as_text(column), schema, where)
    may_be_digits = matches(digits, MAYBE_DATE_DIGITS).mean() > MOST
    return _from_numbers_of_unknown_unit(counts, may_be_digits, schema, where)


def _from_numbers_of_unknown_unit(
    counts: np.ndarray, may_be_digits: bool, schema: Schema, where: str
) -> Times:
    known = counts[~np.isnan(counts)]
    unit = _unit_giving_recent_dates(counts)
    if unit:
        # 46095 is a spreadsheet's date, and is also half a day's seconds.
        is_clear = unit != SPREADSHEET_DAYS and not may_be_digits
        if is_clear or schema.clock is Clock.DATES:
            seconds = _in_seconds(counts, unit)
            return Times(np.where(_is_recent(seconds), seconds, np.nan), Clock.DATES)
    elif not may_be_digits and np.median(known) <= MOST_PLAIN_SECONDS:
        return Times(counts, Clock.SECONDS)
    raise InputError(
        f"{where}: {known[0]:.15g} may be a date or a count of seconds. Set "
        "`format.time_unit` (--time-unit) to spreadsheet_days, seconds or milliseconds. "
        f"Or are these a date's digits? {ASK_FOR_FORMAT} %y%m%d%H%M%S."
    )


def _unit_giving_recent_dates(counts: np.ndarray) -> str | None:
    known = counts[~np.isnan(counts)]
    for unit in [*PER_SECOND, SPREADSHEET_DAYS]:
        if _is_recent(_in_seconds(known, unit)).sum() > MOST * len(known):
            return unit
    return None


def _in_seconds(counts: np.ndarray, unit: str) -> np.ndarray:
    if unit == SPREADSHEET_DAYS:
        return np.round((counts - SPREADSHEET_1970) * DAY, 3)
    return counts / PER_SECOND[unit]


def _is_recent(seconds: np.ndarray) -> np.ndarray:
    return (seconds >= YEAR_2000) & (seconds < YEAR_2050)


def _since_1970(dates: np.ndarray) -> np.ndarray:
    return (np.asarray(dates, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")

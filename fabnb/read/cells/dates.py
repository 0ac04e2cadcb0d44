"""Read dates that are written as text, without ever guessing which number is the month."""

import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from fabnb.errors import InputError
from fabnb.read.cells.text import Column, named_groups
from fabnb.study.schema import DateOrder, Schema

REWRITES = [
    # 20260314_083000 and 2026-03-14-08-30-00 get a space and colons.
    (r"^(\d{8}|\d{4}-\d\d-\d\d)[ t_-]?(\d\d)-?(\d\d)(?:-?(\d\d)(\d*))?\b", r"\1 \2:\3:\4.\5"),
    (r"^(\w{3} \w{3} +\d+) (\d\d:.*) (\d{4})$", r"\1 \3 \2"),  # Unix puts the year last.
]
TIMESTAMP = (
    r"^(?P<day>[^:]*?\d[日일.]?)"
    r"(?:[ t_:,-]*?(?:[ t_:-]|(?P<half_before>[上下]午|午[前後]|오[전후]) ?)"
    r"(?P<hour>[01]?\d|2[0-4])[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d)?\.??)?"
    r"(?:[.,:](?P<fraction>\d+))?\.* ?(?P<half_after>[ap]m)? ?(?P<zone>[a-z(+-].*)?)?$"
)
AFTERNOON = "pm|下|後|후"
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"

# A date's shape has a letter for each part: a year in full (Y), a month's name (b) or a short
# number (n). These give the `strptime` fields of each shape.
CLEAR_SHAPES = {"Ynn": "Ymd", "Ybn": "Ybd", "nbY": "dbY", "bnY": "bdY", "nbn": "dby", "bnn": "bdy"}
SHAPES = {
    DateOrder.DAY_FIRST: CLEAR_SHAPES | {"nnY": "dmY", "nnn": "dmy"},
    DateOrder.MONTH_FIRST: CLEAR_SHAPES | {"nnY": "mdY", "nnn": "mdy"},
    DateOrder.YEAR_FIRST: CLEAR_SHAPES | {"nnn": "ymd"},
}
MISFIT_RATIO = 4  # An order is ruled out by so many times more unreadable cells than the best has.

# Hours ahead of UTC. CST, IST and BST each name several zones, so they are refused.
ZONES = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "SGT": 8, "JST": 9, "KST": 9}
ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
OFFSET = r"\(?(?:GMT|UTC)? ?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?(?![\d.,])"
ASK_FOR_FORMAT = "Give the spelling in `format.time_format` (--time-format), such as"


class AmbiguousDates(InputError):
    """The dates fit several orders. More rows of the same export may settle it."""


def read_dates(column: Column, schema: Schema, where: str) -> tuple[np.ndarray, DateOrder | None]:
    """Seconds since 1970, NaN for a cell that is no date; and the order, if one was needed."""
    # Each distinct cell is parsed once, and so is each distinct day.
    encoded = column.combine_chunks().dictionary_encode()
    cell_of_row = encoded.indices.to_numpy()
    parts = named_groups(encoded.dictionary, REWRITES, TIMESTAMP)
    time_of_day = _time_of_day(parts, where)
    day_of_cell, days = pd.factorize(parts["day"])
    rows_per_day = np.bincount(day_of_cell[cell_of_row])
    midnights, order = _midnights(list(days), rows_per_day, schema, where)
    return (midnights[day_of_cell] + time_of_day)[cell_of_row], order


def _time_of_day(parts: pd.DataFrame, where: str) -> np.ndarray:
    """Seconds after midnight, in UTC."""
    hour = _floats("0" + parts["hour"])
    minute = _floats("0" + parts["minute"])
    second = _floats("0" + parts["second"])
    fraction = _floats("0." + parts["fraction"])
    half = parts["half_before"] + parts["half_after"]
    hour = np.where(half == "", hour, hour % 12 + 12 * half.str.contains(AFTERNOON))
    zone_of_cell, zones = pd.factorize(parts["zone"])
    hours_ahead = np.array([_hours_ahead(zone.upper(), where) for zone in zones])
    return (hour - hours_ahead[zone_of_cell]) * 3600 + minute * 60 + second + fraction


def _floats(text: pd.Series) -> np.ndarray:
    return pa.array(text).cast(pa.float64()).to_numpy()


def _hours_ahead(zone: str, where: str) -> float:
    """`GMT+8` is eight hours ahead of UTC, as people mean it, whatever POSIX says."""
    offset = re.match(OFFSET, zone)
    if offset:
        hours = int(offset["hours"]) + int(offset["minutes"] or 0) / 60
        return -hours if offset["sign"] == "-" else hours
    if zone not in ZONES:
        raise InputError(
            f"{where}: the time zone '{zone}' is unknown or names several. Export an offset such "
            f"as +08:00, or take times as they stand. {ASK_FOR_FORMAT} '%Y-%m-%d %H:%M:%S {zone}'."
        )
    return ZONES[zone]


def _midnights(
    days: list[str], rows_per_day: np.ndarray, schema: Schema, where: str
) -> tuple[np.ndarray, DateOrder | None]:
    """When each day began. Every order is tried, and those that too many rows defy are dropped."""
    option = schema.options.date_order
    if option == DateOrder.YEAR_FIRST:  # Otherwise 09-MAR-26 leads with the day.
        days = [re.sub(r"^(\d\d\W?[a-z])", r"20\1", day) for day in days]
    midnights = pd.DataFrame({order: [_midnight(day, order) for day in days] for order in SHAPES})
    is_date = midnights.notna().any(axis=1)
    misfits_per_day = midnights.isna().mul(rows_per_day * is_date, axis=0)
    misfits = misfits_per_day.sum()

    expected = DateOrder(option) if option else schema.date_order
    if expected and (misfits[expected] == 0 or (option and schema.options_win)):
        return midnights[expected].to_numpy(), expected

    # One row that fits only another order proves nothing, since it may be a slip.
    possible = midnights.loc[:, misfits < max(2, MISFIT_RATIO * misfits.min())]
    if possible.shape[1] == 1:
        return possible.iloc[:, 0].to_numpy(), DateOrder(possible.columns[0])
    if misfits.min() > 1:
        month_first = days[misfits_per_day[DateOrder.DAY_FIRST].idxmax()]
        day_first = days[misfits_per_day[DateOrder.MONTH_FIRST].idxmax()]
        raise InputError(
            f"{where} holds '{month_first}' and '{day_first}'. Export all dates in one order."
        )
    is_ambiguous = possible.nunique(axis=1) > 1
    if is_ambiguous.any():
        raise AmbiguousDates(
            f"{where}: '{days[is_ambiguous.idxmax()]}' can be read as more than one date. Set "
            f"`format.date_order` (--date-order) to {' or '.join(possible)}."
        )
    return possible.max(axis=1).to_numpy(), None  # The orders agree, as on 2026-03-04.


def _midnight(day: str, order: DateOrder) -> float:
    """When the day began, or NaN if it is no date in this order."""
    spaced = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", day)
    parts = re.findall(rf"\d+|{MONTHS}", spaced)
    fields = SHAPES[order].get("".join(map(_shape_letter, parts)))
    if fields is None:
        return np.nan
    try:
        date = datetime.strptime(" ".join(parts), " ".join(f"%{field}" for field in fields))
    except ValueError:
        return np.nan
    return date.replace(tzinfo=UTC).timestamp()


def _shape_letter(part: str) -> str:
    if part.isalpha():
        return "b"
    return "Y" if len(part) == 4 else "n"

"""Turn cells into seconds, without ever guessing which number is the month."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.errors import InputError
from fabnb.read import numbers
from fabnb.read.values import Column, as_text, blanked, fits, spread
from fabnb.study.schema import Schema

# Seconds, NaN for a cell that is no time, and the `clock` and `date_order` that the cells show.
Times: TypeAlias = tuple[np.ndarray, dict[str, str]]

RESPELLINGS = (
    (r"^(\d{8}|\d{4}-\d\d-\d\d)[ t_-]?(\d\d)-?(\d\d)(?:-?(\d\d)(\d*))?\b", r"\1 \2:\3:\4.\5"),
    (r"^(\w{3} \w{3} +\d+) (\d\d:.*) (\d{4})$", r"\1 \3 \2"),  # Unix puts the year last.
)
STAMP = (
    r"^(?P<day>[^:]*?\d[日일.]?)(?:[ t_:,-]*?(?:[ t_:-]|(?P<before>[上下]午|午[前後]|오[전후]) ?)"
    r"(?P<hour>[01]?\d|2[0-4])[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d)?\.??)?"
    r"(?:[.,:](?P<fraction>\d+))?\.* ?(?P<after>[ap]m)? ?(?P<zone>[a-z(+-].*)?)?$"
)
MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# By the shape of a date's parts: a year in full (Y), a month's name (b) or a short number (n).
CLEAR_DAYS = {"Ynn": "Ymd", "Ybn": "Ybd", "nbY": "dbY", "bnY": "bdY", "nbn": "dby", "bnn": "bdy"}
ORDERS = {
    "day_first": {"nnY": "dmY", "nnn": "dmy"},
    "month_first": {"nnY": "mdY", "nnn": "mdy"},
    "year_first": {"nnn": "ymd"},
}
# CST, IST and BST each name several zones, so they are refused.
ZONES = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "SGT": 8, "JST": 9, "KST": 9}
ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
MONTH_DAY, HOUR = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-3])"
PACKED = rf"^(19|20)\d\d{MONTH_DAY}({HOUR}[0-5]\d(\d\d(\d{{2,}}|\.\d+)?)?)?$"
UNCLEAR = rf"^((20)?\d\d{MONTH_DAY}|[0-3]?\d[0-3]\d20[0-4]\d)({HOUR}([0-5]\d){{0,2}})?$"
ROUNDED = r"^\d[.,]\d{1,5}E\+(09|1\d)$"
PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
RECENT = (946_684_800, 2_524_608_000)  # The years 2000 to 2049.
SAY_FORMAT = "Give the spelling in `format.time_format` (--time-format), such as"


class AmbiguousDates(InputError):
    """More rows of the same export may settle it."""


def read_times(column: Column, schema: Schema, where: str) -> Times:
    if pa.types.is_timestamp(column.type):
        return _since_1970(column.to_numpy()), {"clock": "dates"}
    if form := schema.given.time_format:
        text = blanked(column).to_pandas()
        dates = pd.to_datetime(text, format=form, utc=True, errors="coerce").dt.tz_localize(None)
        if 2 * dates.count() > (text != "").sum():  # Other columns may be spelt otherwise.
            if re.search("%[dj]", form):
                return _since_1970(dates), {"clock": "dates"}
            return _since_1970(dates) % 86400, {"clock": "elapsed times"}
    if (plain := numbers.plain_numbers(column)) is not None:
        return _from_numbers(plain, column, schema, where)
    with suppress(pa.ArrowInvalid):
        column[:20].cast(pa.timestamp("us"))
        return _since_1970(column.cast(pa.timestamp("us")).to_numpy()), {"clock": "dates"}
    column = blanked(column)
    some = column.filter(pc.not_equal(column, ""))[:200]
    if 2 * (fits(some, numbers.DURATION) & fits(some, r":.*[:.,]")).sum() > len(some):
        return numbers.readings(column)["seconds"].to_numpy(), {"clock": "elapsed times"}
    if 2 * fits(some, r"^[+-]?\d*[.,]?\d+ ?s?$").sum() >= len(some):
        plain = numbers.read_numbers(column, numbers.decimal_marks([column], schema)[1], "s", where)
        return _from_numbers(plain["value"].to_numpy(), column, schema, where)
    return _from_text(column, schema, where)


def _from_numbers(plain: np.ndarray, column: Column, schema: Schema, where: str) -> Times:
    plain, unit = np.where(np.isfinite(plain), plain, np.nan), schema.given.time_unit or ""
    known = plain[~np.isnan(plain)]
    if not len(known) or (schema.clock == "seconds" and unit != "spreadsheet_days"):
        return plain / PER_SECOND.get(unit, 1), {}
    digits = as_text(spread(column.filter(~np.isnan(plain)), 200))
    if fits(digits, ROUNDED).mean() > 0.8:
        raise InputError(f"{where}: a spreadsheet rounded times such as {digits[0]}. Export text.")
    if not unit and fits(digits, PACKED).mean() > 0.8:
        return _from_text(as_text(column), schema, where)
    scaled = {name: plain / count for name, count in PER_SECOND.items()}
    scaled["spreadsheet_days"] = np.round((plain - 25569) * 86400, 3)
    recent = {name: (RECENT[0] <= s) & (s < RECENT[1]) for name, s in scaled.items()}
    dating = next((name for name in recent if recent[name].sum() > 0.8 * len(known)), None)
    if unit:
        is_dated = unit in (dating, "spreadsheet_days")
        return scaled[unit], {"clock": "dates" if is_dated else "seconds"}
    unclear = dating == "spreadsheet_days" or fits(digits, UNCLEAR).mean() > 0.8
    if (unclear and schema.clock != "dates") if dating else (unclear or np.median(known) > 1e10):
        raise InputError(
            f"{where}: {known[0]:.15g} may be a date or a count of seconds. Set "
            "`format.time_unit` (--time-unit) to spreadsheet_days, seconds or milliseconds. "
            f"Or are these a date's digits? {SAY_FORMAT} %y%m%d%H%M%S."
        )
    if not dating:
        return plain, {"clock": "seconds"}
    return np.where(recent[dating], scaled[dating], np.nan), {"clock": "dates"}


def _from_text(column: Column, schema: Schema, where: str) -> Times:
    encoded = column.combine_chunks().dictionary_encode()
    rows = encoded.indices.to_numpy()
    parts = numbers.parts_of(encoded.dictionary, RESPELLINGS, STAMP)
    hour, minute, second = (_number("0" + parts[name]) for name in ("hour", "minute", "second"))
    half = parts["before"] + parts["after"]
    hour = np.where(half == "", hour, hour % 12 + 12 * half.str.contains("pm|下|後|후"))
    codes, zones = pd.factorize(parts["zone"])
    hour -= np.array([_offset(zone.upper(), where) for zone in zones])[codes]
    time_of_day = hour * 3600 + minute * 60 + second + _number("0." + parts["fraction"])
    codes, days = pd.factorize(parts["day"])
    midnights, shown = _midnights(list(days), np.bincount(codes[rows]), schema, where)
    return (midnights[codes] + time_of_day)[rows], shown | {"clock": "dates"}


def _midnights(days: list[str], cells: np.ndarray, schema: Schema, where: str) -> Times:
    """`cells` counts each day's rows. One row that fits another order proves nothing."""
    if schema.given.date_order == "year_first":  # Otherwise 09-MAR-26 leads with the day.
        days = [re.sub(r"^(\d\d\W?[a-z])", r"20\1", day) for day in days]
    found = pd.DataFrame({order: [_midnight(day, order) for day in days] for order in ORDERS})
    unfit = found.isna().mul(cells * found.notna().any(axis=1), axis=0)
    misfits, order = unfit.sum(), schema.given.date_order or schema.date_order
    if not (order and (misfits[order] == 0 or schema.firm and schema.given.date_order)):
        found = found.loc[:, misfits < max(2, 4 * misfits.min())]
        if found.shape[1] > 1 and misfits.min() > 1:
            clash = " and ".join(f"'{days[unfit[o].idxmax()]}'" for o in list(ORDERS)[:2])
            raise InputError(f"{where} holds {clash}. Export all dates in one order.")
        if (doubtful := found.nunique(axis=1) > 1).any():
            raise AmbiguousDates(
                f"{where}: '{days[doubtful.idxmax()]}' can be read as more than one date. Set "
                f"`format.date_order` (--date-order) to {' or '.join(found)}."
            )
        if found.shape[1] > 1:
            return found.max(axis=1).to_numpy(), {}
        order = found.columns[0]
    return found[order].to_numpy(), {"date_order": str(order)}


def _midnight(day: str, order: str) -> float:
    parts = re.findall(rf"\d+|{MONTHS}", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", day))
    shape = "".join("b" if p.isalpha() else "Y" if len(p) == 4 else "n" for p in parts)
    form = " ".join(f"%{field}" for field in (CLEAR_DAYS | ORDERS[order]).get(shape, "!"))
    with suppress(ValueError):
        return datetime.strptime(" ".join(parts), form).replace(tzinfo=UTC).timestamp()
    return np.nan


def _offset(zone: str, where: str) -> float:
    """Hours ahead of UTC. `GMT+8` is eight ahead, as people mean it, whatever POSIX says."""
    if found := re.match(r"\(?(?:GMT|UTC)? ?([+-])(\d\d?):?(\d\d)?(?![\d.,])", zone):
        return float(found[1] + "1") * (int(found[2]) + int(found[3] or 0) / 60)
    if zone not in ZONES:
        raise InputError(
            f"{where}: the time zone '{zone}' is unknown or names several. Export an offset such "
            f"as +08:00, or take times as they stand. {SAY_FORMAT} '%Y-%m-%d %H:%M:%S {zone}'."
        )
    return ZONES[zone]


def _number(text: pd.Series) -> np.ndarray:
    return pa.array(text).cast(pa.float64()).to_numpy()


def _since_1970(dates: np.ndarray) -> np.ndarray:
    return (np.asarray(dates, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")

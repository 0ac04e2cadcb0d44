"""Turn cells into seconds, without ever guessing which number is the month."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb._io import numbers
from fabnb._io.schema import Schema, possible
from fabnb._io.values import MISSING, Column, as_text, spread
from fabnb.errors import InputError

RESPELLINGS = (
    (r"^(\d{8}|\d{4}-\d\d-\d\d)[ T_-]?(\d\d)-?(\d\d)(?:-?(\d\d)(\d{3})?)?\b", r"\1 \2:\3:\4.\5"),
    (r"^(\w{3} \w{3} +\d+) (\d\d:.*) (\d{4})$", r"\1 \3 \2"),  # Unix puts the year last.
)
STAMP = (
    r"^(?P<day>[^:]*?\d[日일.]?)(?:[ T_:,-]*?(?:[ T_:-]|(?P<before>[上下]午|午[前後]|오[전후]) ?)"
    r"(?P<hour>[01]?\d|2[0-4])[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d)?\.??)?"
    r"(?:[.,:](?P<fraction>\d+))?\.* ?(?P<after>[AP]M)? ?(?P<zone>[A-Z(+-].*)?)?$"
)
MONTHS = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
# By the shape of a date's parts: a year in full (Y), a month's name (b) or a short number (n).
CLEAR_DAYS = {"Ynn": "Ymd", "Ybn": "Ybd", "nbY": "dbY", "bnY": "bdY", "nbn": "dby", "bnn": "bdy"}
ORDERS = {
    "day_first": {"nnY": "dmY", "nnn": "dmy"},
    "month_first": {"nnY": "mdY", "nnn": "mdy"},
    "year_first": {"nnn": "ymd", "nbn": "ybd"},
}
# CST, IST and BST each name several zones, so they are refused.
ZONES = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "SGT": 8, "JST": 9, "KST": 9}
ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
MONTH_DAY, HOUR = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-3])"
PACKED = rf"^(19|20)\d\d{MONTH_DAY}({HOUR}[0-5]\d(\d\d|\d{{5}})?)?$"
UNCLEAR = rf"^(\d\d?|20\d\d|[0-3]?\d[0-3]\d20\d\d){MONTH_DAY}({HOUR}([0-5]\d){{0,2}})?$"
UNCLEAR += rf"|^[0-3]?\d[0-3]\d20[0-4]\d({HOUR}([0-5]\d){{1,2}})?$"
PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
RECENT = (946_684_800, 2_524_608_000)  # The years 2000 to 2049.
SAY_FORMAT = "Give the spelling in `format.time_format` (--time-format), such as"


class AmbiguousDates(InputError):
    """More rows of the same export may settle it."""


def read_times(column: Column, schema: Schema, where: str) -> tuple[np.ndarray, dict[str, str]]:
    """Seconds, NaN for a cell that is no time, and what the cells show of the schema."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        return _since_1970(column), {"clock": "dates"}
    if form := schema.given.time_format:
        text = numbers.blanked(as_text(column), MISSING).to_pandas()
        dates = pd.to_datetime(text, format=form, utc=True, errors="coerce").dt.tz_localize(None)
        if 2 * dates.count() > (text != "").sum():  # Other columns may be spelt otherwise.
            if re.search("%[djs]", form):
                return _since_1970(dates.to_numpy()), {"clock": "dates"}
            return _since_1970(dates.to_numpy()) % 86400, {"clock": "elapsed times"}
    if (plain := numbers.plain_numbers(column)) is not None:
        return _from_numbers(plain, column, schema, where)
    column = as_text(column)
    with suppress(pa.ArrowInvalid):
        column[:20].cast(pa.timestamp("us"))
        return _since_1970(column.cast(pa.timestamp("us")).to_numpy()), {"clock": "dates"}
    column = numbers.blanked(column, MISSING)
    some = numbers.readings(column.filter(pc.not_equal(column, ""))[:200])
    if ((some["number"] != "") & (some["unit"] == "")).mean() > 0.5:
        mark = numbers.decimal_marks([column], schema)[1]
        plain = numbers.read_numbers(numbers.readings(column), mark, "", where)["value"].to_numpy()
        return _from_numbers(plain, column, schema, where)
    if some["seconds"].count() > len(some) / 2:
        text = column.to_pandas()
        whole = text.where(text.str.count(":") == 2, "")  # 03:20 may be hours or minutes.
        return numbers.durations(whole).to_numpy(), {"clock": "elapsed times"}
    return _from_text(column, schema, where)


def _from_numbers(
    plain: np.ndarray, column: Column, schema: Schema, where: str
) -> tuple[np.ndarray, dict[str, str]]:
    plain, unit = np.where(np.isfinite(plain), plain, np.nan), schema.given.time_unit
    known = plain[~np.isnan(plain)]
    if not len(known) or (schema.clock == "seconds" and unit != "spreadsheet_days"):
        return plain / PER_SECOND.get(unit or "", 1), {}
    scaled = {name: plain / count for name, count in PER_SECOND.items()}
    scaled["spreadsheet_days"] = np.round((plain - 25569) * 86400, 3)
    recent = {name: (RECENT[0] <= s) & (s < RECENT[1]) for name, s in scaled.items()}
    if not unit:
        digits = pd.Series([f"{n:.17g}" for n in spread(known, 200)])
        if digits.str.match(PACKED).mean() > 0.8:
            return _from_text(as_text(column), schema, where)
        unit = next((name for name in recent if recent[name].sum() > 0.8 * len(known)), None)
        unclear = digits.str.match(UNCLEAR).mean() > 0.8 or (not unit and np.median(known) > 1e10)
        if (unclear or unit == "spreadsheet_days") and not (unit and schema.clock == "dates"):
            raise InputError(
                f"{where}: {known[0]:.15g} may be a date or a count of seconds. Set "
                "`format.time_unit` (--time-unit) to spreadsheet_days, seconds or milliseconds. "
                f"Or are these a date's digits? {SAY_FORMAT} %y%m%d%H%M%S."
            )
        if not unit:
            return plain, {"clock": "seconds"}
        return np.where(recent[unit], scaled[unit], np.nan), {"clock": "dates"}
    dated = unit == "spreadsheet_days" or recent[unit].sum() > len(known) / 2
    return scaled[unit], {"clock": "dates" if dated else "seconds"}


def _from_text(
    column: pa.ChunkedArray, schema: Schema, where: str
) -> tuple[np.ndarray, dict[str, str]]:
    encoded = column.combine_chunks().dictionary_encode()
    rows, text = encoded.indices.to_numpy(), pc.utf8_normalize(encoded.dictionary, "NFKC")
    text = pc.utf8_upper(text)
    for pattern, replacement in RESPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pa.Table.from_struct_array(pc.extract_regex(text, STAMP)).to_pandas().fillna("")
    hour, minute, second = (_number("0" + parts[name]) for name in ("hour", "minute", "second"))
    half = parts["before"] + parts["after"]
    hour = np.where(half == "", hour, hour % 12 + 12 * half.str.contains("PM|下|後|후"))
    codes, zones = pd.factorize(parts["zone"])
    hour -= np.array([_offset(zone, where) for zone in zones])[codes]
    time_of_day = hour * 3600 + minute * 60 + second + _number("0." + parts["fraction"])
    codes, days = pd.factorize(parts["day"])
    midnights, shown = _midnights(list(days), np.bincount(codes[rows]), schema, where)
    return (midnights[codes] + time_of_day)[rows], shown | {"clock": "dates"}


def _midnights(
    days: list[str], cells: np.ndarray, schema: Schema, where: str
) -> tuple[np.ndarray, dict[str, str]]:
    found = pd.DataFrame({order: [_midnight(day, order) for day in days] for order in ORDERS})
    if schema.given.date_order != "year_first":  # 09-MAR-26 leads with the day unless told.
        named = [bool(re.search(MONTHS, day)) for day in days]
        found.loc[named, "year_first"] = found["day_first"]
    unfit = found.isna().mul(cells * found.notna().any(axis=1), axis=0)
    misfits = unfit.sum().to_dict()
    if not any(misfits.values()) and (found.nunique(axis=1) < 2).all():
        return found["day_first"].to_numpy(), {}
    if order := schema.settle("date_order", misfits):
        return found[order].to_numpy(), {"date_order": order}
    fitting = found[possible(misfits)]
    if min(misfits.values()) > 1 or (doubtful := fitting.nunique(axis=1) > 1).any():
        if min(misfits.values()) > 1:
            clash = " and ".join(f"'{days[unfit[o].idxmax()]}'" for o in list(ORDERS)[:2])
            raise InputError(f"{where} holds {clash}. Export all dates in one order.")
        raise AmbiguousDates(
            f"{where}: '{days[doubtful.idxmax()]}' can be read as more than one date. Set "
            f"`format.date_order` (--date-order) to {' or '.join(fitting)}."
        )
    return fitting.max(axis=1).to_numpy(), {}


def _midnight(day: str, order: str) -> float:
    parts = re.findall(rf"\d+|{MONTHS}", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", day))
    shape = "".join("b" if p.isalpha() else "Y" if len(p) == 4 else "n" for p in parts)
    form = " ".join(f"%{field}" for field in (CLEAR_DAYS | ORDERS[order]).get(shape, "!"))
    try:
        return datetime.strptime(" ".join(parts), form).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan


def _offset(zone: str, where: str) -> float:
    """Hours ahead of UTC. `GMT+8` is eight ahead, as people mean it, whatever POSIX says."""
    if found := re.match(r"\(?(?:GMT|UTC)? ?([+-])(\d\d?):?(\d\d)?\b", zone):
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
    return (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")

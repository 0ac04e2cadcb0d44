"""Turn cells into seconds, without ever guessing which number is the month."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.data.options import Format
from fabnb.data.values import MISSING, Column, marks, plain_numbers, read_numbers
from fabnb.errors import InputError

SHORT_DATE = r"^(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)\b"
ORDERS = {"day_first": r"\3-\2-\1", "month_first": r"\3-\1-\2", "year_first": r"\1-\2-\3"}
COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?$"
RESPELLINGS = (
    (r"^(\d{4}) ?[./年년] ?(\d\d?) ?[./月월] ?(\d\d?)[日일.]? ?", r"\1-\2-\3 "),
    (r"(?:上午|午前|오전) ?(.+)", r"\1 AM"),
    (r"(?:下午|午後|오후) ?(.+)", r"\1 PM"),
    (r"(:\d\d),(\d+)", r"\1.\2"),
)


class AmbiguousDates(InputError):
    """More rows of the same export may settle it."""


class Clock:
    """Reads the time columns of one export, and remembers what they have shown."""

    def __init__(self, given: Format, dated: bool | None = None) -> None:
        self.given = given
        self.dated = dated
        self.order: str | None = None

    def seconds(self, column: Column, where: str) -> np.ndarray:
        seconds, dated = self._read(column, where)
        if not np.isnan(seconds).all():
            if self.dated not in (None, dated):
                kinds = ("plain numbers", "dates")
                raise InputError(
                    f"{where} holds {kinds[dated]}, but the study's other times are "
                    f"{kinds[not dated]}. Export them alike, or set `format.time_unit`."
                )
            self.dated = dated
        return seconds

    def _read(self, column: Column, where: str) -> tuple[np.ndarray, bool]:
        if isinstance(column, np.ndarray) and column.dtype.kind == "M":
            return _since_1970(column), True
        numbers = plain_numbers(column)
        if numbers is not None:
            return self._from_numbers(numbers, where)
        with suppress(pa.ArrowInvalid):
            column[:20].cast(pa.timestamp("us"))  # type: ignore[union-attr]
            return _since_1970(pc.cast(column, pa.timestamp("us")).to_numpy()), True
        encoded = pa.chunked_array(column).combine_chunks().dictionary_encode()
        rows, cells = encoded.indices.to_numpy(), pa.chunked_array([encoded.dictionary])
        text = pc.utf8_normalize(cells, "NFKC").to_pandas().str.strip().str.upper()
        text = text.mask(text.str.lower().isin(MISSING), "")
        if text.str.match(r"^[+-]?\d*[.,]?\d*$").all():
            mark = min(marks(cells), default=self.given.decimal)
            return self._from_numbers(read_numbers(text, mark, where)[rows], where)
        return self._from_text(text, where)[rows], True

    def _from_numbers(self, numbers: np.ndarray, where: str) -> tuple[np.ndarray, bool]:
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        known, unit = numbers[~np.isnan(numbers)], self.given.time_unit
        if unit is None and len(known) and self.dated is not False:
            if known.min() >= 36526 and known.max() < 54789:  # The years 2000 to 2049.
                if not self.dated:
                    raise InputError(
                        f"{where}: is {known[0]} a spreadsheet's date, or seconds? Set "
                        "`format.time_unit` (--time-unit) to spreadsheet_days or seconds."
                    )
                unit = "spreadsheet_days"
            elif known.min() > 19e6 and (known % 1 == 0).all():
                text = pd.Series(numbers).astype("Int64").astype("str").fillna("")
                if (text.str.match(COMPACT_DATE) | (text == "")).all():
                    digits = text.mask(text != "", text.str.ljust(14, "0"))
                    iso = _replace(digits, r"^(\d{8})(\d{6})", r"\1T\2")
                    return self._from_text(iso, where), True
        if unit == "spreadsheet_days":
            return np.round((numbers - 25569) * 86400, 3), True
        return (numbers / 1000 if unit == "milliseconds" else numbers), False

    def _from_text(self, written: pd.Series, where: str) -> np.ndarray:
        text = written
        for pattern, replacement in RESPELLINGS:
            text = _replace(text, pattern, replacement)
        short = text.str.match(SHORT_DATE)
        if short.any():
            order = self._order(text[short], where)
            text = text.mask(short, _reordered(text, order))
        # Without AM and PM, most spellings take the parser's fast route.
        seconds = _parse(_replace(text, r"(\d) ?[AP]M *$", r"\1").str.strip())
        afternoon = seconds % 86400 >= 43200
        seconds += 43200 * (text.str.contains(r"\d ?PM *$").to_numpy() & ~afternoon)
        seconds -= 43200 * (text.str.contains(r"\d ?AM *$").to_numpy() & afternoon)
        unread = written[np.isnan(seconds) & (written != "")]
        if len(unread):
            raise InputError(
                f"{where}: '{unread.iloc[0]}' is not a date. Write times like "
                "2026-03-14 08:30:00, or as seconds."
            )
        return seconds

    def _order(self, text: pd.Series, where: str) -> str:
        days = _replace(text, SHORT_DATE + ".*", r"\1/\2/\3").drop_duplicates()
        readings = {
            order: pd.to_datetime(_reordered(days, order), format="%Y-%m-%d", errors="coerce")
            for order in ORDERS
        }
        possible = [order for order, dates in readings.items() if dates.notna().all()]
        if not possible:
            day, month = (days[readings[order].isna()].iloc[0] for order in list(ORDERS)[:2])
            clash = f"'{day}' cannot be day first and '{month}' cannot be month first"
            raise InputError(
                f"{where}: {f'there is no {day}' if day == month else clash}. "
                "Export all dates in one order, best as 2026-03-14."
            )
        if len(possible) == 1:
            self.order = possible[0]
        for order in (self.order, self.given.date_order):
            if order in possible:
                return str(order)
        differs = readings[possible[0]] != readings[possible[-1]]
        if len(possible) == 3:
            differs |= readings[possible[0]] != readings[possible[1]]
        if not differs.any():
            return possible[0]
        raise AmbiguousDates(
            f"{where}: '{text[differs.idxmax()]}' can be read as more than one date. Set "
            f"`format.date_order` (--date-order) to {' or '.join(possible)}."
        )


def _replace(text: pd.Series, pattern: str, replacement: str) -> pd.Series:
    replaced = pc.replace_substring_regex(pa.array(text), pattern, replacement)
    return replaced.to_pandas().set_axis(text.index)


def _reordered(text: pd.Series, order: str) -> pd.Series:
    return _replace(_replace(text, SHORT_DATE, ORDERS[order]), r"^(\d\d)-", r"20\1-")


def _parse(text: pd.Series) -> np.ndarray:
    """Seconds for dates that lead with the year or name the month; NaN for the rest."""
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    seconds = _since_1970(dates.dt.tz_localize(None).to_numpy())
    # The general parser would fill in a missing year or day, so it sees whole dates only.
    whole = r"^\d{4}-(?:0?[1-9]|1[0-2])-\d|[A-Z]{3}.*\d{4}|^\d\d?[ -][A-Z]{3}[ -]\d\d"
    rest = np.isnan(seconds) & text.str.contains(whole).to_numpy()
    if rest.any():
        dates = pd.to_datetime(
            text[rest], format="mixed", dayfirst=False, utc=True, errors="coerce"
        )
        seconds[rest] = _since_1970(dates.dt.tz_localize(None).to_numpy())
    return seconds


def _since_1970(dates: np.ndarray) -> np.ndarray:
    return (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")

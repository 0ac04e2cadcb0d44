"""Join a time that was exported as two columns, a date and a time of day."""

import re

import pyarrow.compute as pc

from fabnb.read.batch import FileContext, RowBatch
from fabnb.read.cells.text import Column, as_text, matches, sample_evenly
from fabnb.spelling import key

DATE_OR_TIME = [
    *("date", "time", "dt", "tm", "datum", "uhrzeit", "zeit", "heure", "fecha", "hora"),
    *("日期", "日付", "时间", "時間", "時刻", "날짜", "시간"),
]
MIDNIGHT = r"[ T](00:00(:00(\.0+)?)?|12:00:00 AM)$"
DATE = r"^(\d{8}|[^:]*\w[^\w:]+\w+[^\w:]+\d\d?\d?\d?[日일.]?)\s*$"
TIME_OF_DAY = r"^\s*(\D{0,3}\d\d?[:.]\d\d([:.]\d\d([.,:]\d+)?)?\D*(\d\d:\d\d)?|\d{5,6})\s*$"
SAMPLE_CELLS = 99


def with_joined_time(batch: RowBatch, wanted: str, context: FileContext) -> RowBatch:
    """The batch with whole times under the key `wanted`, if two of its columns make them up.

    The user names both, as `Day+Clock`, or one of a pair such as `End Date` and `End Time`.
    """
    pair = [name for name in _halves(wanted, batch) if name in batch]
    if len(pair) != 2:
        return batch
    for date, time in (pair, pair[::-1]):
        dates = pc.replace_substring_regex(as_text(batch[date]), MIDNIGHT, "")
        times = as_text(batch[time])
        if _are_dates_and_times(dates, times):
            context.audit.note(f"'{batch.names[date]}' and '{batch.names[time]}' are read as one.")
            rest = batch.without({date, time} - context.expected)
            return rest.with_column(batch.names.get(wanted, wanted), _joined(dates, times))
    return batch


def _halves(wanted: str, batch: RowBatch) -> list[str]:
    """The keys that the two columns may have."""
    if wanted in batch:
        names = [re.sub("|".join(DATE_OR_TIME), word, wanted) for word in DATE_OR_TIME]
    else:
        names = [key(name) for name in wanted.split("+")]
    return list(dict.fromkeys(names))


def _are_dates_and_times(dates: Column, times: Column) -> bool:
    is_date = matches(sample_evenly(dates, SAMPLE_CELLS), DATE)
    is_time = matches(sample_evenly(times, SAMPLE_CELLS), TIME_OF_DAY)
    return 2 * (is_date & is_time).sum() > len(is_date)


def _joined(dates: Column, times: Column) -> Column:
    # 08:30:00 may be written 083000, and a spreadsheet then makes that 83000.
    times = pc.replace_substring_regex(times, r"^\d{1,6}$", r"00000\0")
    times = pc.replace_substring_regex(times, r"^0*(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")
    return pc.if_else(pc.equal(dates, ""), "", pc.binary_join_element_wise(dates, times, " "))

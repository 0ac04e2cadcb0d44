"""Drop the rows that hold no data: blanks, repeated headers, totals, limits and footers.

Traces have millions of rows, so this goes in two steps. A look at just the first column and the id
picks out suspects, and only those are then judged by all their cells.
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.read.batch import FileContext, RowBatch
from fabnb.read.cells.numbers import plain_numbers, rows_by_first_match
from fabnb.read.cells.text import TEXT, Column, as_text, matches, sample_evenly
from fabnb.read.statistics import ROUNDING, STATISTICS, last_digits
from fabnb.spelling import key
from fabnb.study.schema import FileKind

LIMIT_WORDS = {  # By the option that each would set.
    "lower": r"lsl|(lower|low|lo|min)[ _]?(spec[ _]?limit|spec|limit)|spec[ _]?(low|min)|下限",
    "upper": r"usl|(upper|high|hi|max)[ _]?(spec[ _]?limit|spec|limit)|spec[ _]?(high|max)|上限",
}
STATISTIC_WORDS = (
    r"(.+ )?(sub-?)?(totals?|average|mean|sigma)|sum|avg|median|min(imum)?|max(imum)?|range|count|"
    r"st(an)?d?(ard)?[ ._]*dev(iation)?|st?d|\d?sigma|variance|cv|[cp]pk?|[lu]cl|target|nominal|"
    r"units?|summe|mittelwert|合計|合计|总计|平均值?|最[大小][值値]?|標準偏差|标准差|합계|평균"
)
SUMMARY_WORDS = "|".join([STATISTIC_WORDS, *LIMIT_WORDS.values()])
PROSE = r"(?i)^\s*([#*(=$`\[]|--|end\b|eof\b)|\pL.*[ :].|\d \pL"
WORD_OR_QUANTILE = r"^(\D*\pL\D*|\d\d?%|[PQ]\d\d?)$"
NOTHING = "$."
PADDING = " \t\x1a\ufeff"
SAMPLE_CELLS = 50

LAST_ROWS = 10  # A summary without a title is looked for in these,
FEWEST_ROWS = 3  # below at least so many others,
MOST_COMPARED = 20  # and in so many columns.
# That a real row agrees as well with a statistic. A row that alone lacks an id is suspect already.
CHANCE_OF_A_MISTAKE = 1e-3
CHANCE_WITHOUT_AN_ID = 0.05


def _title_pattern(words: str) -> str:
    """A cell that holds one of these words and little else, such as `Mean (nm):`."""
    return rf"(?i)^[\s\x1a\x{{feff}}]*(?:{words})( value| ?\(.*\))?[\s.:%]*$"


SUMMARY_TITLE = _title_pattern(SUMMARY_WORDS)
BLANK_OR_SUMMARY_TITLE = _title_pattern(f"|{SUMMARY_WORDS}")


class Stray(Enum):
    """Why a row is dropped, in the audit's words. It counts for the first that applies."""

    BLANK = "blank"
    REPEATED_HEADER = "repeated header"
    SUMMARY = "summary or limit row"
    REMARK = "footer or remark"


@dataclass(frozen=True)
class _Suspects:
    """The rows of a batch that may hold no data."""

    cells: dict[str, Column]  # As trimmed text, by the column's key.
    filled: np.ndarray  # How many of each row's cells are not empty.
    titles: Column  # The first of those.

    def __len__(self) -> int:
        return len(self.filled)


def without_stray_rows(batch: RowBatch, context: FileContext) -> RowBatch:
    """The batch's data rows. The audit counts the others."""
    data = context.data
    ids = [key(name) for name in data.id + data.site[:1] if name in batch]
    leading = [*list(batch.columns)[:1], *ids]
    remarks = {
        name: remark_pattern(batch.columns[name])
        for name in leading
        if batch.columns[name].type == TEXT
    }
    untitled = _untitled_summaries(batch, ids) if context.kind is FileKind.TABLE else []
    is_suspect = _starts_oddly(batch, remarks)
    is_suspect[untitled] = True
    if not is_suspect.any():
        return batch

    rows = np.flatnonzero(is_suspect)
    suspects = _suspects(batch.take(rows))
    verdicts = {
        Stray.BLANK: suspects.filled == 0,
        Stray.REPEATED_HEADER: _is_repeated_header(suspects, batch),
        Stray.SUMMARY: _is_titled_summary(suspects, ids) | np.isin(rows, untitled),
        Stray.REMARK: _is_remark(suspects, remarks, _numbered_columns(batch, data)),
    }
    is_data = np.ones(batch.size, bool)
    for stray, found in rows_by_first_match(verdicts).items():
        context.audit.dropped(context.kind, stray.value, len(found))
        is_data[rows[found]] = False
    _offer_stated_limits(suspects, context)
    return batch.take(np.flatnonzero(is_data))


def remark_pattern(column: Column) -> str:
    """What would stand out in this column, in any language: prose among names, words among ids."""
    top = column[: max(1, len(column) // 3)]  # Footers may outnumber the rows.
    usual = sample_evenly(top, SAMPLE_CELLS)
    unusual = [form for form in (PROSE, WORD_OR_QUANTILE) if matches(usual, form).mean() < 0.5]
    return "|".join(unusual) or NOTHING


def _starts_oddly(batch: RowBatch, remarks: dict[str, str]) -> np.ndarray:
    """Rows with a leading cell that is blank, the column's name, a summary's title or a remark."""
    is_odd = np.zeros(batch.size, bool)
    for name, remark in remarks.items():
        title = _title_pattern(f"|\\Q{batch.names[name]}\\E|{SUMMARY_WORDS}")
        is_odd |= matches(batch.columns[name], f"{title}|{remark}")
    return is_odd


def _suspects(rows: RowBatch) -> _Suspects:
    cells = {name: pc.utf8_trim(as_text(column), PADDING) for name, column in rows.columns.items()}
    filled = np.sum([matches(column, ".") for column in cells.values()], axis=0)
    or_null = [pc.if_else(pc.equal(column, ""), None, column) for column in cells.values()]
    return _Suspects(cells, filled, titles=pc.coalesce(*or_null, ""))


def _is_repeated_header(suspects: _Suspects, batch: RowBatch) -> np.ndarray:
    is_name = [
        pc.equal(column, batch.names[name]).to_numpy() for name, column in suspects.cells.items()
    ]
    names = pa.array(list(batch.names.values()), TEXT)
    is_any_name = [pc.is_in(column, names).to_numpy() for column in suspects.cells.values()]
    is_header = 2 * np.sum(is_any_name, axis=0) > suspects.filled
    is_reordered = is_header & (np.sum(is_any_name, axis=0) > np.sum(is_name, axis=0) + 1)
    if is_reordered.any():
        raise InputError(
            f"{batch.file} repeats its header with the columns in another order. Export each "
            "block of rows as a file of its own."
        )
    return 2 * np.sum(is_name, axis=0) > suspects.filled


def _is_titled_summary(suspects: _Suspects, ids: list[str]) -> np.ndarray:
    is_summary = matches(suspects.titles, SUMMARY_TITLE)
    # An operator may be called Max, but then his rows are many, or are whole and have an id.
    titles_seldom_repeat = pc.count_distinct(suspects.titles).as_py() > len(suspects) / 3
    is_summary = is_summary & titles_seldom_repeat
    if ids:
        is_summary &= suspects.filled < len(suspects.cells)
    for name in ids:
        is_summary |= matches(suspects.cells[name], SUMMARY_TITLE)
    return is_summary


def _numbered_columns(batch: RowBatch, data: Data) -> list[str]:
    """Of the lot and the time, the keys of those that hold a digit in most rows."""
    named = [key(name) for name in (data.lot, data.time) if name and name in batch]
    samples = {name: as_text(sample_evenly(batch[name], SAMPLE_CELLS)) for name in named}
    return [name for name, sample in samples.items() if matches(sample, r"\d").mean() > 0.5]


def _is_remark(suspects: _Suspects, remarks: dict[str, str], numbered: list[str]) -> np.ndarray:
    """A row that starts with words, and is nearly empty or lacks the others' lot and time."""
    starts_with_words = np.zeros(len(suspects), bool)
    for name, remark in remarks.items():
        starts_with_words |= matches(suspects.cells[name], remark)
    lacks_lot_and_time = np.full(len(suspects), bool(numbered))
    for name in numbered:
        lacks_lot_and_time &= ~matches(suspects.cells[name], r"\d")
    is_nearly_empty = suspects.filled <= min(2, len(suspects.cells) // 2)
    return starts_with_words & (is_nearly_empty | lacks_lot_and_time)


def _untitled_summaries(batch: RowBatch, ids: list[str]) -> list[int]:
    """Last rows that have no id, and whose numbers are one statistic of the rows above."""
    last_rows = np.arange(max(batch.size - LAST_ROWS, FEWEST_ROWS), batch.size)
    for name in ids:
        has_id = matches(as_text(batch[name].take(last_rows)), r"\S")
        last_rows = last_rows[~has_id]
    if not len(last_rows):
        return []
    table = _numbers_beside(batch, last_rows)
    most_chance = CHANCE_WITHOUT_AN_ID if ids else CHANCE_OF_A_MISTAKE
    summaries: list[int] = []
    for row in last_rows.tolist():
        end_of_data = summaries[0] if summaries else row
        # A unit that has the greatest of every column may simply be there twice.
        is_repeat = (table[:end_of_data] == table[row]).all(axis=1).any()
        if is_repeat and not summaries and not ids:
            continue
        if _chance_as_a_statistic(table[row], table[:end_of_data]) < most_chance:
            summaries.append(row)
    return summaries


def _numbers_beside(batch: RowBatch, rows: np.ndarray) -> np.ndarray:
    """`[row, column]` of the batch's first columns of numbers that are filled in those rows."""
    found = []
    for column in batch.columns.values():
        numbers = plain_numbers(column)
        if numbers is None and batch.dialect.delimiter != ",":
            numbers = plain_numbers(column, ",")
        if numbers is not None and np.isfinite(numbers[rows]).any():
            found.append(np.where(np.isfinite(numbers), numbers, np.nan))
        if len(found) == MOST_COMPARED:
            break
    return np.reshape(found, (len(found), batch.size)).T


def _chance_as_a_statistic(row: np.ndarray, above: np.ndarray) -> float:
    """1, unless the row is one statistic of the rows above to its last digit in every column."""
    is_compared = ~np.isnan(row) & (np.count_nonzero(~np.isnan(above), axis=0) >= FEWEST_ROWS)
    row = row[is_compared]
    above = above[:, is_compared]
    if not len(row):
        return 1
    last_digit = last_digits(row)
    statistics = np.array([summarise(above, axis=0) for summarise in STATISTICS])
    if not (np.abs(statistics - row) <= ROUNDING * last_digit).all(axis=1).any():
        return 1
    return np.prod(last_digit / np.fmax(np.nanstd(above, axis=0), last_digit))


def _offer_stated_limits(suspects: _Suspects, context: FileContext) -> None:
    """Rows such as `LSL` are never used unasked, but the audit gives the option that would."""
    for name, target in context.data.targets.items():
        if target.binary or key(name) not in suspects.cells:
            continue
        cells = suspects.cells[key(name)]
        for side, limit in (("lower", target.lower), ("upper", target.upper)):
            if limit is not None:
                continue
            is_limit_row = matches(suspects.titles, _title_pattern(LIMIT_WORDS[side]))
            for stated in cells.filter(is_limit_row & matches(cells, r"\d")).to_pylist():
                flag = f'--{side} "{name}={stated.replace(",", ".")}"'
                context.audit.note(
                    f"The file states the {side} limit of '{name}'. To use it, add {flag}."
                )

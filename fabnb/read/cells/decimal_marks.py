"""Decide whether numbers are written with decimal points or decimal commas.

Cells vote. `45,2` proves a decimal comma and `45.2` a decimal point, while `1,234` proves neither.
A mark changes only on a clear majority, so that no single cell decides how others are read.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.read.cells.text import Column, sample_evenly
from fabnb.study.schema import Schema

OTHER_MARK = {".": ",", ",": "."}
# For each decimal mark, a number in which the other mark may separate thousands.
NUMBER_WITH = {
    mark: rf"^[+-]?(\d*|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?$"
    for mark, other in OTHER_MARK.items()
}
AROUND_A_NUMBER = r"^[^\d.,]+|\D+$|[\s\xa0]"  # Signs, units and spaces.
VOTERS_PER_COLUMN = 200
MAJORITY = 4  # How many times more cells must prove a mark than prove the other.
STRAY_SHARE = 10  # One cell in so many may prove the other mark, and the usual one still stands.


@dataclass(frozen=True)
class DecimalMarks:
    """Each is "." or ",", or None where the cells leave it in doubt."""

    of_file: str | None
    of_columns: list[str | None]


@dataclass(frozen=True)
class _Votes:
    """Counts of cells, by mark."""

    proving: dict[str, int]  # Cells that are numbers only if this is the decimal mark.
    ambiguous: dict[str, int]  # Cells that hold this mark, and are numbers either way.

    @property
    def total(self) -> int:
        return sum(self.proving.values()) + sum(self.ambiguous.values())


def find_decimal_marks(columns: list[Column], schema: Schema) -> DecimalMarks:
    """The marks of these text columns, which all come from the same rows of one file."""
    file_votes, column_votes = _count_votes(columns)
    option = schema.options.decimal
    usual = option or schema.decimal or "."
    # Unasked, a mark is taken to separate thousands only where other cells show that it does.
    would_guess_thousands = not option and file_votes.ambiguous[OTHER_MARK[usual]] > 0
    of_file = _elect(file_votes, None if would_guess_thousands else usual)
    if not (option and schema.options_win):
        return DecimalMarks(of_file, [_elect(votes, of_file) for votes in column_votes])

    # The option wins, but it multiplies nothing by a thousand in a file that proves it wrong.
    other = OTHER_MARK[option]
    in_doubt = [of_file == other and votes.ambiguous[other] > 1 for votes in column_votes]
    return DecimalMarks(option, [None if doubt else option for doubt in in_doubt])


def _count_votes(columns: list[Column]) -> tuple[_Votes, list[_Votes]]:
    """The votes of the whole file, and of each column. All are matched at once, for speed."""
    samples = [sample_evenly(column, VOTERS_PER_COLUMN) for column in columns]
    cells = pa.chunked_array([chunk for sample in samples for chunk in sample.chunks])
    text = pc.replace_substring_regex(cells, AROUND_A_NUMBER, "").to_pandas()
    fits = {mark: text.str.match(pattern) for mark, pattern in NUMBER_WITH.items()}

    proving = {}
    ambiguous = {}
    shape = (len(columns), len(samples[0]))
    for mark, other in OTHER_MARK.items():
        holds_mark = text.str.contains(mark, regex=False)
        proving[mark] = np.asarray(fits[mark] & ~fits[other]).reshape(shape)
        ambiguous[mark] = np.asarray(fits[mark] & fits[other] & holds_mark).reshape(shape)

    def votes_of(chosen: int | slice) -> _Votes:
        return _Votes(
            proving={mark: int(proving[mark][chosen].sum()) for mark in OTHER_MARK},
            ambiguous={mark: int(ambiguous[mark][chosen].sum()) for mark in OTHER_MARK},
        )

    return votes_of(slice(None)), [votes_of(column) for column in range(len(columns))]


def _elect(votes: _Votes, usual: str | None) -> str | None:
    """A mark that the cells prove, or else the usual one if few cells speak against it."""
    for mark, other in OTHER_MARK.items():
        made_thousands = votes.ambiguous[other]  # If this mark is chosen.
        made_fractions = votes.ambiguous[mark]
        if usual == other:  # It takes more to overturn the usual mark.
            needed = max(2, made_thousands + made_fractions / 4)
        else:
            needed = max(1, made_thousands - 2 * made_fractions)
        if votes.proving[mark] > max(needed, MAJORITY * votes.proving[other]):
            return mark
    if usual and votes.proving[OTHER_MARK[usual]] <= max(1, votes.total / STRAY_SHARE):
        return usual
    return None

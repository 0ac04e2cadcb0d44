"""Find a table's column names among the first lines of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple, Self

import pyarrow as pa

from fabnb.errors import InputError
from fabnb.read.batch import Dialect, FileContext, refuse_too_many_columns
from fabnb.read.cells.text import MISSING, PLAIN_NUMBER
from fabnb.spelling import key

type Row = list[str]

DELIMITERS = "\t;|,"  # Commas come last, since names and numbers may hold them.
TOP_LINES = 100  # The header is looked for in these.
BETWEEN_NAME_AND_VALUE = r"\s*(?:[\t:=]|  )\s*"
SAMPLE_ROWS = 10  # So many rows below the header show what the table looks like.


@dataclass(frozen=True)
class Block:
    """Rows of one file under one header, as each format's reader gives them."""

    path: Path
    table: pa.Table
    above: list[Row] = field(default_factory=list)  # The lines above the header.
    dialect: Dialect = field(default_factory=Dialect)
    sheet: str = ""
    is_named_by_file: bool = False  # As in `RowBatch`.

    def is_like(self, other: Self) -> bool:
        same_columns = self.table.schema.equals(other.table.schema, check_metadata=True)
        named_alike = self.is_named_by_file == other.is_named_by_file
        return same_columns and named_alike and self.dialect == other.dialect


@dataclass(frozen=True)
class Header:
    names: list[str]
    has_second_row: bool  # The next row holds units or more names, and no data.


class _Likelihood(NamedTuple):
    """How much a line looks like the header. An earlier field outweighs all later ones."""

    expected_names: int
    words: int
    words_of_letters_only: int


def find_header(lines: list[str], context: FileContext, path: Path) -> int:
    """The number, from 0, of the line that holds the column names."""
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty. Export it again.")
    refuse_too_many_columns(max(line.count(mark) for line in lines for mark in DELIMITERS), path)
    header_row = context.schema.options.header_row
    if not header_row:
        return _likeliest_header(lines[:TOP_LINES], context)
    if header_row > len(lines) or not lines[header_row - 1].strip():
        raise InputError(f"{path} has nothing on the line that `format.header_row` names.")
    return header_row - 1


def _likeliest_header(lines: list[str], context: FileContext) -> int:
    """The first line that names most of the study's columns, or else has the most words."""
    # The delimiter is not yet known, so lines and names alike are cut at every possible one.
    option = re.escape(context.schema.options.delimiter or "")
    split = re.compile(f'[{DELIMITERS}"{option}]').split
    expected = {piece.strip() for name in context.expected for piece in split(name)} - {""}
    is_wide_table = len(split(lines[-1])) > 2

    best = _Likelihood(-1, 0, 0)
    best_line = 0
    for number, line in enumerate(lines):
        cells = set(map(key, split(line))) - {""}
        names = len(cells & expected)
        words = sum(cell[0].isalpha() for cell in cells)
        data_has_begun = best.expected_names > 1 and not names and words < len(cells) / 2
        if data_has_begun:
            break
        if is_wide_table and len(cells) == 2 and names == 1:
            names = 0  # A detail such as `Wafer,W001`.
        likelihood = _Likelihood(names, words, sum(map(str.isalpha, cells)))
        if likelihood > best:
            best = likelihood
            best_line = number
    return best_line


def read_header(above: list[Row], header: Row, below: list[Row], context: FileContext) -> Header:
    """The names, in which one that stands over several columns is joined to those below it."""
    ids = set(map(key, context.data.id)) - set(map(key, header))
    if _is_second_header(below) and ids.isdisjoint(details_in(below[:1])):
        context.audit.count(context.kind, "rows read", 1)
        context.audit.dropped(context.kind, "units or second header row", 1)
        return Header(_joined_to_row_below(header, below[0]), has_second_row=True)
    return Header(_told_apart(header, above, context.expected), has_second_row=False)


def _told_apart(header: Row, above: list[Row], expected: frozenset[str]) -> list[str]:
    """Names that repeat, such as `Value`, are completed by a row that has words over them."""
    uses = Counter(header)
    repeats = [column for column, name in enumerate(header) if name and uses[name] > 1]
    if not repeats:
        return header
    for row in reversed(above):
        titles = {column: _resized(row, len(header))[column] for column in repeats}
        are_distinct = len(set(titles.values()) - {""} - set(header)) == len(repeats)
        if are_distinct and not expected.isdisjoint(map(key, titles.values())):
            return [titles.get(column, name) for column, name in enumerate(header)]
    for row in reversed(above):
        names = _joined_to_row_above(row, header)
        if not _has_decimals(row, repeats):
            return names if len(set(names)) > len(uses) else header
    return header


def _has_decimals(row: Row, columns: list[int]) -> bool:
    """Whole numbers may number sites or steps, but others are values and name nothing."""
    cells = [row[column] for column in columns if column < len(row)]
    return any(_is_number(cell) and not cell.isdecimal() for cell in cells)


def detail_pieces(row: Row) -> list[str]:
    """The names and values of a line such as `Lot,L1,Wafer,W001` or `# Wafer: W001`."""
    return re.split(BETWEEN_NAME_AND_VALUE, "\t".join(row).lstrip("# \t").rstrip())


def details_in(rows: list[Row]) -> dict[str, str]:
    """Values by the keys of their names. Any piece of a line may name the next."""
    pairs = [pair for row in rows for pair in pairwise(detail_pieces(row))]
    return {key(name): value for name, value in pairs if value}


def detail_pattern(names: Iterable[str]) -> str:
    """For a row's first cell, if the row is a line of details that starts with one of the names."""
    quoted = "|".join(rf"\Q{name}\E" for name in names if name and "\\" not in name)
    return rf"(?i)^[#\s]*(?:{quoted})\s*($|[\t:=]|  )" if quoted else "$."


def detail_names(above: list[Row], names: list[str], context: FileContext) -> list[str]:
    """What the lines of details between a file's blocks may start with."""
    in_no_column = set(map(key, context.data.labels)) - set(map(key, names))
    given_above = in_no_column & details_in(above).keys()
    lacks_id = not in_no_column.isdisjoint(map(key, context.data.id))
    if not given_above and not lacks_id:
        return []
    starts = [key(detail_pieces(row)[0]) for row in above]
    return sorted({*in_no_column, *starts} - {""})


def _joined_to_row_below(header: Row, below: Row) -> list[str]:
    """`RF,` above `Mean,Std` gives `RF Mean` and `RF Std`. A lone name keeps no unit below it."""
    groups = _filled_rightwards(header)
    below = _resized(below, len(header))
    members = Counter(group for group, name in zip(groups, below, strict=True) if name)
    return [
        f"{group} {lower}".strip() if lower and members[group] > 1 else upper
        for group, upper, lower in zip(groups, header, below, strict=True)
    ]


def _joined_to_row_above(above: Row, header: Row) -> list[str]:
    """Only names that repeat take the name that stands over them."""
    groups = _filled_rightwards(_resized(above, len(header)))
    uses = Counter(header)
    return [
        f"{group} {name}".strip() if name and uses[name] > 1 else name
        for group, name in zip(groups, header, strict=True)
    ]


def _resized(row: Row, width: int) -> Row:
    return (row + [""] * width)[:width]


def _filled_rightwards(row: Row) -> Row:
    """A cell that was merged over several columns is exported in the first of them alone."""
    filled = []
    latest = ""
    for cell in row:
        latest = cell or latest
        filled.append(latest)
    return filled


def _is_second_header(rows: list[Row]) -> bool:
    """Whether the first row has words where later rows have numbers, and has no id or date."""
    over_numbers = set()
    over_text = set()
    for top, *below in zip_longest(*rows, fillvalue=""):
        if 2 * sum(map(_is_number, below)) > len(below):
            over_numbers.add(key(top))
        else:
            over_text.add(key(top))
    words = over_numbers - {""}
    if not words or any(map(_is_number, words)):
        return False
    # Words such as `N/A` may be a wafer's missing readings, so then one digit makes an id.
    id_or_date = r"\d" if words <= MISSING else r"\d\d"
    return not re.search(id_or_date, " ".join(over_text))


def _is_number(cell: str) -> bool:
    if cell.replace(".", "", 1).isdecimal():  # As most are, and the rest is ten times slower.
        return True
    bare = key(cell).replace(",", ".").rstrip("%").lstrip("<>")
    return bool(re.match(PLAIN_NUMBER, bare))

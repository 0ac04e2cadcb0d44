"""Read the sheet of a workbook that holds the table, every cell as text."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineWorkbook

from fabnb.errors import InputError
from fabnb.read.batch import FileContext
from fabnb.read.cells.text import TEXT, cell_text
from fabnb.read.files.headers import SAMPLE_ROWS, TOP_LINES, Block, Row, find_header, read_header
from fabnb.spelling import key


def read_workbook(path: Path, context: FileContext, _block_bytes: int) -> Iterator[Block]:
    """A sheet is one block, whatever its size."""
    sheet = _choose_sheet(path, context)
    start = find_header(["\t".join(row) for row in sheet], context, path)
    above = sheet[:start]
    rows = sheet[start + 1 :]
    header = read_header(above, sheet[start], rows[:SAMPLE_ROWS], context)
    if header.has_second_row:
        rows = rows[1:]
    if rows:
        columns = [pa.array(cells, TEXT) for cells in zip(*rows, strict=True)]
        yield Block(path, pa.table(columns, names=header.names), above)


def _choose_sheet(path: Path, context: FileContext) -> list[Row]:
    """The sheet that the options name, or else the one that names most of the study's columns."""
    option = context.schema.options.sheet
    with CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        candidates = [name for name in names if not option or key(name) == key(option)]
        sheets = [_read_sheet(book, name, path) for name in candidates]
    counts = [_count_expected_names(sheet, context.expected) for sheet in sheets]
    best = [sheet for sheet, count in zip(sheets, counts, strict=True) if count == max(counts)]
    if len(best) != 1:
        raise InputError(
            f"{path}: {len(best)} of its sheets {names} could be the table. "
            "Name one with `format.sheet` (--sheet)."
        )
    return best[0]


def _count_expected_names(sheet: list[Row], expected: frozenset[str]) -> int:
    """The most that one of the top rows holds. An empty sheet comes after every other."""
    return max((len(expected & set(map(key, row))) for row in sheet[:TOP_LINES]), default=-1)


def _read_sheet(book: CalamineWorkbook, name: str, path: Path) -> list[Row]:
    """A cell that is merged downwards, such as a lot's name, counts for each of its rows."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
    rows = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows

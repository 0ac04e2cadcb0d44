"""Read the sheet of a workbook that holds the table."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineWorkbook

from fabnb.errors import InputError
from fabnb.read.headers import TOP_LINES, Headers, is_second_header
from fabnb.read.values import TEXT, cell_text
from fabnb.spelling import key


def read_workbook(path: Path, headers: Headers, _block_bytes: int) -> Iterator[pa.Table]:
    wanted = headers.schema.given.sheet
    with CalamineWorkbook.from_path(path) as book:
        listed = book.sheet_names
        sheets = [_cells(book, name, path) for name in listed if key(wanted or name) == key(name)]
    tops = [[set(map(key, row)) for row in sheet[:TOP_LINES]] for sheet in sheets]
    named = [max((len(row & headers.expected) for row in top), default=-1) for top in tops]
    best = [sheet for sheet, count in zip(sheets, named, strict=True) if count == max(named)]
    if len(best) != 1:
        raise InputError(
            f"{path}: {len(best)} of its sheets {listed} could be the table. "
            "Name one with `format.sheet` (--sheet)."
        )
    start = headers.find(["\t".join(row) for row in best[0]], path)
    above, header, rows = best[0][:start], best[0][start], best[0][start + 1 :]
    names = headers.names(above, header, rows[:10])
    if rows := rows[is_second_header(rows[:10]) :]:
        table = pa.table([pa.array(c, TEXT) for c in zip(*rows, strict=True)], names=names)
        yield headers.details(table, above, path)


def _cells(book: CalamineWorkbook, name: str, path: Path) -> list[list[str]]:
    """A sheet's rows. A cell merged downwards, such as a lot's name, counts for each row."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
    rows = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows

"""Read the sheet of a workbook that holds the table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook

from fabnb._io.headers import TOP_LINES, Headers, is_second_header
from fabnb._io.values import cell_text, key
from fabnb.errors import InputError

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def is_workbook(path: Path) -> bool:
    """Many tools give text the ending .xls, so that Excel opens it."""
    if path.suffix.lower() not in WORKBOOKS:
        return False
    with path.open("rb") as file:
        return file.read(2) in (b"PK", b"\xd0\xcf")


def read_workbook(path: Path, headers: Headers) -> Iterator[pa.Table]:
    sheet, row = headers.schema.given.sheet, headers.schema.given.header_row
    with CalamineWorkbook.from_path(path) as book:
        listed = book.sheet_names
        sheets = [_cells(book, name, path) for name in listed if key(sheet or name) == key(name)]
    found: dict[int, list[Any]] = {}  # By how many of the study's columns a sheet names.
    for cells in sheets:
        lines = ["\t".join(map(cell_text, line)) for line in cells[: TOP_LINES + (row or 0)]]
        if "".join(lines[row - 1 : row] if row else lines).strip():
            start = headers.find(lines, path)
            named = headers.expected & set(map(key, lines[start].split("\t")))
            found.setdefault(len(named), []).append((start, cells))
    best = found[max(found)] if found else []
    if len(best) != 1:
        raise InputError(
            f"{path}: {len(best)} of its sheets {listed} could be the table. "
            "Name one with `format.sheet` (--sheet)."
        )
    start, cells = best[0]
    text = [[cell_text(cell) for cell in line] for line in cells]
    above, header, rows = text[:start], text[start], text[start + 1 :]
    names = headers.names(above, header, rows[:10])
    if rows := rows[is_second_header(rows[:10]) :]:
        table = pa.table([pa.array(c, pa.string()) for c in zip(*rows, strict=True)], names=names)
        yield headers.details(table, above, path)


def _cells(book: CalamineWorkbook, name: str, path: Path) -> list[list[Any]]:
    """A sheet's rows. A cell merged downwards, such as a lot's name, counts for each row."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows

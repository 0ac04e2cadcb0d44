"""Read the sheet of a workbook that holds the table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook

from fabnb.data.furniture import Furniture
from fabnb.data.values import cell_text, key
from fabnb.errors import InputError

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def read_workbook(path: Path, furniture: Furniture) -> Iterator[pa.Table]:
    with CalamineWorkbook.from_path(path) as book:
        listed = book.sheet_names
        wanted = [name for name in listed if key(furniture.given.sheet or name) == key(name)]
        sheets = [_cells(book, name, path) for name in wanted]
    found: dict[int, list[Any]] = {}  # By how many of the study's columns a sheet names.
    for cells in sheets:
        lines = ["\t".join(map(cell_text, row)) for row in cells[: furniture.top_lines]]
        row = furniture.given.header_row
        if "".join(lines[row - 1 : row] if row else lines).strip():
            start = furniture.header(lines, path)
            named = furniture.expected & set(map(key, lines[start].split("\t")))
            found.setdefault(len(named), []).append(cells[start:])
    best = found[max(found)] if found else []
    if len(best) != 1:
        raise InputError(
            f"{path}: {len(best)} of its sheets {listed} could be the table. "
            "Name one with `format.sheet` (--sheet)."
        )
    header, *rows = ([cell_text(cell) for cell in row] for row in best[0])
    if rows := rows[furniture.units_rows(rows[:10]) :]:
        yield pa.table([pa.array(c, pa.string()) for c in zip(*rows, strict=True)], names=header)


def _cells(book: CalamineWorkbook, name: str, path: Path) -> list[list[Any]]:
    """A sheet's rows. A cell merged downwards, such as a lot's name, counts for each row."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows

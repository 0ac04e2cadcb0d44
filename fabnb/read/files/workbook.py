"""Read the sheets of a workbook that hold the table, every cell as text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from fabnb.errors import InputError
from fabnb.read.batch import FileContext
from fabnb.read.cells.text import TEXT, cell_text
from fabnb.read.files.details import with_details
from fabnb.read.files.headers import SAMPLE_ROWS, TOP_LINES, Block, Row, find_header, read_header
from fabnb.read.files.number_formats import NumberFormat, Place, read_number_formats
from fabnb.spelling import key
from fabnb.study.audit import Audit


@dataclass(frozen=True)
class _Sheet:
    name: str
    rows: list[Row]
    padded: dict[Place, str]  # Numbers that are shown with further zeros, which an id must keep.


def read_workbook(path: Path, context: FileContext, _block_bytes: int) -> Iterator[Block]:
    """A sheet is one block, whatever its size."""
    option = context.schema.options.sheet
    # Given a path, calamine would trust its ending.
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        names = _named_sheets(book, option, path) if option else book.sheet_names
        sheets = [_read_sheet(book, name, path, context) for name in names]
        hidden = {
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible != SheetVisibleEnum.Visible
        }
    sheets = [sheet for sheet in sheets if any(map(any, sheet.rows))]
    if not sheets:
        raise InputError(f"{path} is empty. Export it again.")
    chosen = sheets
    if not option:
        visible = [sheet for sheet in sheets if sheet.name not in hidden]
        chosen = _sheets_of_the_table(visible or sheets, path, context)
    _note_sheets(chosen, sheets, path, context.audit)
    for sheet in chosen:
        yield _as_block(sheet, path, context)


def _named_sheets(book: CalamineWorkbook, option: str, path: Path) -> list[str]:
    names = book.sheet_names
    found = [
        name for name in names if key(name) == key(option) or fnmatchcase(key(name), key(option))
    ]
    if not found:
        raise InputError(f"{path} has no sheet '{option}' (`format.sheet`). It has {names}.")
    return found


def _sheets_of_the_table(sheets: list[_Sheet], path: Path, context: FileContext) -> list[_Sheet]:
    """The sheet that names most of the study's columns, and those that go on with other units."""
    if len(sheets) == 1:
        return sheets
    counts = [_count_expected_names(sheet, context.expected) for sheet in sheets]
    uncounted = replace(context, audit=Audit())
    blocks = [
        next(with_details([_as_block(sheet, path, uncounted)], uncounted)) for sheet in sheets
    ]
    columns = [set(map(key, block.table.column_names)) - {""} for block in blocks]
    main = columns[counts.index(max(counts))]
    alike = [
        number
        for number, names in enumerate(columns)
        if counts[number] == max(counts) or 2 * len(names & main) > max(len(names), len(main))
    ]
    if len(alike) > 1 and not _hold_different_units([blocks[number] for number in alike], context):
        raise InputError(
            f"{path}: each of the sheets {[sheets[number].name for number in alike]} could be the "
            "table, and their ids do not show that one continues another. Name one with "
            "`format.sheet` (--sheet), or several with a pattern such as '*'."
        )
    return [sheets[number] for number in alike]


def _hold_different_units(blocks: list[Block], context: FileContext) -> bool:
    """Only ids with a digit count, since each sheet may have its own `Average` or `Total`."""
    id_keys = list(map(key, context.data.id))
    seen: set[tuple[str, ...]] = set()
    for block in blocks:
        columns = dict(zip(map(key, block.table.column_names), block.table.columns, strict=True))
        if not id_keys or not columns.keys() >= set(id_keys):
            return False
        rows = zip(*(map(key, columns[name].to_pylist()) for name in id_keys), strict=True)
        ids = {row for row in rows if re.search(r"\d", "".join(row))}
        if ids & seen:
            return False
        seen |= ids
    return bool(seen)


def _note_sheets(chosen: list[_Sheet], sheets: list[_Sheet], path: Path, audit: Audit) -> None:
    names = [sheet.name for sheet in chosen]
    others = [sheet.name for sheet in sheets if sheet.name not in names]
    if len(names) > 1:
        audit.note(f"{path.name}: read the sheets {names}.")
    if others:
        audit.note(f"{path.name}: did not read the sheets {others}. `format.sheet` can name them.")


def _as_block(sheet: _Sheet, path: Path, context: FileContext) -> Block:
    top = sheet.rows[: TOP_LINES + (context.schema.options.header_row or 0)]
    start = find_header(["\t".join(row) for row in top], context, path)
    rows = _with_padded_labels(sheet, start, context)
    above = rows[:start]
    below = rows[start + 1 :]
    header = read_header(above, rows[start], below[:SAMPLE_ROWS], context)
    if header.has_second_row:
        below = below[1:]
    columns = [
        pa.array([row[column] for row in below], TEXT) for column in range(len(header.names))
    ]
    return Block(path, pa.table(columns, names=header.names), above, sheet=sheet.name)


def _with_padded_labels(sheet: _Sheet, start: int, context: FileContext) -> list[Row]:
    """In columns of labels, and where the cell before names one. `start` is the header's row."""
    labels = set(map(key, context.data.labels))
    rows = [list(row) for row in sheet.rows]
    for (row, column), shown in sheet.padded.items():
        names = [rows[start][column], rows[row][column - 1].rstrip(": ")]
        if not labels.isdisjoint(map(key, names)):
            rows[row][column] = shown
    return rows


def _count_expected_names(sheet: _Sheet, expected: frozenset[str]) -> int:
    """The most that one of the top rows holds."""
    return max(len(expected & set(map(key, row))) for row in sheet.rows[:TOP_LINES])


def _read_sheet(book: CalamineWorkbook, name: str, path: Path, context: FileContext) -> _Sheet:
    """A cell that is merged downwards, such as a lot's name, counts for each of its rows."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        merged = []
    cells = sheet.to_python(skip_empty_area=False)
    formats = read_number_formats(path, name) if context.schema.cells_as_shown else {}
    rows, padded = _as_shown(cells, formats)
    for (top, left), (bottom, _) in merged:
        for number, row in enumerate(rows[top + 1 : bottom + 1], top + 1):
            row[left : left + 1] = rows[top][left : left + 1]
            if (top, left) in padded:
                padded[number, left] = padded[top, left]
    return _Sheet(name, rows, padded)


def _as_shown(
    cells: list[list[Any]], formats: dict[Place, NumberFormat]
) -> tuple[list[Row], dict[Place, str]]:
    """The rows with percentages as they are shown, though with every digit; and `_Sheet.padded`."""
    rows = [list(map(cell_text, row)) for row in cells]
    padded = {}
    for (row, column), number_format in formats.items():
        is_filled = row < len(cells) and column < len(cells[row])
        if not is_filled or type(cells[row][column]) not in (int, float):
            continue
        number = cells[row][column]
        if number_format.is_percent:
            rows[row][column] = cell_text(float(f"{100 * number:.15g}")) + "%"
        elif shown := number_format.padded(number):
            padded[row, column] = shown
    return rows, padded

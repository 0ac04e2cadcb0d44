"""Read delimited text, every cell as text. Python looks at the top, and Arrow parses the rest."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, InvalidRow, ParseOptions, ReadOptions, open_csv

from fabnb.errors import InputError
from fabnb.read.batch import Dialect, FileContext
from fabnb.read.cells.text import BLANK, TEXT, matches
from fabnb.read.files.encoding import detect_encoding, is_unicode
from fabnb.read.files.headers import (
    DELIMITERS,
    SAMPLE_ROWS,
    TOP_LINES,
    Block,
    Row,
    detail_names,
    detail_pattern,
    find_header,
    read_header,
)
from fabnb.read.files.stray_rows import BLANK_OR_SUMMARY_TITLE, remark_pattern
from fabnb.read.packed import open_packed
from fabnb.spelling import key

OTHER_FORMATS = {  # What to say of text that is no table, by how it starts.
    r"(?i)\s*<(\?xml|!doctype|html|table)": "HTML or XML text. Save it from Excel as .xlsx",
    r"\s*(FileVersion \d+ \d+ ?;|Record FileRecord\b)": (
        "a KLARF file, which fabnb does not read. Export its defects as a table"
    ),
    r"FAR:A\|": "an ATDF file, which fabnb does not read. Convert it to STDF",
    r'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON text. Export it as CSV, Excel or Parquet",
}
REMEDY = (
    "export it again; otherwise mend the row, or set `format.delimiter` or `format.header_row`."
)


@dataclass(frozen=True)
class _Top:
    """What the first lines show of how a file is laid out."""

    encoding: str
    delimiter: str
    above: list[Row]  # The lines above the header.
    names: list[str]
    details: str  # A pattern for the first cell of a line of details among the rows.
    lines_before_data: int
    has_quoted_cells: bool


def read_delimited(path: Path, context: FileContext, block_bytes: int) -> Iterator[Block]:
    with _open(path) as stream:
        head = stream.read(block_bytes)
    is_whole = len(head) < block_bytes
    encoding = context.schema.options.encoding
    if not encoding:
        sample = head + b"\n" if is_whole else head  # So that its last word counts as whole.
        encoding = detect_encoding(sample, context.schema.encoding, path)
    top = _read_top(head, encoding, context, path)
    if top is None:
        return
    dialect = Dialect(top.delimiter, None if is_unicode(encoding) else encoding)
    with pa.BufferReader(head) if is_whole else _open(path) as stream:
        for table in _parse(stream, top, block_bytes, path):
            yield Block(path, table, top.above, dialect)


def _open(path: Path) -> IO[bytes]:
    # Arrow parses nearly twice as fast from its own kind of file as from Python's.
    return open_packed(path) or pa.OSFile(bytes(path), "rb")


def _read_top(head: bytes, encoding: str, context: FileContext, path: Path) -> _Top | None:
    """None if the file has no rows below its header."""
    options = context.schema.options
    lines = _first_lines(head, encoding, TOP_LINES + (options.header_row or 0))
    _refuse_other_formats(lines, path)
    start = find_header(lines, context, path)
    delimiter = _delimiter(options.delimiter, lines[start:])
    above = [next(csv.reader([line], delimiter=delimiter)) for line in lines[:start]]
    parser = csv.reader(lines[start:], delimiter=delimiter)
    cells = next(parser)
    end = start + parser.line_num  # A quoted name may hold line breaks.
    below = list(islice(parser, SAMPLE_ROWS))
    if not below:
        return None
    header = read_header(above, _widened(cells, below), below, context)
    return _Top(
        encoding=encoding,
        delimiter=delimiter,
        above=above,
        names=header.names,
        details=detail_pattern(detail_names(above, header.names, context)),
        lines_before_data=end + 1 if header.has_second_row else end,
        has_quoted_cells=b'"' in head and head.count(b'"') > "".join(lines[:end]).count('"'),
    )


def _refuse_other_formats(lines: list[str], path: Path) -> None:
    for start, what in OTHER_FORMATS.items():
        if re.match(start, "".join(lines[:3])):
            raise InputError(f"{path} is {what}.")


def _first_lines(head: bytes, encoding: str, count: int) -> list[str]:
    text = io.TextIOWrapper(io.BytesIO(head), encoding, newline="")
    return [line.lstrip("\ufeff") for line in islice(text, count)]


def _delimiter(option: str | None, lines: list[str]) -> str:
    """`lines` begin with the header."""
    if option:
        delimiter = option.replace("\\t", "\t")
        if len(delimiter) != 1 or not delimiter.isascii():
            raise InputError(f"`format.delimiter` must be one character, not '{delimiter}'.")
        return delimiter
    header, *rows = lines[: 1 + SAMPLE_ROWS]
    outside_quotes = re.sub(r'"[^"]*"', "", header.strip())
    marks = [mark for mark in DELIMITERS if mark in outside_quotes]
    # A mark in the header that most rows lack is part of a name.
    in_most_rows = [mark for mark in marks if 2 * sum(mark in row for row in rows) > len(rows)]
    return (in_most_rows or marks or [","])[0]


def _widened(header: Row, rows: list[Row]) -> Row:
    """Some tools end each row, but not the header, with a delimiter or with unused channels."""
    overhangs = [row[len(header) :] for row in rows]
    if any(cells and BLANK.issuperset(map(key, cells)) for cells in overhangs):
        return header + [""] * max(map(len, overhangs))
    return header


def _parse(stream: IO[bytes], top: _Top, block_bytes: int, path: Path) -> Iterator[pa.Table]:
    """The data rows. Those with too many fields, too few or an open quotation are refused."""
    too_long = []

    def set_aside(row: InvalidRow) -> str:
        if row.text.strip(f" \t{top.delimiter}"):
            too_long.append(row.text)
        return "skip"

    reading = ReadOptions(
        use_threads=False,
        block_size=block_bytes,
        skip_rows=top.lines_before_data,
        column_names=top.names,
        encoding=top.encoding,
    )
    parsing = ParseOptions(
        delimiter=top.delimiter,
        newlines_in_values=top.has_quoted_cells,
        invalid_row_handler=set_aside,
        pad_short_rows=True,  # With nulls, whereas an empty cell is empty text.
    )
    converting = ConvertOptions(column_types=dict.fromkeys(top.names, TEXT))
    with open_csv(stream, reading, parsing, converting) as parser:
        for rows in parser:
            if top.has_quoted_cells and len(rows):
                _refuse_open_quotation(rows, top.delimiter, path)
            table = pa.Table.from_batches([rows])
            _refuse_short_rows(table, top, path)
            yield table
    if too_long:
        raise InputError(
            f"{path}: the row '{too_long[0][:60]}' has more fields than the header. If the file "
            f"is damaged, {REMEDY}"
        )


def _refuse_open_quotation(rows: pa.RecordBatch, delimiter: str, path: Path) -> None:
    """A quotation mark that is never closed makes one cell of the rows below it."""
    fields = min(rows.num_columns - 1, 100)  # The pattern engine allows only so many repeats.
    whole_row = f"[\\r\\n]([^{delimiter}]*[{delimiter}]){{{fields}}}"
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        if pc.max(pc.binary_length(column)).as_py() <= rows.num_columns:
            continue  # No cell is long enough to hold a row.
        holding_a_row = column.filter(pc.match_substring_regex(column, whole_row))
        if len(holding_a_row):
            cell = holding_a_row[0].as_py()
            raise InputError(
                f"{path}, column '{name}': the quotation mark before {cell[:30]!r} is not "
                "closed, and takes in the rows below. Remove it."
            )


def _refuse_short_rows(table: pa.Table, top: _Top, path: Path) -> None:
    """Many short rows come from a tool that leaves off empty last cells. A few are damaged."""
    if not table.columns[-1].null_count:
        return
    first_cells = table.column(0).fill_null("")
    ends_early = table.column(min(2, table.num_columns - 1)).is_null().to_numpy()
    is_remark = matches(first_cells, remark_pattern(first_cells)) & ends_early
    is_no_data = matches(first_cells, BLANK_OR_SUMMARY_TITLE) | matches(first_cells, top.details)
    rows = table.filter(~is_remark & ~is_no_data)
    few = max(3, len(rows) / 20)
    for column in rows.columns:
        if 0 < column.null_count < few and matches(column.fill_null(""), ".").mean() > 0.5:
            cells = [cells[0].as_py() for cells in rows.filter(column.is_null()).columns]
            row = top.delimiter.join(filter(None, cells))
            raise InputError(
                f"{path}: the row '{row[:60]}' has fewer fields "
                f"than the others. If the file is cut off, {REMEDY}"
            )

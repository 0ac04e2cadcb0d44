"""Read CSV, Excel, Parquet and data frames as batches of columns."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from fabnb.data.audit import Audit
from fabnb.data.batch import Batch, from_frame, from_tables
from fabnb.data.options import Format
from fabnb.data.text import DELIMITERS, delimiter_of, encoding_of, open_bytes, refuse_swallowed_rows
from fabnb.data.values import MISSING, NUMBER, cell_text, key
from fabnb.errors import InputError

Source: TypeAlias = list[Path] | pd.DataFrame

BATCH_BYTES = 2**25
MOST_COLUMNS = 20_000
TOP_LINES = 100  # The header is looked for in these.
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
TOTALS = {
    "total",
    "totals",
    "grand total",
    "sum",
    "average",
    "mean",
    "summe",
    "合計",
    "合计",
    "平均",
}
DAMAGE = (OSError, EOFError, pa.ArrowException, CalamineError, zipfile.BadZipFile, zlib.error)


def batches(
    source: Source, given: Format, expected: Iterable[str], audit: Audit, kind: str
) -> Iterator[Batch]:
    """The source's rows in order. `expected` column names tell the header from titles."""
    if isinstance(source, pd.DataFrame):
        audit.count(kind, "rows read", len(source))
        yield from_frame(source)
        return
    reader = _Reader(given, frozenset(map(key, expected)), audit, kind)
    # Small files that look alike are converted together, which is many times faster.
    waiting: list[tuple[Path, pa.Table]] = []
    size = 0
    for path in source:
        for table in reader.tables(path):
            if waiting and (size > BATCH_BYTES or not _alike(table, waiting[0][1])):
                yield from_tables(waiting)
                waiting, size = [], 0
            waiting.append((path, table))
            size += table.get_total_buffer_size()
    if not waiting:
        raise InputError(f"{source[0]} has column names but no rows. Export it again.")
    yield from_tables(waiting)


def _alike(one: pa.Table, other: pa.Table) -> bool:
    return one.schema.equals(other.schema, check_metadata=True)


def _cells(book: CalamineWorkbook, name: str, path: Path) -> list[list[Any]]:
    """A sheet's rows. A cell merged downwards, such as a lot's name, counts for each row."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods")
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _is_units_row(rows: list[list[str]]) -> bool:
    """Whether the first row has words where later rows have numbers, and no id or date."""
    if len(rows) < 2 or re.search(r"\d\d", " ".join(rows[0])):
        return False
    above_numbers = [
        key(first)
        for first, *below in zip(*rows, strict=False)
        if 2 * sum(bool(re.match(NUMBER, key(c).replace(",", "."))) for c in below) > len(below)
    ]
    numeric = any(re.match(NUMBER, cell.replace(",", ".")) for cell in above_numbers)
    return not numeric and any(cell not in MISSING for cell in above_numbers)


@dataclass
class _Reader:
    given: Format
    expected: frozenset[str]
    audit: Audit
    kind: str

    def tables(self, path: Path) -> Iterator[pa.Table]:
        suffix = path.suffix.lower()
        read = self._excel if suffix in WORKBOOKS else self._csv
        try:
            for table in (self._parquet if suffix in (".parquet", ".pq") else read)(path):
                if table.num_columns > MOST_COLUMNS:
                    raise InputError(f"{path} has over {MOST_COLUMNS:,} columns. Export fewer.")
                self.audit.count(self.kind, "rows read", len(table))
                if len(table):
                    yield self._without_furniture(table)
        except (*DAMAGE, lzma.LZMAError, csv.Error, UnicodeError, LookupError) as error:
            if isinstance(error, UnicodeError | LookupError) or "UTF8" in str(error):
                raise InputError(
                    f"{path} is not text in the expected encoding ({error}). "
                    "Set `format.encoding` (--encoding), such as cp1252, cp932 or gb18030."
                ) from None
            raise InputError(
                f"{path} cannot be read ({error}). If it is cut off or damaged, export it "
                "again; if another program has it open, close it."
            ) from None

    def _drop(self, what: str, count: int) -> None:
        self.audit.count(self.kind, "rows read", count)
        self.audit.count(self.kind, f"dropped: {what}", count)

    def _without_furniture(self, table: pa.Table) -> pa.Table:
        """Less blank rows, repeated headers and totals, which all show in the first column."""
        first = table.column(0)
        if first.type != pa.string():
            return table
        first = pc.utf8_trim(first.fill_null(""), " \t\ufeff")
        why = np.zeros(len(table), np.int8)
        for row in range(max(len(table) - 3, 0), len(table)):
            if key(first[row].as_py()).rstrip(":") in TOTALS:
                why[row] = 3 * (pc.sum(pc.equal(first, first[row])).as_py() == 1)
        header = table.column_names
        rows = np.flatnonzero(pc.is_in(first, pa.array(["", header[0].strip()])).to_numpy())
        blank, repeated = np.ones(len(rows), bool), np.ones(len(rows), bool)
        for name, column in zip(header, table.columns, strict=True) if len(rows) else ():
            cells = pc.utf8_trim(column.take(rows).cast(pa.string()).fill_null(""), " \t\ufeff")
            blank &= pc.equal(cells, "").to_numpy()
            repeated &= pc.equal(cells, name.strip()).to_numpy()
        why[rows] = np.where(blank, 1, 2 * repeated)
        for code, what in enumerate(("blank", "repeated header", "totals row"), 1):
            self.audit.count(self.kind, f"dropped: {what}", np.count_nonzero(why == code))
        return table.filter(why == 0) if why.any() else table

    def _header(self, lines: list[str], path: Path) -> int:
        """The line that names most of the study's columns, or else has the most words."""
        if not any(line.strip() for line in lines):
            raise InputError(f"{path} is empty. Export it again.")
        if self.given.header_row:
            if not "".join(lines[self.given.header_row - 1 :][:1]).strip():
                raise InputError(f"{path} has nothing on the line that `format.header_row` names.")
            return self.given.header_row - 1
        split = re.compile(f'[{DELIMITERS}"{re.escape(self.given.delimiter or "")}]').split
        wanted = {part.strip() for name in self.expected for part in split(name)} - {""}
        best = (-1, 0, 0)
        for number, line in enumerate(lines[:TOP_LINES]):
            cells = set(map(key, split(line)))
            words = sum(cell[:1].isalpha() for cell in cells)
            if best[0] > 1 and words < len(cells) / 2 and not cells & wanted:
                break  # The data has begun.
            best = max(best, (len(cells & wanted), words, -number))
        return -best[2]

    def _parquet(self, path: Path) -> Iterator[pa.Table]:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level")]
            for part in file.iter_batches(max(BATCH_BYTES // 8 // len(names), 1), columns=names):
                yield pa.Table.from_batches([part])

    def _excel(self, path: Path) -> Iterator[pa.Table]:
        with CalamineWorkbook.from_path(path) as book:
            names = [n for n in book.sheet_names if key(self.given.sheet or n) == key(n)]
            sheets = {name: _cells(book, name, path) for name in names}
            found = []
            for name, cells in sheets.items():
                top = cells[: TOP_LINES + (self.given.header_row or 0)]
                lines = ["\t".join(map(cell_text, row)) for row in top]
                row = self.given.header_row
                if "".join(lines[row - 1 : row] if row else lines).strip():
                    start = self._header(lines, path)
                    named = self.expected & set(map(key, lines[start].split("\t")))
                    found.append((len(named), name, start))
            best = [sheet for sheet in found if sheet[0] == max(found)[0]]
            if len(best) != 1:
                raise InputError(
                    f"{path}: {len(best)} of its sheets {book.sheet_names} could be the table. "
                    "Name one with `format.sheet` (--sheet)."
                )
        _, name, start = best[0]
        header, *rows = ([cell_text(cell) for cell in row] for row in sheets[name][start:])
        self._drop("units row", units := _is_units_row(rows[:10]))
        columns = [pa.array(column, pa.string()) for column in zip(*rows[units:], strict=True)]
        if columns:
            yield pa.table(columns, names=header)

    def _csv(self, path: Path) -> Iterator[pa.Table]:
        with open_bytes(path) as stream:
            head = stream.read(BATCH_BYTES // 4)
        encoding = self.given.encoding or encoding_of(head)
        if not encoding.startswith("utf") and not self.given.encoding:
            self.audit.note(
                f"Text was read as {encoding}. If it looks wrong, set `format.encoding`."
            )
        text = io.TextIOWrapper(io.BytesIO(head), encoding, newline="")
        lines = list(islice(text, TOP_LINES + (self.given.header_row or 0)))
        start = self._header(lines, path)
        delimiter = (self.given.delimiter or delimiter_of(lines[start].strip())).replace(
            "\\t", "\t"
        )
        if len(delimiter) != 1 or not delimiter.isascii():
            raise InputError(f"`format.delimiter` must be one character, not '{delimiter}'.")
        lines[start] = lines[start].lstrip("\ufeff")
        parsed = csv.reader(lines[start:], delimiter=delimiter)
        header = next(parsed)
        skip = start + parsed.line_num
        rows = list(islice(parsed, 10))
        if not rows:
            return
        self._drop("units row", units := _is_units_row(rows))
        # Some tools end the header, or else each row, with one more separator.
        usual = max(rows, key=lambda row: [len(other) for other in rows].count(len(row)))
        if not "".join(header[len(usual) :] + usual[len(header) :]).strip():
            header = (header + [""] * len(usual))[: len(usual)]
        ragged, skipped = [], []
        quoted = head.count(b'"') > "".join(lines[:skip]).count('"') if b'"' in head else False

        def judge(row: Any) -> str:
            cell = key(row.text.split(delimiter)[0]).rstrip(":")
            if not row.text.strip(f" \t\x1a{delimiter}") or cell in TOTALS:
                skipped.append("totals row" if cell in TOTALS else "blank")
            else:
                ragged.append(row)
            return "skip"

        options = {
            "read_options": pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=BATCH_BYTES // 4,
                skip_rows=skip + units,
                column_names=header,
                encoding=encoding,
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=quoted, invalid_row_handler=judge
            ),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(header, pa.string())
            ),
        }
        with open_bytes(path) as stream, pyarrow.csv.open_csv(stream, **options) as parts:
            for part in parts:
                if ragged:
                    break
                if quoted and len(part):
                    refuse_swallowed_rows(part, delimiter, path)
                yield pa.Table.from_batches([part]).replace_schema_metadata({"by": delimiter})
        for what in skipped:
            self._drop(what, 1)
        if ragged:
            row = ragged[0]
            raise InputError(
                f"{path}: the row '{row.text[:60]}' has {row.actual_columns} fields, but the "
                f"header has {row.expected_columns}. If the file is cut off, export it again; "
                "otherwise mend the row, or set `format.delimiter` or `format.header_row`."
            )

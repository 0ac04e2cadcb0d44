"""Read delimited text, every cell as text."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, open_csv

from fabnb.errors import InputError
from fabnb.read.furniture import SUMMARY, WHOLE_CELL, asides
from fabnb.read.headers import DELIMITERS, TOP_LINES, Headers, is_second_header
from fabnb.read.values import fits

ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be"]
ENCODINGS += ["cp1252", "cp932", "gb18030", "big5hkscs", "cp949"]
_detect = lru_cache(partial(chardet.detect_all, ignore_threshold=True, include_encodings=ENCODINGS))
MARGIN = 2  # How many times likelier than the next an encoding must be.
MEND = "export it again; otherwise mend the row, or set `format.delimiter` or `format.header_row`."


def read_text(path: Path, headers: Headers, block_bytes: int) -> Iterator[pa.Table]:
    given = headers.schema.given
    with _open(path) as stream:
        head = stream.read(block_bytes)
    is_whole = len(head) < block_bytes
    encoding = given.encoding or _encoding(head + b"\n" * is_whole, headers.schema.encoding, path)
    text = io.TextIOWrapper(io.BytesIO(head), encoding, newline="")
    lines = [line.lstrip("\ufeff") for line in islice(text, TOP_LINES + (given.header_row or 0))]
    if re.match(r"(?i)\s*<(\?xml|!doctype|html|table)", "".join(lines[:3])):
        raise InputError(f"{path} is HTML or XML text. Open it in Excel and save it as .xlsx.")
    start = headers.find(lines, path)
    delimiter = (given.delimiter or _delimiter(*lines[start:][:11])).replace("\\t", "\t")
    if len(delimiter) != 1 or not delimiter.isascii():
        raise InputError(f"`format.delimiter` must be one character, not '{delimiter}'.")
    above = [next(csv.reader([line], delimiter=delimiter)) for line in lines[:start]]
    parsed = csv.reader(lines[start:], delimiter=delimiter)
    header = next(parsed)
    skip = start + parsed.line_num
    if not (rows := list(islice(parsed, 10))):
        return
    # Some tools end each row with one more separator.
    if any(row[len(header) :] and not "".join(row[len(header) :]).strip() for row in rows):
        header += [""] * (max(map(len, rows)) - len(header))
    names = headers.names(above, header, rows)
    quoted = b'"' in head and head.count(b'"') > "".join(lines[:skip]).count('"')
    too_long = []

    def judge(row: Any) -> str:
        too_long.extend([row.text] if row.text.strip(f" \t{delimiter}") else [])
        return "skip"

    options = (
        ReadOptions(
            use_threads=False,
            block_size=block_bytes,
            skip_rows=skip + is_second_header(rows),
            column_names=names,
            encoding=encoding,
        ),
        ParseOptions(
            delimiter=delimiter,
            newlines_in_values=quoted,
            invalid_row_handler=judge,
            pad_short_rows=True,
        ),
        ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    dialect = {"delimiter": delimiter} | ({} if "utf" in encoding else {"encoding": encoding})
    whole = pa.BufferReader(head) if is_whole else _open(path)
    with whole as stream, open_csv(stream, *options) as parts:
        for part in parts:
            table = pa.Table.from_batches([part]).replace_schema_metadata(dialect)
            if quoted and len(part):
                _refuse_swallowed_rows(part, delimiter, path)
            _refuse_short_rows(table, delimiter, path)
            yield headers.details(table, above, path)
    if too_long:
        raise InputError(
            f"{path}: the row '{too_long[0][:60]}' has more fields than the header. If the file "
            f"is damaged, {MEND}"
        )


def _open(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX", n)]
            if len(members) != 1:
                raise InputError(f"{path} holds {len(members)} files. Unpack it first.")
            return archive.open(members[0])
    openers: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    # Arrow parses nearly twice as fast from its own kind of file as from Python's.
    return openers.get(path.suffix.lower(), pa.OSFile)(bytes(path), "rb")


def _encoding(head: bytes, usual: str | None, path: Path) -> str:
    """Judged by the foreign words alone, since rows of digits would drown them."""
    sample = head[: min(len(head) // 2 * 2, 1024)]
    if not re.search(rb"^\xff\xfe|^\xfe\xff|\0[^\0]\0[^\0]\0[^\0]\0", sample):  # UTF-16
        if re.search(rb"[\x01-\x08\x0e-\x19]", sample):
            raise InputError(f"{path} is a binary file. Export it as text, Excel or Parquet.")
        if head.isascii():
            return "utf-8"
        words = re.findall(rb"[\x80-\xff][^,;\t\r\n]*+(?!\Z)", head)
        sample = b" ".join(islice(dict.fromkeys(words), 500))
    found = _detect(sample)
    near = [guess for guess in found if MARGIN * guess["confidence"] > found[0]["confidence"]]
    names = [(guess["encoding"] or "utf-8").lower() for guess in near or found]
    if len(names) > 1 and usual not in names and not re.search("utf|1252", names[0]):
        readings = " or ".join(f"'{sample[:20].decode(e, 'ignore')}' ({e})" for e in names)
        raise InputError(f"{path} may read {readings}. Set `format.encoding` (--encoding).")
    return usual if usual in names and "utf" not in names[0] else names[0]


def _delimiter(header: str, *rows: str) -> str:
    """A mark in the header that most rows lack is part of a name."""
    between_names = re.sub(r'"[^"]*"', "", header.strip())
    marks = [mark for mark in DELIMITERS if mark in between_names]
    return max(marks, key=lambda m: 2 * sum(m in row for row in rows) > len(rows), default=",")


def _refuse_short_rows(table: pa.Table, delimiter: str, path: Path) -> None:
    """Some tools leave off empty last cells. A few rows alone are cut off, or lack a field."""
    if table.columns[-1].null_count:
        first = table.column(0).fill_null("")
        is_remark = fits(first, asides(first)) & table.columns[:3][-1].is_null().to_numpy()
        rows = table.filter(~is_remark & ~fits(first, WHOLE_CELL.format(f"|{SUMMARY}")))
        few = max(3, len(rows) / 20)
        for column in rows.columns:
            if 0 < column.null_count < few and fits(column.fill_null(""), ".").mean() > 0.5:
                row = [cells[0].as_py() for cells in rows.filter(column.is_null()).columns]
                raise InputError(
                    f"{path}: the row '{delimiter.join(filter(None, row))[:60]}' has fewer fields "
                    f"than the others. If the file is cut off, {MEND}"
                )


def _refuse_swallowed_rows(part: pa.RecordBatch, delimiter: str, path: Path) -> None:
    """A quotation mark that is never closed makes one cell of the rows below it."""
    row = f"[\\r\\n]([^{delimiter}]*[{delimiter}]){{{min(part.num_columns - 1, 100)}}}"
    for name, column in zip(part.schema.names, part.columns, strict=True):
        if pc.max(pc.binary_length(column)).as_py() > part.num_columns:
            for cell in column.filter(pc.match_substring_regex(column, row))[:1].to_pylist():
                raise InputError(
                    f"{path}, column '{name}': the quotation mark before {cell[:30]!r} is not "
                    "closed, and takes in the rows below. Remove it."
                )

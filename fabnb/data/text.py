"""Read delimited text, every cell as text."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fabnb.data.furniture import DELIMITERS, Furniture, is_total
from fabnb.errors import InputError

ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be"]
ENCODINGS += ["cp1252", "cp932", "gb18030", "big5hkscs", "cp949"]


def read_text(path: Path, furniture: Furniture, block_bytes: int) -> Iterator[pa.Table]:
    given = furniture.given
    with _open(path) as stream:
        head = stream.read(block_bytes)
    is_whole = len(head) < block_bytes
    encoding = given.encoding or _encoding(_beyond_ascii(head + b"\n" if is_whole else head))
    if not encoding.startswith("utf") and not given.encoding:
        furniture.audit.note(
            f"Text was read as {encoding}. If it looks wrong, set `format.encoding`."
        )
    text = io.TextIOWrapper(io.BytesIO(head), encoding, newline="")
    lines = list(islice(text, furniture.top_lines))
    start = furniture.header(lines, path)
    lines[start] = lines[start].lstrip("\ufeff")
    delimiter = (given.delimiter or _delimiter(*lines[start:][:11])).replace("\\t", "\t")
    if len(delimiter) != 1 or not delimiter.isascii():
        raise InputError(f"`format.delimiter` must be one character, not '{delimiter}'.")
    parsed = csv.reader(lines[start:], delimiter=delimiter)
    header = next(parsed)
    skip = start + parsed.line_num
    if not (rows := list(islice(parsed, 10))):
        return
    # Some tools end the header, or else each row, with one more separator.
    usual = max(rows, key=lambda row: [len(other) for other in rows].count(len(row)))
    if not "".join(header[len(usual) :] + usual[len(header) :]).strip():
        header = (header + [""] * len(usual))[: len(usual)]
    quoted = b'"' in head and head.count(b'"') > "".join(lines[:skip]).count('"')
    ragged, skipped = [], []

    def judge(row: Any) -> str:
        if is_total(row.text.split(delimiter)[0]):
            skipped.append("totals row")
        elif not row.text.strip(f" \t\x1a{delimiter}"):
            skipped.append("blank")
        else:
            ragged.append(row)
        return "skip"

    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=block_bytes,
            skip_rows=skip + furniture.units_rows(rows),
            column_names=header,
            encoding=encoding,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=quoted, invalid_row_handler=judge
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header, pa.string())),
    )
    whole = pa.BufferReader(head) if is_whole else _open(path)
    with whole as stream, pyarrow.csv.open_csv(stream, *options) as parts:
        for part in parts:
            if ragged:
                break
            if quoted and len(part):
                _refuse_swallowed_rows(part, delimiter, path)
            yield pa.Table.from_batches([part]).replace_schema_metadata({"by": delimiter})
    for what in skipped:
        furniture.drop(what)
    for row in ragged[:1]:
        raise InputError(
            f"{path}: the row '{row.text[:60]}' has {row.actual_columns} fields, but the "
            f"header has {row.expected_columns}. If the file is cut off, export it again; "
            "otherwise mend the row, or set `format.delimiter` or `format.header_row`."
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


def _beyond_ascii(head: bytes) -> bytes:
    """Two-byte letters or foreign words, without the rows of digits that would drown them."""
    if re.search(rb"^\xff\xfe|^\xfe\xff|(?:[^\0]\0){4}", head[:1024]):
        return head[: min(len(head) // 2 * 2, 1024)]
    lines = () if head.isascii() else head.splitlines(keepends=True)
    foreign = b"".join(line for line in lines if not line.isascii())
    words = re.findall(rb"[\x80-\xff][^,;\t\r\n]*+(?!\Z)", foreign)  # The last may be cut off.
    return b" ".join(islice(dict.fromkeys(words), 500))


@lru_cache(maxsize=16)
def _encoding(sample: bytes) -> str:
    return (chardet.detect(sample, include_encodings=ENCODINGS)["encoding"] or "utf-8").lower()


def _delimiter(header: str, *rows: str) -> str:
    """A mark in the header that most rows lack is part of a name."""
    between_names = re.sub(r'"[^"]*"', "", header.strip())
    marks = [mark for mark in DELIMITERS if mark in between_names]
    return max(marks, key=lambda m: 2 * sum(m in row for row in rows) > len(rows), default=",")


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

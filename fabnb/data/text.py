"""Open delimited text: its compression, encoding and separator."""

import bz2
import codecs
import csv
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fabnb.errors import InputError

DELIMITERS = "\t;|,"  # Commas come last, since names and numbers may hold them.
ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "cp1252", "cp932", "gb18030", "big5hkscs", "cp949"]


def open_bytes(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX", n)]
            if len(members) != 1:
                raise InputError(f"{path} holds {len(members)} files. Unpack it first.")
            return archive.open(members[0])
    openers: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    return openers.get(path.suffix.lower(), open)(path, "rb")


def encoding_of(head: bytes) -> str:
    """UTF-8 for text that is valid as such; otherwise what the detector says."""
    wide = head.count(b"\0", 0, 200) > 5
    if not wide and (head.isascii() or "\ufffd" not in codecs.utf_8_decode(head, "replace")[0]):
        return "utf-8"
    import chardet

    # Rows of digits drown the few letters, so the detector sees only the cells that have them.
    cells = (cell for cell in re.split(rb"[,;\t\r\n]", head)[:-1] if not cell.isascii())
    marked = wide or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    sample = head[:4096] if marked else b" ".join(islice(dict.fromkeys(cells), 500))
    return (chardet.detect(sample, include_encodings=ENCODINGS)["encoding"] or "utf-8").lower()


@lru_cache(maxsize=64)
def delimiter_of(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    try:
        return sniffer.sniff(header.replace("'", ""), DELIMITERS).delimiter
    except csv.Error:  # A single column.
        return ","


def refuse_swallowed_rows(part: pa.RecordBatch, delimiter: str, path: Path) -> None:
    """A quotation mark that is never closed makes one cell of the rows below it."""
    row = f"[\\r\\n]([^{delimiter}]*[{delimiter}]){{{min(part.num_columns - 1, 100)}}}"
    for name, column in zip(part.schema.names, part.columns, strict=True):
        if pc.max(pc.binary_length(column)).as_py() > part.num_columns:
            for cell in column.filter(pc.match_substring_regex(column, row))[:1].to_pylist():
                raise InputError(
                    f"{path}, column '{name}': the quotation mark before {cell[:30]!r} is not "
                    "closed, and takes in the rows below. Remove it."
                )

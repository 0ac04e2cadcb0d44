"""Read any kind of export, or a data frame, as batches of columns."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError

from fabnb.config.options import STDF
from fabnb.errors import InputError, NoRows
from fabnb.read.batch import Batch, from_frame, from_table
from fabnb.read.dies import read_dies
from fabnb.read.furniture import cleared
from fabnb.read.headers import Headers
from fabnb.read.text import read_text
from fabnb.read.workbook import read_workbook

Source: TypeAlias = list[Path] | pd.DataFrame

BATCH_BYTES = 2**25
MOST_COLUMNS = 20_000
DAMAGE = (OSError, EOFError, pa.ArrowException, CalamineError, zipfile.BadZipFile, zlib.error)


def batches(source: Source, headers: Headers) -> Iterator[Batch]:
    """The source's rows in order."""
    found: Iterable[Batch]
    if is_frame := isinstance(source, pd.DataFrame):
        found = [from_frame(source)]
    else:
        tested = [path for path in source if STDF.search(path.name)]
        others = [path for path in source if not STDF.search(path.name)]
        found = _gathered(others, headers) if others else []
        if tested:
            found = [*found, read_dies(tested, headers, not others and not headers.data.traces)]
    for batch in found:
        headers.audit.count(headers.kind, "rows read", batch.size)
        # A frame that is read by a saved schema is being scored, and each row gets its answer.
        is_whole = is_frame and headers.schema.numbers or batch.sites is not None
        yield batch if is_whole else cleared(batch, headers)


def _gathered(paths: list[Path], headers: Headers) -> Iterator[Batch]:
    """Small files that look alike are converted together, which is many times faster."""
    waiting: list[pa.Table] = []
    size, file, first = 0, "", paths[0]
    for path, table in ((p, table) for p in paths for table in _tables(p, headers)):
        if waiting and (size > BATCH_BYTES or not table.schema.equals(waiting[0].schema, True)):
            yield from_table(file, pa.concat_tables(waiting))
            waiting, size, first = [], 0, path
        file = str(path) if path == first else f"{first} to {path.name}"
        waiting.append(table)
        size += table.get_total_buffer_size()
    if not waiting:
        raise NoRows(f"{paths[0]} has column names but no rows. Export it again.")
    yield from_table(file, pa.concat_tables(waiting))


def _tables(path: Path, headers: Headers) -> Iterator[pa.Table]:
    try:
        with path.open("rb") as file:  # Endings mislead: many tools give text the ending .xls.
            start = b"" if path.suffix.lower() == ".zip" else file.read(4)
        read = read_workbook if start in (b"PK\3\4", b"\xd0\xcf\x11\xe0") else read_text
        read = _read_parquet if start == b"PAR1" else read
        for table in filter(len, read(path, headers, BATCH_BYTES // 4)):
            if table.num_columns > MOST_COLUMNS:
                raise InputError(f"{path} has over {MOST_COLUMNS:,} columns. Export fewer.")
            yield table
    except (*DAMAGE, lzma.LZMAError, csv.Error, UnicodeError, LookupError) as error:
        remedy = "If it is cut off or damaged, export it again; if it is open elsewhere, close it"
        if isinstance(error, UnicodeError | LookupError) or "UTF8" in str(error):
            remedy = "Set `format.encoding` (--encoding), such as cp1252, cp932 or gb18030"
        raise InputError(f"{path} cannot be read ({error}). {remedy}.") from None


def _read_parquet(path: Path, headers: Headers, block_bytes: int) -> Iterator[pa.Table]:
    with pyarrow.parquet.ParquetFile(path) as file:
        names = [n for n in file.schema_arrow.names if not n.startswith("__index_level")]
        for part in file.iter_batches(block_bytes // 2 // len(names) + 1, columns=names):
            yield headers.details(pa.Table.from_batches([part]), [], path)

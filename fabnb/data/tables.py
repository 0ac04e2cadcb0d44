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

from fabnb.data.audit import Audit
from fabnb.data.batch import Batch, from_frame, from_tables
from fabnb.data.furniture import Furniture
from fabnb.data.options import Format
from fabnb.data.text import read_text
from fabnb.data.values import key
from fabnb.data.workbook import WORKBOOKS, read_workbook
from fabnb.errors import InputError

Source: TypeAlias = list[Path] | pd.DataFrame

BATCH_BYTES = 2**25
MOST_COLUMNS = 20_000
DAMAGE = (OSError, EOFError, pa.ArrowException, CalamineError, zipfile.BadZipFile, zlib.error)


def batches(
    source: Source, given: Format, expected: Iterable[str], audit: Audit, kind: str
) -> Iterator[Batch]:
    """The source's rows in order. `expected` column names tell the header from titles."""
    if isinstance(source, pd.DataFrame):
        audit.count(kind, "rows read", len(source))
        yield from_frame(source)
        return
    furniture = Furniture(given, frozenset(map(key, expected)), audit, kind)
    # Small files that look alike are converted together, which is many times faster.
    waiting: list[tuple[Path, pa.Table]] = []
    size = 0
    for path in source:
        for table in _tables(path, furniture):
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


def _tables(path: Path, furniture: Furniture) -> Iterator[pa.Table]:
    if path.suffix.lower() in (".parquet", ".pq"):
        tables = _read_parquet(path)
    elif path.suffix.lower() in WORKBOOKS:
        tables = read_workbook(path, furniture)
    else:
        tables = read_text(path, furniture, BATCH_BYTES // 4)
    try:
        for table in tables:
            if table.num_columns > MOST_COLUMNS:
                raise InputError(f"{path} has over {MOST_COLUMNS:,} columns. Export fewer.")
            furniture.audit.count(furniture.kind, "rows read", len(table))
            if len(table):
                yield furniture.cleared(table)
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


def _read_parquet(path: Path) -> Iterator[pa.Table]:
    with pyarrow.parquet.ParquetFile(path) as file:
        names = [n for n in file.schema_arrow.names if not n.startswith("__index_level")]
        for part in file.iter_batches(max(BATCH_BYTES // 8 // len(names), 1), columns=names):
            yield pa.Table.from_batches([part])

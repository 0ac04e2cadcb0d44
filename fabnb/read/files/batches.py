"""Choose the reader for each file, and gather what it gives into batches."""

import csv
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError

from fabnb.config.options import STDF
from fabnb.errors import InputError, NoRows
from fabnb.files import expand
from fabnb.read.batch import (
    FileContext,
    RowBatch,
    batch_from_frame,
    batch_from_table,
    refuse_too_many_columns,
)
from fabnb.read.files.delimited import read_delimited
from fabnb.read.files.details import with_details
from fabnb.read.files.headers import Block
from fabnb.read.files.stray_rows import without_stray_rows
from fabnb.read.files.workbook import read_workbook
from fabnb.read.packed import UNPACKING_ERRORS
from fabnb.read.stdf import read_stdf_table
from fabnb.study.schema import FileKind

type Source = list[Path] | pd.DataFrame

BATCH_BYTES = 2**25
BLOCKS_PER_BATCH = 4
WORKBOOK_STARTS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
PARQUET_START = b"PAR1"
ENCODING_ERRORS = (UnicodeError, LookupError)
READING_ERRORS = (
    *ENCODING_ERRORS,
    *UNPACKING_ERRORS,
    csv.Error,
    pa.ArrowException,
    CalamineError,
)


def find_source(given: pd.DataFrame | list[str], root: Path) -> Source:
    """The files that a list of paths and globs names. A data frame is its own source."""
    return expand(given, root) if isinstance(given, list) else given


def read_batches(source: Source, context: FileContext) -> Iterator[RowBatch]:
    """The source's data rows in order. Only about one batch is in memory at a time."""
    # Each row of a frame that is being scored gets an answer.
    keeps_all_rows = isinstance(source, pd.DataFrame) and context.is_scoring
    for batch in _all_rows(source, context):
        context.audit.count(context.kind, "rows read", batch.size)
        if keeps_all_rows or batch.dies is not None:
            yield batch
        else:
            yield without_stray_rows(batch, context)


def _all_rows(source: Source, context: FileContext) -> Iterable[RowBatch]:
    if isinstance(source, pd.DataFrame):
        return [batch_from_frame(source)]
    stdf_paths = [path for path in source if STDF.search(path.name)]
    other_paths = [path for path in source if not STDF.search(path.name)]
    if not stdf_paths:
        return _gathered(other_paths, context)
    others = list(_gathered(other_paths, context)) if other_paths else []
    is_alone = not others and not context.data.traces
    return [*others, read_stdf_table(stdf_paths, context, is_alone=is_alone)]


def _gathered(paths: list[Path], context: FileContext) -> Iterator[RowBatch]:
    """Blocks that look alike make one batch, so many small files are as fast as one large one."""
    waiting: list[Block] = []
    waiting_bytes = 0
    for path in paths:
        for block in _blocks(path, context):
            if waiting and (waiting_bytes > BATCH_BYTES or not block.is_like(waiting[0])):
                yield _as_batch(waiting)
                waiting = []
                waiting_bytes = 0
            waiting.append(block)
            waiting_bytes += block.table.get_total_buffer_size()
    if not waiting:
        raise NoRows(f"{paths[0]} has column names but no rows. Export it again.")
    yield _as_batch(waiting)


def _as_batch(blocks: list[Block]) -> RowBatch:
    first = blocks[0].path
    last = blocks[-1].path
    file = str(first) if last == first else f"{first} to {last.name}"
    table = pa.concat_tables([block.table for block in blocks])
    batch = batch_from_table(file, table, blocks[0].dialect)
    return replace(batch, is_named_by_file=blocks[0].is_named_by_file)


def _blocks(path: Path, context: FileContext) -> Iterator[Block]:
    """One file's blocks that have rows. A library's error becomes a message with a remedy."""
    has_rows = False
    try:
        read = _reader_for(path)
        for block in with_details(read(path, context, BATCH_BYTES // BLOCKS_PER_BATCH), context):
            refuse_too_many_columns(block.table.num_columns, path)
            if len(block.table):
                has_rows = True
                yield block
    except READING_ERRORS as error:
        raise InputError(f"{path} cannot be read ({error}). {_remedy(error)}.") from None
    if not has_rows:
        context.empty_files.append(path)
        if context.kind is FileKind.TABLE:
            context.audit.note(f"{path.name} has no rows.")
        else:  # A tool may leave hundreds of these.
            context.audit.count("trace files", "without rows", 1)


def _reader_for(path: Path) -> Callable[[Path, FileContext, int], Iterator[Block]]:
    """The first bytes decide, since endings mislead: many tools give text the ending .xls."""
    with path.open("rb") as file:
        start = file.read(4)
    if path.suffix.lower() == ".zip":  # It starts as a workbook does.
        return read_delimited
    if start in WORKBOOK_STARTS:
        return read_workbook
    return _read_parquet if start == PARQUET_START else read_delimited


def _remedy(error: Exception) -> str:
    # Arrow has no class of error for bad text.
    if isinstance(error, ENCODING_ERRORS) or "UTF8" in str(error):
        return "Set `format.encoding` (--encoding), such as cp1252, cp932 or gb18030"
    return "If it is cut off or damaged, export it again; if it is open elsewhere, close it"


def _read_parquet(path: Path, _context: FileContext, block_bytes: int) -> Iterator[Block]:
    with pyarrow.parquet.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level")]
        refuse_too_many_columns(len(names), path)
        rows_per_block = block_bytes // 2 // len(names) + 1
        for rows in file.iter_batches(rows_per_block, columns=names):
            yield Block(path, pa.Table.from_batches([rows]))

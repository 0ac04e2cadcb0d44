"""Work out a schema: first from the options, and then from the cells of the study's files."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from fabnb.config.options import Data
from fabnb.read.batch import RowBatch
from fabnb.read.cells.dates import AmbiguousDates
from fabnb.read.cells.decimal_marks import NUMBER_WITH, find_decimal_marks
from fabnb.read.cells.numbers import (
    CURRENCIES,
    SECONDS,
    plain_numbers,
    spelt_durations,
    split_readings,
)
from fabnb.read.cells.text import TEXT, Column, matches, sample_evenly, with_blanks, without_empty
from fabnb.read.cells.times import read_times
from fabnb.read.columns import ColumnReader
from fabnb.study.schema import FileKind, Schema

NUMERIC_SHARE = 0.8  # A column with fewer numbers among its cells, and its values, is text.
FEW_NAMES = 8  # So few values, such as 1A and 2A, are names and not numbers with a unit.
UNIT_AFTER_A_SPACE = r"^[+-]?[\d.,]+ (\pL\pL|°)"  # However few the values, 48 mTorr is a number.
SAMPLE_CELLS = 999
SAMPLE_TIMES = 5000
ANY_NUMBER = "|".join(NUMBER_WITH.values())


class _Content(NamedTuple):
    share_of_numbers: float
    unit: str = ""  # The commonest that follows them.


def schema_from_options(data: Data, kind: FileKind) -> Schema:
    """What is known before any file is opened. Traces may inherit the table's options."""
    if kind is FileKind.TABLE:
        return Schema(options=data.format, options_win=True)
    if data.traces and data.traces.format:
        return Schema(options=data.traces.format, options_win=True)
    return Schema(options=data.format.model_copy(update={"header_row": None, "sheet": None}))


def infer_columns(
    batches: list[RowBatch], columns: ColumnReader, schema: Schema, numeric: list[str]
) -> Schema:
    """The schema with each column that it has yet to see, as numbers or as text.

    The columns in `numeric`, such as a measured target, hold numbers whatever their cells say.
    """
    keys = [column_key for batch in batches for column_key in batch.names]
    inferred = [columns.seen[column_key] for column_key in keys if columns.is_inferred(column_key)]
    numbers = {}
    texts = []
    for name in dict.fromkeys([*inferred, *numeric]):
        if name in schema.numbers or name in schema.texts:
            continue
        samples = [sample_evenly(batch[name], SAMPLE_CELLS) for batch in batches if name in batch]
        content = _content(samples, columns.missing)
        if name in numeric or content.share_of_numbers >= NUMERIC_SHARE:
            numbers[name] = content.unit
        else:
            texts.append(name)
    added = {"numbers": schema.numbers | numbers, "texts": schema.texts + texts}
    # It settles a new file that is too short to show its own, so the commonest is the best guide.
    encodings = Counter(batch.dialect.encoding for batch in batches if batch.dialect.encoding)
    return schema.model_copy(update=added).filled_in(
        decimal=schema.decimal or _decimal_mark(batches[0], numbers, schema),
        encoding=max(encodings, key=encodings.__getitem__, default=None),
    )


def _decimal_mark(batch: RowBatch, names: Iterable[str], schema: Schema) -> str | None:
    written = [batch[name] for name in names if name in batch and batch[name].type == TEXT]
    return find_decimal_marks(written, schema).of_file if written else None


def _content(samples: list[Column], missing: frozenset[str]) -> _Content:
    """Judge a column by samples of it from each batch."""
    if all(plain_numbers(sample) is not None for sample in samples):
        return _Content(share_of_numbers=1)
    chunks = [chunk for sample in samples for chunk in with_blanks(sample, missing).chunks]
    cells = sample_evenly(without_empty(pa.chunked_array(chunks)), SAMPLE_CELLS)
    if matches(cells, ANY_NUMBER).sum() >= NUMERIC_SHARE * len(cells):
        return _Content(share_of_numbers=1)

    pieces = spelt_durations(cells).count(axis=1)
    if pieces.max() > 1 and (pieces > 0).mean() >= NUMERIC_SHARE:
        return _Content(share_of_numbers=1, unit=SECONDS)

    readings = split_readings(cells)
    is_distinct = ~cells.to_pandas().duplicated()
    has_number = readings["number"].str.match(ANY_NUMBER) & (readings["number"] != "")
    unit = next(iter(readings["unit"][has_number].mode()), "")
    is_real_unit = is_distinct.sum() > FEW_NAMES or unit in ("%", *CURRENCIES)
    is_real_unit |= matches(cells, UNIT_AFTER_A_SPACE).mean() >= NUMERIC_SHARE
    allowed_units = ["", unit] if is_real_unit else [""]
    is_number = (has_number & readings["unit"].isin(allowed_units)) | readings["seconds"].notna()
    # Status words such as OVER are few among the distinct values, however often they are used.
    return _Content(max(is_number.mean(), is_number[is_distinct].mean()), unit)


def infer_times(batches: Iterable[RowBatch], names: list[str], schema: Schema) -> Schema:
    """The schema with the clock and the date order of the first batch that shows them."""
    for batch in batches:
        for name in names:
            if name in batch:
                schema = _with_times_of(batch, name, schema)
        if schema.clock:
            break
    return schema


def _with_times_of(batch: RowBatch, name: str, schema: Schema) -> Schema:
    try:
        times = read_times(sample_evenly(batch[name], SAMPLE_TIMES), schema, batch.where(name))
    except AmbiguousDates:
        return schema  # Another file or column may settle it. If none does, reading will refuse.
    return schema.filled_in(clock=times.clock, date_order=times.date_order)

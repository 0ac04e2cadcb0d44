"""Work out a schema from the cells of a study's files."""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from fabnb.read import numbers
from fabnb.read.batch import Batch
from fabnb.read.columns import ColumnReader
from fabnb.read.times import AmbiguousDates, read_times
from fabnb.read.values import TEXT, Column, blanked, fits, spread
from fabnb.study.schema import Schema

NUMERIC_SHARE = 0.8  # A column with fewer numbers among its cells, and its values, is text.
FEW_NAMES = 8  # So few values, such as 1A and 2A, are names and not numbers with a unit.
WRITTEN = "|".join(numbers.WRITTEN.values())


def infer_columns(
    batches: list[Batch], columns: ColumnReader, known: Schema, certain: list[str]
) -> Schema:
    """Add the columns that `known` has yet to see. The `certain` ones hold numbers."""
    units, texts, written = dict(known.numbers), list(known.texts), []
    free = [columns.seen[own] for batch in batches for own in batch.names if columns.is_free(own)]
    for name in dict.fromkeys([*free, *certain]):
        if name in units or name in texts:
            continue
        cells = [batch[name] for batch in batches if name in batch]
        unit, share = _unit([spread(column, 999) for column in cells], columns.missing)
        if name in certain or share >= NUMERIC_SHARE:
            units[name] = unit
            written += [name] if name in batches[0] and batches[0][name].type == TEXT else []
        else:
            texts.append(name)
    schema = known.model_copy(update={"numbers": units, "texts": texts})
    if written and not schema.decimal:
        marks = numbers.decimal_marks([batches[0][name] for name in written], schema)
        schema = schema.completed(decimal=marks[0])
    return schema.completed(encoding=max(b.dialect.get("encoding", "") for b in batches) or None)


def _unit(parts: list[Column], missing: frozenset[str]) -> tuple[str, float]:
    """The commonest unit, and the share of numbers. Status words are few, however often used."""
    if all(numbers.plain_numbers(part) is not None for part in parts):
        return "", 1
    cells = pa.chunked_array([chunk for part in parts for chunk in blanked(part, missing).chunks])
    cells = spread(cells.filter(pc.not_equal(cells, "")), 999)
    if fits(cells, WRITTEN).sum() >= NUMERIC_SHARE * len(cells):
        return "", 1
    found, first = numbers.readings(cells), ~cells.to_pandas().duplicated()
    is_number = found["number"].str.match(WRITTEN) & (found["number"] != "")
    unit = next(iter(found["unit"][is_number].mode()), "")
    is_number &= found["unit"].isin(["", unit] if first.sum() > FEW_NAMES or unit == "%" else [""])
    is_number |= found["seconds"].notna()
    return unit, max(is_number.mean(), is_number[first].mean())


def infer_times(batches: Iterable[Batch], names: list[str], schema: Schema) -> Schema:
    """One file or column may settle the date order for another, so reading goes on until then."""
    for batch in batches:
        for name in filter(batch.__contains__, names):
            with suppress(AmbiguousDates):
                shown = read_times(spread(batch[name], 5000), schema, batch.where(name))[1]
                schema = schema.completed(**shown)
        if schema.clock:
            break
    return schema

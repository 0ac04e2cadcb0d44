"""Work out a schema from the cells of a study's files."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabnb._io import numbers
from fabnb._io.batch import Batch
from fabnb._io.columns import Columns
from fabnb._io.schema import Schema
from fabnb._io.times import AmbiguousDates, read_times
from fabnb._io.values import as_text, fits, key, spread

NUMERIC_SHARE = 0.8  # A column with fewer numbers among its cells, and its values, is text.
NAMELESS = re.compile(r"column \d+")


def infer_columns(
    parts: list[Batch], columns: Columns, known: Schema, certain: list[str]
) -> Schema:
    """Add the columns that `known` has yet to see filled. The `certain` ones hold numbers."""
    units, texts, kept = dict(known.numbers), list(known.texts), set(map(key, columns.data.keep))
    met = {name: columns.seen[name] for batch in parts for name in batch.names}
    free = [
        n
        for own, n in met.items()
        if own not in columns.roles and (own in kept or not NAMELESS.fullmatch(own))
    ]
    for name in [*free, *certain]:
        having = [batch for batch in parts if key(name) in batch.columns]
        if name in units or name in texts or not having:
            continue
        plain = [batch.plain(name) for batch in having]
        if all(column is not None for column in plain):
            if name in certain or not all(np.isnan(column).all() for column in plain):
                units[name] = ""
            continue
        cells = [as_text(batch.columns[key(name)]) for batch in having]
        whole = pa.chunked_array([chunk for part in cells for chunk in part.chunks])
        unit, share = _unit(whole, columns.missing)
        if name in certain or share >= NUMERIC_SHARE:
            units[name] = unit
        elif any(columns.coded(batch, name)[1].any() for batch in having):
            texts.append(name)
    schema = known.model_copy(update={"numbers": units, "texts": texts})
    for batch in parts:
        columns.refuse_doubles(batch, frozenset(map(key, free)))
        found = {name: batch.dialect.get(name) for name in ("encoding", "file_name")}
        schema = schema.model_copy(
            update=found | {"encoding": schema.encoding or found["encoding"]}
        )
    return schema


def _unit(column: pa.ChunkedArray, missing: frozenset[str]) -> tuple[str, float]:
    """The commonest unit, and the share of numbers. Status words are few, however often used."""
    if fits(spread(column, 999), r"^[+-]?[\d.,]*\d$").mean() >= NUMERIC_SHARE:
        return "", 1
    column = numbers.blanked(column, missing)
    cells = spread(column.filter(pc.not_equal(column, "")), 999)
    found = numbers.readings(cells).assign(cell=cells.to_pandas())
    units = found["unit"][found["number"] != ""]
    unit = units.mode()[0] if len(units) else ""
    is_number = ((found["number"] != "") & found["unit"].isin(["", unit])) | found[
        "seconds"
    ].notna()
    return unit, max(is_number.mean(), is_number[~found["cell"].duplicated()].mean())


def infer_decimal(batch: Batch, schema: Schema) -> Schema:
    cells = {n: batch.columns[key(n)] for n in schema.numbers if key(n) in batch.columns}
    written = [as_text(c) for name, c in cells.items() if batch.plain(name) is None]
    if schema.decimal or not written:
        return schema
    return schema.model_copy(update={"decimal": numbers.decimal_marks(written, schema)[0]})


def infer_times(parts: Iterable[Batch], names: list[str], schema: Schema, *, whole: bool) -> Schema:
    """One file or column may settle the date order for another, so reading goes on until then."""
    is_open = whole
    for batch in parts:
        for name in [name for name in names if key(name) in batch.columns]:
            try:
                _, shown = read_times(
                    spread(batch.columns[key(name)], 5000), schema, batch.where(name)
                )
            except AmbiguousDates:
                is_open = True
            else:
                schema = schema.model_copy(
                    update={k: getattr(schema, k) or v for k, v in shown.items()}
                )
        if schema.date_order or (schema.clock and not is_open):
            break
    return schema

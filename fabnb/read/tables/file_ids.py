"""Find the id in a site file's name, such as `map_W038`, among those of the other tables."""

import re
from itertools import combinations

import pyarrow as pa

from fabnb.errors import InputError
from fabnb.read.batch import RowBatch
from fabnb.read.cells.text import TEXT, as_label, as_text
from fabnb.read.columns import ColumnReader
from fabnb.spelling import key


def with_known_ids(batches: list[RowBatch], columns: ColumnReader) -> list[RowBatch]:
    """Where no other table lists the units, a file's whole name stays its id."""
    listing = [batch for batch in batches if not batch.is_named_by_file]
    if len(listing) in (0, len(batches)):
        return batches
    for name in columns.data.id:
        known = set(map(key, columns.labels(listing, name)))
        batches = [
            _with_ids(batch, name, known) if batch.is_named_by_file else batch for batch in batches
        ]
    return batches


def _with_ids(batch: RowBatch, name: str, known: set[str]) -> RowBatch:
    if name not in batch:
        return batch
    cells = as_text(batch[name]).to_pylist()
    ids = {cell: _id_in(cell, known, batch.file) for cell in set(cells)}
    return batch.with_column(name, pa.chunked_array([[ids[cell] for cell in cells]], TEXT))


def _id_in(file_name: str, known: set[str], file: str) -> str:
    """The known id that is a run of the name's words, and is inside no other such run."""
    if key(as_label(file_name)) in known:
        return file_name
    edges = [edge for word in re.finditer(r"[^\W_]+", file_name) for edge in word.span()]
    runs = {file_name[start:end] for start, end in combinations(edges, 2)}
    found = {run for run in runs if key(run) in known}
    longest = sorted(run for run in found if not any(run in other for other in found - {run}))
    if len(longest) > 1:
        raise InputError(
            f"{file}: the name '{file_name}' holds the ids {longest}. Say where the id is with "
            "`file_name` (--file-name), such as 'map_{Wafer}_*'."
        )
    return longest[0] if longest else file_name

"""Ids and labels that are in no column: they stand above the rows, or in the file's name.

Metrology tools often write many units to one file, each below a line such as `Wafer,W001`.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fabnb.errors import InputError
from fabnb.read.batch import FileContext
from fabnb.read.cells.text import TEXT, as_text, matches
from fabnb.read.files.headers import (
    Block,
    Row,
    detail_names,
    detail_pattern,
    detail_pieces,
    details_in,
)
from fabnb.spelling import key
from fabnb.study.schema import FileKind

FILE_ENDING = r"(?i)\.\w+(\.(gz|bz2|xz|zip))?$"


def with_details(blocks: Iterable[Block], context: FileContext) -> Iterator[Block]:
    """One file's blocks, with a column for each of the study's labels that only details give."""
    details: dict[str, str] = {}
    sheet = None
    for block in blocks:
        if block.sheet != sheet:
            sheet = block.sheet
            details = details_in(block.above)
        lines = _detail_lines(block, context)
        sections = [details]
        for line in lines.values():
            sections.append(sections[-1] | details_in([line]))
        details = sections[-1]
        labelled = _with_sections(block, list(lines), sections, context)
        yield _with_ids_from_name(labelled, context)


def _detail_lines(block: Block, context: FileContext) -> dict[int, Row]:
    """The lines of details among the block's rows, by their number."""
    table = block.table
    names = detail_names(block.above, table.column_names, context)
    if not names or table.column(0).type != TEXT:
        return {}
    rows = np.flatnonzero(matches(table.column(0).fill_null(""), detail_pattern(names)))
    if not len(rows):
        return {}
    columns = [as_text(column).fill_null("").to_pylist() for column in table.take(rows).columns]
    lines = dict(zip(rows.tolist(), map(list, zip(*columns, strict=True)), strict=True))
    # A data row may start as a title does, but it then has more to it.
    sizes = {key(pieces[0]): len(pieces) for pieces in map(detail_pieces, block.above)}
    labels = set(map(key, context.data.labels))

    def is_detail(line: Row) -> bool:
        pieces = detail_pieces(line)
        return key(pieces[0]) in labels or len(pieces) <= sizes.get(key(pieces[0]), 0)

    return {row: line for row, line in lines.items() if is_detail(line)}


def _with_sections(
    block: Block, starts: list[int], sections: list[dict[str, str]], context: FileContext
) -> Block:
    """Each section has the details that hold from one of the `starts`, the first from the top."""
    table = block.table
    present = set(map(key, table.column_names))
    section_of_row = np.searchsorted(starts, np.arange(len(table)))
    is_data = np.ones(len(table), bool)
    is_data[starts] = False
    for name in context.data.labels:
        if key(name) in present or key(name) not in sections[-1]:
            continue
        values = np.array([section.get(key(name), "") for section in sections])
        if name in context.data.id and (is_data & (values == "")[section_of_row]).any():
            raise InputError(
                f"{block.path} names each '{name}' on a line of its own, but has rows above the "
                "first such line. Put each line above its rows, or export the id as a column."
            )
        table = table.append_column(name, pa.array(values, TEXT).take(section_of_row))
    context.audit.count(context.kind, "rows read", len(starts))
    context.audit.dropped(context.kind, "details above a block of rows", len(starts))
    return replace(block, table=table.filter(is_data) if starts else table)


def _with_ids_from_name(block: Block, context: FileContext) -> Block:
    """For traces and for sites, since one unit's file of those has many rows."""
    data = context.data
    table = block.table
    present = set(map(key, table.column_names))
    absent_ids = [name for name in data.id if key(name) not in present]
    if not absent_ids:
        return block
    is_trace = context.kind is FileKind.TRACES
    template = data.traces.file_name if data.traces and is_trace else data.file_name
    has_sites = any(key(name) in present for name in (*data.site[:1], data.x) if name)
    if not (template or is_trace or has_sites):
        return block

    details = _details_in_name(block.path, template or f"{{{absent_ids[0]}}}")
    what = "The traces have" if is_trace else "A table has"
    context.audit.note(f"{what} no id column, so file names give the ids.")
    for name in data.labels:
        if key(name) in details and key(name) not in present:
            table = table.append_column(name, pa.repeat(details[key(name)], len(table)))
    return replace(block, table=table, is_named_by_file=not template)


def _details_in_name(path: Path, template: str) -> dict[str, str]:
    """By a template such as `etch_{Wafer}_*` or `{Lot}/{Wafer}`."""
    pieces = re.split(r"{(.*?)}", template)
    literals = [re.escape(piece).replace(r"\*", "[^/]*") for piece in pieces[::2]]
    names = pieces[1::2]
    pattern = "([^/]+?)".join(literals)
    match = re.search(f"(?:^|/){pattern}$", re.sub(FILE_ENDING, "", path.as_posix()))
    if not match:
        raise InputError(f"{path} does not fit `file_name` (--file-name), which is '{template}'.")
    return dict(zip(map(key, names), match.groups(), strict=True))

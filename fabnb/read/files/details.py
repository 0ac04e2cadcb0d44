"""Ids and labels that hold for a whole file, and are given above its header or in its name."""

import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from fabnb.errors import InputError
from fabnb.read.batch import FileContext
from fabnb.read.files.headers import Block, Row
from fabnb.spelling import key
from fabnb.study.schema import FileKind

BETWEEN_NAME_AND_VALUE = r"\s*(?:[\t:=]|  )\s*"
FILE_ENDING = r"(?i)\.\w+(\.(gz|bz2|xz|zip))?$"


def with_details(block: Block, context: FileContext) -> Block:
    """The block with a column for each of the study's labels that only such a detail gives."""
    data = context.data
    table = block.table
    present = set(map(key, table.column_names))
    details = _details_above(block.above)
    lacks_id = bool(set(map(key, data.id)) - present - set(details))
    if lacks_id and data.traces and context.kind is FileKind.TRACES:
        template = data.traces.file_name or f"{{{data.id[0]}}}"
        details |= _details_in_name(block.path, template)
        context.audit.note("The traces have no id column, so file names give the ids.")
    for name in data.labels:
        if key(name) in details and key(name) not in present:
            table = table.append_column(name, pa.repeat(details[key(name)], len(table)))
    return replace(block, table=table)


def _details_above(rows: list[Row]) -> dict[str, str]:
    """From lines such as `Lot,L1,Wafer,W001` or `# Wafer: W001`. Any cell may name the next."""
    details: dict[str, str] = {}
    for row in rows:
        cells = re.split(BETWEEN_NAME_AND_VALUE, "\t".join(row).lstrip("# "))
        details |= {key(name): value for name, value in pairwise(cells) if value}
    return details


def _details_in_name(path: Path, template: str) -> dict[str, str]:
    """By a template such as `etch_{Wafer}_*` or `{Lot}/{Wafer}`."""
    pieces = re.split(r"{(.*?)}", template)
    literals = [re.escape(piece).replace(r"\*", "[^/]*") for piece in pieces[::2]]
    names = pieces[1::2]
    pattern = "([^/]+?)".join(literals)
    match = re.search(f"(?:^|/){pattern}$", re.sub(FILE_ENDING, "", path.as_posix()))
    if not match:
        raise InputError(f"{path} does not fit `traces.file_name`.")
    return dict(zip(map(key, names), match.groups(), strict=True))

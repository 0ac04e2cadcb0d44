"""Find a table's column names, and what the lines above them and the file's name add."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, compress, pairwise, zip_longest
from pathlib import Path

import pyarrow as pa

from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.read.values import MISSING, NUMBER
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.schema import Schema

DELIMITERS = "\t;|,"  # Commas come last, since names and numbers may hold them.
TOP_LINES = 100  # The header is looked for in these.


@dataclass(frozen=True)
class Headers:
    data: Data
    schema: Schema
    expected: frozenset[str]  # The keys of the study's columns.
    audit: Audit
    kind: str  # `table` or `traces`, for the audit.

    def find(self, lines: list[str], path: Path) -> int:
        """The line that names most of the study's columns, or else has the most words."""
        given = self.schema.given
        if not any(line.strip() for line in lines):
            raise InputError(f"{path} is empty. Export it again.")
        if given.header_row:
            if not "".join(lines[given.header_row - 1 :][:1]).strip():
                raise InputError(f"{path} has nothing on the line that `format.header_row` names.")
            return given.header_row - 1
        split = re.compile(f'[{DELIMITERS}"{re.escape(given.delimiter or "")}]').split
        wanted = {part.strip() for name in self.expected for part in split(name)} - {""}
        best, is_wide = (-1, 0, 0, 0), len(split(lines[:TOP_LINES][-1])) > 2
        for number, line in enumerate(lines[:TOP_LINES]):
            cells = set(map(key, split(line))) - {""}
            words, named = sum(cell[0].isalpha() for cell in cells), len(cells & wanted)
            if best[0] > 1 and words < len(cells) / 2 and not named:
                break  # The data has begun.
            is_detail = is_wide and (len(cells), named) == (2, 1)  # Such as `Wafer,W001`.
            plain = sum(map(str.isalpha, cells))
            best = max(best, (0 if is_detail else named, words, plain, -number))
        return -best[-1]

    def names(self, above: list[list[str]], header: list[str], rows: list[list[str]]) -> list[str]:
        """A name that stands over several columns is joined to the names below it."""
        leads = is_second_header(rows)
        for what in ("rows read", "dropped: units or second header row"):
            self.audit.count(self.kind, what, leads)
        upper, lower = (header, rows[0]) if leads else (above[-1] if above else [], header)
        upper, lower = ((row + [""] * len(header))[: len(header)] for row in (upper, lower))
        groups: list[str] = list(accumulate(upper, lambda left, own: own or left, initial=""))[1:]
        counts = Counter(compress(groups, lower) if leads else lower)
        names = [
            f"{group} {name}".strip() if name and counts[group if leads else name] > 1 else own
            for own, group, name in zip(header, groups, lower, strict=True)
        ]
        return names if leads or len(set(names)) > len(set(header)) else header

    def details(self, table: pa.Table, above: list[list[str]], path: Path) -> pa.Table:
        """With the ids and labels that only the lines above the header or the file's name give."""
        data, present = self.data, set(map(key, table.column_names))
        lines = [re.split(r"\s*(?:[\t:=]|  )\s*", "\t".join(row).lstrip("# ")) for row in above]
        found = {key(name): value for cells in lines for name, value in pairwise(cells) if value}
        if self.kind == "traces" and data.traces and set(map(key, data.id)) - present - set(found):
            parts = re.split(r"{(.*?)}", data.traces.file_name or f"{{{data.id[0]}}}")
            form = "([^/]+?)".join(re.escape(part).replace(r"\*", "[^/]*") for part in parts[::2])
            stem = re.sub(r"(?i)\.\w+(\.(gz|bz2|xz|zip))?$", "", path.as_posix())
            if not (match := re.search(f"(?:^|/){form}$", stem)):
                raise InputError(f"{path} does not fit `traces.file_name`.")
            found |= dict(zip(map(key, parts[1::2]), match.groups(), strict=True))
            self.audit.note("The traces have no id column, so file names give the ids.")
        for name in data.labels:
            if key(name) in found and key(name) not in present:
                table = table.append_column(name, pa.repeat(found[key(name)], len(table)))
        return table


def is_second_header(rows: list[list[str]]) -> bool:
    """Whether the first row has words where later rows have numbers, and no id or date."""
    tops: dict[bool, set[str]] = {True: set(), False: set()}  # Above numbers, and above text.
    for top, *below in zip_longest(*rows, fillvalue=""):
        tops[2 * sum(map(_is_number, below)) > len(below)].add(key(top))
    words, labels = tops[True] - {""}, " ".join(tops[False])
    is_unit = re.search(r"\d" if words <= MISSING else r"\d\d", labels)
    return bool(words) and not is_unit and not any(map(_is_number, words))


def _is_number(cell: str) -> bool:
    if cell.replace(".", "", 1).isdecimal():  # As most are, and the rest is ten times slower.
        return True
    return bool(re.match(NUMBER, key(cell).replace(",", ".").rstrip("%").lstrip("<>")))

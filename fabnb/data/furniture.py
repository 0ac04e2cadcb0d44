"""Tell a table's rows from what people put around them: titles, units, blanks and totals."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.data.audit import Audit
from fabnb.data.options import Format
from fabnb.data.values import MISSING, NUMBER, key
from fabnb.errors import InputError

DELIMITERS = "\t;|,"  # Commas come last, since names and numbers may hold them.
TOP_LINES = 100  # The header is looked for in these.
TOTALS = {"total", "totals", "grand total", "sum", "average", "mean", "summe"}
TOTALS |= {"合計", "合计", "平均"}


@dataclass
class Furniture:
    given: Format
    expected: frozenset[str]  # The keys of the study's columns.
    audit: Audit
    kind: str  # `table` or `traces`, for the audit.

    @property
    def top_lines(self) -> int:
        return TOP_LINES + (self.given.header_row or 0)

    def header(self, lines: list[str], path: Path) -> int:
        """The line that names most of the study's columns, or else has the most words."""
        if not any(line.strip() for line in lines):
            raise InputError(f"{path} is empty. Export it again.")
        if self.given.header_row:
            if not "".join(lines[self.given.header_row - 1 :][:1]).strip():
                raise InputError(f"{path} has nothing on the line that `format.header_row` names.")
            return self.given.header_row - 1
        split = re.compile(f'[{DELIMITERS}"{re.escape(self.given.delimiter or "")}]').split
        wanted = {part.strip() for name in self.expected for part in split(name)} - {""}
        best = (-1, 0, 0)
        for number, line in enumerate(lines[:TOP_LINES]):
            cells = set(map(key, split(line)))
            words = sum(cell[:1].isalpha() for cell in cells)
            if best[0] > 1 and words < len(cells) / 2 and not cells & wanted:
                break  # The data has begun.
            best = max(best, (len(cells & wanted), words, -number))
        return -best[2]

    def units_rows(self, rows: list[list[str]]) -> int:
        """1 if the first row has words where later rows have numbers, and no id or date."""
        if len(rows) < 2 or re.search(r"\d\d", " ".join(rows[0])):
            return 0
        above_numbers = [
            key(first)
            for first, *below in zip(*rows, strict=False)
            if 2 * sum(map(_is_number, below)) > len(below)
        ]
        if any(map(_is_number, above_numbers)) or MISSING.issuperset(above_numbers):
            return 0
        self.drop("units row")
        return 1

    def drop(self, what: str) -> None:
        """Count a row that never reaches a table."""
        self.audit.count(self.kind, "rows read", 1)
        self.audit.count(self.kind, f"dropped: {what}", 1)

    def cleared(self, table: pa.Table) -> pa.Table:
        """Less blank rows, repeated headers and totals, which all show in the first column."""
        first = table.column(0)
        if first.type != pa.string():
            return table
        first = pc.utf8_trim(first.fill_null(""), " \t\ufeff")
        why = np.zeros(len(table), np.int8)
        for row in range(max(len(table) - 3, 0), len(table)):
            if is_total(first[row].as_py()):
                why[row] = 3 * (pc.sum(pc.equal(first, first[row])).as_py() == 1)
        header = table.column_names
        rows = np.flatnonzero(pc.is_in(first, pa.array(["", header[0].strip()])).to_numpy())
        blank, repeated = np.ones(len(rows), bool), np.ones(len(rows), bool)
        for name, column in zip(header, table.columns, strict=True) if len(rows) else ():
            cells = pc.utf8_trim(column.take(rows).cast(pa.string()).fill_null(""), " \t\ufeff")
            blank &= pc.equal(cells, "").to_numpy()
            repeated &= pc.equal(cells, name.strip()).to_numpy()
        why[rows] = np.where(blank, 1, 2 * repeated)
        for code, what in enumerate(("blank", "repeated header", "totals row"), 1):
            self.audit.count(self.kind, f"dropped: {what}", np.count_nonzero(why == code))
        return table.filter(why == 0) if why.any() else table


def is_total(cell: str) -> bool:
    return key(cell).rstrip(":") in TOTALS


def _is_number(cell: str) -> bool:
    return bool(re.match(NUMBER, key(cell).replace(",", ".")))

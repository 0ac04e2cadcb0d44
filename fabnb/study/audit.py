"""What became of every row and column."""

from collections import Counter
from typing import SupportsInt

import pandas as pd


class Audit:
    """For `table`, `traces` and `units`, the first count is the sum of the others."""

    def __init__(self) -> None:
        self.examples = pd.DataFrame()  # Raw trace samples of a few units,
        self.shown: list[str] = []  # or every sample of the units named here.
        self._notes: dict[str, None] = {}
        self._cells: dict[str, Counter[str]] = {}  # By what became of them, then by column.
        self.odd_cells: dict[tuple[str, str], str] = {}  # An example of each.
        self._counts: dict[str, Counter[str]] = {}
        self._roles: dict[str, tuple[str, str]] = {}

    def count(self, source: str, what: str, count: SupportsInt) -> None:
        if count:
            self._counts.setdefault(source, Counter())[what] += int(count)

    def role(self, column: str, role: str, note: str = "") -> None:
        self._roles[column] = (role, note)

    def note(self, text: str) -> None:
        self._notes[text] = None

    def cells(self, column: str, what: str, count: SupportsInt, example: str = "") -> None:
        if count:
            self._cells.setdefault(what, Counter())[column] += int(count)
            self.odd_cells.setdefault((what, column), example)

    def absorb(self, other: Audit) -> None:
        """Add what another reader noted."""
        self._notes |= other._notes
        self.odd_cells = other.odd_cells | self.odd_cells
        for own, added in ((self._cells, other._cells), (self._counts, other._counts)):
            for what, counts in added.items():
                own.setdefault(what, Counter()).update(counts)

    @property
    def notes(self) -> list[str]:
        notes = list(self._notes)
        for what, counts in self._cells.items():
            most = [
                f"{count:,} in '{name}' (such as '{self.odd_cells[what, name]}')"
                for name, count in counts.most_common(5)
            ]
            more = f", and some in {len(counts) - 5} more columns" if len(counts) > 5 else ""
            notes.append(f"Cells {what}: {', '.join(most)}{more}.".replace(" (such as '')", ""))
        return notes

    @property
    def rows(self) -> pd.DataFrame:
        rows = [(source, *item) for source in self._counts for item in self._ordered(source)]
        return pd.DataFrame(rows, columns=["source", "what", "count"])

    @property
    def columns(self) -> pd.DataFrame:
        rows = [(column, *role) for column, role in self._roles.items()]
        return pd.DataFrame(rows, columns=["column", "role", "note"])

    def _ordered(self, source: str) -> list[tuple[str, int]]:
        """Drops come last and by name, since threads count them in no fixed order."""
        counts = self._counts[source].items()
        return sorted(counts, key=lambda item: item[0] if item[0].startswith("dropped") else "")

    def briefly(self) -> str:
        lines = []
        for source in self._counts:
            counts = "; ".join(f"{count:,} {what}" for what, count in self._ordered(source))
            lines.append(f"{source.capitalize()}: {counts}.")
        return "\n".join([*lines, *self.notes])

    def text(self) -> str:
        lines = []
        for source in self._counts:
            lines += [source, *(f"  {count:>11,}  {what}" for what, count in self._ordered(source))]
        lines.append("columns")
        for (role, note), group in self.columns.groupby(["role", "note"], sort=False):
            names = group["column"].tolist()
            more = f" and {len(names) - 8} more" if len(names) > 8 else ""
            lines.append(f"  {role}: {', '.join(names[:8])}{more}" + (f" ({note})" if note else ""))
        return "\n".join([*lines, *self.notes])

"""What became of every row and column. The audit is for people: no code reads its words."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self, SupportsInt

import pandas as pd

MOST_NAMED_IN_A_NOTE = 5
MOST_NAMED_FOR_A_ROLE = 8


@dataclass
class _Tally:
    """What became of the rows of one source."""

    counted: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)  # By reason.

    def lines(self) -> list[tuple[str, int]]:
        # Drops are sorted, since threads count them in no fixed order.
        drops = [(f"dropped: {reason}", count) for reason, count in sorted(self.dropped.items())]
        return [*self.counted.items(), *drops]


@dataclass
class _OddCells:
    """Cells that were all read in the same unusual way."""

    counts: Counter[str] = field(default_factory=Counter)  # By column.
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, column: str, count: int, example: str) -> None:
        self.counts[column] += count
        self.examples.setdefault(column, example)

    def describe(self) -> str:
        phrases = []
        for column, count in self.counts.most_common(MOST_NAMED_IN_A_NOTE):
            example = f" (such as '{self.examples[column]}')" if self.examples[column] else ""
            phrases.append(f"{count:,} in '{column}'{example}")
        if len(self.counts) > MOST_NAMED_IN_A_NOTE:
            phrases.append(f"and some in {len(self.counts) - MOST_NAMED_IN_A_NOTE} more columns")
        return ", ".join(phrases)


class Audit:
    """What became of every row and column of a study's files.

    Read it before you trust a model: it shows the role that each column was given, every row
    that was dropped and why, and every cell that was read in an unusual way.

    Attributes
    ----------
    rows : pandas.DataFrame
        Counts, as `source`, `what` and `count`. For the sources `table`, `traces` and `units`,
        the first count is the sum of the others.
    columns : pandas.DataFrame
        Each `column` of the files, with its `role` and a `note` on why it was left out.
    notes : list of str
        Sentences on how the files were read, and on anything unusual in them.
    examples : pandas.DataFrame
        Raw trace samples of a few units, as `unit`, `step`, `sensor`, `sample` and `value`.
        It is empty for a study without traces.

    Methods
    -------
    text()
        The whole audit, as `fabnb check` prints it.

    Examples
    --------
    >>> counts = analysis.audit.rows.query("source == 'table'").set_index("what")["count"]
    >>> print(counts["rows read"] == counts["became a unit"] == len(wafers))
    True
    """

    def __init__(self) -> None:
        self.examples = pd.DataFrame()
        self.shown: list[str] = []  # Set before reading, to get all samples of these units.
        self._tallies: dict[str, _Tally] = {}  # By source.
        self._roles: dict[str, tuple[str, str]] = {}
        self._notes: dict[str, None] = {}  # An ordered set.
        self._odd_cells: dict[str, _OddCells] = {}  # By what became of them.

    def count(self, source: str, what: str, count: SupportsInt) -> None:
        if count:
            self._tally(source).counted[what] += int(count)

    def dropped(self, source: str, reason: str, count: SupportsInt) -> None:
        if count:
            self._tally(source).dropped[reason] += int(count)

    def role(self, column: str, role: str, note: str = "") -> None:
        self._roles[column] = (str(role), note)

    def note(self, text: str) -> None:
        """Add a sentence. One that is there already is not repeated."""
        self._notes[text] = None

    def cells(self, column: str, what: str, count: SupportsInt, example: str = "") -> None:
        """Count cells that were read in an unusual way. `what` completes "Cells ..."."""
        if count:
            self._odd_cells.setdefault(what, _OddCells()).add(column, int(count), example)

    def absorb(self, other: Self) -> None:
        """Add the counts and notes of a worker that read other files."""
        self._notes |= other._notes
        for source, tally in other._tallies.items():
            self._tally(source).counted.update(tally.counted)
            self._tally(source).dropped.update(tally.dropped)
        for what, cells in other._odd_cells.items():
            for column, count in cells.counts.items():
                self.cells(column, what, count, cells.examples[column])

    def _tally(self, source: str) -> _Tally:
        return self._tallies.setdefault(str(source), _Tally())

    @property
    def notes(self) -> list[str]:
        on_cells = [f"Cells {what}: {cells.describe()}." for what, cells in self._odd_cells.items()]
        return [*self._notes, *on_cells]

    @property
    def rows(self) -> pd.DataFrame:
        rows = [
            (source, what, count)
            for source, tally in self._tallies.items()
            for what, count in tally.lines()
        ]
        return pd.DataFrame(rows, columns=["source", "what", "count"])

    @property
    def columns(self) -> pd.DataFrame:
        rows = [(column, role, note) for column, (role, note) in self._roles.items()]
        return pd.DataFrame(rows, columns=["column", "role", "note"])

    def briefly(self) -> str:
        """A line of counts for each source, and the notes."""
        lines = []
        for source, tally in self._tallies.items():
            counts = "; ".join(f"{count:,} {what}" for what, count in tally.lines())
            lines.append(f"{source.capitalize()}: {counts}.")
        return "\n".join(lines + self.notes)

    def text(self) -> str:
        """The whole audit, as `fabnb check` prints it.

        Returns
        -------
        str
            The counts, then the columns by role, then the notes.

        Examples
        --------
        >>> "id: Wafer" in analysis.audit.text()
        True
        """
        lines = []
        for source, tally in self._tallies.items():
            lines.append(source)
            lines += [f"  {count:>11,}  {what}" for what, count in tally.lines()]
        lines.append("columns")
        for (role, note), columns in self.columns.groupby(["role", "note"], sort=False):
            lines.append(_role_line(role, note, columns["column"].tolist()))
        return "\n".join(lines + self.notes)


def _role_line(role: str, note: str, names: list[str]) -> str:
    line = f"  {role}: {', '.join(names[:MOST_NAMED_FOR_A_ROLE])}"
    if len(names) > MOST_NAMED_FOR_A_ROLE:
        line += f" and {len(names) - MOST_NAMED_FOR_A_ROLE} more"
    return f"{line} ({note})" if note else line

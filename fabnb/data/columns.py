"""Give each column its role, and read it as that role needs."""

import difflib
import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.data import values
from fabnb.data.audit import Audit
from fabnb.data.batch import Batch
from fabnb.data.options import Data, Format
from fabnb.data.study import Layout
from fabnb.data.values import key
from fabnb.errors import InputError

NUMERIC_SHARE = 0.8  # A column with fewer numbers among its filled cells is text.
LARGEST = float(np.finfo(np.float32).max)


class Columns:
    """What a study's files have shown so far. With a layout, the roles are already settled."""

    def __init__(self, data: Data, audit: Audit, layout: Layout | None = None) -> None:
        self.data, self.audit, self.layout = data, audit, layout
        traces = data.traces
        named: dict[str, list[str | None]] = {
            "ignored": [*data.ignore],
            "grouped by `derive`": [derived.source for derived in data.derive.values()],
            "context": [*data.derive, *data.context, *(layout.context if layout else [])],
            "step": [traces.step] if traces else [],
            "sensor name": [traces.sensor] if traces else [],
            "sensor value": [traces.value] if traces else [],
            "site": [data.site],
            "id": [*data.id],
            "lot": [data.lot],
            "chamber": [*data.chamber],
            "domain": [*data.domain],
            "time": [data.time, traces.time if traces else None],
            "measured at": [data.measured_at],
            "target": [*data.targets],
        }
        self.roles = {key(name): role for role, names in named.items() for name in names if name}
        self.names = {key(name): name for names in named.values() for name in names if name}
        self.named = list(self.names.values())
        self.seen: dict[str, str] = {}
        self.marks: set[str] = set()
        self.lost: Counter[tuple[str, str]] = Counter()  # Cells, by column and reason.
        self.unreadable: dict[str, str] = {}  # An example by column.
        self.missing = values.MISSING | {
            key(word) for word in data.missing if not re.match(values.NUMBER, key(word))
        }
        self._sentinels = np.array(
            [word for word in data.missing if re.match(values.NUMBER, key(word))], np.float32
        )
        self._valid = {key(name): limits for name, limits in data.valid.items()}
        self._derived = {key(name): derived for name, derived in data.derive.items()}
        self._spellings: dict[str, dict[str, str]] = {}

    def meet(self, batch: Batch) -> list[str]:
        """The batch's columns that no option names, each as it was first spelt."""
        used = (
            {key(f.sensor) for f in self.layout.features} if self.layout and batch.doubled else ()
        )
        for name in batch.doubled:
            role = self.roles.get(name, "ignored" if self.layout and name not in used else "sensor")
            if role != "ignored":
                raise InputError(
                    f"{batch.file} has two columns named '{batch.names[name]}' (letter case "
                    "aside). Rename one, or leave both out with `ignore` (--ignore)."
                )
        self.seen |= {name: text for name, text in batch.names.items() if name not in self.seen}
        return [self.seen[name] for name in batch.names if name not in self.roles]

    def has(self, batch: Batch, name: str | None) -> bool:
        derived = self._derived.get(key(name or ""))
        return key(name or "") in batch.columns or bool(
            derived and key(derived.source) in batch.columns
        )

    def require(self, batch: Batch, names: list[str]) -> None:
        for name in names:
            if not self.has(batch, name):
                raise self.absent(name, batch.file, batch.names)

    def absent(self, name: str, file: str, present: dict[str, str]) -> InputError:
        close = difflib.get_close_matches(key(name), present, n=1)
        shown = ", ".join(list(present.values())[:12])[:300] + (", ..." * (len(present) > 12))
        return InputError(
            f"{file} has no column '{name}' ({self.roles.get(key(name), 'named in `data`')}). "
            + (f"Did you mean '{present[close[0]]}'? " if close else "")
            + f"Its columns are: {shown}. Correct the name or, if those look wrong, set "
            "`format.header_row`, `format.delimiter` or `format.encoding`."
        )

    def coded(self, batch: Batch, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position in a list of labels, which have one spelling for all files."""
        derived = self._derived.get(key(name))
        source = (
            key(derived.source) if derived and key(derived.source) in batch.columns else key(name)
        )
        if source not in batch.columns:
            return np.zeros(batch.size, np.int32), np.array([""], object)
        codes, labels = values.distinct(batch.columns[source])
        if derived:
            groups = {
                key(values.label(old)): new for new, olds in derived.groups.items() for old in olds
            }
            labels = [groups.get(key(text), text) for text in labels]
        # A pass may be written "none", so a target's words are judged with the target.
        missing = frozenset() if self.roles.get(key(name)) == "target" else self.missing
        spellings = self._spellings.setdefault(key(name), {})
        for i in np.argsort(-np.bincount(codes), kind="stable").tolist():
            folded = key(labels[i])
            labels[i] = "" if folded in missing else spellings.setdefault(folded, labels[i])
        return codes, np.array(labels, object)

    def labels(self, batch: Batch, name: str) -> np.ndarray:
        codes, labels = self.coded(batch, name)
        return labels[codes]

    def numbers(
        self, batch: Batch, certain: list[str], possible: list[str], given: Format
    ) -> dict[str, np.ndarray]:
        """The `certain` columns as numbers, and those of the `possible` that hold numbers."""
        cells = {n: batch.columns[key(n)] for n in (*certain, *possible) if key(n) in batch.columns}
        found: dict[str, np.ndarray] = {}
        odd: dict[str, pa.ChunkedArray] = {}  # Columns that take more than a cast.
        for name, column in cells.items():
            numbers = values.plain_numbers(column)
            if numbers is None and not isinstance(column, np.ndarray):
                cells[name] = values.blanked(column, self.missing)
                numbers = values.plain_numbers(cells[name])
                if numbers is None and (name in certain or _mostly_numbers(cells[name])):
                    odd[name] = cells[name]
            if numbers is not None:
                found[name] = numbers
        if odd or (given.decimal == "," and not batch.comma_separated):
            # Beside decimal commas, a plain 1.234 may mean a thousand.
            written = {n: cells[n] for n in found if not isinstance(cells[n], np.ndarray)}
            found |= self._by_decimal_mark(written | odd, set(odd), batch, given)
        return {name: found[name] for name in cells if name in found}

    def _by_decimal_mark(
        self, cells: dict[str, pa.ChunkedArray], odd: set[str], batch: Batch, given: Format
    ) -> dict[str, np.ndarray]:
        """A doubtful cell follows its column, or else its file, or else `format.decimal`."""
        own = {name: values.marks(c[:200]) or values.marks(c) for name, c in cells.items()}
        shared = set().union(*own.values())
        self.marks |= shared
        found = {}
        for name, column in cells.items():
            proven = own[name] or shared
            mark = min(proven) if len(proven) == 1 else given.decimal
            if name not in odd and mark != "," and (mark or not proven):
                continue
            if mark == "," and (numbers := values.plain_numbers(column, mark)) is not None:
                found[name] = numbers
                continue
            text = values.number_text(column)
            if proven := values.marks(pa.array(text)):
                mark = min(proven) if len(proven) == 1 else given.decimal
            elif not shared and not text.str.contains(",").any():
                mark = mark or "."
            found[name] = values.read_numbers(text, mark, batch.where(name))
            unread = text[np.isnan(found[name]) & (text != "")]
            if len(unread):
                self.lost[name, "not numbers"] += len(unread)
                self.unreadable.setdefault(name, unread.iloc[0])
        return found

    def screened(self, names: list[str], numbers: np.ndarray) -> np.ndarray:
        """`[column, row]` numbers, with NaN for sentinels and impossible values."""
        bad = np.abs(numbers) > LARGEST
        if len(self._sentinels):
            bad |= np.isin(np.where(bad, np.nan, numbers).astype(np.float32), self._sentinels)
        for i in np.flatnonzero(bad.any(axis=1)).tolist():
            self.lost[names[i], "sentinels or infinite"] += int(bad[i].sum())
        for i, name in enumerate(names if self._valid else ()):
            low, high = self._valid.get(key(name), (None, None))
            if low is not None or high is not None:
                outside = numbers[i] < (-np.inf if low is None else low)
                outside |= numbers[i] > (np.inf if high is None else high)
                self.lost[name, "outside `valid`"] += int((outside & ~bad[i]).sum())
                bad[i] |= outside
        return np.where(bad, np.nan, numbers) if bad.any() else numbers

    def is_free_text(self, name: str, labels: np.ndarray) -> bool:
        filled = labels[labels != ""]
        mostly_unique = len(pd.unique(filled)) > max(20, len(filled) / 2)
        return mostly_unique and key(name) not in self.roles

    def report(self) -> None:
        """Note the cells that became missing, a line for each reason."""
        for reason in dict.fromkeys(why for _, why in +self.lost):
            counts = [
                f"{count:,} in '{name}'"
                + (f" (such as '{self.unreadable[name]}')" if reason == "not numbers" else "")
                for (name, why), count in (+self.lost).most_common()
                if why == reason
            ]
            more = f", and some in {len(counts) - 5} more columns" if len(counts) > 5 else ""
            self.audit.note(f"Cells read as missing ({reason}): {', '.join(counts[:5])}{more}.")


def _mostly_numbers(column: pa.ChunkedArray) -> bool:
    filled = pc.filter(column, pc.not_equal(column, ""))
    text = values.number_text(filled.take(np.linspace(0, len(filled) - 1, 999).astype(int)))
    return text.str.match(r"^[+-]?[\d.,]*\d\.?(e[+-]?\d+)?$").mean() >= NUMERIC_SHARE


def joined(parts: list[np.ndarray], size: int, separator: str = "/") -> np.ndarray:
    """Labels joined row by row; empty where all of them are."""
    if len(parts) < 2:
        return parts[0] if parts else np.full(size, "", object)
    rows = zip(*parts, strict=True)
    return np.array([separator.join(row) if any(row) else "" for row in rows], object)

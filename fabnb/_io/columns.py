"""Give each column its role, and read it by a schema as that role needs."""

import difflib
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fabnb._io import numbers, values
from fabnb._io.batch import Batch
from fabnb._io.headers import Headers
from fabnb._io.schema import Schema
from fabnb._io.tables import Source, batches
from fabnb._io.times import SAY_FORMAT, read_times
from fabnb._io.values import as_text, key
from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.study.audit import Audit

ID_JOIN = "\x1f"  # Stands for "/" until the join is done, since an id's parts may hold one.
LARGEST = 9e37  # Meters write 9.9e37 and 9.91e37 for no reading.
ROUNDED_ID = re.compile(r"\d[.,]\d+e\+\d+|\de\+\d\d", re.IGNORECASE)


class Columns:
    """A study's columns. It remembers only their names and the first spelling of each label."""

    def __init__(self, data: Data, audit: Audit, blank: frozenset[str] = values.BLANK) -> None:
        self.data, self.audit, traces = data, audit, data.traces
        named: dict[str, list[str | None]] = {
            "ignored": [*data.ignore],
            "grouped by `derive`": [derived.source for derived in data.derive.values()],
            "context": [*data.derive, *data.context],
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
        self.seen: dict[str, str] = {}
        words = {key(word) for word in data.missing if not re.match(values.NUMBER, key(word))}
        self.missing, self._blank = values.MISSING | words, blank | words
        self._sentinels = np.array([w for w in data.missing if key(w) not in words], np.float32)
        self._valid = {key(name): limits for name, limits in data.valid.items()}
        self._derived = {key(name): derived for name, derived in data.derive.items()}
        self._spellings: dict[str, dict[str, str]] = {}

    def batches(self, source: Source, schema: Schema, kind: str) -> Iterator[Batch]:
        expected = frozenset([*self.names, *map(key, [*schema.numbers, *schema.texts])])
        times = [self.names[n] for n, role in self.roles.items() if role in ("time", "measured at")]
        for batch in batches(source, Headers(self.data, schema, expected, self.audit, kind)):
            for name in times:
                if pair := batch.join_time(name, expected):
                    self.audit.note(f"'{pair[0]}' and '{pair[1]}' are read together as a time.")
            self.seen |= {name: text for name, text in batch.names.items() if name not in self.seen}
            self.refuse_doubles(batch, expected)
            yield batch

    def refuse_doubles(self, batch: Batch, used: frozenset[str]) -> None:
        for name in used.intersection(batch.doubled):
            if self.roles.get(name) != "ignored":
                raise InputError(
                    f"{batch.file} has two columns named '{batch.names[name]}' (letter case "
                    "aside) that differ. Rename one, or leave both out with `ignore` (--ignore)."
                )

    def source(self, batch: Batch, name: str | None) -> values.Column | None:
        """The cells of a column, or of the one that it is derived from."""
        own, derived = key(name or ""), self._derived.get(key(name or ""))
        return batch.columns.get(key(derived.source) if derived else own, batch.columns.get(own))

    def require(self, batch: Batch, names: list[str]) -> None:
        for name in names:
            if self.source(batch, name) is None:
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
        if (cells := self.source(batch, name)) is None:
            return np.zeros(batch.size, np.int32), np.array([""], object)
        codes, labels = values.distinct(cells)
        if derived := self._derived.get(key(name)):
            groups = {key(values.label(v)): new for new, old in derived.groups.items() for v in old}
            labels = [groups.get(key(text), text) for text in labels]
        for text in filter(ROUNDED_ID.fullmatch, labels if name in self.data.id else ()):
            raise InputError(
                f"{batch.where(name)}: ids such as '{text}' were rounded by a spreadsheet, so "
                "different units look alike. Export them again, with the column formatted as text."
            )
        # A pass may be written "none", so a target's words are judged with the target.
        special = {"target": frozenset[str](), "id": self.missing, "lot": self.missing}
        missing = special.get(self.roles.get(key(name), ""), self._blank)
        spellings = self._spellings.setdefault(key(name), {})
        for i in np.argsort(-np.bincount(codes), kind="stable").tolist():
            folded = key(labels[i])
            labels[i] = "" if folded in missing else spellings.setdefault(folded, labels[i])
        return codes, np.array(labels, object)

    def labels(self, batch: Batch, name: str) -> np.ndarray:
        codes, labels = self.coded(batch, name)
        return labels[codes]

    def numbers(self, batch: Batch, schema: Schema) -> dict[str, np.ndarray]:
        """Those of the schema's columns of numbers that the batch has."""
        found = {name: batch.plain(name) for name in schema.numbers if key(name) in batch.columns}
        written = [n for n in found if not isinstance(batch.columns[key(n)], np.ndarray)]
        cells = {name: batch.columns[key(name)] for name in written}
        cells |= {n: as_text(batch.columns[key(n)]) for n in found if found[n] is None}
        # Beside decimal commas, a plain 1.234 may mean a thousand.
        commas = schema.given.decimal == "," or schema.decimal == ","
        if batch.dialect.get("delimiter") == "," and not (schema.firm and schema.given.decimal):
            commas = False
        if not (batch.size and cells) or not (commas or any(found[n] is None for n in cells)):
            return found  # type: ignore[return-value]
        marks = numbers.decimal_marks(list(cells.values()), schema)[1:]
        for name, mark in zip(cells, marks, strict=True):
            if mark != "." or found[name] is None:
                found[name] = self._respelt(cells[name], mark, schema.numbers[name], batch, name)
        return found  # type: ignore[return-value]

    def _respelt(
        self, cells: values.Column, mark: str | None, unit: str, batch: Batch, name: str
    ) -> np.ndarray:
        cells = numbers.blanked(cells, self.missing)
        if mark and (plain := numbers.plain_numbers(cells, mark)) is not None:
            return plain
        read = numbers.read_numbers(numbers.readings(cells), mark, unit, batch.where(name))
        odd = read["odd"][(read["odd"] != "") & values.fits(cells, ".")]
        for what, rows in odd.groupby(odd).groups.items():
            self.audit.cells(name, what, len(rows), cells[rows[0]].as_py())
        return read["value"].to_numpy()

    def screened(self, names: list[str], block: np.ndarray) -> np.ndarray:
        """`[column, row]` numbers, with NaN for sentinels and impossible values."""
        bad = np.abs(block) > LARGEST
        if len(self._sentinels):
            bad |= np.isin(np.where(bad, np.nan, block).astype(np.float32), self._sentinels)
        for i in np.flatnonzero(bad.any(axis=1)).tolist():
            self.audit.cells(names[i], "read as missing (sentinels or overflow)", bad[i].sum())
        for i, name in enumerate(names if self._valid else ()):
            low, high = np.array(self._valid.get(key(name), (None, None)), float)
            outside = ((block[i] < low) | (block[i] > high)) & ~bad[i]
            self.audit.cells(name, "read as missing (outside `valid`)", outside.sum())
            bad[i] |= outside
        return np.where(bad, np.nan, block) if bad.any() else block

    def seconds(self, batch: Batch, name: str | None, schema: Schema) -> np.ndarray:
        if not name or (cells := batch.columns.get(key(name))) is None:
            return np.full(batch.size, np.nan)
        seconds, shown = read_times(cells, schema, batch.where(name))
        clocks = {schema.clock, shown.get("clock")} - {None}
        if len(clocks) > 1 and "dates" in clocks and not np.isnan(seconds).all():
            raise InputError(
                f"{batch.where(name)} holds {shown['clock']}, but the study's other times are "
                f"{schema.clock}. Export them alike, or set `format.time_unit`."
            )
        gaps = np.flatnonzero(np.isnan(seconds))
        written = as_text(cells.take(gaps)).to_pylist() if len(gaps) else []
        unread = [text for text in written if key(text) not in self.missing]
        if len(unread) > max(1, batch.size / 100) or len(unread) == batch.size > 0:
            raise InputError(
                f"{batch.where(name)}: '{unread[0]}' is not a date, and nor are {len(unread) - 1} "
                f"other cells. {SAY_FORMAT} '%d.%m.%Y %H:%M', or check `format.date_order`."
            )
        self.audit.cells(name, "read as missing (not times)", len(unread), "".join(unread[:1]))
        return seconds


def joined(parts: list[np.ndarray], size: int, separator: str = "/") -> np.ndarray:
    """Labels joined row by row; empty where all of them are."""
    if len(parts) < 2:
        return parts[0] if parts else np.full(size, "", object)
    rows = zip(*parts, strict=True)
    return np.array([separator.join(row) if any(row) else "" for row in rows], object)


def without_zeros(ids: np.ndarray) -> pd.Index:
    """Spreadsheets strip leading zeros, so a join may have to overlook them."""
    zeros = re.compile(f"(^|{ID_JOIN})0+(?=\\d+(?:$|{ID_JOIN}))")
    return pd.Index([zeros.sub(r"\1", text) for text in ids], object)

"""Give each column its role, and read it by a schema as that role needs."""

import difflib
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.read import numbers, values
from fabnb.read.batch import Batch
from fabnb.read.headers import Headers
from fabnb.read.tables import Source, batches
from fabnb.read.times import SAY_FORMAT, read_times
from fabnb.read.values import TEXT, as_text, blanked, fits, label, spread
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.schema import Schema

ID_JOIN = "\x1f"  # Stands for "/" until the join is done, since an id's parts may hold one.
LARGEST = 9e29  # Meters and testers write 1e30 or 9.91e37 for no reading.
ROUNDED_ID = re.compile(r"\d[.,]\d+e\+\d+|\de\+\d\d", re.IGNORECASE)
NAMELESS = re.compile(r"column \d+")
DATE_OR_TIME = (
    "date|time|dt|tm|datum|uhrzeit|zeit|heure|fecha|hora|日期|日付|时间|時間|時刻|날짜|시간"
)
MIDNIGHT = r"[ T](00:00(:00(\.0+)?)?|12:00:00 AM)$"
DAY = r"^(\d{8}|[^:]*\w[^\w:]+\w+[^\w:]+\d\d?\d?\d?[日일.]?)\s*$"
HOUR = r"^\s*(\D{0,3}\d\d?[:.]\d\d([:.]\d\d([.,:]\d+)?)?\D*(\d\d:\d\d)?|\d{5,6})\s*$"


class ColumnReader:
    """A study's columns. It remembers only their names and the first spelling of each label."""

    def __init__(self, data: Data, audit: Audit, blank: frozenset[str] = values.BLANK) -> None:
        self.data, self.audit = data, audit
        self.roles = {key(name): role for name, role in data.roles.items()}
        self.seen: dict[str, str] = {}
        words = {key(word) for word in data.missing if not re.match(values.NUMBER, key(word))}
        self.missing, self._blank = values.MISSING | words, blank | words
        self._sentinels = np.array([w for w in data.missing if key(w) not in words], np.float32)
        self.valid = {key(name): limits for name, limits in data.valid.items()}
        self._derived = {key(name): derived for name, derived in data.derive.items()}
        self._spellings: dict[str, dict[str, str]] = {}

    def is_free(self, own: str) -> bool:
        """Whether the column's cells decide its role."""
        is_nameless = NAMELESS.fullmatch(own) and own not in map(key, self.data.keep)
        return own not in self.roles and not is_nameless

    def batches(self, source: Source, schema: Schema, kind: str) -> Iterator[Batch]:
        expected = frozenset([*self.roles, *map(key, [*schema.numbers, *schema.texts])])
        for batch in batches(source, Headers(self.data, schema, expected, self.audit, kind)):
            for own, role in self.roles.items():
                if role in ("time", "measured at"):
                    self._join_time(batch, own, expected)
            for name, derived in self.data.derive.items():
                if derived.source in batch:
                    batch.names[key(name)], batch.columns[key(name)] = name, batch[derived.source]
            self.seen = self.seen | batch.names | self.seen
            yield batch

    def _join_time(self, batch: Batch, own: str, expected: frozenset[str]) -> None:
        """Join a date and a time of day, named as `Day+Clock` or as `End Date` and `End Time`."""
        swapped = (re.sub(DATE_OR_TIME, word, own) for word in DATE_OR_TIME.split("|"))
        named = dict.fromkeys(swapped if own in batch else map(key, own.split("+")))
        pair = [name for name in named if name in batch]
        for day, hour in (pair, pair[::-1]) if len(pair) == 2 else ():
            days = pc.replace_substring_regex(as_text(batch[day]), MIDNIGHT, "")
            hours = as_text(batch[hour])
            if 2 * (fits(spread(days, 99), DAY) & fits(spread(hours, 99), HOUR)).sum() > min(
                batch.size, 99
            ):
                self.audit.note(f"'{batch.names[day]}' and '{batch.names[hour]}' are read as one.")
                hours = pc.replace_substring_regex(hours, r"^\d{1,6}$", r"00000\0")  # Lost zeros.
                hours = pc.replace_substring_regex(hours, r"^0*(\d\d)(\d\d)(\d\d)$", r"\1:\2:\3")
                joined = pc.binary_join_element_wise(days, hours, " ")
                for part in {day, hour} - expected:
                    del batch.names[part], batch.columns[part]
                batch.names.setdefault(own, own)
                batch.columns[own] = pc.if_else(pc.equal(days, ""), "", joined)
                return

    def require(self, names: list[str], file: str, present: dict[str, str]) -> None:
        for name in [name for name in names if key(name) not in present]:
            name = self._derived[key(name)].source if key(name) in self._derived else name
            close = difflib.get_close_matches(key(name), present, n=1)
            shown = ", ".join(list(present.values())[:12])[:300] + (", ..." * (len(present) > 12))
            raise InputError(
                f"{file} has no column '{name}' ({self.roles.get(key(name), 'named in `data`')}). "
                + (f"Did you mean '{present[close[0]]}'? " if close else "")
                + f"Its columns are: {shown}. Correct the name or, if those look wrong, set "
                "`format.header_row`, `format.delimiter` or `format.encoding`."
            )

    def coded(self, batch: Batch, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position in a list of labels, which have one spelling for all files."""
        if name not in batch:
            return np.zeros(batch.size, np.int32), np.array([""], object)
        encoded = batch[name].combine_chunks().dictionary_encode(null_encoding="encode")
        codes, found = encoded.indices.to_numpy(), encoded.dictionary
        cells = found.to_numpy(False) if pa.types.is_floating(found.type) else found.to_pylist()
        labels = ["" if cell is None else label(str(cell)) for cell in cells]
        if derived := self._derived.get(key(name)):
            groups = {key(label(v)): new for new, old in derived.groups.items() for v in old}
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
        plain = {n: numbers.plain_numbers(batch[n]) for n in schema.numbers if n in batch}
        found = {name: read for name, read in plain.items() if read is not None}
        # Beside decimal commas, a plain 1.234 may mean a thousand.
        commas = "," in (schema.given.decimal, schema.decimal)
        commas &= schema.firm or batch.dialect.get("delimiter") != ","
        if not batch.size or not commas and len(found) == len(plain):
            return found
        cells = {n: as_text(batch[n]) for n in plain if n not in found or batch[n].type == TEXT}
        marks = numbers.decimal_marks(list(cells.values()), schema)[1:] if cells else []
        for name, mark in zip(cells, marks, strict=True):
            if mark != "." or name not in found:
                found[name] = self._respelt(batch, name, mark, schema.numbers[name])
        return {name: found[name] for name in plain}

    def _respelt(self, batch: Batch, name: str, mark: str | None, unit: str) -> np.ndarray:
        cells = blanked(batch[name], self.missing)
        if mark and (plain := numbers.plain_numbers(cells, mark)) is not None:
            return plain
        read = numbers.read_numbers(cells, mark, unit, batch.where(name))
        for what, rows in read[read["odd"] != ""].groupby("odd").groups.items():
            self.audit.cells(name, what, len(rows), cells[rows[0]].as_py())
        return read["value"].to_numpy()

    def screened(self, names: list[str], block: np.ndarray) -> np.ndarray:
        """`[column, row]` numbers, with NaN for sentinels and impossible values."""
        bad = np.abs(block) > LARGEST
        if len(self._sentinels):
            bad |= np.isin(np.where(bad, np.nan, block).astype(np.float32), self._sentinels)
        for i in np.flatnonzero(bad.any(axis=1)).tolist():
            self.audit.cells(names[i], "read as missing (sentinels or overflow)", bad[i].sum())
        for i, name in enumerate(names):
            if key(name) in self.valid:
                low, high = np.array(self.valid[key(name)], float)
                outside = ((block[i] < low) | (block[i] > high)) & ~bad[i]
                self.audit.cells(name, "read as missing (outside `valid`)", outside.sum())
                bad[i] |= outside
        return np.where(bad, np.nan, block) if bad.any() else block

    def seconds(self, batch: Batch, name: str | None, schema: Schema) -> np.ndarray:
        if not name or name not in batch:
            return np.full(batch.size, np.nan)
        seconds, shown = read_times(batch[name], schema, batch.where(name))
        clocks, gaps = {schema.clock, shown.get("clock")} - {None}, np.isnan(seconds)
        if len(clocks) > 1 and "dates" in clocks and not gaps.all():
            raise InputError(
                f"{batch.where(name)} holds {shown['clock']}, but the study's other times are "
                f"{schema.clock}. Export them alike, or set `format.time_unit`."
            )
        written = as_text(batch[name].filter(gaps)).to_pylist() if gaps.any() else []
        unread = [text for text in written if key(text) not in self.missing]
        if len(unread) > max(1, batch.size / 100) or len(unread) == batch.size > 0:
            raise InputError(
                f"{batch.where(name)}: '{unread[0]}' is not a date, and nor are {len(unread) - 1} "
                f"other cells. {SAY_FORMAT} '%d.%m.%Y %H:%M', or check `format.date_order`."
            )
        self.audit.cells(name, "read as missing (not times)", len(unread), "".join(unread[:1]))
        return seconds

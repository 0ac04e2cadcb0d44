"""Convert trace samples a batch at a time, and stage them as Parquet for the query engine."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from fabnb.data.audit import Audit
from fabnb.data.batch import Batch
from fabnb.data.columns import Columns
from fabnb.data.rows import ID_JOIN
from fabnb.data.tables import Source, batches
from fabnb.data.times import AmbiguousDates, Clock
from fabnb.data.values import key
from fabnb.errors import InputError

MOST_STEPS = 256
MOST_SENSORS = 5_000


class Staging:
    """Prepares samples for Parquet with numbered columns, so no user's text reaches a query."""

    def __init__(self, columns: Columns, folder: Path, examples: Iterable[str]) -> None:
        data = columns.data
        assert data.traces
        self.columns, self.folder, self.options = columns, folder, data.traces
        inherited = data.format.model_copy(update={"header_row": None, "sheet": None})
        self.given = data.traces.format or inherited
        self.clock = Clock(self.given)
        self.time = data.traces.time or data.time
        self.timed: bool | None = True if data.traces.time else None
        self.units: dict[str, int] = {}
        self.steps: dict[str, int] = {}
        self.sensors: dict[str, int] = {}
        self.texts: set[str] = set()
        self.staged: set[str] = set()  # Not a sensor that had readings only in dropped rows.
        self.firsts: list[pd.DataFrame] = []
        self.counted = np.zeros(0)
        self.examples = list(examples)
        self.shown: list[pd.DataFrame] = []
        known = columns.layout.features if columns.layout else []
        self.known = {key(f.sensor): f.sensor for f in known if f.statistic}

    def write(self, source: Source) -> None:
        """While one batch is converted, the next is parsed and the last is written."""
        expected = [*self.columns.named, *self.known]
        stream = batches(source, self.given, expected, self.columns.audit, "traces")
        with ThreadPoolExecutor(2) as pool:
            upcoming, written = pool.submit(next, stream, None), pool.submit(lambda: None)
            while batch := upcoming.result():
                upcoming = pool.submit(next, stream, None)
                if samples := self._samples(batch, source):
                    self.staged |= set(samples)
                    written.result()
                    written = pool.submit(_write, samples, self.folder, len(self.firsts))
            written.result()

    def _samples(self, batch: Batch, source: Source) -> dict[str, np.ndarray]:
        columns, options = self.columns, self.options
        unnamed = columns.meet(batch)
        if self.timed is None:
            self.timed = columns.has(batch, self.time)
        needed = [options.step, options.sensor, options.value, self.time if self.timed else None]
        columns.require(batch, [*columns.data.id, *filter(None, needed)])
        unit = self._units(batch)
        step = np.zeros(batch.size, np.int32)
        if options.step:
            step = _numbered(*columns.coded(batch, options.step), self.steps)
        time = self._times(batch, source) if self.timed else self._counts(unit)
        channel, signals = (self._long if options.sensor else self._wide)(batch, unnamed)
        for name, found, most in (
            ("steps", self.steps, MOST_STEPS),
            ("sensors", self.sensors, MOST_SENSORS),
        ):
            if len(found) > most:
                raise InputError(
                    f"{batch.file} brings the traces to {len(found):,} {name}; the limit is "
                    f"{most:,}. Check `traces.step` and `traces.sensor`, or group with `derive`."
                )
        used = np.ones(batch.size, bool)
        for why, rows in (
            ("no id", unit < 0),
            ("no time", np.isnan(time)),
            ("no step", step < 0),
            ("sensor unnamed or ignored", channel < 0),
        ):
            columns.audit.count("traces", f"dropped: {why}", np.count_nonzero(rows & used))
            used &= ~rows
        columns.audit.count("traces", "summarised", np.count_nonzero(used))
        if not used.any():
            return {}
        self._remember_labels(batch, unit, time, np.flatnonzero(used))
        staged = {"unit": unit, "step": step, "channel": channel, "time": time} | signals
        shown = used & np.isin(unit, [self.units[i] for i in self.examples if i in self.units])
        if len(rows := np.flatnonzero(shown)):
            self.shown.append(pd.DataFrame({name: column[rows] for name, column in staged.items()}))
        return staged if used.all() else {name: column[used] for name, column in staged.items()}

    def _units(self, batch: Batch) -> np.ndarray:
        parts = [self.columns.coded(batch, name) for name in self.columns.data.id]
        combined = np.zeros(batch.size, np.int64)
        for codes, labels in parts:
            combined = pd.factorize(combined * len(labels) + codes)[0]
        example = np.zeros(combined.max(initial=-1) + 1, int)
        example[combined] = np.arange(batch.size)
        rows = zip(*(labels[codes[example]] for codes, labels in parts), strict=True)
        ids = np.array([ID_JOIN.join(row) if all(row) else "" for row in rows], object)
        return _numbered(combined, ids, self.units)

    def _times(self, batch: Batch, source: Source) -> np.ndarray:
        name = str(self.time)
        try:
            return self.clock.seconds(batch.columns[key(name)], batch.where(name))
        except AmbiguousDates:
            ahead = batches(source, self.given, self.columns.named, Audit(), "")
            for later in ahead:
                with suppress(AmbiguousDates, KeyError):
                    self.clock.seconds(later.columns[key(name)], later.where(name))
                if self.clock.order:
                    break
            return self.clock.seconds(batch.columns[key(name)], batch.where(name))

    def _counts(self, unit: np.ndarray) -> np.ndarray:
        """Each sample's position in its own unit's trace, for traces that have no time."""
        before = np.pad(self.counted, (0, len(self.units) + 1 - len(self.counted)))
        self.counted = before + np.bincount(unit + 1, minlength=len(before))
        return before[unit + 1] + pd.Series(unit).groupby(unit).cumcount().to_numpy()

    def _wide(self, batch: Batch, unnamed: list[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if self.columns.layout:
            found = self.columns.numbers(batch, list(self.known.values()), [], self.given)
        else:
            undecided = [n for n in unnamed if n not in self.sensors and n not in self.texts]
            found = self.columns.numbers(batch, list(self.sensors), undecided, self.given)
            self.texts |= set(undecided) - set(found)
        signals = {}
        for name, numbers in found.items():
            numbers = self.columns.screened([name], numbers[None])[0]
            if name in self.sensors or not np.isnan(numbers).all():
                signals[f"s{self.sensors.setdefault(name, len(self.sensors))}"] = numbers
        return np.zeros(batch.size, np.int32), signals

    def _long(self, batch: Batch, unnamed: list[str]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        columns, value = self.columns, str(self.options.value)
        codes, names = columns.coded(batch, str(self.options.sensor))
        columns.seen |= {key(name): name for name in names if name}
        if not self.firsts and not columns.layout:
            self.texts = set(unnamed) - set(columns.numbers(batch, [], unnamed, self.given))
        if columns.layout:
            names = np.array([self.known.get(key(name), "") for name in names], object)
        names = np.array(["" if key(name) in columns.roles else name for name in names], object)
        numbers = columns.numbers(batch, [value], [], self.given)[value]
        numbers = columns.screened([value], numbers[None])[0].copy()
        limited = set(map(key, columns.data.valid))
        for code, name in enumerate(names):
            if key(name) in limited:
                numbers[codes == code] = columns.screened([name], numbers[None, codes == code])[0]
        return _numbered(codes, names, self.sensors), {"s0": numbers}

    def _remember_labels(
        self, batch: Batch, unit: np.ndarray, time: np.ndarray, rows: np.ndarray
    ) -> None:
        """Keep the text of each unit's earliest sample in the batch."""
        rows = pd.Series(time[rows], rows).groupby(unit[rows]).idxmin().to_numpy()
        data, layout = self.columns.data, self.columns.layout
        wanted = [*data.id, data.lot, *data.domain, *data.chamber, *data.context, *data.derive]
        wanted += layout.context if layout else sorted(self.texts)
        names = [name for name in wanted if name and self.columns.has(batch, name)]
        needed = set(map(key, [*names, *(derived.source for derived in data.derive.values())]))
        few = {name: column.take(rows) for name, column in batch.columns.items() if name in needed}
        first = Batch(batch.file, len(rows), batch.names, few)
        labels = {name: self.columns.labels(first, name) for name in names}
        index = pd.MultiIndex.from_arrays([unit[rows], time[rows]])
        self.firsts.append(pd.DataFrame(labels, index, dtype=object))


def _write(samples: dict[str, np.ndarray], folder: Path, number: int) -> None:
    arrays = [pa.array(column, from_pandas=True) for column in samples.values()]
    # Columns that promise to have no gaps are written twice as fast.
    fields = [pa.field(n, a.type, a.null_count > 0) for n, a in zip(samples, arrays, strict=True)]
    pyarrow.parquet.write_table(
        pa.table(arrays, schema=pa.schema(fields)),
        folder / f"{number:08}.parquet",
        compression="none",
        use_dictionary=False,
        write_statistics=False,
    )


def _numbered(codes: np.ndarray, labels: np.ndarray, known: dict[str, int]) -> np.ndarray:
    """Each row's number in `known`, which grows; -1 for an empty label."""
    numbers = [known.setdefault(text, len(known)) if text else -1 for text in labels]
    return np.array(numbers, np.int32)[codes]

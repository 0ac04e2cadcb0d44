"""Read tool traces a batch at a time, and lay their summaries out by unit and step."""

import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from fabnb.data.audit import Audit
from fabnb.data.batch import Batch
from fabnb.data.columns import Columns
from fabnb.data.examples import example_samples
from fabnb.data.study import UNIT_STEP, Feature
from fabnb.data.summaries import KEYS, STATISTICS, reduce
from fabnb.data.tables import Source, batches
from fabnb.data.times import AmbiguousDates, Clock
from fabnb.data.units import ID_JOIN, check_size
from fabnb.data.values import key
from fabnb.errors import InputError

DURATION = Feature(sensor="duration")
MOST_STEPS = 256
MOST_SENSORS = 5_000


@dataclass
class Traced:
    ids: np.ndarray
    labels: dict[str, np.ndarray]  # Each text column's first value in the unit's trace.
    start: np.ndarray
    end: np.ndarray
    clock: Clock  # Its `dated` is None when the samples have no time.
    steps: list[str]
    features: list[Feature]
    values: np.ndarray
    examples: pd.DataFrame


def read_traces(source: Source, columns: Columns, examples: Iterable[str] = ()) -> Traced:
    """`examples` are the ids of units whose samples are kept, to be drawn."""
    with tempfile.TemporaryDirectory(prefix="fabnb-") as folder:
        try:
            stage = _Stage(columns, Path(folder))
            # While one batch is converted, the next is parsed and the last is written.
            with ThreadPoolExecutor(2) as pool:
                stream = stage.batches(source)
                upcoming, written = pool.submit(next, stream, None), pool.submit(lambda: None)
                while batch := upcoming.result():
                    upcoming = pool.submit(next, stream, None)
                    samples = stage.samples(batch, source)
                    written.result()
                    written = pool.submit(_write, samples, Path(folder), len(stage.firsts))
                written.result()
        except OSError as error:
            raise InputError(
                f"Traces could not be staged in {folder} ({error}). "
                "Point the TMPDIR variable at a folder with as much room as the traces take."
            ) from None
        return stage.finish(examples)


def _write(samples: dict[str, np.ndarray], folder: Path, number: int) -> None:
    if samples:
        arrays = [pa.array(column, from_pandas=True) for column in samples.values()]
        # Columns that promise to have no gaps are written twice as fast.
        fields = [
            pa.field(n, a.type, a.null_count > 0) for n, a in zip(samples, arrays, strict=True)
        ]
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


class _Stage:
    """Prepares samples for Parquet with numbered columns, so no user's text reaches a query."""

    def __init__(self, columns: Columns, folder: Path) -> None:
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
        self.firsts: list[pd.DataFrame] = []
        self.counted = np.zeros(0)
        known = columns.layout.features if columns.layout else []
        self.known = {key(f.sensor): f.sensor for f in known if f.statistic}

    def batches(self, source: Source) -> Iterator[Batch]:
        expected = [*self.columns.named, *self.known]
        return batches(source, self.given, expected, self.columns.audit, "traces")

    def samples(self, batch: Batch, source: Source) -> dict[str, np.ndarray]:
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

    def finish(self, examples: Iterable[str]) -> Traced:
        options, sensors = self.options, list(self.sensors)
        if not self.firsts or not sensors:
            raise InputError(
                "The traces have no sample with an id, a time and a known sensor. For a sensor "
                "column and a value column, set `traces.sensor` and `traces.value`.\n"
                + self.columns.audit.text()
            )
        segments = None if options.step else options.segments
        steps = list(self.steps) or [f"segment {i + 1}" for i in range(options.segments)]
        features = [Feature(sensor=s, statistic=t) for s in sensors for t in STATISTICS]
        check_size(len(self.units), len(steps), len(features))
        signals = ["s0"] if options.sensor else [f"s{i}" for i in range(len(sensors))]
        # A sensor that had readings only in dropped rows was never staged.
        staged = {
            n for p in self.folder.glob("*.parquet") for n in pyarrow.parquet.read_schema(p).names
        }
        engine = "duckdb" if self.columns.layout else options.engine
        found = reduce(self.folder, [s for s in signals if s in staged], segments, engine)
        unit, step, channel = (found.index.get_level_values(name).to_numpy() for name in KEYS)
        present, unit = np.unique(unit, return_inverse=True)
        shape = (len(present), len(steps))
        values = np.full((*shape, len(features) + 1), np.nan, np.float32)
        for i, signal in enumerate(signals):
            for j, statistic in enumerate(STATISTICS if signal in staged else ()):
                position = (channel + i) * len(STATISTICS) + j
                values[unit, step, position] = found[f"{signal}_{statistic}"].to_numpy(float)
        start, end = np.full(shape, np.nan), np.full(shape, np.nan)
        np.fmin.at(start, (unit, step), found["start"].to_numpy())
        np.fmax.at(end, (unit, step), found["end"].to_numpy())
        values[:, :, -1] = end - start
        first = np.nanmin(start, axis=1)
        offsets = pd.DataFrame(start - first[:, None]).median().dropna()
        order = sorted(offsets.index, key=lambda i: (offsets[i], steps[i]))
        visits = ", ".join(f"{steps[i]} ({(~np.isnan(start[:, i])).sum():,})" for i in order)
        self.columns.audit.note(f"Steps, with the units that took each: {visits}.")
        if len(sensors) == 1 and self.texts and not options.sensor:
            self.columns.audit.note(
                f"The traces have one sensor, '{sensors[0]}'. If another column says which sensor "
                "each row is for, set `traces.sensor` and `traces.value` (--sensor, --value)."
            )
        steps = [f"{step} step" if key(step) == UNIT_STEP else step for step in steps]
        wanted = {self.units[i]: i.replace(ID_JOIN, "/") for i in examples if i in self.units}
        texts = pd.concat(self.firsts).sort_index(kind="stable").replace("", None)
        texts = texts.groupby(level=0).first().fillna("")
        return Traced(
            ids=np.array(list(self.units), object)[present],
            labels={name: texts[name].to_numpy(object) for name in texts},
            start=first,
            end=np.nanmax(end, axis=1),
            clock=self.clock,
            steps=[steps[i] for i in order],
            examples=example_samples(self.folder, wanted, sensors, steps, segments),
            features=[*features, DURATION],
            values=values[:, order],
        )

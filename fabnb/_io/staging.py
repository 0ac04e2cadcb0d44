"""Convert trace samples a batch at a time, and stage them as Parquet for the query engine."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from fabnb._io.batch import Batch
from fabnb._io.columns import ID_JOIN, Columns
from fabnb._io.inference import infer_columns, infer_decimal, infer_times
from fabnb._io.schema import Schema
from fabnb._io.tables import Source
from fabnb._io.values import key
from fabnb.errors import InputError
from fabnb.study.audit import Audit

MOST_STEPS = 256
MOST_SENSORS = 5_000


class Staging:
    """Prepares samples for Parquet with numbered columns, so no user's text reaches a query."""

    def __init__(self, columns: Columns, schema: Schema, folder: Path, known: list[str]) -> None:
        """`known` are a saved model's sensors. Without any, the schema is inferred."""
        assert columns.data.traces
        self.columns, self.schema, self.folder = columns, schema, folder
        self.options, self.known = columns.data.traces, {key(name): name for name in known}
        self.time = self.options.time or columns.data.time
        self.units: dict[str, int] = {}
        self.steps: dict[str, int] = {}
        self.sensors: dict[str, int] = {}
        self.staged: set[str] = set()  # Not a sensor that had readings only in dropped rows.
        self.edges: list[pd.DataFrame] = []  # The labels at each end of each unit's steps.
        self.counted = np.zeros(0)

    def write(self, source: Source) -> None:
        """While one batch is converted, the next is parsed and the last is written."""
        stream = self.columns.batches(source, self.schema, "traces")
        with ThreadPoolExecutor(2) as pool:
            upcoming, written = pool.submit(next, stream, None), pool.submit(lambda: None)
            while batch := upcoming.result():
                upcoming = pool.submit(next, stream, None)
                if not (self.edges or self.options.time or key(self.time or "") in batch.columns):
                    self.time = None
                if not self.known:
                    self._infer(batch, source)
                if samples := self._samples(batch):
                    self.staged |= set(samples)
                    written.result()
                    path = self.folder / f"{len(self.edges):08}.parquet"
                    written = pool.submit(write_samples, samples, path)
            written.result()

    def _infer(self, batch: Batch, source: Source) -> None:
        """The first batch settles the schema. Later ones only add the columns that it lacked."""
        certain = [self.options.value] if self.options.value else []
        schema = infer_decimal(batch, infer_columns([batch], self.columns, self.schema, certain))
        if self.time and not schema.clock:
            again = Columns(self.columns.data, Audit()).batches(source, self.schema, "traces")
            schema = infer_times(chain([batch], again), [self.time], schema, whole=False)
        self.schema = schema

    def _samples(self, batch: Batch) -> dict[str, np.ndarray]:
        columns, options = self.columns, self.options
        needed = [options.step, options.sensor, options.value, self.time]
        columns.require(batch, [*columns.data.id, *filter(None, needed)])
        unit = self._units(batch)
        step = np.zeros(batch.size, np.int32)
        if options.step:
            step = _numbered(*columns.coded(batch, options.step), self.steps)
        time = columns.seconds(batch, self.time, self.schema) if self.time else self._counts(unit)
        channel, signals = (self._long if options.sensor else self._wide)(batch)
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
        staged = {"unit": unit, "step": step, "channel": channel, "time": time} | signals
        self._remember_labels(batch, staged, np.flatnonzero(used))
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

    def _counts(self, unit: np.ndarray) -> np.ndarray:
        """Each sample's position in its own unit's trace, for traces that have no time."""
        before = np.pad(self.counted, (0, len(self.units) + 1 - len(self.counted)))
        self.counted = before + np.bincount(unit + 1, minlength=len(before))
        return before[unit + 1] + pd.Series(unit).groupby(unit).cumcount().to_numpy()

    def _wide(self, batch: Batch) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        signals = {}
        for name, numbers in self.columns.numbers(batch, self.schema).items():
            numbers = self.columns.screened([name], numbers[None])[0]
            if name in self.sensors or not np.isnan(numbers).all():
                signals[f"s{self.sensors.setdefault(name, len(self.sensors))}"] = numbers
        return np.zeros(batch.size, np.int32), signals

    def _long(self, batch: Batch) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        columns, value = self.columns, str(self.options.value)
        codes, names = columns.coded(batch, str(self.options.sensor))
        columns.seen |= {key(name): name for name in names if name}
        if self.known:
            names = np.array([self.known.get(key(name), "") for name in names], object)
        names = np.array(["" if key(name) in columns.roles else name for name in names], object)
        own = self.schema.model_copy(
            update={"numbers": {value: self.schema.numbers.get(value, "")}}
        )
        numbers = columns.screened([value], columns.numbers(batch, own)[value][None])[0].copy()
        limited = set(map(key, columns.data.valid))
        for code, name in enumerate(names):
            if key(name) in limited:
                numbers[codes == code] = columns.screened([name], numbers[None, codes == code])[0]
        return _numbered(codes, names, self.sensors), {"s0": numbers}

    def _remember_labels(
        self, batch: Batch, staged: dict[str, np.ndarray], rows: np.ndarray
    ) -> None:
        visit = staged["unit"][rows].astype(np.int64) * MOST_STEPS + staged["step"][rows]
        times = pd.Series(staged["time"][rows], rows).groupby(visit)
        rows = np.concatenate([times.idxmin(), times.idxmax()])
        ends, names = batch.take(rows), [*self.columns.data.labels, *self.schema.texts]
        present = [name for name in names if self.columns.source(batch, name) is not None]
        keys = {name: staged[name][rows] for name in ("unit", "time", "step")}
        labels = {name: self.columns.labels(ends, name) for name in present}
        self.edges.append(
            pd.DataFrame(labels, pd.MultiIndex.from_frame(pd.DataFrame(keys)), dtype=object)
        )


def write_samples(samples: dict[str, np.ndarray], path: Path) -> None:
    arrays = [pa.array(column, from_pandas=True) for column in samples.values()]
    # Columns that promise to have no gaps are written twice as fast.
    fields = [pa.field(n, a.type, a.null_count > 0) for n, a in zip(samples, arrays, strict=True)]
    pyarrow.parquet.write_table(
        pa.table(arrays, schema=pa.schema(fields)),
        path,
        compression="none",
        use_dictionary=False,
        write_statistics=["unit"],
    )


def _numbered(codes: np.ndarray, labels: np.ndarray, known: dict[str, int]) -> np.ndarray:
    """Each row's number in `known`, which grows; -1 for an empty label."""
    numbers = [known.setdefault(text, len(known)) if text else -1 for text in labels]
    return np.array(numbers, np.int32)[codes]

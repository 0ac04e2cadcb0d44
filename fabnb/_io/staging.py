"""Convert trace samples a batch at a time, and stage them as Parquet for the query engine."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from fabnb._io.batch import Batch
from fabnb._io.columns import ID_JOIN, Columns
from fabnb._io.inference import infer_columns, infer_times
from fabnb._io.schema import Schema
from fabnb._io.tables import Source
from fabnb._io.values import key
from fabnb.errors import InputError
from fabnb.study.audit import Audit

MOST_STEPS, MOST_SENSORS = 256, 5_000


class Staging:
    """Prepares samples for Parquet with numbered columns, so no user's text reaches a query."""

    def __init__(self, columns: Columns, schema: Schema, known: list[str]) -> None:
        """`known` are a saved model's sensors. Without any, the schema is inferred."""
        assert columns.data.traces
        self.columns, self.schema = columns, schema
        self.options, self.known = columns.data.traces, {key(name): name for name in known}
        self.time = self.options.time or columns.data.time
        self.units: dict[str, int] = {}
        self.steps: dict[str, int] = {}
        self.sensors: dict[str, int] = {}
        self.files: list[str] = []
        self.edges: list[pd.DataFrame] = []  # The labels at each end of each unit's steps.
        self.streams: list[pd.DataFrame] = []  # How time passes for each unit and channel.
        self.counted = np.zeros(0)

    @property
    def names(self) -> list[str]:
        return [unit.replace(ID_JOIN, "/") for unit in self.units]

    def write(self, source: Source, folder: Path) -> None:
        """While one batch is converted, the next is parsed and the last is written."""
        stream = self.columns.batches(source, self.schema, "traces")
        with ThreadPoolExecutor(2) as pool:
            upcoming, written = pool.submit(next, stream, None), pool.submit(lambda: None)
            while batch := upcoming.result():
                upcoming = pool.submit(next, stream, None)
                self._infer(batch, source)
                if samples := self._samples(batch):
                    written.result()
                    self.files.append(str(folder / f"{len(self.files)}.parquet"))
                    written = pool.submit(write_samples, samples, self.files[-1])
            written.result()

    def _infer(self, batch: Batch, source: Source) -> None:
        """The first batch settles the schema. Later ones only add the columns that it lacked."""
        if not (self.files or self.options.time or self.time in batch):
            self.time, self.schema = None, self.schema.model_copy(update={"clock": None})
        if not self.known:
            certain = [self.options.value] if self.options.value else []
            self.schema = infer_columns([batch], self.columns, self.schema, certain)
        if self.time and not self.schema.clock:
            again = Columns(self.columns.data, Audit()).batches(source, self.schema, "traces")
            self.schema = infer_times(chain([batch], again), [self.time], self.schema)

    def _samples(self, batch: Batch) -> dict[str, np.ndarray]:
        columns, options = self.columns, self.options
        needed = [*columns.data.id, options.step, options.sensor, options.value, self.time]
        columns.require(list(filter(None, needed)), batch.file, batch.names)
        unit = self._units(batch)
        step = np.zeros(batch.size, np.int32)
        if options.step:
            step = _numbered(*columns.coded(batch, options.step), self.steps)
        time = columns.seconds(batch, self.time, self.schema) if self.time else self._counts(unit)
        lacking = {"id": unit < 0, "time": np.isnan(time), "step": step < 0}
        channel, signals = (self._long if options.sensor else self._wide)(batch)
        if len(self.steps) > MOST_STEPS or len(self.sensors) > MOST_SENSORS:
            raise InputError(
                f"{batch.file} brings the traces to {len(self.sensors):,} sensors and "
                f"{len(self.steps):,} steps; the limit is {MOST_STEPS} steps and {MOST_SENSORS:,} "
                "sensors. Check `traces.step` and `traces.sensor`, or group with `derive`."
            )
        used = np.ones(batch.size, bool)
        for what, rows in (lacking | {"sensor that is used": channel < 0}).items():
            columns.audit.count("traces", f"dropped: no {what}", np.count_nonzero(rows & used))
            used &= ~rows
        columns.audit.count("traces", "summarised", np.count_nonzero(used))
        staged = {"unit": unit, "step": step, "channel": channel, "time": time} | signals
        self._remember_labels(batch, staged, np.flatnonzero(used))
        staged = staged if used.all() else {name: column[used] for name, column in staged.items()}
        self.streams.append(_streams(staged["unit"], staged["channel"], staged["time"]))
        return staged

    def _units(self, batch: Batch) -> np.ndarray:
        parts = [self.columns.coded(batch, name) for name in self.columns.data.id]
        sizes = [len(labels) for _, labels in parts]
        codes, found = pd.factorize(np.ravel_multi_index([own for own, _ in parts], sizes))
        cells = (p[1][own] for p, own in zip(parts, np.unravel_index(found, sizes), strict=True))
        ids = [ID_JOIN.join(row) if all(row) else "" for row in zip(*cells, strict=True)]
        return _numbered(codes, ids, self.units)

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
        codes, found = columns.coded(batch, str(self.options.sensor))
        columns.seen |= {key(name): name for name in found if name}
        names = [self.known.get(key(name), "") if self.known else name for name in found]
        names = ["" if key(name) in columns.roles else name for name in names]
        numbers = columns.screened([value], columns.numbers(batch, self.schema)[value][None]).copy()
        for code, name in enumerate(names):
            if key(name) in columns.valid:
                numbers[:, codes == code] = columns.screened([name], numbers[:, codes == code])
        return _numbered(codes, names, self.sensors), {"s0": numbers[0]}

    def _remember_labels(self, batch: Batch, staged: dict[str, Any], rows: np.ndarray) -> None:
        visit = staged["unit"][rows].astype(np.int64) * MOST_STEPS + staged["step"][rows]
        times = pd.Series(staged["time"][rows], rows).groupby(visit)
        rows = np.concatenate([times.idxmin(), times.idxmax()]).astype(int)
        ends, names = batch.take(rows), [*self.columns.data.labels, *self.schema.texts]
        keys = pd.DataFrame({name: staged[name][rows] for name in ("unit", "time", "step")})
        labels = {name: self.columns.labels(ends, name) for name in names}
        self.edges.append(pd.DataFrame(labels, pd.MultiIndex.from_frame(keys), dtype=object))


def _streams(unit: np.ndarray, channel: np.ndarray, time: np.ndarray) -> pd.DataFrame:
    """The first and last time, and the least and most between samples, in the order of the rows."""
    order = np.argsort(stream := unit.astype(np.int64) * MOST_SENSORS + channel, kind="stable")
    starts, time = np.flatnonzero(np.diff(stream[order], prepend=-1)), time[order]
    gaps, sizes = np.diff(time, prepend=np.nan), np.diff(starts, append=len(time))
    gaps[starts] = np.nan
    found = {"unit": unit[order[starts]], "channel": channel[order[starts]], "size": sizes}
    found |= {"least": np.fmin.reduceat(gaps, starts), "most": np.fmax.reduceat(gaps, starts)}
    return pd.DataFrame(found | {"first": time[starts], "last": time[starts + sizes - 1]})


def write_samples(samples: dict[str, Any], path: str) -> None:
    arrays = [pa.array(np.asarray(column), from_pandas=True) for column in samples.values()]
    # Columns that promise to have no gaps are written twice as fast.
    fields = [pa.field(n, a.type, a.null_count > 0) for n, a in zip(samples, arrays, strict=True)]
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": ["unit"]}
    pyarrow.parquet.write_table(pa.table(arrays, schema=pa.schema(fields)), path, **plain)


def _numbered(codes: np.ndarray, labels: Any, known: dict[str, int]) -> np.ndarray:
    """Each row's number in `known`, which grows; -1 for an empty label."""
    numbers = [known.setdefault(text, len(known)) if text else -1 for text in labels]
    return np.array(numbers, np.int32)[codes]

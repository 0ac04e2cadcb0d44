"""Convert the rows of trace files to samples, a batch at a time."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.read.batch import Batch
from fabnb.read.columns import ID_JOIN, ColumnReader
from fabnb.read.groups import Groups, Samples, taken
from fabnb.read.inference import infer_columns, infer_times
from fabnb.read.tables import Source
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.schema import Schema

MOST_STEPS, MOST_SENSORS = 256, 5_000


class Sampler:
    """Remembers names, sizes and labels, and no readings."""

    def __init__(self, columns: ColumnReader, schema: Schema, known: list[str]) -> None:
        """`known` are a saved model's sensors. Without any, the schema is inferred."""
        assert columns.data.traces
        self.columns, self.schema = columns, schema
        self.options, self.known = columns.data.traces, {key(name): name for name in known}
        self.time, self.settled = self.options.time or columns.data.time, False
        self.units: dict[int, str] = {}
        self.steps: dict[int, str] = {}
        self.sensors: dict[int, str] = {}
        self.sizes: Counter[int] = Counter()  # Each unit's samples.
        # The unit, time and labels at each end of each unit's steps.
        self.edges: list[tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]] = []

    def name(self, unit: int) -> str:
        return self.units[unit].replace(ID_JOIN, "/")

    def read(self, source: Source) -> Iterator[Samples]:
        """While one batch is converted, the next is parsed."""
        stream = self.columns.batches(source, self.schema, "traces")
        with ThreadPoolExecutor(1) as pool:
            upcoming = pool.submit(next, stream, None)
            while batch := upcoming.result():
                upcoming = pool.submit(next, stream, None)
                self.infer(batch, source)
                if len((samples := self._samples(batch))["unit"]):
                    yield samples

    def infer(self, batch: Batch, source: Source) -> None:
        """The first batch settles the schema. Later ones only add the columns that it lacked."""
        if not (self.settled or self.options.time or self.time in batch):
            self.time, self.schema = None, self.schema.model_copy(update={"clock": None})
        if not self.known:
            certain = [self.options.value] if self.options.value else []
            self.schema = infer_columns([batch], self.columns, self.schema, certain)
        if self.time and not self.schema.clock:
            again = ColumnReader(self.columns.data, Audit()).batches(source, self.schema, "traces")
            self.schema = infer_times(chain([batch], again), [self.time], self.schema)
        self.settled = True

    def absorb(self, later: Self) -> None:
        """Add what another sampler found in later files. The earlier spelling or role stands."""
        for kind in ("units", "steps", "sensors"):
            for number, name in getattr(later, kind).items():
                getattr(self, kind).setdefault(number, name)
        self.sizes.update(later.sizes)
        self.edges += later.edges
        self.columns.audit.absorb(later.columns.audit)
        self.columns.seen = self.columns.seen | later.columns.seen | self.columns.seen
        met = set(map(key, [*self.schema.numbers, *self.schema.texts]))
        numbers = {
            name: unit for name, unit in later.schema.numbers.items() if key(name) not in met
        }
        texts = self.schema.texts + [name for name in later.schema.texts if key(name) not in met]
        added = {"numbers": self.schema.numbers | numbers, "texts": texts}
        shown = later.schema.model_dump(include={"encoding", "decimal"})
        self.schema = self.schema.completed(**shown).model_copy(update=added)

    def _samples(self, batch: Batch) -> Samples:
        columns, options = self.columns, self.options
        needed = [*columns.data.id, options.step, options.sensor, options.value, self.time]
        columns.require(list(filter(None, needed)), batch.file, batch.names)
        unit, step, time = self._units(batch), np.ones(batch.size, int), np.zeros(batch.size)
        if options.step:
            step = numbered(*columns.coded(batch, options.step), self.steps)
        if self.time:
            time = columns.seconds(batch, self.time, self.schema)
        channel, signals = (self._long if options.sensor else self._wide)(batch)
        if len(self.steps) > MOST_STEPS or len(self.sensors) > MOST_SENSORS:
            raise InputError(
                f"{batch.file} brings the traces to {len(self.sensors):,} sensors and "
                f"{len(self.steps):,} steps; the limit is {MOST_STEPS} steps and {MOST_SENSORS:,} "
                "sensors. Check `traces.step` and `traces.sensor`, or group with `derive`."
            )
        lacking = {"id": unit == 0, "time": np.isnan(time), "step": step == 0}
        lacking["sensor that is used"] = (channel == 0) & bool(options.sensor)
        used = np.ones(batch.size, bool)
        for what, rows in lacking.items():
            columns.audit.count("traces", f"dropped: no {what}", np.count_nonzero(rows & used))
            used &= ~rows
        columns.audit.count("traces", "summarised", np.count_nonzero(used))
        samples = taken(
            {"unit": unit, "step": step, "channel": channel, "time": time} | signals, used
        )
        if used.any():
            self._remember(batch, samples, np.flatnonzero(used))
        return samples

    def _units(self, batch: Batch) -> np.ndarray:
        parts = [self.columns.coded(batch, name) for name in self.columns.data.id]
        sizes = [len(labels) for _, labels in parts]
        codes, found = pd.factorize(np.ravel_multi_index([own for own, _ in parts], sizes))
        cells = (p[1][own] for p, own in zip(parts, np.unravel_index(found, sizes), strict=True))
        ids = [ID_JOIN.join(row) if all(row) else "" for row in zip(*cells, strict=True)]
        return numbered(codes, ids, self.units)

    def _wide(self, batch: Batch) -> tuple[np.ndarray, Samples]:
        found = self.columns.numbers(batch, self.schema)
        found = {name: self.columns.screened([name], found[name][None])[0] for name in found}
        names = [name for name, readings in found.items() if not np.isnan(readings).all()]
        numbers = numbered(slice(None), names, self.sensors).tolist()
        return np.zeros(batch.size, int), {i: found[n] for i, n in zip(numbers, names, strict=True)}

    def _long(self, batch: Batch) -> tuple[np.ndarray, Samples]:
        columns, value = self.columns, str(self.options.value)
        codes, found = columns.coded(batch, str(self.options.sensor))
        columns.seen |= {key(name): name for name in found if name}
        names = [self.known.get(key(name), "") if self.known else name for name in found]
        names = ["" if key(name) in columns.roles else name for name in names]
        numbers = columns.screened([value], columns.numbers(batch, self.schema)[value][None]).copy()
        for code, name in enumerate(names):
            if key(name) in columns.valid:
                numbers[:, codes == code] = columns.screened([name], numbers[:, codes == code])
        return numbered(codes, names, self.sensors), {0: numbers[0]}

    def _remember(self, batch: Batch, samples: Samples, rows: np.ndarray) -> None:
        visits = Groups(samples["unit"], samples["step"])
        for unit, size in zip(visits.first(samples["unit"]).tolist(), visits.sizes, strict=True):
            self.sizes[unit] += int(size)
        time, order = samples["time"][visits.order], np.arange(len(rows))[visits.order]
        hits = [np.flatnonzero(time == visits.spread(end)) for end in visits.range(samples["time"])]
        ends = order[np.concatenate([at[at.searchsorted(visits.starts)] for at in hits])]
        names = [*self.columns.data.labels, *self.schema.texts]
        cells = replace(batch, columns={key(n): batch[n] for n in names if n in batch})
        cells = cells.take(rows[ends])
        labels = {name: self.columns.labels(cells, name) for name in names}
        self.edges.append((samples["unit"][ends], samples["time"][ends], labels))


def numbered(codes: Any, labels: Any, names: dict[int, str]) -> np.ndarray:
    """Each row's number, which `names` learns; 0 for an empty label."""
    keys = np.array([ID_JOIN.join(map(key, text.split(ID_JOIN))) for text in labels], object)
    numbers = np.where(keys == "", 0, pd.util.hash_array(keys, categorize=False).view(np.int64))
    for number, text in zip(numbers.tolist(), labels, strict=True):
        if text:
            names.setdefault(number, text)
    return numbers[codes]

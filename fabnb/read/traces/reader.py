"""Turn the rows of trace files into `Samples`, a batch at a time."""

import copy
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.read.batch import RowBatch
from fabnb.read.columns import ColumnReader
from fabnb.read.contribution import ID_SEPARATOR, shown_id
from fabnb.read.files import Source
from fabnb.read.inference import infer_columns, infer_times
from fabnb.read.traces.groups import Groups
from fabnb.read.traces.samples import NO_NAME, Samples, name_numbers
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.schema import FileKind, Schema

MOST_STEPS = 256
MOST_SENSORS = 5_000


@dataclass(frozen=True)
class LabelledSamples:
    """The labels, such as the chamber, of the first and last sample of each unit's steps."""

    unit: np.ndarray
    time: np.ndarray
    labels: dict[str, np.ndarray]


@dataclass
class Inventory:
    """All that is remembered of the traces as they stream past. It holds no readings."""

    # The first spelling of each name, by its number.
    units: dict[int, str] = field(default_factory=dict)
    steps: dict[int, str] = field(default_factory=dict)
    sensors: dict[int, str] = field(default_factory=dict)

    sample_counts: Counter[int] = field(default_factory=Counter)  # By unit.
    labelled: list[LabelledSamples] = field(default_factory=list)

    def unit_id(self, unit: int) -> str:
        return shown_id(self.units[unit])

    def absorb(self, later: Self) -> None:
        _learn(self.units, later.units)
        _learn(self.steps, later.steps)
        _learn(self.sensors, later.sensors)
        self.sample_counts.update(later.sample_counts)
        self.labelled += later.labelled


@dataclass(frozen=True)
class WorkerReport:
    """What a worker's reader learnt from its share of the files."""

    inventory: Inventory
    schema: Schema
    columns: list[str]
    audit: Audit


class SampleReader:
    """Reads samples, and meanwhile fills in the `schema` and the `inventory`.

    The first batch settles how times and numbers are written. Later ones only add columns to the
    schema. With a saved model's `known_sensors`, no column is added, and other sensors are dropped.
    """

    def __init__(self, columns: ColumnReader, schema: Schema, known_sensors: list[str]) -> None:
        assert columns.data.traces
        self.columns = columns
        self.options = columns.data.traces
        self.schema = schema
        self.inventory = Inventory()
        self.time_column = self.options.time or columns.data.time  # None if the traces have none.
        self._known_sensors = {key(name): name for name in known_sensors}
        self._has_seen_a_batch = False

    def read(self, source: Source) -> Iterator[Samples]:
        """While one batch is being converted, another thread parses the next."""
        batches = self.columns.batches(source, self.schema, FileKind.TRACES)
        with ThreadPoolExecutor(1) as parser:
            upcoming = parser.submit(next, batches, None)
            while batch := upcoming.result():
                upcoming = parser.submit(next, batches, None)
                self._infer(batch, source)
                samples = self._convert(batch)
                if len(samples):
                    yield samples

    def settle_schema(self, source: Source) -> None:
        """Look at the first batch without counting it, so that workers will all read alike."""
        batch = next(self._uncounted_batches(source))
        self.columns.see(batch.names.values())
        self._infer(batch, source)

    def for_worker(self) -> Self:
        """A reader that reads alike and knows the same names, but has counted nothing."""
        worker = copy.copy(self)
        worker.columns = self.columns.with_new_audit()
        worker.inventory = replace(self.inventory, sample_counts=Counter(), labelled=[])
        return worker

    def report(self) -> WorkerReport:
        seen = list(self.columns.seen.values())
        return WorkerReport(self.inventory, self.schema, seen, self.columns.audit)

    def absorb(self, report: WorkerReport) -> None:
        """Add what a worker found in later files. An earlier spelling or type stands."""
        self.inventory.absorb(report.inventory)
        self.columns.audit.absorb(report.audit)
        self.columns.see(report.columns)
        later = report.schema
        known = set(map(key, [*self.schema.numbers, *self.schema.texts]))
        numbers = {name: unit for name, unit in later.numbers.items() if key(name) not in known}
        texts = [name for name in later.texts if key(name) not in known]
        added = {"numbers": self.schema.numbers | numbers, "texts": self.schema.texts + texts}
        schema = self.schema.model_copy(update=added)
        self.schema = schema.filled_in(encoding=later.encoding, decimal=later.decimal)

    def _uncounted_batches(self, source: Source) -> Iterator[RowBatch]:
        return self.columns.with_new_audit().batches(source, self.schema, FileKind.TRACES)

    def _infer(self, batch: RowBatch, source: Source) -> None:
        # The table's time column serves for the traces too, if they turn out to have it.
        if not (self._has_seen_a_batch or self.options.time or self.time_column in batch):
            self.time_column = None
            self.schema = self.schema.model_copy(update={"clock": None})
        self._has_seen_a_batch = True
        if not self._known_sensors:
            numeric = [self.options.value] if self.options.value else []
            self.schema = infer_columns([batch], self.columns, self.schema, numeric)
        if self.time_column and not self.schema.clock:
            # Further batches are read only if this one leaves the order of dates in doubt.
            batches = chain([batch], self._uncounted_batches(source))
            self.schema = infer_times(batches, [self.time_column], self.schema)

    def _convert(self, batch: RowBatch) -> Samples:
        options = self.options
        needed = [*self.columns.data.id, options.step, options.sensor, options.value]
        self.columns.require(filter(None, [*needed, self.time_column]), batch.file, batch.names)
        unit = self._units(batch)
        step = self._steps(batch)
        time = self._times(batch)
        if options.sensor and options.value:
            channel, signals = self._long_layout(batch, options.sensor, options.value)
        else:
            channel, signals = self._wide_layout(batch)
        self._refuse_too_many_names(batch)

        samples = Samples(unit, step, channel, time, signals)
        is_usable = self._count_usable(samples)
        samples = samples.where(is_usable)
        if len(samples):
            self._remember(samples, batch, np.flatnonzero(is_usable))
        return samples

    def _units(self, batch: RowBatch) -> np.ndarray:
        """An id may have several columns. Only their distinct combinations are joined as text."""
        columns = [self.columns.coded_labels(batch, name) for name in self.columns.data.id]
        sizes = [len(column.labels) for column in columns]
        combined = np.ravel_multi_index([column.codes for column in columns], sizes)
        combination_of_row, combinations = pd.factorize(combined)
        codes = np.unravel_index(combinations, sizes)
        pieces = [column.labels[code] for column, code in zip(columns, codes, strict=True)]
        ids = [ID_SEPARATOR.join(row) if all(row) else "" for row in zip(*pieces, strict=True)]
        return _numbered(ids, self.inventory.units)[combination_of_row]

    def _steps(self, batch: RowBatch) -> np.ndarray:
        """With no column for it, all samples are of one step until they are cut into segments."""
        if not self.options.step:
            return np.ones(batch.size, int)
        codes, labels = self.columns.coded_labels(batch, self.options.step)
        return _numbered(labels, self.inventory.steps)[codes]

    def _times(self, batch: RowBatch) -> np.ndarray:
        """With no column for it, samples are numbered later, when a unit's are together."""
        if not self.time_column:
            return np.zeros(batch.size)
        return self.columns.seconds(batch, self.time_column, self.schema)

    def _wide_layout(self, batch: RowBatch) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """The channel and the signals of a file that has a column for each sensor."""
        sensors = {}
        for name, numbers in self.columns.numbers(batch, self.schema).items():
            [readings] = self.columns.without_impossible([name], numbers[None])
            if not np.isnan(readings).all():
                sensors[name] = readings
        signal_numbers = _numbered(list(sensors), self.inventory.sensors).tolist()
        return np.full(batch.size, NO_NAME), dict(
            zip(signal_numbers, sensors.values(), strict=True)
        )

    def _long_layout(
        self, batch: RowBatch, sensor: str, value: str
    ) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """The channel and the one signal of a file that has a row for each reading."""
        columns = self.columns
        codes, labels = columns.coded_labels(batch, sensor)
        columns.see(filter(None, labels))  # The options and the audit treat them as columns.
        names = [self._sensor_name(label) for label in labels]
        numbers = columns.numbers(batch, self.schema)[value]
        readings = columns.without_impossible([value], numbers[None]).copy()
        for code, name in enumerate(names):
            if key(name) in columns.valid:
                rows = codes == code
                readings[:, rows] = columns.without_impossible([name], readings[:, rows])
        return _numbered(names, self.inventory.sensors)[codes], {NO_NAME: readings[0]}

    def _sensor_name(self, label: str) -> str:
        """Empty for a sensor that is not used: the options ignore it, or the model lacks it."""
        if key(label) in self.columns.roles:
            return ""
        return self._known_sensors.get(key(label), "") if self._known_sensors else label

    def _refuse_too_many_names(self, batch: RowBatch) -> None:
        steps = len(self.inventory.steps)
        sensors = len(self.inventory.sensors)
        if steps > MOST_STEPS or sensors > MOST_SENSORS:
            raise InputError(
                f"{batch.file} brings the traces to {sensors:,} sensors and "
                f"{steps:,} steps; the limit is {MOST_STEPS} steps and {MOST_SENSORS:,} "
                "sensors. Check `traces.step` and `traces.sensor`, or group with `derive`."
            )

    def _count_usable(self, samples: Samples) -> np.ndarray:
        """Which samples have all that they need. The audit counts them, and the others."""
        lacking = {
            "no id": samples.unit == NO_NAME,
            "no time": np.isnan(samples.time),
            "no step": samples.step == NO_NAME,
        }
        if self.options.sensor:
            lacking["no sensor that is used"] = samples.channel == NO_NAME
        is_usable = np.ones(len(samples), bool)
        for reason, lacks in lacking.items():
            self.columns.audit.dropped(FileKind.TRACES, reason, np.count_nonzero(lacks & is_usable))
            is_usable &= ~lacks
        self.columns.audit.count(FileKind.TRACES, "summarised", np.count_nonzero(is_usable))
        return is_usable

    def _remember(self, samples: Samples, batch: RowBatch, rows_in_batch: np.ndarray) -> None:
        """Count each unit's samples, and keep the labels of a few."""
        visits = Groups(samples.unit, samples.step)
        units = visits.first(samples.unit).tolist()
        for unit, count in zip(units, visits.sizes.tolist(), strict=True):
            self.inventory.sample_counts[unit] += count

        ends = _first_and_last_in_time(visits, samples.time)
        names = [*self.columns.data.labels, *self.schema.texts]
        label_columns = {key(name): batch[name] for name in names if name in batch}
        cells = replace(batch, columns=label_columns).take(rows_in_batch[ends])
        labels = {name: self.columns.labels([cells], name) for name in names}
        labelled = LabelledSamples(samples.unit[ends], samples.time[ends], labels)
        self.inventory.labelled.append(labelled)


def _first_and_last_in_time(groups: Groups, time: np.ndarray) -> np.ndarray:
    """The row with each group's earliest time, and then the row with each group's latest."""
    grouped_time = time[groups.order]
    grouped_rows = np.arange(len(time))[groups.order]
    found = []
    for extreme in groups.extremes(time):
        hits = np.flatnonzero(grouped_time == groups.repeat(extreme))
        first_hit_in_group = hits[hits.searchsorted(groups.starts)]
        found.append(grouped_rows[first_hit_in_group])
    return np.concatenate(found)


def _numbered(names: list[str] | np.ndarray, known: dict[int, str]) -> np.ndarray:
    """The names' numbers. `known` learns those that are new to it."""
    numbers = name_numbers(names)
    for number, name in zip(numbers.tolist(), names, strict=True):
        if name:
            known.setdefault(number, name)
    return numbers


def _learn(known: dict[int, str], names: dict[int, str]) -> None:
    for number, name in names.items():
        known.setdefault(number, name)

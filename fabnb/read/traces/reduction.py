"""Summarise traces of any size in bounded memory.

A unit's statistics need all its samples at once. Exports nearly always keep those together, so the
first reading summarises each unit as soon as the rows have moved on from it. It also counts every
unit's samples. A unit that no summary has in full lay scattered, and only such units are read a
second time, regrouped on disk, and summarised again. So are units with a misspelt step.
"""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabnb.errors import NoRows
from fabnb.read.files import Source
from fabnb.read.traces.engines import Engine, Local
from fabnb.read.traces.misspelt_steps import find_misspelt_steps
from fabnb.read.traces.reader import SampleReader, WorkerReport
from fabnb.read.traces.samples import COLUMNS_BESIDE_SIGNALS, Samples, concatenate, name_numbers
from fabnb.read.traces.summaries import Summariser, Summary

TASK_BYTES = 2**25  # Of files. It is fixed, so that the result does not depend on the cores.
MOST_HELD = 2**23  # Numbers in memory, of units that are not known to be whole.
END_ROWS = 512  # A unit that shows this near an end of a batch may go on beyond it.
SMALL_SHARE = 1 / 64  # Of `MOST_HELD`. A smaller batch is not worth a summary of its own.
SHUFFLED_SHARE = 0.9  # Rows are in no order if so many have another unit than the row before.
FULL_SHARE = 0.9  # Of `MOST_HELD`. Holding more would leave no room for the next batch.


@dataclass(frozen=True)
class _Task:
    """A share of the files, after its first reading."""

    number: int
    source: Source
    units: set[int]  # That have samples in it.


class _TaskResult(NamedTuple):
    report: WorkerReport
    summaries: list[Summary]
    held: list[Samples]


class _Piece(NamedTuple):
    """Samples from a second reading, on their way to a bucket."""

    position: tuple[int, int]  # Of their task and their batch, to restore the files' order.
    samples: Samples


class _Stream:
    """Summarises the units in the middle of each batch, and holds those at its ends."""

    def __init__(self, reader: SampleReader, summariser: Summariser) -> None:
        self._reader = reader
        self._summariser = summariser
        self.summaries: list[Summary] = []
        self.held: list[Samples] = []

    def add(self, samples: Samples) -> None:
        """Samples that are neither summarised nor held are left for the second reading."""
        unit = samples.unit
        at_the_ends = np.unique(np.concatenate([unit[:END_ROWS], unit[-END_ROWS:]]))
        is_held = pd.Index(unit).isin(at_the_ends) | (samples.size < SMALL_SHARE * MOST_HELD)
        is_shuffled = (
            len(at_the_ends) > END_ROWS / 2 and (unit[1:] != unit[:-1]).mean() > SHUFFLED_SHARE
        )
        if not is_held.all() and not is_shuffled:
            self._summarise(samples.where(~is_held))
        if is_held.mean() * samples.size >= FULL_SHARE * MOST_HELD:
            return  # The inventory has counted these samples, so their units will be read again.
        self.hold(samples.where(is_held))

    def hold(self, samples: Samples) -> None:
        """When too many are held, they make one batch, which again has a middle and two ends."""
        self.held.append(samples)
        if sum(held.size for held in self.held) > MOST_HELD:
            batch = concatenate(self.held)
            self.held = []
            self.add(batch)

    def finish(self) -> list[Summary]:
        if self.held:
            self._summarise(concatenate(self.held))
        return self.summaries

    def _summarise(self, samples: Samples) -> None:
        self.summaries.append(self._summariser.summarise(samples, self._reader))


def summarise_traces(
    source: Source,
    reader: SampleReader,
    summariser: Summariser,
    engine: Engine,
    known_steps: list[str],
) -> list[Summary]:
    """Summaries that between them have each unit once, and in full."""
    summaries, tasks = _first_reading(source, reader, summariser, engine)
    counts = reader.inventory.sample_counts
    if not counts:
        return []
    scattered = counts.keys() - _last_whole_summaries(summaries, counts).keys()
    if scattered:
        summaries += _second_reading(scattered, tasks, reader, summariser, engine)

    visits = _visits(summaries)
    corrected = _correct_steps(visits, reader, known_steps)
    misspelt = {unit for step, unit in visits.index if step in corrected} if corrected else set()
    if misspelt:
        summariser = replace(summariser, corrected_steps=corrected)
        summaries += _second_reading(misspelt, tasks, reader, summariser, engine)
    return _without_superseded(summaries, counts)


def _first_reading(
    source: Source, reader: SampleReader, summariser: Summariser, engine: Engine
) -> tuple[list[Summary], list[_Task]]:
    shares = _share_out(source)
    stream = _Stream(reader, summariser)
    if len(shares) == 1 and isinstance(engine, Local):
        for samples in reader.read(source):
            stream.add(samples)
        return stream.finish(), [_Task(0, source, set(reader.inventory.sample_counts))]

    reader.settle_schema(source)
    read_share = partial(_read_share, pickle.dumps(reader.for_worker()), summariser)
    tasks = []
    for number, result in enumerate(engine.map(read_share, shares)):
        reader.absorb(result.report)
        stream.summaries += result.summaries
        for samples in result.held:  # A unit may go on from one share into the next.
            stream.hold(samples)
        tasks.append(_Task(number, shares[number], set(result.report.inventory.sample_counts)))
    return stream.finish(), tasks


def _share_out(source: Source) -> list[Source]:
    """Runs of files, of about `TASK_BYTES` each."""
    if isinstance(source, pd.DataFrame):
        return [source]
    sizes = np.array([path.stat().st_size for path in source])
    bytes_before = sizes.cumsum() - sizes
    return [paths.tolist() for _, paths in pd.Series(source).groupby(bytes_before // TASK_BYTES)]


def _read_share(pickled_reader: bytes, summariser: Summariser, share: Source) -> _TaskResult:
    """Runs in a worker, which unpickles a reader of its own."""
    reader = pickle.loads(pickled_reader)
    stream = _Stream(reader, summariser)
    with suppress(NoRows):
        for samples in reader.read(share):
            stream.add(samples)
    return _TaskResult(reader.report(), stream.summaries, stream.held)


def _second_reading(
    units: set[int],
    tasks: list[_Task],
    reader: SampleReader,
    summariser: Summariser,
    engine: Engine,
) -> list[Summary]:
    """Share these units among buckets that each fit in memory, and summarise each bucket."""
    inventory = reader.inventory
    counts = pd.Series({unit: n for unit, n in inventory.sample_counts.items() if unit in units})
    signals = 1 if reader.options.sensor else len(inventory.sensors)
    bucket_of_unit = counts.cumsum() * (COLUMNS_BESIDE_SIGNALS + signals) // MOST_HELD
    worker = reader.for_worker()  # So that no row is counted twice.
    return engine.regroup(
        partial(_split_into_buckets, pickle.dumps(worker), bucket_of_unit),
        [task for task in tasks if task.units & units],
        partial(_summarise_bucket, worker, summariser),
    )


def _split_into_buckets(
    pickled_reader: bytes, bucket_of_unit: pd.Series, task: _Task
) -> Iterator[tuple[int, _Piece]]:
    reader = pickle.loads(pickled_reader)
    for batch, samples in enumerate(reader.read(task.source)):
        buckets = bucket_of_unit.reindex(samples.unit, fill_value=-1).to_numpy()
        for bucket, rows in pd.Series(buckets).groupby(buckets).indices.items():
            if bucket >= 0:
                yield int(bucket), _Piece((task.number, batch), samples.take(rows))


def _summarise_bucket(
    reader: SampleReader, summariser: Summariser, pieces: Iterable[_Piece]
) -> Summary:
    in_order = sorted(pieces, key=lambda piece: piece.position)
    return summariser.summarise(concatenate([piece.samples for piece in in_order]), reader)


def _visits(summaries: list[Summary]) -> pd.DataFrame:
    """The `start` and `end` of each `step` and `unit`."""
    columns = {
        name: np.concatenate([getattr(summary.statistics, name) for summary in summaries])
        for name in ("step", "unit", "start", "end")
    }
    return pd.DataFrame(columns).groupby(["step", "unit"]).agg({"start": "min", "end": "max"})


def _correct_steps(
    visits: pd.DataFrame, reader: SampleReader, known_steps: list[str]
) -> dict[int, int]:
    """The number of the usual step, by that of each misspelt one. The audit is told of each."""
    column = reader.options.step
    is_settled = column in reader.columns.data.derive and not known_steps
    if not column or is_settled:
        return {}
    steps = reader.inventory.steps
    corrected = {}
    for misspelt, usual_name in find_misspelt_steps(steps, visits, known_steps, column).items():
        [usual] = name_numbers([usual_name]).tolist()
        steps.setdefault(usual, usual_name)  # In scoring, no sample may have spelt it right.
        corrected[misspelt] = usual
        reader.columns.audit.note(f"The step '{steps[misspelt]}' is read as '{usual_name}'.")
    return corrected


def _last_whole_summaries(summaries: list[Summary], counts: Counter[int]) -> dict[int, int]:
    """For each unit, the place in the list of the last summary that had all its samples."""
    last = {}
    for number, summary in enumerate(summaries):
        timing = summary.timing
        for unit, samples in zip(timing.unit.tolist(), timing.samples.tolist(), strict=True):
            if samples == counts[unit]:
                last[unit] = number
    return last


def _without_superseded(summaries: list[Summary], counts: Counter[int]) -> list[Summary]:
    """Drop what a summary says of part of a unit, or of a unit that was summarised again."""
    last = _last_whole_summaries(summaries, counts)
    final = []
    for number, summary in enumerate(summaries):
        superseded = [unit for unit in summary.timing.unit.tolist() if last[unit] != number]
        final.append(summary.without(np.array(superseded)) if superseded else summary)
    return final

"""Summarise traces of any size as they are read. Only units that lie scattered are read twice."""

import copy
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fabnb.errors import NoRows
from fabnb.read.columns import ColumnReader
from fabnb.read.engines import Local, Spark
from fabnb.read.groups import Groups, Samples, joined, taken
from fabnb.read.mending import respelt_steps
from fabnb.read.samples import Sampler
from fabnb.read.summaries import Summariser, Summary
from fabnb.read.tables import Source
from fabnb.study.audit import Audit

TASK_BYTES = 2**25  # Of files. It is fixed, so that the result does not depend on the cores.
MOST_HELD = 2**23  # Numbers in memory, for units that are not known to be whole.
END_ROWS = 512  # A unit that shows this near an end of a batch may go on beyond it.


class Reduction:
    """Summarises the units in the middle of each batch, and holds those at its ends."""

    def __init__(self, sampler: Sampler, summarise: Summariser) -> None:
        self.sampler, self.summarise = sampler, summarise
        self.summaries: list[Summary] = []
        self.held: list[Samples] = []

    def add(self, rows: Samples) -> None:
        unit = rows["unit"]
        ends = np.unique(np.concatenate([unit[:END_ROWS], unit[-END_ROWS:]]))
        is_held = pd.Index(unit).isin(ends) | (_numbers(rows) < MOST_HELD / 64)
        is_shuffled = len(ends) > END_ROWS / 2 and (unit[1:] != unit[:-1]).mean() > 0.9
        if not is_held.all() and not is_shuffled:
            self.summaries.append(self.summarise(taken(rows, ~is_held), self.sampler))
        if is_held.mean() * _numbers(rows) < 0.9 * MOST_HELD:
            self.hold(taken(rows, is_held))

    def hold(self, rows: Samples) -> None:
        self.held.append(rows)
        if sum(map(_numbers, self.held)) > MOST_HELD:
            rows, self.held = joined(self.held), []
            self.add(rows)


def _numbers(rows: Samples) -> int:
    return len(rows) * len(rows["unit"])


def reduce(
    source: Source, sampler: Sampler, summarise: Summariser, engine: str, known_steps: list[str]
) -> list[Summary]:
    """Summaries, of which a unit's last is of all its samples."""
    runner, tasks = Spark() if engine == "spark" else Local(), _tasks(source)
    whole, met = Reduction(sampler, summarise), []
    if len(tasks) == 1 and engine != "spark":
        for rows in sampler.read(source):
            whole.add(rows)
        met.append(set(sampler.sizes))
    else:
        first = _apart(sampler)
        first.infer(next(first.columns.batches(source, first.schema, "traces")), source)
        sampler.schema, sampler.time, sampler.settled = first.schema, first.time, True
        for part in runner.map(partial(_read, pickle.dumps(_apart(first)), summarise), tasks):
            sampler.absorb(part.sampler)
            whole.summaries += part.summaries
            met.append(set(part.sampler.sizes))
            for rows in part.held:
                whole.hold(rows)
    summaries = whole.summaries + ([summarise(joined(whole.held), sampler)] if whole.held else [])
    if not sampler.sizes:
        return []

    def again(units: set[int]) -> list[Summary]:
        sizes = pd.Series({unit: size for unit, size in sampler.sizes.items() if unit in units})
        width = 5 if sampler.options.sensor else 4 + len(sampler.sensors)
        split = partial(_split, pickle.dumps(_apart(sampler)), sizes.cumsum() * width // MOST_HELD)
        some = [(n, task) for n, task in enumerate(tasks) if met[n] & units]
        return runner.regroup(split, some, partial(_together, _apart(sampler), summarise))

    sizes = (zip(s.units["unit"].tolist(), s.units["size"], strict=True) for s in summaries)
    done = {unit for each in sizes for unit, size in each if size == sampler.sizes[unit]}
    if scattered := sampler.sizes.keys() - done:
        summaries += again(scattered)
    visits = joined([{name: s.groups[name] for name in ("unit", "step")} for s in summaries])
    steps = Groups(visits["unit"], visits["step"]).first(visits["step"])
    summarise.respelt = respelt_steps(sampler, steps, known_steps)
    if misspelt := set(visits["unit"][np.isin(visits["step"], list(summarise.respelt))].tolist()):
        summaries += again(misspelt)
    return summaries


def _tasks(source: Source) -> list[Source]:
    if isinstance(source, pd.DataFrame):
        return [source]
    sizes = np.array([path.stat().st_size for path in source])
    by_task = pd.Series(source).groupby((sizes.cumsum() - sizes) // TASK_BYTES)
    return [paths.tolist() for _, paths in by_task]


def _apart(sampler: Sampler) -> Sampler:
    """One that reads alike, and has counted nothing."""
    other = copy.copy(sampler)
    other.columns, other.edges = copy.copy(sampler.columns), []
    other.columns.audit, other.sizes = Audit(), Counter()
    return other


def _read(sampler: bytes, summarise: Summariser, task: Source) -> Reduction:
    part = Reduction(pickle.loads(sampler), summarise)
    with suppress(NoRows):
        for rows in part.sampler.read(task):
            part.add(rows)
    # The spelling of every id in the study would travel back with it.
    used = part.sampler.columns
    part.sampler.columns = ColumnReader(used.data, used.audit)
    part.sampler.columns.seen = used.seen
    return part


def _split(sampler: bytes, buckets: pd.Series, task: tuple[int, Source]) -> Iterator[Any]:
    for batch, rows in enumerate(pickle.loads(sampler).read(task[1])):
        bucket = buckets.reindex(rows["unit"], fill_value=-1).to_numpy()
        for number, at in pd.Series(bucket).groupby(bucket).indices.items():
            if number >= 0:
                yield int(number), (task[0], batch, {name: rows[name][at] for name in rows})


def _together(sampler: Sampler, summarise: Summariser, parts: Iterable) -> Summary:
    return summarise(joined([rows for *_, rows in sorted(parts, key=lambda p: p[:2])]), sampler)

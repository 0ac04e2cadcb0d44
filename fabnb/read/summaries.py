"""Reduce the samples of whole units to statistics for each step and sensor."""

from dataclasses import dataclass, field

import numpy as np

from fabnb.read.groups import KEYS, Groups, Samples, signals
from fabnb.read.mending import Marks, mend
from fabnb.read.samples import Sampler

STATISTICS = ("mean", "std", "min", "max", "trend", "active mean")
BLOCK_READINGS = 100_000  # So many stay in the processor's cache through all the sums.
MOST_SHOWN = 400  # Samples of a step that are kept for drawing.


@dataclass
class Summary:
    units: Samples  # A row for each, as `mend` gives them.
    marks: Marks
    groups: Samples  # `KEYS`, `start`, `finish`, and `[group, statistic]` for each signal.
    examples: Samples


@dataclass
class Summariser:
    drawn: set[str]  # The names of the units whose samples are kept.
    thinned: bool
    respelt: dict[int, int] = field(default_factory=dict)

    def __call__(self, rows: Samples, sampler: Sampler) -> Summary:
        if not sampler.time:
            rows = rows | {"time": Groups(rows["unit"]).places().astype(float)}
        for rare, usual in self.respelt.items():
            rows = rows | {"step": np.where(rows["step"] == rare, usual, rows["step"])}
        rows, units, marks = mend(rows)
        if not sampler.options.step:
            rows = rows | {"step": _segments(rows, sampler.options.segments)}
        drawn = [unit for unit in units["unit"].tolist() if sampler.name(unit) in self.drawn]
        return Summary(units, marks, _reduced(rows), self._examples(rows, drawn))

    def _examples(self, rows: Samples, units: list[int]) -> Samples:
        at = np.flatnonzero(np.isin(rows["unit"], np.array(units, int)))
        at = at[np.argsort(rows["time"][at], kind="stable")]
        traces = Groups(*(rows[name][at] for name in KEYS))
        every = traces.restored(traces.spread(traces.sizes // MOST_SHOWN * self.thinned + 1))
        kept = (sample := traces.places()) % every == 0
        return {name: column[at[kept]] for name, column in rows.items()} | {"sample": sample[kept]}


def _segments(rows: Samples, count: int) -> np.ndarray:
    units = Groups(rows["unit"])
    start, finish = (units.restored(units.spread(end)) for end in units.range(rows["time"]))
    share = (rows["time"] - start) * count / np.maximum(finish - start, 1e-9)
    return np.minimum(share.astype(int), count - 1)


def _reduced(rows: Samples) -> Samples:
    groups = Groups(*(rows[name] for name in KEYS))
    start, finish = groups.range(rows["time"])
    late = (2 * rows["time"][groups.order] > groups.spread(start + finish)).astype(float)
    found: Samples = {name: groups.first(rows[name]) for name in KEYS}
    names, width = signals(rows), BLOCK_READINGS // len(late) + 1
    for some in (names[first : first + width] for first in range(0, len(names), width)):
        readings = [rows[name][groups.order] for name in some]
        block = np.stack(readings) if len(some) > 1 else readings[0][None]
        found |= zip(some, _statistics(block, groups, late), strict=True)
    return found | {"start": start, "finish": finish}


@np.errstate(invalid="ignore", divide="ignore")
def _statistics(readings: np.ndarray, groups: Groups, late: np.ndarray) -> np.ndarray:
    """`[signal, group, statistic]`.

    `trend` is the mean of the step's second half less that of the step. `active mean` is the
    mean of the samples at or above the step's mean: the plateau of a signal that switches on.
    """

    def total(values: np.ndarray) -> np.ndarray:
        return groups.reduce(np.add, values)

    low, high = groups.reduce(np.fmin, readings), groups.reduce(np.fmax, readings)
    count, mean, gaps = groups.sizes, total(readings) / groups.sizes, None
    if np.isnan(mean).any():
        gaps = np.isnan(readings)
        count, late = total(~gaps), late * ~gaps
        mean = total(np.where(gaps, 0, readings)) / count
    # The floor lies just under the mean, so that rounding cannot decide about an equal sample.
    floor = mean - np.abs(mean) * 1e-11 - (high - low) * 1e-13
    heights = groups.spread(floor)
    np.subtract(readings, heights, out=heights)
    active = total(heights >= 0)
    if gaps is not None:
        heights[gaps] = 0
    spare = heights * heights
    variance = total(spare) / np.where(count > 1, count - 1, np.nan)
    trend = total(np.multiply(heights, late, out=spare)) / total(late) - (mean - floor)
    plateau = floor + total(np.maximum(heights, 0, out=spare)) / active
    varies = low < high  # A constant signal must give exact zeros, which mark a dead sensor.
    shapes = [trend * varies, np.where(varies, plateau, mean)]
    # What is left of a zero by rounding must not look like a signal.
    shapes = [shape * (np.abs(shape) >= 1e-12 * (high - low)) for shape in shapes]
    return np.stack([mean, np.sqrt(variance) * varies, low, high, *shapes], 2, dtype=np.float32)

"""Reduce the samples of whole units to statistics for each step and sensor."""

from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Self

import numpy as np

from fabnb.read.traces.groups import Groups
from fabnb.read.traces.reader import SampleReader
from fabnb.read.traces.repair import Repairs, Timing, repair
from fabnb.read.traces.samples import Samples

STATISTICS = ("mean", "std", "min", "max", "trend", "active mean")
BLOCK_READINGS = 100_000  # So many stay in the processor's cache through all the sums.
MOST_DRAWN = 400  # Samples of one step and sensor that are kept for drawing.


@dataclass(frozen=True)
class Statistics:
    """A row for each unit, step and channel."""

    unit: np.ndarray
    step: np.ndarray
    channel: np.ndarray
    start: np.ndarray
    end: np.ndarray
    signals: dict[int, np.ndarray]  # `[row, statistic]`, in the order of `STATISTICS`.

    def without(self, units: np.ndarray) -> Self:
        kept = ~np.isin(self.unit, units)
        return type(self)(
            unit=self.unit[kept],
            step=self.step[kept],
            channel=self.channel[kept],
            start=self.start[kept],
            end=self.end[kept],
            signals={signal: values[kept] for signal, values in self.signals.items()},
        )


@dataclass(frozen=True)
class Summary:
    """All that is kept of some units' samples."""

    statistics: Statistics
    timing: Timing
    repairs: Repairs
    examples: Samples  # To be drawn. Their `time` is the sample's place in its step, from 0.

    def without(self, units: np.ndarray) -> Self:
        return type(self)(
            self.statistics.without(units),
            self.timing.without(units),
            self.repairs.without(units),
            self.examples.where(~np.isin(self.examples.unit, units)),
        )


@dataclass(frozen=True)
class Summariser:
    drawn: frozenset[str]  # The ids of the units whose samples are kept as examples.
    thins_examples: bool
    corrected_steps: dict[int, int] = field(default_factory=dict)  # By the misspelt one's number.

    def summarise(self, samples: Samples, reader: SampleReader) -> Summary:
        """Each unit is taken to be whole."""
        if not reader.time_column:
            samples = replace(samples, time=Groups(samples.unit).row_numbers().astype(float))
        for misspelt, usual in self.corrected_steps.items():
            samples = replace(samples, step=np.where(samples.step == misspelt, usual, samples.step))
        samples, timing, repairs = repair(samples)
        if not reader.options.step:
            samples = replace(samples, step=_segments(samples, reader.options.segments))
        inventory = reader.inventory
        drawn = [unit for unit in timing.unit.tolist() if inventory.unit_id(unit) in self.drawn]
        return Summary(_statistics(samples), timing, repairs, self._examples(samples, drawn))

    def _examples(self, samples: Samples, units: list[int]) -> Samples:
        rows = np.flatnonzero(np.isin(samples.unit, np.array(units, int)))
        rows = rows[np.argsort(samples.time[rows], kind="stable")]
        traces = Groups(samples.unit[rows], samples.step[rows], samples.channel[rows])
        place = traces.row_numbers()
        if self.thins_examples:
            is_kept = place % traces.for_each_row(traces.sizes // MOST_DRAWN + 1) == 0
            rows = rows[is_kept]
            place = place[is_kept]
        return replace(samples.take(rows), time=place)


def _segments(samples: Samples, count: int) -> np.ndarray:
    """Which of `count` equal spans of its unit's time each sample is in, from 0."""
    units = Groups(samples.unit)
    start, end = map(units.for_each_row, units.extremes(samples.time))
    position = (samples.time - start) * count / np.maximum(end - start, 1e-9)
    return np.minimum(position.astype(int), count - 1)


def _statistics(samples: Samples) -> Statistics:
    groups = Groups(samples.unit, samples.step, samples.channel)
    start, end = groups.extremes(samples.time)
    is_late = 2 * samples.time[groups.order] > groups.repeat(start + end)
    late = is_late.astype(float)
    signals = list(samples.signals)
    signals_per_block = BLOCK_READINGS // len(samples) + 1
    found: dict[int, np.ndarray] = {}
    for block in batched(signals, signals_per_block, strict=False):
        readings = [samples.signals[signal][groups.order] for signal in block]
        stacked = np.stack(readings) if len(block) > 1 else readings[0][None]  # Spares a copy.
        found |= zip(block, _block_statistics(stacked, groups, late), strict=True)
    return Statistics(
        unit=groups.first(samples.unit),
        step=groups.first(samples.step),
        channel=groups.first(samples.channel),
        start=start,
        end=end,
        signals=found,
    )


@np.errstate(invalid="ignore", divide="ignore")
def _block_statistics(readings: np.ndarray, groups: Groups, late: np.ndarray) -> np.ndarray:
    """`[signal, group, statistic]`, from `[signal, sample]` readings in grouped order.

    `late` is 1 for a sample in the second half of its step, and otherwise 0. `trend` is the mean
    of that half less the step's mean. `active mean` is the mean of the samples at or above the
    step's mean, which is the plateau of a signal that switches on.
    """
    low = groups.reduce(np.fmin, readings)
    high = groups.reduce(np.fmax, readings)
    mean, count, is_gap = _mean(readings, groups)
    # Sums are of heights above a floor, which keeps the digits of a signal far from zero. It lies
    # just under the mean, so that rounding cannot decide about a sample that equals the mean.
    floor = mean - np.abs(mean) * 1e-11 - (high - low) * 1e-13
    sums = _sums_of_heights(readings, floor, late, is_gap, groups)

    varies = low < high  # A constant signal must give exact zeros, which mark a dead sensor.
    deviation = np.sqrt(sums.squares / np.where(count > 1, count - 1, np.nan)) * varies
    trend = (sums.late / sums.late_count - (mean - floor)) * varies
    plateau = np.where(varies, floor + sums.active / sums.active_count, mean)
    trend = _without_rounding_noise(trend, high - low)
    plateau = _without_rounding_noise(plateau, high - low)
    return np.stack([mean, deviation, low, high, trend, plateau], axis=2, dtype=np.float32)


def _mean(readings: np.ndarray, groups: Groups) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each group's mean and count, and which readings are missing. Usually none is: None."""
    mean = groups.reduce(np.add, readings) / groups.sizes
    if not np.isnan(mean).any():
        return mean, groups.sizes, None
    is_gap = np.isnan(readings)
    count = groups.reduce(np.add, ~is_gap)
    return groups.reduce(np.add, np.where(is_gap, 0, readings)) / count, count, is_gap


@dataclass(frozen=True)
class _Sums:
    """Over each group's samples. An active sample is one at or above the floor."""

    squares: np.ndarray
    late: np.ndarray
    late_count: np.ndarray
    active: np.ndarray
    active_count: np.ndarray


def _sums_of_heights(
    readings: np.ndarray,
    floor: np.ndarray,
    late: np.ndarray,
    is_gap: np.ndarray | None,
    groups: Groups,
) -> _Sums:
    """Most of the time goes here, so two arrays are made and then written over."""
    heights = groups.repeat(floor)
    np.subtract(readings, heights, out=heights)
    active_count = groups.reduce(np.add, heights >= 0)
    if is_gap is not None:
        heights[is_gap] = 0
        late = late * ~is_gap
    scratch = heights * heights
    return _Sums(
        squares=groups.reduce(np.add, scratch),
        late=groups.reduce(np.add, np.multiply(heights, late, out=scratch)),
        late_count=groups.reduce(np.add, late),
        active=groups.reduce(np.add, np.maximum(heights, 0, out=scratch)),
        active_count=active_count,
    )


def _without_rounding_noise(values: np.ndarray, signal_range: np.ndarray) -> np.ndarray:
    """What rounding leaves of a zero must not look like a signal."""
    return values * (np.abs(values) >= 1e-12 * signal_range)

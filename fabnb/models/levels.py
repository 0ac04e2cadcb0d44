"""A chamber's usual readings, which are fixed or follow its drift."""

from typing import Self

import numpy as np
import pandas as pd

from fabnb.models.control_chart import Chart
from fabnb.study.history import streams
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

SMOOTHING = 0.1  # The weight of a unit in its chamber's level.
FIRST_UNITS = 10  # A level that follows drift starts from their mean.
SAVED_LEVELS = 50
NEIGHBOURS = 11  # Units, against whose median a spike is judged.
SPIKE = 4  # Mean absolute deviations.
RISES_PER_FALL = 10  # A column that rises more steadily than this is a counter.


class Level(Stored):
    """A chamber's usual readings at some times in training, the last being its end."""

    times: Array
    path: Array  # [time, column]

    @classmethod
    def fit(cls, readings: np.ndarray, time: np.ndarray, follows: bool) -> tuple[Self, np.ndarray]:
        """The level, and the usual readings `[unit, column]` that each of these units met."""
        frame = _without_counters(pd.DataFrame(readings, dtype=float))
        path = _moving_levels(frame) if follows else _fixed_levels(frame)
        count = SAVED_LEVELS if follows else 1
        units_seen = np.unique(np.linspace(len(readings), 1, count, dtype=int))
        return cls(times=time[units_seen - 1], path=path[units_seen]), path[:-1]

    def followed(self, units: Study, earlier: Study | None, chart: Chart) -> np.ndarray:
        """The level that each of one chamber's units met: a moving average of those before it.

        A held unit leads only where the tool has been before, as after a change of parts. So a
        lasting fault never becomes normal.
        """
        start = max(int(np.searchsorted(self.times, units.units["time"].min())) - 1, 0)
        time, readings, held = _with_logged_units(units, earlier, since=self.times[start])
        lowest = self.path.min(axis=0)
        highest = self.path.max(axis=0)

        level = self.path[start]
        in_training = True
        met = np.empty(units.table.shape)
        for row in np.argsort(time, kind="stable"):
            if in_training and time[row] > self.times[-1]:
                level = self.path[-1]  # Whatever old units came in the same file.
                in_training = False
            if row < len(units):
                met[row] = level
                held[row] = chart.shares(readings[row] - level).sum(axis=1).max() > 1
            toward = readings[row]
            if held[row]:
                toward = toward.clip(np.fmin(lowest, level), np.fmax(highest, level))
            level = np.where(np.isnan(toward), level, level + SMOOTHING * (toward - level))
        return met


def _with_logged_units(
    units: Study, earlier: Study | None, since: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The time, readings and whether it was held, for `units` and then their chamber's others."""
    time = units.units["time"].to_numpy()
    held = np.zeros(len(units), bool)
    if not earlier:
        return time, units.table, held
    same_chamber = streams(earlier.units) == streams(units.units[:1])
    logged = earlier.take(same_chamber & (earlier.units["time"] > since))
    return (
        np.append(time, logged.units["time"]),
        np.vstack([units.table, logged.table]),
        np.append(held, logged.units["held"]),
    )


def _without_counters(readings: pd.DataFrame) -> pd.DataFrame:
    """A counter is not watched, since its jumps and resets are no fault."""
    changes = readings.diff()
    is_counter = (changes > 0).sum() > RISES_PER_FALL * ((changes < 0).sum() + 1)
    watched = readings.copy()
    watched.loc[:, is_counter] = np.nan
    return watched


def _fixed_levels(readings: pd.DataFrame) -> np.ndarray:
    """For each unit the mean of the others, and last the mean of all. Spikes are cut down."""
    median = readings.quantile(0.5)
    reach = SPIKE * (readings - median).abs().mean()
    tamed = readings.clip(median - reach, median + reach, axis=1)
    others = (tamed.sum() - tamed) / (tamed.count() - 1)
    return np.vstack([others, tamed.mean()])


def _moving_levels(readings: pd.DataFrame) -> np.ndarray:
    """The moving average before each unit, and after the last. Hampel's filter cuts spikes down."""
    medians = readings.rolling(NEIGHBOURS, min_periods=1, center=True).quantile(0.5)
    reach = SPIKE * (readings - medians).abs().mean()
    tamed = readings.clip(medians - reach, medians + reach)
    start = tamed.bfill()[:FIRST_UNITS].mean()
    sequence = pd.DataFrame(np.vstack([start, tamed]))
    return sequence.ewm(alpha=SMOOTHING, adjust=False, ignore_na=True).mean().to_numpy()

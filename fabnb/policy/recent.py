"""The newest results, kept in a saved model so that service carries on where training ended."""

from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from fabnb.models.base import Model
from fabnb.policy.correction import FAIL_WINDOWS
from fabnb.policy.units import Units
from fabnb.study.history import known_at, streams
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

NEWEST = 2500  # Results that are remembered,
NEWEST_PER_STREAM = 100  # and those of each chamber, however seldom it runs.
SAVED_LEVELS = 40  # Times at which a chamber's mean result is kept,
LEAST_FOR_A_LEVEL = 30  # once it has this many results.


class Recent(Stored):
    """The fields of `Units`, and each unit's results as `[unit, target]`."""

    unit: Array = np.empty(0, str)
    lot: Array = np.empty(0, str)
    domain: Array = np.empty(0, str)
    chamber: Array = np.empty(0, str)
    time: Array = np.empty(0)
    arrival: Array = np.empty(0)
    actual: Array = np.empty((0, 1))
    raw: Array = np.empty((0, 1))  # The champion's own answers; NaN for all but the newest.
    # By stream, `[point, time and then each target]`: the mean result, as it stood at some times.
    levels: dict[str, Array] = {}

    @classmethod
    def fit(cls, study: Study, champion: Model) -> Self:
        measured = _measured_units(study)
        measured = measured.iloc[np.argsort(known_at(measured), kind="stable")]
        by_stream = measured.groupby(streams(measured))
        rows = measured.tail(NEWEST).index.union(by_stream.tail(NEWEST_PER_STREAM).index)
        units = Units.of(measured.loc[rows])

        answered = measured.index[-max(FAIL_WINDOWS) :]  # As far as recalibration looks back.
        answers = pd.DataFrame(champion.predict(study.take(answered), study), answered)
        return cls(
            unit=units.unit.astype(str),
            lot=units.lot.astype(str),
            domain=units.domain.astype(str),
            chamber=units.chamber.astype(str),
            time=units.time,
            arrival=units.arrival,
            actual=study.targets.loc[rows].to_numpy(float),
            raw=answers.reindex(rows).to_numpy(),
            levels={
                stream: _running_levels(study, group.index, group.index.isin(rows).sum())
                for stream, group in by_stream
            },
        )

    def levels_before(self, time: float, column: int) -> pd.Series:
        """Each stream's mean result as it stood at a time, or else that of all its results here."""
        levels = pd.Series(self.actual[:, column]).groupby(streams(self.units)).mean()
        for stream, points in self.levels.items():
            means = points[:, 1 + column]
            earlier = means[(points[:, 0] < time) & ~np.isnan(means)]
            if len(earlier):
                levels[stream] = earlier[-1]
        return levels

    @cached_property
    def units(self) -> Units:
        return Units(
            unit=self.unit.astype(object),
            lot=self.lot.astype(object),
            domain=self.domain.astype(object),
            chamber=self.chamber.astype(object),
            time=self.time,
            arrival=self.arrival,
        )


def _running_levels(study: Study, rows: pd.Index, window: int) -> np.ndarray:
    """One stream's entry in `Recent.levels`, from the `rows` of its results."""
    time = study.units.loc[rows, "time"].sort_values(kind="stable")
    results = study.targets.loc[time.index]
    means = results.rolling(max(window, LEAST_FOR_A_LEVEL), min_periods=LEAST_FOR_A_LEVEL).mean()
    points = np.unique(np.linspace(len(rows) - 1, 0, SAVED_LEVELS, dtype=int))
    return np.column_stack([time, means])[points]


def _measured_units(study: Study) -> pd.DataFrame:
    """Where arrival times are unknown, results count as known from their unit's time."""
    units = study.units
    if units["feedback"].any():
        return units[units["feedback"]]
    measured = units[study.has_result].fillna({"time": 0.0})
    return measured.assign(arrival=measured["time"])

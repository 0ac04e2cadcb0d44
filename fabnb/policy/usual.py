"""What one domain's sensors usually read, and which new readings depart from that."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from fabnb.study.encoding import SAMPLE_ROWS
from fabnb.study.layout import Layout
from fabnb.study.plausible import bulk
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

ALWAYS = 0.995  # What held for this share of training units is expected of every unit.
LONGEST_STREAK = 10  # Equal or blank readings in a row that mark any table's sensor as dead.
FALSE_STREAKS = 1e-7  # A sensor that seldom repeats is dead after a streak this unlikely.
SENSOR_GAP = 5.0  # Wider than for results, since sensors have long tails.
SENTINEL = 50.0  # Ranges beyond its training data where a reading is no longer drift.
LEAST_REACH = 3.0  # Ranges beyond its training data that even an unused sensor may not go.
LARGEST_SQUARE = 25  # Five standard deviations, so that no one column speaks for a whole unit.
DISTANCE_MARGIN = 1.5  # Over the distance of the furthest training units.
LEAST_RECURRENCES = 3


@dataclass(frozen=True)
class ColumnKinds:
    """Masks over the columns of `Study.table`."""

    from_table: np.ndarray  # A single reading, not a summary of a trace.
    trace_spread: np.ndarray  # A trace's standard deviation.

    @classmethod
    def of(cls, layout: Layout) -> Self:
        statistics = [feature.statistic for feature in layout.features] * len(layout.steps)
        return cls(
            from_table=np.array([not statistic for statistic in statistics], bool),
            trace_spread=np.array([statistic == "std" for statistic in statistics], bool),
        )


class UsualReadings(Stored):
    """One domain's training data, summarised for each column of `Study.table`.

    It keeps no correlations, since real sensors drift apart without harm to a prediction.
    Readings are passed as `[unit, column]`.
    """

    present: Array  # The share of units that have a reading.
    varying: Array  # The share whose reading is no repeat or, for a trace's spread, not zero.
    low: Array  # Half a range beyond the readings, gross ones aside.
    high: Array
    recurring: Array  # [below or above, from or to, column]: far readings that are no accident.
    centre: Array
    spread: Array  # NaN for a column that never moved.
    distance: float  # The most that a unit's mean squared z-score may be.
    reach: float  # Ranges beyond `low` and `high` that a sensor may go if no model relies on it.

    @classmethod
    def fit(cls, study: Study) -> Self:
        sample = slice(None, None, len(study) // SAMPLE_ROWS + 1)
        readings = np.asarray(study.table[sample], float)
        kinds = ColumnKinds.of(study.layout)
        usual = cls._summarise(readings, kinds)
        # A lot's recipe number repeats in its chamber, though tools that alternate hide that.
        by_chamber = np.argsort(study.units["chamber"].to_numpy()[sample], kind="stable")
        usual.varying = np.minimum(usual.varying, _share_varying(readings[by_chamber], kinds))
        cut = 2 * len(readings) // 3
        if not cut:
            return usual

        # Healthy units go somewhat beyond the ones before them. The last third shows how far.
        sentinels = _repeated_extremes(readings, (usual.excess(readings) > 0) & kinds.from_table)
        readings = np.where(sentinels, np.nan, readings)
        earlier = cls._summarise(readings[:cut], kinds)
        later = readings[cut:]
        excess = earlier.excess(later)[:, earlier.high > earlier.low]
        reach = np.quantile(excess.max(axis=1, initial=0), ALWAYS, method="higher")
        distance = np.quantile(earlier.squared_scores(later).mean(axis=1), 0.99)
        return usual.model_copy(
            update={
                "distance": max(usual.distance, float(distance)),
                "reach": max(float(reach), LEAST_REACH),
            }
        )

    @classmethod
    def _summarise(cls, readings: np.ndarray, kinds: ColumnKinds) -> Self:
        low, high = bulk(readings, core=0.8, gap=SENSOR_GAP)
        outside = np.array([readings < low, readings > high])
        recurring, accidents = _sort_out_far_readings(readings, outside, kinds)
        sound = np.where(accidents, np.nan, readings)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty columns.
            centre = np.nanmean(sound, axis=0)
            spread = np.nanstd(sound, axis=0)
        spread = np.where(spread > 0, spread, np.nan)
        distances = _squared_scores(sound, centre, spread).mean(axis=1)
        low, high = _widened(low, high)
        return cls(
            present=np.sum(~np.isnan(readings), axis=0) / len(readings),
            varying=_share_varying(readings, kinds),
            low=low,
            high=high,
            recurring=recurring,
            centre=centre,
            spread=spread,
            distance=DISTANCE_MARGIN * float(np.quantile(distances, ALWAYS)),
            reach=LEAST_REACH,
        )

    def widened_towards(self, pooled: UsualReadings) -> Self:
        """A few units have not shown all that is normal, so they borrow the study's variety."""
        narrower_by = np.nan_to_num((pooled.high - pooled.low) - (self.high - self.low))
        margin = narrower_by.clip(0) / 4
        return self.model_copy(
            update={
                "low": self.low - margin,
                "high": self.high + margin,
                "spread": np.fmax(self.spread, pooled.spread),
                "varying": np.minimum(self.varying, pooled.varying),
                "present": np.minimum(self.present, pooled.present),
            }
        )

    def squared_scores(self, readings: np.ndarray) -> np.ndarray:
        return _squared_scores(readings, self.centre, self.spread)

    def excess(self, readings: np.ndarray) -> np.ndarray:
        """How far each reading lies outside `low` and `high`, in training ranges."""
        excess = np.maximum(self.low - readings, readings - self.high)
        for start, end in self.recurring:
            excess[(readings >= start) & (readings <= end)] = 0
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(excess > 0, 2 * excess / (self.high - self.low), 0)

    def sentinels(self, readings: np.ndarray) -> np.ndarray:
        """Which readings, such as -9999, are too far out to have been measured."""
        return (self.excess(readings) > SENTINEL) & (self.low < self.high)

    def missing(
        self, readings: np.ndarray, streaks: np.ndarray, relied_on: np.ndarray
    ) -> np.ndarray:
        """Which readings are blank where the model expects one.

        A model has learnt what to do with gaps that are common, but not with a lasting one.
        `streaks` has the length of the streak of equal or blank readings that each is in.
        """
        lasting = streaks >= LONGEST_STREAK
        always_there = self.present >= ALWAYS
        seldom_blank = self.present > 0.9
        mostly_there = self.present > 0.5
        expected = (
            always_there
            | (seldom_blank & (relied_on | lasting))
            | (mostly_there & relied_on & lasting)
        )
        return np.isnan(readings) & expected

    def dead(
        self, readings: np.ndarray, streaks: np.ndarray, relied_on: np.ndarray, kinds: ColumnKinds
    ) -> np.ndarray:
        """Which readings have stopped moving, from unit to unit or within a trace."""
        chance_of_repeat = np.clip(1 - self.varying, 0.002, 0.5)
        unlikely_streak = np.minimum(
            1 + np.log(FALSE_STREAKS) / np.log(chance_of_repeat), LONGEST_STREAK
        )
        long_streak = streaks >= np.where(relied_on, unlikely_streak, LONGEST_STREAK)
        stuck = kinds.from_table & (self.varying >= 0.8) & long_streak & ~np.isnan(readings)
        flat = kinds.trace_spread & (self.varying >= ALWAYS) & (readings == 0)
        return stuck | flat

    def far(self, readings: np.ndarray, relied_on: np.ndarray) -> np.ndarray:
        """Which readings are out of range, or are the furthest of a unit that is far overall."""
        # A constant setting counts too: it taught the model nothing about moving it.
        watched = (self.low < self.high) | (self.present > 0.5)
        far = watched & (self.excess(readings) > np.where(relied_on, 0, self.reach))
        squares = self.squared_scores(readings)
        distant_units = np.flatnonzero(squares.mean(axis=1) > self.distance)
        far[distant_units, squares[distant_units].argmax(axis=1)] = True
        return far


def _sort_out_far_readings(
    readings: np.ndarray, outside: np.ndarray, kinds: ColumnKinds
) -> tuple[np.ndarray, np.ndarray]:
    """The ranges of the far readings that recur, and a mask of the other far readings.

    `outside` is `[below or above, unit, column]`.
    """
    far_readings = np.sort(np.where(outside, readings, np.nan), axis=1)
    ranges = np.array([_widened(*bulk(side, core=1)) for side in far_readings])
    # In a table, what repeats exactly is a sentinel. In a trace it is a set point.
    several_values = np.sum(np.diff(far_readings, axis=1) > 0, axis=1) >= 2
    measured = several_values | ~kinds.from_table
    frequent = outside.sum(axis=1) >= max(LEAST_RECURRENCES, (1 - ALWAYS) * len(readings))
    recurs = (measured & frequent)[:, None]
    return np.where(recurs, ranges, np.nan), np.any(outside & ~recurs, axis=0)


def _repeated_extremes(readings: np.ndarray, far: np.ndarray) -> np.ndarray:
    """The `far` readings that sit at a column's very lowest or highest value again and again."""
    extreme = (readings == np.fmin.reduce(readings)) | (readings == np.fmax.reduce(readings))
    return extreme & far & (np.sum(extreme & far, axis=0) >= LEAST_RECURRENCES)


def _share_varying(readings: np.ndarray, kinds: ColumnKinds) -> np.ndarray:
    """Zero for a column with too few readings to tell."""
    movement = np.where(kinds.trace_spread, readings, np.diff(readings, axis=0, prepend=np.nan))
    repeats = np.sum(movement == 0, axis=0)
    filled = np.sum(~np.isnan(readings), axis=0)
    return np.where(filled >= LONGEST_STREAK, 1 - repeats / filled.clip(1), 0)


def _squared_scores(readings: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Squared z-scores, capped, and zero for a blank."""
    scores = np.nan_to_num((readings - centre) / spread, posinf=0, neginf=0)
    return (scores * scores).clip(max=LARGEST_SQUARE)


def _widened(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    margin = (high - low) / 2
    return low - margin, high + margin

"""A chamber may come back from a stop at another level, so it is measured before it skips."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd

from fabnb.durations import DAY, HOUR
from fabnb.policy.correction import WINDOWS
from fabnb.policy.units import Units
from fabnb.study.history import streams
from fabnb.study.stored import Stored

RESULTS_TO_KNOW_A_LEVEL = WINDOWS[0]  # From so many, recalibration can remove a shift.
UNITS_RECALLED = 2500  # How far back in a chamber's log a stop is looked for.
USUAL_PAUSES = 3  # A stop lasts longer than this many of them.
SHARE_OF_BATCH = 2 / 3  # It also lasts longer than this much of the time between batches.
# A pause is routine, as a weekend may be, if it came this often,
LEAST_ROUTINE_PAUSES = 3
WORKING_DAYS_PER_ROUTINE_PAUSE = 7
ROUTINE_MARGIN = 1.1  # and so is one that is this much longer.
# A chamber shows its rhythm if it ran on so many days, or on half of those in a short history.
DAYS_TO_KNOW_A_RHYTHM = 10


class Stops(Stored):
    """Each chamber's rhythm in training, by stream and in seconds.

    A recipe that seldom ran in a chamber is left out, or each of its lots would follow a stop.
    """

    longest_pauses: dict[str, float]  # A longer gap between two units is a stop.
    last_times: dict[str, float]  # Of the last unit.
    # Whether the line stood between training and service is not known. To a model that rests on
    # feedback it makes no difference, and any other was judged without fresh results.
    has_feedback: bool

    @classmethod
    def fit(cls, units: pd.DataFrame) -> Self:
        timed = units.dropna(subset="time")
        times = timed["time"].groupby(streams(timed))
        least_days = min(DAYS_TO_KNOW_A_RHYTHM, _working_days(timed["time"].to_numpy()) / 2)
        return cls(
            longest_pauses={
                name: _longest_pause(time.to_numpy())
                for name, time in times
                if _working_days(time.to_numpy()) >= least_days
            },
            last_times=times.max().to_dict(),
            has_feedback=bool(units["feedback"].any()),
        )

    def level_unknown(
        self,
        units: Units,
        measured: Units,
        logged_times: Mapping[str, np.ndarray],
        batch_hours: float,
    ) -> np.ndarray:
        """Which `units` began before enough results had arrived since their chamber's last stop.

        `measured` are the units with a result, and `logged_times` is as in `History`.
        """
        stream = streams(units)
        measured_stream = streams(measured)
        unknown = np.zeros(len(units), bool)
        for name in set(stream) & set(self.longest_pauses):
            rows = np.flatnonzero((stream == name) & (units.time > self.last_times[name]))
            times = np.unique(np.append(self._times_before(name, logged_times), units.time[rows]))
            longest = max(self.longest_pauses[name], SHARE_OF_BATCH * batch_hours * HOUR)
            restarts = np.append(-np.inf, times[1:][np.diff(times) > longest])
            known_from = _level_known_from(restarts, measured[measured_stream == name])
            last_restart = np.searchsorted(restarts, units.time[rows], side="right") - 1
            unknown[rows] = units.time[rows] <= known_from[last_restart]
        return unknown

    def _times_before(self, stream: str, logged_times: Mapping[str, np.ndarray]) -> np.ndarray:
        """When a chamber is known to have run before the batch."""
        if stream not in logged_times:  # Without a log, a file stands alone.
            return np.empty(0)
        logged = logged_times[stream]
        if not self.has_feedback or len(logged) >= UNITS_RECALLED:
            return logged
        return np.append(logged, self.last_times[stream])


def _working_days(time: np.ndarray) -> int:
    return len(np.unique(time // DAY))


def _longest_pause(time: np.ndarray) -> float:
    gaps = np.sort(np.diff(np.unique(time)))
    if not len(gaps):
        return 0.0
    # Half of the chamber's time passes in shorter gaps, however many units a lot brings at once.
    usual = gaps[np.searchsorted(gaps.cumsum(), gaps.sum() / 2)]
    often = max(_working_days(time) // WORKING_DAYS_PER_ROUTINE_PAUSE, LEAST_ROUTINE_PAUSES)
    routine = gaps[-often:][0]
    return max(USUAL_PAUSES * min(usual, routine), ROUTINE_MARGIN * routine)


def _level_known_from(restarts: np.ndarray, measured: Units) -> np.ndarray:
    """For each restart, when enough results of later units had arrived; infinite if not yet."""
    known_from = np.full(len(restarts), np.inf)
    for place, restart in enumerate(restarts):
        arrivals = np.sort(measured.arrival[measured.time >= restart])
        if len(arrivals) >= RESULTS_TO_KNOW_A_LEVEL:
            known_from[place] = arrivals[RESULTS_TO_KNOW_A_LEVEL - 1]
    return known_from

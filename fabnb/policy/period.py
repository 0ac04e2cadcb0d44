"""The period of time in which a model may be trusted."""

from typing import Self

import numpy as np
import pandas as pd

from fabnb.config.settings import Plan
from fabnb.durations import DAY, HOUR
from fabnb.models.blend import Blend
from fabnb.models.online.tracker import Tracker
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.recent import NEWEST, Recent
from fabnb.policy.stops import Stops
from fabnb.study.history import streams
from fabnb.study.stored import Stored

SHORTEST_LIFETIME = 365 * DAY
PATIENCE = 21 * DAY  # A chamber may always go this long without a result,
CLOSE_FOLLOWER_PATIENCE = 7 * DAY  # or this long if predictions rest mostly on feedback.
USUAL_WAITS = 3  # It may also go this many of its usual waits, or of the plan's batches.
LEAST_REMEMBERED = 100  # Results that a model with feedback needs behind a unit.


class TrustedPeriod(Stored):
    """The times between which a model's predictions are trusted.

    A unit from outside this period is never skipped. Nor is one whose chamber has gone too long
    without a result. Times and spans are in seconds, and dates are counted from 1970.

    Attributes
    ----------
    start : float
        The earliest time that the model can speak for.
    trained_until : float
        The time of the newest unit that the model learnt from.
    lifetime : float
        How long after `trained_until` the model is trusted: a year, or the span of its data.
    stale_after : float
        The longest that a chamber may go without a result, unless the plan says otherwise.

    Examples
    --------
    >>> period = model.period
    >>> pd.Timestamp(period.trained_until, unit="s") in set(wafers["Time"])
    True
    >>> pd.Timedelta(seconds=period.lifetime).days
    365
    """

    start: float
    trained_until: float
    lifetime: float
    stale_after: float
    assumed_result_time: float  # A chamber with no later result counts as measured at this time.
    stops: Stops | None  # With None, a stop raises no doubt.

    @classmethod
    def fit(
        cls, units: pd.DataFrame, recent: Recent, champion: Blend, follows: float | None
    ) -> Self:
        """`follows` says how far the champion follows feedback; it is None without any."""
        time = units["time"].to_numpy()
        trained_until = np.nanmax(time)
        span = trained_until - np.nanmin(time)
        if follows is None:
            start = np.nanmin(time)
            assumed_result_time = trained_until
            patience = max(PATIENCE, span)
        else:
            start = _start_of_memory(recent.arrival, champion)
            assumed_result_time = start
            patience = CLOSE_FOLLOWER_PATIENCE if follows > 0.5 else PATIENCE
        return cls(
            start=start,
            trained_until=trained_until,
            lifetime=max(span, SHORTEST_LIFETIME),
            stale_after=max(USUAL_WAITS * _usual_wait(recent.units.frame()), patience),
            assumed_result_time=assumed_result_time,
            stops=Stops.fit(units),
        )

    def find_doubts(
        self, time: np.ndarray, newest_result: np.ndarray, plan: Plan
    ) -> list[Doubt | None]:
        """Each unit's doubt, from its time and when its chamber's newest result had arrived."""
        if plan.stale_days:
            stale_after = plan.stale_days * DAY
        else:
            stale_after = max(self.stale_after, USUAL_WAITS * HOUR * plan.batch_hours)
        waited = time - np.fmax(newest_result, self.assumed_result_time)
        too_late = time > self.trained_until + self.lifetime
        stale_days = float(f"{stale_after / DAY:.3g}")  # More digits would mean nothing.

        # Of a unit's doubts, the last one here is kept.
        doubts = np.full(len(time), None, object)
        doubts[waited > stale_after] = Doubt(DoubtKind.NO_RECENT_RESULT, figure=stale_days)
        doubts[too_late] = Doubt(DoubtKind.OLD_MODEL, figure=round(self.lifetime / DAY))
        doubts[time < self.start] = Doubt(DoubtKind.BEFORE_MEMORY)
        return doubts.tolist()


def _usual_wait(results: pd.DataFrame) -> float:
    """A long gap between one chamber's results, plus the usual delay of a result."""
    by_arrival = results.sort_values("arrival")
    gaps = by_arrival.groupby(streams(by_arrival))["arrival"].diff().fillna(0)
    delays = results["arrival"] - results["time"]
    return gaps.quantile(0.99) + delays.median()


def _start_of_memory(arrivals: np.ndarray, champion: Blend) -> float:
    """The time from which everything that follows feedback has enough results behind a unit."""
    memories = [np.sort(arrivals)[-NEWEST:]]
    for member in champion.members.values():
        if isinstance(member, Tracker):
            memories += [track.arrived for track in member.tracks if track]
    return max(memory[min(len(memory) // 10, LEAST_REMEMBERED)] for memory in memories)

"""The stretch of time in which a model may be trusted."""

from typing import Self

import numpy as np
import pandas as pd

from fabnb.config.settings import Plan
from fabnb.models.blend import Blend
from fabnb.models.tracker import Tracker
from fabnb.policy.recent import NEWEST, TIMES, Recent
from fabnb.study.history import streams
from fabnb.study.stored import Stored

DAY = 86_400
LEAST_REMEMBERED = 100  # Results that a model with feedback needs behind a unit.


class Shelf(Stored):
    """Times and spans, in seconds."""

    since: float
    until: float  # The newest unit that the model learnt from.
    lasts: float
    stale_after: float
    known: float  # A chamber with no later result counts as measured at this time.

    @classmethod
    def fit(cls, time: np.ndarray, recent: Recent, champion: Blend, follows: float | None) -> Self:
        """`follows` says how far the champion follows feedback; it is None without any."""
        since, until = np.nanmin(time), np.nanmax(time)
        remembered = pd.DataFrame(recent.times, columns=TIMES)
        span, arrivals = until - since, remembered["arrival"].sort_values()
        waits = arrivals.groupby(streams(recent.results)[arrivals.index]).diff().fillna(0)
        usual = 3 * (waits.quantile(0.99) + (arrivals - remembered["time"]).median())
        lasts = max(span, 365 * DAY)
        if follows is None:
            stale = max(usual, 21 * DAY, span)
            return cls(since=since, until=until, lasts=lasts, stale_after=stale, known=until)
        memories = [arrivals.to_numpy()[-NEWEST:]]
        for member in champion.members.values():
            if isinstance(member, Tracker):
                memories += [track.arrived for track in member.tracks if track]
        since = max(memory[min(len(memory) // 10, LEAST_REMEMBERED)] for memory in memories)
        stale = max(usual, (7 if follows > 0.5 else 21) * DAY)
        return cls(since=since, until=until, lasts=lasts, stale_after=stale, known=since)

    def doubts(self, time: np.ndarray, newest_result: np.ndarray, plan: Plan) -> np.ndarray:
        usual = max(self.stale_after, 3 * 3600 * plan.batch_hours)
        stale_after = plan.stale_days * DAY if plan.stale_days else usual
        doubts = np.full(len(time), "", object)
        stale = time - np.fmax(newest_result, self.known) > stale_after
        doubts[stale] = f"no result from its chamber for over {stale_after / DAY:.3g} days"
        doubts[time > self.until + self.lasts] = (
            f"the model's data is over {self.lasts / DAY:.0f} days old"
        )
        doubts[time < self.since] = "dated before the data that the model remembers"
        return doubts

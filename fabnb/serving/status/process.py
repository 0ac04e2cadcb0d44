"""Shifts of the process itself, which a model hides once it has followed or learnt them.

Results of every version are set against the level from before the first of them was scored, so
retraining changes neither side.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.policy.decisions import Basis
from fabnb.policy.policy import Policy
from fabnb.serving.status.track_record import (
    LATELY,
    LATELY_PASS_FAIL,
    LEAST_RESULTS,
    Promise,
    beside_levels,
    by_chamber,
)

LONGER_LOOKS = (1, 3, 10)  # Times the newest results. A small shift shows only in many.
STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Shift:
    """How far some results are from their chambers' levels."""

    size: float
    noise: float  # Its standard error.

    @classmethod
    def of(cls, results: pd.DataFrame) -> Shift:
        moved_by = (results["actual"] - results["trained_level"]).to_numpy()
        weights = results["weight"].to_numpy()
        size = np.average(moved_by, weights=weights)
        return cls(size, float(np.linalg.norm(weights * (moved_by - size)) / weights.sum()))

    @property
    def at_least(self) -> float:
        return abs(self.size) - STANDARD_ERRORS * self.noise


@dataclass(frozen=True)
class ProcessShift:
    target: str
    chamber: str | None  # None for all chambers together.
    size: float  # In the measurement's unit, or in the rate of failures.


def process_shifts(policy: Policy, outcomes: pd.DataFrame, since: float) -> Iterator[ProcessShift]:
    """The clear shifts in every version's `outcomes`, from the levels before the time `since`."""
    for target, logged in outcomes.groupby("target", sort=False):
        binary = policy.layout.targets[target].binary
        promised = Promise.of(policy, target).score
        for chamber, rows in by_chamber(beside_levels(logged, policy, target, since)):
            weighted = rows.assign(weight=audit_weights(rows))[~rows["gross"]]
            results = weighted.dropna(subset=["actual", "trained_level"])
            if len(results) < LEAST_RESULTS:
                continue
            size = _more_failures(results) if binary else _moved_level(results, promised)
            if size:
                yield ProcessShift(target, chamber, size)


def audit_weights(rows: pd.DataFrame) -> np.ndarray:
    """Results of skipped units are as good as audits, and both stand for all the low-risk units."""
    low_risk = rows["basis"].isin([Basis.LOW_RISK, Basis.RANDOM_AUDIT])
    audits = rows.loc[low_risk & ~rows["gross"], "actual"].count()
    return np.where(low_risk, low_risk.sum() / max(audits, 1), 1)


def _moved_level(results: pd.DataFrame, promised_error: float) -> float:
    """A shift that is clearly more than the model's error, or else 0."""
    # A shift in the test period swells the promise of a retrained model, but not this scatter.
    scatter = (results["actual"] - results["predicted"]).tail(LATELY).std()
    return _lasting_shift(results, LATELY, beyond=np.fmin(promised_error, scatter))


def _more_failures(results: pd.DataFrame) -> float:
    """The rise in the rate of failures if that has clearly more than doubled, or else 0."""
    return max(_lasting_shift(results, LATELY_PASS_FAIL, results["trained_level"].mean()), 0)


def _lasting_shift(results: pd.DataFrame, newest: int, beyond: float) -> float:
    """The shift in the fewest results that show one, unless the `newest` say that it is over."""
    shifts = [Shift.of(results.tail(times * newest)) for times in LONGER_LOOKS]
    latest = shifts[0]
    for shift in shifts:
        falls_short_by = (shift.size - latest.size) * np.sign(shift.size)
        if shift.at_least > beyond and falls_short_by <= STANDARD_ERRORS * latest.noise:
            return shift.size
    return 0.0

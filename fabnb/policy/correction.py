"""Recalibration in service: remove a bias that the results fed back have made plain."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fabnb.models.base import logit, sigmoid
from fabnb.study.stored import Stored

# Newest results. A large shift shows in few, a small one in many.
WINDOWS: tuple[int, ...] = (5, 15, 45, 135)
FAIL_WINDOWS = (50, 150, 450)
STANDARD_ERRORS = 3.0  # A measurement's bias is left alone up to this size.
OUTDATED = 2.5  # A window is left out if a shorter one differs by this many of its standard errors.
PRIOR_PRECISION = 4.0  # Log odds are expected to be off by about a half.
MEDIAN_TO_SIGMA = 1.48  # From a normal distribution's median absolute value.
# The standard error of each window's median, in mean absolute errors, if errors are independent.
INDEPENDENT_WANDER = [np.pi / 2 / size**0.5 for size in WINDOWS]


@dataclass(frozen=True)
class PastResults:
    """One target's results beside the champion's `raw` answers. Any number may be NaN."""

    arrival: np.ndarray
    stream: np.ndarray
    domain: np.ndarray
    raw: np.ndarray
    actual: np.ndarray

    def take(self, rows: np.ndarray) -> PastResults:
        return PastResults(
            self.arrival[rows],
            self.stream[rows],
            self.domain[rows],
            self.raw[rows],
            self.actual[rows],
        )

    def as_they_arrived(self) -> PastResults:
        """Those that have arrived and have an answer, in order."""
        rows = np.flatnonzero(~np.isnan(self.actual - self.raw + self.arrival))
        return self.take(rows[np.argsort(self.arrival[rows], kind="stable")])


class Correction(Stored):
    """Shifts a pass/fail target's log odds, or a measurement's level in each chamber."""

    binary: bool
    spreads: dict[str, float] = {}  # A measurement's mean absolute errors, by stream or domain.
    wander: list[float] = INDEPENDENT_WANDER  # How far each window's median strays by chance.
    follows: float = 0.0  # How far the champion follows feedback by itself, from 0 to 1.
    drops_outdated: bool = True  # Whether a window that reaches back over a shift is left out.

    @classmethod
    def fit(cls, results: pd.DataFrame, spreads: dict[str, float], follows: float) -> Self:
        """For a measurement, from validation rows with `stream`, `raw` and `actual`."""
        errors = (results["actual"] - results["raw"]) / results["stream"].map(spreads)
        # A bias during validation is no noise, and must not hide the next one.
        unbiased = errors - errors.groupby(results["stream"]).transform("median")
        noise_share = min(unbiased.abs().mean(), 1) or 1
        # Errors of one lot are alike, so medians wander more than theory says.
        by_stream = (unbiased / noise_share).groupby(results["stream"])
        seen_wander = [
            MEDIAN_TO_SIGMA * by_stream.rolling(size).median().abs().median() for size in WINDOWS
        ]
        return cls(
            binary=False,
            spreads={place: noise_share * spread for place, spread in spreads.items()},
            wander=np.fmax(INDEPENDENT_WANDER, seen_wander).tolist(),
            follows=follows,
        )

    def shifts_at(self, time: np.ndarray, stream: np.ndarray, past: PastResults) -> np.ndarray:
        """Each unit's shift, from the results that arrived before its time."""
        past = past.as_they_arrived()
        if self.binary:
            return _log_odds_shifts(past)[np.searchsorted(past.arrival, time)]
        shifts = np.zeros(len(time))
        for name in set(stream) & set(past.stream):
            stream_past = past.take(past.stream == name)
            rows = stream == name
            results_seen = np.searchsorted(stream_past.arrival, time[rows])
            shifts[rows] = self._level_shifts(stream_past)[results_seen]
        return shifts

    def apply(self, raw: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        if not self.binary:
            return raw + shifts
        return np.where(shifts == 0, raw, sigmoid(logit(raw) + shifts))

    def _level_shifts(self, past: PastResults) -> np.ndarray:
        """One stream's shift after none, one, two... of its results.

        It is the median error, which no typo can move, in the window that shows it most clearly.
        """
        errors = pd.Series(past.actual - past.raw)
        of_domain = self.spreads.get(past.domain[0], max(self.spreads.values()))
        spread = self.spreads.get(past.stream[0], of_domain)
        medians = np.nan_to_num([errors.rolling(size).median() for size in WINDOWS])
        noise = spread * np.array(self.wander)[:, None]
        standard_errors = np.abs(medians) / noise
        if self.drops_outdated:
            standard_errors[_outdated(medians, noise)] = 0
        clearest_window = standard_errors.argmax(axis=0)
        bias = medians[clearest_window, np.arange(len(errors))]
        # Fading in avoids a jump at the threshold.
        evidence = np.maximum(standard_errors.max(axis=0), STANDARD_ERRORS)
        fade = 1 - (STANDARD_ERRORS / evidence) ** 4
        # What a champion catches up with by itself must not be corrected twice.
        return np.append(0, (1 - self.follows) * fade * bias)


def _outdated(medians: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """`[window, result]`. A median between two levels may be clear, and is still wrong."""
    disagrees = np.abs(medians[:, None] - medians) > OUTDATED * noise  # [window, other, result]
    other_is_shorter = np.tri(len(medians), k=-1, dtype=bool)[:, :, None]
    return (disagrees & other_is_shorter).any(axis=1)


def _log_odds_shifts(past: PastResults) -> np.ndarray:
    """The shift after none, one, two... of the results, averaged over the windows."""
    count = _window_sums(np.ones(len(past.raw)))
    failures = _window_sums(past.actual)
    expected = _window_sums(past.raw)
    variance = _window_sums(past.raw * (1 - past.raw))
    rate = expected / count
    # The rate moves towards the one that was seen, as far as the results are telling.
    moved_rate = rate + (failures - expected) / count * variance / (variance + PRIOR_PRECISION)
    # Units that are nearly certain hardly move, so the others must move further.
    stretch = count * rate * (1 - rate) / np.maximum(variance, 1e-9)
    shifts = (logit(moved_rate) - logit(rate)) * stretch
    return np.append(0, shifts.mean(axis=0))


def _window_sums(values: np.ndarray) -> np.ndarray:
    """`[window, result]`: the sum over each of `FAIL_WINDOWS`, ending at that result."""
    totals = np.cumsum(values, dtype=float)
    return np.array([totals - np.pad(totals, (size, 0))[: len(values)] for size in FAIL_WINDOWS])

"""Limits for T² and Q, learnt from units among which a few may be bad."""

from typing import Self

import numpy as np
import pandas as pd

from fabnb.models.pca import Pca
from fabnb.study.stored import Array

FOLDS = 10
UNSURE_UNITS = 15  # With this many units, a limit allows for twice the variance that they show.
BULK = 0.85  # The quantile up to which units are taken to be good.
FENCE = 1.9  # Leaves out a few Gaussian units in 1,000, and about 2 in 100 of a power law.
FENCE_ROUNDS = 5
# Where more units than these are far out, that is how the tool runs.
MOST_BAD_UNITS = 4
MOST_BAD_SHARE = 0.07
# So it is where even the other units' readings have long tails.
LONG_TAILED = 6.0  # A kurtosis, of which Gaussian readings have 3.
UNITS_TO_SHOW_A_TAIL = 200
ACCIDENTS = 1 / 4  # Of the rate of false alarms: the furthest units, which are left out even then.


class Chart(Pca):
    """T² and Q, with their limits."""

    limits: Array

    @classmethod
    def fit(cls, values: np.ndarray, deviations: np.ndarray, false_alarms: float) -> Self:
        """`deviations` are those of the `values` from the level that each unit met."""
        least_spread = _least_spread(values)
        good = deviations[~_bad_units(deviations, least_spread, false_alarms)]
        pca = Pca.of(good, least_spread)

        # Limits come from units that were left out of the fit, in stretches of time.
        held_out = []
        for rows in np.array_split(np.arange(len(good)), min(FOLDS, len(good))):
            others = Pca.of(np.delete(good, rows, axis=0), least_spread, len(pca.axes))
            held_out.append(others.contributions(good[rows]).sum(axis=2))
        statistics_in_use = 2 if len(pca.axes) else 1  # With no component, T² is always zero.
        limits = _limits(np.hstack(held_out), false_alarms / statistics_in_use)
        return cls(**dict(pca), limits=limits)

    def shares(self, deviations: np.ndarray) -> np.ndarray:
        """Contributions, as shares of each limit."""
        return (self.contributions(deviations).T / self.limits).T


def _least_spread(values: np.ndarray) -> np.ndarray:
    """For each column, what its rounding gives, or 1% of a setting that never moved."""
    gaps = pd.DataFrame(np.diff(np.sort(values, axis=0), axis=0))
    rounding_spread = gaps.replace(0, np.nan).min() / 12**0.5
    least = rounding_spread.fillna(pd.DataFrame(np.abs(values)).max() / 100)
    return least.replace(0, np.nan).to_numpy(float)


def _limits(statistics: np.ndarray, rate: float) -> np.ndarray:
    """For each row of `[T² or Q, unit]`, the value that this share of units would pass.

    Box's scaled chi-square reaches beyond a few units. Many units show their own tail.
    """
    from scipy.stats import chi2

    mean = statistics.mean(axis=1) + 1e-6
    variance = statistics.var(axis=1) + 1e-12
    variance *= 1 + UNSURE_UNITS / statistics.shape[1]
    by_box = chi2.isf(rate, 2 * mean**2 / variance) * variance / (2 * mean)
    return np.maximum(by_box, np.quantile(statistics, 1 - rate, axis=1))


def _bad_units(deviations: np.ndarray, least_spread: np.ndarray, false_alarms: float) -> np.ndarray:
    """Which units to leave out of the chart.

    Where readings have long tails, far units are ordinary. A limit set without them would hold as
    many again, whatever rate it states.
    """
    # Bad units hide each other, so they are judged by a model of winsorised readings.
    most = pd.DataFrame(np.abs(deviations)).quantile(BULK).to_numpy()
    robust = Pca.of(deviations.clip(-most, most), least_spread)
    statistics = robust.contributions(deviations).sum(axis=2).T
    outlying = _outlying(statistics)
    if not _has_long_tails(deviations[~outlying], least_spread):
        return outlying
    distance = (statistics / (np.median(statistics, axis=0) + 1e-9)).max(axis=1)
    return outlying & (distance > np.quantile(distance, 1 - ACCIDENTS * false_alarms))


def _has_long_tails(deviations: np.ndarray, least_spread: np.ndarray) -> bool:
    if len(deviations) < UNITS_TO_SHOW_A_TAIL:
        return False
    squares = pd.DataFrame(deviations**2)
    scaled_squares = (squares / np.maximum(squares.mean(), least_spread**2)).to_numpy()
    return bool(np.nansum(scaled_squares**2) > LONG_TAILED * np.nansum(scaled_squares))


def _outlying(statistics: np.ndarray) -> np.ndarray:
    """Which units are far beyond the tail of `[unit, T² or Q]`."""
    outlying = (statistics > np.quantile(statistics, 0.995, axis=0, method="higher")).any(axis=1)

    # The fence moves out with the tail, so it cuts off bad units and not a long tail. It is set
    # several times, since the worst units widen it for the next worst.
    for _ in range(FENCE_ROUNDS):
        median, high = np.quantile(statistics[~outlying], [0.5, BULK], axis=0) + 1e-9
        beyond = (statistics > high * (high / median) ** FENCE).any(axis=1)
        if beyond.sum() <= MOST_BAD_UNITS + MOST_BAD_SHARE * len(beyond):
            outlying = beyond
    return outlying

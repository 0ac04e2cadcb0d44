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


class Chart(Pca):
    """T² and Q, with their limits."""

    limits: Array

    @classmethod
    def fit(cls, values: np.ndarray, deviations: np.ndarray, false_alarms: float) -> Self:
        """`deviations` are those of the `values` from the level that each unit met."""
        least_spread = _least_spread(values)
        good = deviations[~_outlying(deviations, least_spread)]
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


def _outlying(deviations: np.ndarray, least_spread: np.ndarray) -> np.ndarray:
    """Bad units hide each other, so they are judged by a model of winsorised readings."""
    most = pd.DataFrame(np.abs(deviations)).quantile(BULK).to_numpy()
    robust = Pca.of(deviations.clip(-most, most), least_spread)
    statistics = robust.contributions(deviations).sum(axis=2).T
    outlying = (statistics > np.quantile(statistics, 0.995, axis=0, method="higher")).any(axis=1)

    # The fence moves out with the tail, so it cuts off bad units and not a long tail. It is set
    # several times, since the worst units widen it for the next worst.
    for _ in range(FENCE_ROUNDS):
        median, high = np.quantile(statistics[~outlying], [0.5, BULK], axis=0) + 1e-9
        beyond = (statistics > high * (high / median) ** FENCE).any(axis=1)
        if beyond.sum() <= MOST_BAD_UNITS + MOST_BAD_SHARE * len(beyond):
            outlying = beyond
    return outlying

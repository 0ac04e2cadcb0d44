"""Hotelling's T² and the residual Q of a principal component model, column by column."""

from typing import Self

import numpy as np

from fabnb.study.stored import Array, Stored

MOST_COMPONENTS = 20


class Pca(Stored):
    """Principal components of deviations from a centre, which have NaN for a gap."""

    spread: Array  # NaN for a column that is not watched.
    axes: Array = np.empty(0)  # [component, column]
    variances: Array = np.empty(0)

    @classmethod
    def of(cls, deviations: np.ndarray, least: np.ndarray, count: int | None = None) -> Self:
        """Fit `count` components, or else those that noise could not make.

        Each column is scaled by its spread, or by `least` where that is larger.
        """
        from sklearn.utils.extmath import randomized_svd

        readings = np.isfinite(deviations).sum(axis=0).clip(1)
        observed_spread = np.sqrt(np.nansum(deviations**2, axis=0) / readings)
        spread = np.maximum(observed_spread, least)
        scaled = np.nan_to_num(deviations / spread)
        _, singular_values, axes = randomized_svd(scaled, MOST_COMPONENTS, random_state=0)
        variances = singular_values**2 / len(scaled)
        if count is None:
            moving_columns = np.sum(observed_spread > least / 10)
            most_from_noise = (1 + np.sqrt(moving_columns / len(scaled))) ** 2  # Marchenko-Pastur.
            count = np.sum(variances > most_from_noise)
        return cls(spread=spread, axes=axes[:count], variances=variances[:count].clip(1))

    def contributions(self, deviations: np.ndarray) -> np.ndarray:
        """`[T² or Q, ..., column]`, by Alcala and Qin's partial decomposition.

        They add up to the statistic, and a column that did not move has none.
        """
        scaled = np.nan_to_num(deviations / self.spread, posinf=0, neginf=0)
        axes = self.axes.reshape(-1, len(self.spread))
        scores = scaled @ axes.T
        along_the_axes = scores / self.variances @ axes
        residuals = scaled - scores @ axes
        return scaled * np.array([along_the_axes, residuals])

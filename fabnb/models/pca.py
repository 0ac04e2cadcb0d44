"""Hotelling's T² and the residual Q of a principal component model, column by column."""

from typing import Self

import numpy as np

from fabnb.study.stored import Array, Stored

MOST_COMPONENTS = 20


class Pca(Stored):
    """It is given deviations from a centre, with NaN for a gap."""

    spread: Array  # NaN for a column that is not watched.
    axes: Array = np.empty(0)  # [component, column]
    variances: Array = np.empty(0)

    @classmethod
    def of(cls, deviations: np.ndarray, least: np.ndarray, count: int | None = None) -> Self:
        """Without a `count`, keep the components that noise could not make (Marchenko-Pastur)."""
        from sklearn.utils.extmath import randomized_svd

        own = np.sqrt(np.nansum(deviations**2, axis=0) / np.isfinite(deviations).sum(0).clip(1))
        z = np.nan_to_num(deviations / (spread := np.maximum(own, least)))
        _, sizes, axes = randomized_svd(z, MOST_COMPONENTS, random_state=0)
        variances, edge = sizes**2 / len(z), (1 + np.sqrt(np.sum(own > least / 10) / len(z))) ** 2
        kept = slice(np.sum(variances > edge) if count is None else count)
        return cls(spread=spread, axes=axes[kept], variances=variances[kept].clip(1))

    def contributions(self, deviations: np.ndarray) -> np.ndarray:
        """`[T² or Q, ..., column]`. They add up to the statistic, and a column that did not move
        has none (Alcala and Qin's partial decomposition)."""
        z = np.nan_to_num(deviations / self.spread, posinf=0, neginf=0)
        scores = z @ (axes := self.axes.reshape(-1, len(self.spread))).T
        return z * np.array([scores / self.variances @ axes, z - scores @ axes])

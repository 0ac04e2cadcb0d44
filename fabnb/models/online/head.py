"""A Kalman filter over a model's last layer, which takes in each result as it arrives.

Several filters with different settings run at once, so arrays begin with an axis of settings.
"""

from itertools import product
from typing import NamedTuple, Self

import numpy as np

from fabnb.models.base import sigmoid
from fabnb.study.stored import Array, Stored

BLOCK = 16  # Results between updates of the covariance. It changes the speed alone.
MOST_RESULTS = 4000  # The newest, on which a head is fitted.
# Variances, in units of a result's noise. Every combination is tried on the fitted results.
PRIORS = (3e-4, 3e-3, 3e-2, 0.3)  # Of each weight at the start.
LEVEL_STEPS = (0.0, 1e-3, 3e-2)  # Of a level's move from one result to the next.
WEIGHT_STEPS = (0.0, 3e-3)  # Likewise for any other weight, as a share of its prior.
OVERALL_LEVEL_PRIOR = 1
STREAM_LEVEL_PRIOR = 0.03
KEPT = 3  # The best combinations, whose weights are averaged.
# Fewer would favour some combination by luck, the more so as they also picked the columns. The
# stillest is then taken, which learns little but the level.
FAILURES_TO_CHOOSE_BY = 30


class MeasuredUnits(NamedTuple):
    """Measured units, in order of arrival."""

    features: np.ndarray  # [unit, feature]
    base: np.ndarray  # The fixed model's outputs, in log odds for pass/fail.
    labels: np.ndarray

    def take(self, rows: slice) -> MeasuredUnits:
        return MeasuredUnits(self.features[rows], self.base[rows], self.labels[rows])


class Head(Stored):
    """Weights that walk at random, and what was known of them after the last fitted result.

    The weighted features are added to a fixed model's output.
    """

    binary: bool
    weights: Array  # [setting, feature]
    covariance: Array  # [setting, feature, feature]
    steps: Array  # [setting, feature]: the variance of a weight's move between results.

    @classmethod
    def fit(
        cls, results: MeasuredUnits, seen: np.ndarray, levels: int, binary: bool, drifts: bool
    ) -> Self:
        """Try every setting, and keep those that would have predicted the results best.

        `seen` counts the results that had arrived by each unit's time. The first `levels` features
        are the overall level and the streams'. Weights may walk only if the study `drifts`.
        """
        moves = product(LEVEL_STEPS, WEIGHT_STEPS) if drifts else [(0, 0)]
        settings = np.array([(prior, *move) for move in moves for prior in PRIORS])
        if binary and results.labels.sum() < FAILURES_TO_CHOOSE_BY:
            settings = settings[:1]
        is_level = np.arange(results.features.shape[1]) < levels
        untrained = cls._untrained(settings, is_level, binary)
        path, covariance = untrained.filter(results)

        outputs = results.base + np.einsum("usf,uf->su", path[seen], results.features)
        if binary:
            losses = np.logaddexp(0, outputs) - results.labels * outputs
        else:
            losses = (outputs - results.labels) ** 2
        settled = len(results.labels) // 3  # Until then, every setting is still learning.
        best = losses[:, settled:].sum(axis=1).argsort()[:KEPT]
        return cls(
            binary=binary,
            weights=path[-1, best],
            covariance=covariance[best],
            steps=untrained.steps[best],
        )

    @classmethod
    def _untrained(cls, settings: np.ndarray, is_level: np.ndarray, binary: bool) -> Self:
        """Each row of `settings` has a prior, a level's step and a weight's step."""
        prior, level_step, weight_step = settings.T[:, :, None]
        steps = np.where(is_level, level_step, weight_step * prior)
        variances = np.where(is_level, STREAM_LEVEL_PRIOR, prior)
        variances[:, 0] = OVERALL_LEVEL_PRIOR
        covariance = variances[:, None] * np.eye(len(is_level))
        return cls(binary=binary, weights=np.zeros_like(steps), covariance=covariance, steps=steps)

    def path(self, results: MeasuredUnits) -> np.ndarray:
        """`[count, feature]`: the mean weights after none, one, two... of these further results."""
        path, _ = self.filter(results)
        return path.mean(axis=1)

    def filter(self, results: MeasuredUnits) -> tuple[np.ndarray, np.ndarray]:
        """The weights `[count, setting, feature]` on the way, and the covariance at the end."""
        path = [self.weights]
        covariance = self.covariance.copy()
        variances = np.einsum("sff->sf", covariance)  # A view of the diagonals.
        for first in range(0, len(results.labels), BLOCK):
            block = results.take(slice(first, first + BLOCK))
            weights, explained = self._filter_block(block, path[-1], covariance)
            path += weights
            covariance -= explained.swapaxes(1, 2) @ explained
            variances += len(block.labels) * self.steps
        return np.array(path), covariance

    def _filter_block(
        self, block: MeasuredUnits, weights: np.ndarray, covariance: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The weights after each result, and `explained`, which is `[setting, result, feature]`.

        Updating the covariance is most of the work, so it is left until the end of the block. Each
        result is to take from it the outer product of its row of `explained`.
        """
        walked = np.arange(1, len(block.labels) + 1)[:, None] * self.steps[:, None]
        # The covariance of the weights with each unit's output, before any result is taken in.
        prior_covariances = block.features @ covariance + walked * block.features
        explained = np.zeros(walked.shape)
        path = []
        for turn, features in enumerate(block.features):
            already_explained = ((explained @ features)[:, None] @ explained)[:, 0]
            with_output = prior_covariances[:, turn] - already_explained
            predicted, slope = self._linearised(block.base[turn] + weights @ features)
            variance = 1 + slope * (with_output @ features)
            surprise = (block.labels[turn] - predicted) / variance
            weights = weights + with_output * surprise[:, None]
            path.append(weights)
            explained[:, turn] = with_output * np.sqrt(slope / variance)[:, None]
        return path, explained

    def _linearised(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The prediction and its slope. For pass/fail, the logistic curve becomes its tangent."""
        if not self.binary:
            return output, 1.0
        chance = sigmoid(output)
        return chance, chance * (1 - chance)

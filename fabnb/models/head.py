"""A Kalman filter over a model's last layer, which takes in each result as it arrives."""

from itertools import product
from typing import Self

import numpy as np

from fabnb.models.base import sigmoid
from fabnb.study.stored import Array, Stored

BLOCK = 16  # Results between updates of the covariance. It changes the speed alone.
MOST_RESULTS = 4000  # The newest, on which a head is fitted.
# Variances, in units of a result's noise. Every combination is tried on the fitted results.
PRIORS = (3e-4, 3e-3, 3e-2, 0.3)  # Of each weight at the start.
LEVEL_STEPS = (0.0, 1e-3, 3e-2)  # Of a level's move from one result to the next.
WEIGHT_STEPS = (0.0, 3e-3)  # Likewise for any other weight, as a share of its prior.
KEPT = 3  # The best combinations, whose weights are averaged.
# Fewer would favour some combination by luck, the more so as they also picked the columns. The
# stillest is then taken, which learns little but the level.
FAILURES_TO_CHOOSE_BY = 30


class Head(Stored):
    """Weights that walk at random, and what was known of them after the last fitted result.

    They are added to a `base` output, which is in log odds for pass/fail.
    """

    binary: bool
    weights: Array
    covariance: Array
    steps: Array

    @classmethod
    def fit(
        cls,
        rows: tuple[np.ndarray, np.ndarray, np.ndarray],
        seen: np.ndarray,
        levels: int,
        binary: bool,
        drifts: bool,
    ) -> Self:
        """`rows` are features, base outputs and labels, in order of arrival, and `seen` counts the
        results that each could have used. The first `levels` features mark the chambers."""
        features, base, labels = rows
        is_level = np.arange(features.shape[1]) < levels
        moves = product(LEVEL_STEPS, WEIGHT_STEPS) if drifts else [(0, 0)]
        settings = np.array([(prior, *move) for move in moves for prior in PRIORS])
        if binary and labels.sum() < FAILURES_TO_CHOOSE_BY:
            settings = settings[:1]
        prior, level, weight = settings.T[:, :, None]
        steps = np.where(is_level, level, weight * prior)
        covariance = np.where(is_level, 0.03, prior)[:, None] * np.eye(len(is_level))
        covariance[:, 0, 0] = 1
        tried = cls(binary=binary, weights=0 * steps, covariance=covariance, steps=steps)
        path, covariance = tried._filter(*rows)

        outputs = base + np.einsum("nsd,nd->sn", path[seen], features)
        losses = np.logaddexp(0, outputs) - labels * outputs if binary else (outputs - labels) ** 2
        best = losses[:, len(labels) // 3 :].sum(axis=1).argsort()[:KEPT]  # Once it has settled.
        return cls(
            binary=binary, weights=path[-1, best], covariance=covariance[best], steps=steps[best]
        )

    def path(self, features: np.ndarray, base: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The weights after none, one, two... of these further results."""
        return self._filter(features, base, labels)[0].mean(axis=1)

    def _filter(
        self, features: np.ndarray, base: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Updating the covariance is most of the work, so it is done once for a block of results.
        Until then, what each result has taken from it is held in `explained`."""
        path, covariance = [self.weights], self.covariance.copy()
        variances = np.einsum("sdd->sd", covariance)  # A view of the diagonals.
        for first in range(0, len(labels), BLOCK):
            rows = features[first : first + BLOCK]
            walked = np.arange(1, len(rows) + 1)[:, None] * self.steps[:, None]
            shared, explained = rows @ covariance + walked * rows, np.zeros(walked.shape)
            for turn, row in enumerate(rows):
                along = shared[:, turn] - ((explained @ row)[:, None] @ explained)[:, 0]
                output, slope = base[first + turn] + path[-1] @ row, 1.0
                if self.binary:  # The extended filter: the logistic curve becomes its tangent.
                    output = sigmoid(output)
                    slope = output * (1 - output)
                variance = 1 + slope * (along @ row)
                surprise = (labels[first + turn] - output) / variance
                path.append(path[-1] + along * surprise[:, None])
                explained[:, turn] = along * np.sqrt(slope / variance)[:, None]
            covariance -= explained.swapaxes(1, 2) @ explained
            variances += walked[:, -1]
        return np.array(path), covariance

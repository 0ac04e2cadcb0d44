"""The covariance of the drift tracker, and how its parameters are fitted."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from fabnb.study.stored import Array, Stored

# Each term is scaled per domain. The first two drifts are shared by all domains.
TERMS = ("slow drift", "fast drift", "own drift", "offset", "curve", "own curve", "slope")
NOISE = len(TERMS)
BLOCK = 450  # The likelihood is summed over runs of this many units, which keeps it linear.


class Points(Stored):
    hours: Array
    domain: Array  # Positions among the fitted domains.
    stream: Array  # A hash of the stream's name.
    inputs: Array

    def __len__(self) -> int:
        return len(self.hours)

    def __getitem__(self, rows: np.ndarray | slice) -> "Points":
        return Points(**{name: values[rows] for name, values in self})

    def followed_by(self, later: "Points") -> "Points":
        return Points(**{name: np.concatenate([a, getattr(later, name)]) for name, a in self})


class Kernel(Stored):
    """Every field is a logarithm."""

    amplitudes: Array  # [term + noise, domain]
    memories: Array  # Hours over which each of the three drifts fades.
    relevance: Array  # [curve or slope, input]

    def covariance(self, left: Points, right: Points) -> np.ndarray:
        # A few rows at a time stay in the processor's cache, which is several times faster.
        parts = (left[first : first + 48] for first in range(0, len(left), 48))
        return np.vstack([sum(term for term, _ in self._terms(part, right)) for part in parts])

    def noise(self, points: Points) -> np.ndarray:
        return np.exp(2 * self.amplitudes[NOISE, points.domain]) + 1e-6

    def _terms(self, left: Points, right: Points) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each term, with the factor that its own parameters' gradient needs."""
        gap = np.abs(left.hours[:, None] - right.hours)
        same = left.stream[:, None] == right.stream
        curved, straight = np.exp(self.relevance)
        a, b = left.inputs * curved, right.inputs * curved
        curve = np.exp(a @ b.T - (a**2).sum(1)[:, None] / 2 - (b**2).sum(1) / 2)
        slope = (left.inputs * straight**2) @ right.inputs.T
        decays = [np.maximum(gap * rate, -30) for rate in -np.exp(-self.memories)]
        drifts = [np.exp(decay) for decay in decays]
        shapes = [drifts[0], drifts[1], drifts[2] * same, same, curve, curve * same, slope]
        for index, shape in enumerate(shapes):
            amplitude = np.exp(self.amplitudes[index])
            size = amplitude[left.domain, None] * amplitude[right.domain]
            yield size * shape, decays[index] if index < 3 else size

    @classmethod
    def fit(cls, points: Points, labels: np.ndarray, domains: int) -> Self:
        """Maximise the marginal likelihood, under a broad prior around the starting values."""
        from scipy.optimize import minimize

        width = points.inputs.shape[1]
        pace = max(np.ptp(points.hours) / len(points), 1e-6)
        start = cls(
            amplitudes=np.log(np.full((NOISE + 1, domains), 0.3)),
            memories=np.log(pace * np.array([100.0, 3.0, 20.0])),
            relevance=np.log(np.full((2, width), 0.5 / np.sqrt(max(width, 1)))),
        )
        blocks = np.array_split(np.arange(len(points)), -(-len(points) // BLOCK))

        def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
            kernel, away = start._with(vector), vector - start._vector()
            parts = [kernel.loss(points[block], labels[block]) for block in blocks]
            loss = sum(loss for loss, _ in parts) + away @ away / 2
            return loss, sum(gradient._vector() for _, gradient in parts) + away

        bounds = [(value - 8, value + 5) for value in start._vector()]
        best = minimize(objective, start._vector(), jac=True, bounds=bounds, options={"maxfun": 30})
        return start._with(best.x)

    def loss(self, points: Points, labels: np.ndarray) -> tuple[float, Self]:
        """The negative log marginal likelihood, less its constant, and its gradient."""
        from scipy.linalg import cho_factor, cho_solve

        terms = list(self._terms(points, points))
        noise = self.noise(points)
        factor = cho_factor(sum(term for term, _ in terms) + np.diag(noise), lower=True)
        inverse = cho_solve(factor, np.eye(len(points)))
        weights = inverse @ labels
        pull = inverse - np.outer(weights, weights)

        pulled = [pull * term for term, _ in terms]
        by_unit = [part.sum(axis=1) for part in pulled] + [np.diag(pull) * noise]
        domains = self.amplitudes.shape[1]
        x, curves = points.inputs, pulled[4] + pulled[5]
        along = [
            (x * (curves @ x)).sum(axis=0) - curves.sum(axis=1) @ x**2,
            (x * ((pull * terms[6][1]) @ x)).sum(axis=0),
        ]
        gradient = type(self)(
            amplitudes=np.array([np.bincount(points.domain, part, domains) for part in by_unit]),
            memories=np.array([-np.vdot(pulled[i], terms[i][1]) / 2 for i in range(3)]),
            relevance=np.array(along) * np.exp(2 * self.relevance),
        )
        return float(labels @ weights / 2 + np.log(np.diag(factor[0])).sum()), gradient

    def _vector(self) -> np.ndarray:
        return np.concatenate([values.ravel() for _, values in self])

    def _with(self, vector: np.ndarray) -> Self:
        parts = np.split(vector, np.cumsum([values.size for _, values in self])[:-1])
        return type(self)(
            **{name: part.reshape(old.shape) for (name, old), part in zip(self, parts, strict=True)}
        )

"""The covariance of the drift tracker, and how its parameters are fitted.

The covariance of two units is a sum of `TERMS`. Each term is the product of an amplitude for each
unit's domain, a fading with the time between them, and a shape in their sensor readings.
"""

from collections.abc import Iterator
from enum import Enum, auto
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from fabnb.study.stored import Array, Stored


class Shape(Enum):
    """How a term depends on the sensors."""

    LEVEL = auto()  # Not at all.
    CURVE = auto()  # Units with similar readings are alike.
    SLOPE = auto()  # Linearly.


class Term(NamedTuple):
    """One part of the covariance."""

    shape: Shape
    per_chamber: bool  # Whether only units of the same chamber share it.
    memory: int | None = None  # Its place in `Kernel.memories`, if it fades with time.


TERMS = (
    Term(Shape.LEVEL, per_chamber=False, memory=0),
    Term(Shape.LEVEL, per_chamber=False, memory=1),
    Term(Shape.LEVEL, per_chamber=True, memory=2),
    Term(Shape.LEVEL, per_chamber=True),
    Term(Shape.CURVE, per_chamber=False),
    Term(Shape.CURVE, per_chamber=True),
    Term(Shape.SLOPE, per_chamber=False),
    Term(Shape.CURVE, per_chamber=True, memory=3),
)
# Where fitting starts.
AMPLITUDE = 0.3
MEMORIES = (100.0, 3.0, 20.0, 100.0)  # In usual gaps between results.
RELEVANCE = 0.5  # Of all the inputs together.
# How far the logarithm of a parameter may move from there.
MOST_FALL = 8
MOST_RISE = 5
MOST_TRIALS = 24
BLOCK = 300  # The likelihood is summed over runs of this many units, which keeps its cost linear.
ROWS_IN_CACHE = 48  # So many rows of a covariance are several times faster than all at once.
LEAST_LOG_FADING = -30  # Smaller numbers change nothing, and can be slow to compute with.
JITTER = 1e-6  # Keeps the covariance positive definite.


class Points(Stored):
    """Units as the kernel sees them."""

    hours: Array
    domain: Array  # Positions among the fitted domains.
    stream: Array  # A hash of the stream's name.
    inputs: Array

    def __len__(self) -> int:
        return len(self.hours)

    def __getitem__(self, rows: np.ndarray | slice) -> Points:
        return Points(**{name: values[rows] for name, values in self})

    def followed_by(self, later: Points) -> Points:
        joined = {name: np.concatenate([values, getattr(later, name)]) for name, values in self}
        return Points(**joined)


class _TermValues(NamedTuple):
    """A term for each pair of units, with the factors that its gradient needs."""

    covariance: np.ndarray
    without_shape: np.ndarray
    log_fading: np.ndarray | None


class Kernel(Stored):
    """The parameters of the covariance. Every array holds logarithms."""

    amplitudes: Array  # [term and last the noise, domain]
    memories: Array  # Hours over which drifts fade.
    relevance: Array  # [curve or slope, input]
    rough: bool  # Whether curves are Matérn 3/2, rather than Gaussian.

    @classmethod
    def fit(cls, points: Points, labels: np.ndarray, domains: int) -> Self:
        """Maximise the marginal likelihood, under a broad prior around the starting values."""
        from scipy.optimize import minimize

        width = points.inputs.shape[1]
        usual_gap = max(np.ptp(points.hours) / len(points), 1e-6)
        start = cls(
            amplitudes=np.log(np.full((len(TERMS) + 1, domains), AMPLITUDE)),
            memories=np.log(usual_gap * np.array(MEMORIES)),
            relevance=np.log(np.full((2, width), RELEVANCE / np.sqrt(max(width, 1)))),
            rough=True,
        )
        blocks = np.array_split(np.arange(len(points)), ceil(len(points) / BLOCK))

        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            kernel = start.with_parameters(parameters)
            parts = [kernel.loss(points[block], labels[block]) for block in blocks]
            moved = parameters - start.parameters
            loss = sum(loss for loss, _ in parts) + moved @ moved / 2
            gradient = sum(gradient for _, gradient in parts) + moved
            return loss, gradient

        bounds = [(value - MOST_FALL, value + MOST_RISE) for value in start.parameters]
        best = minimize(
            objective, start.parameters, jac=True, bounds=bounds, options={"maxfun": MOST_TRIALS}
        )
        return start.with_parameters(best.x)

    @property
    def parameters(self) -> np.ndarray:
        """All the arrays as one vector, for the optimiser."""
        return np.concatenate([self.amplitudes, self.memories, self.relevance], axis=None)

    def with_parameters(self, parameters: np.ndarray) -> Self:
        ends = np.cumsum([self.amplitudes.size, self.memories.size])
        amplitudes, memories, relevance = np.split(parameters, ends)
        arrays = {
            "amplitudes": amplitudes.reshape(self.amplitudes.shape),
            "memories": memories,
            "relevance": relevance.reshape(self.relevance.shape),
        }
        return self.model_copy(update=arrays)

    def covariance(self, left: Points, right: Points) -> np.ndarray:
        """`[left, right]`, without the noise."""
        parts = []
        for first in range(0, len(left), ROWS_IN_CACHE):
            rows = left[first : first + ROWS_IN_CACHE]
            curve = self._curve(rows, right)[0]
            parts.append(sum(term.covariance for term in self._terms(rows, right, curve)))
        return np.vstack(parts)

    def noise(self, points: Points) -> np.ndarray:
        """The variance of each unit's measurement."""
        return np.exp(2 * self.amplitudes[-1, points.domain]) + JITTER

    def _curve(self, left: Points, right: Points) -> tuple[np.ndarray, np.ndarray]:
        """How alike each pair's readings are, and how fast that falls with half their squared
        distance."""
        relevance = np.exp(self.relevance[0])
        one = left.inputs * relevance
        other = right.inputs * relevance
        squared_lengths = (one**2).sum(axis=1)[:, None] + (other**2).sum(axis=1)
        squared_distance = np.maximum(squared_lengths - 2 * one @ other.T, 0)
        if not self.rough:
            gaussian = np.exp(-squared_distance / 2)
            return gaussian, gaussian
        distance = np.sqrt(3 * squared_distance)
        falling = np.exp(-distance)
        return (1 + distance) * falling, 3 * falling

    def _terms(self, left: Points, right: Points, curve: np.ndarray) -> Iterator[_TermValues]:
        hours_apart = np.abs(left.hours[:, None] - right.hours)
        same_chamber = left.stream[:, None] == right.stream
        slope = (left.inputs * np.exp(self.relevance[1]) ** 2) @ right.inputs.T
        shapes = {Shape.LEVEL: 1, Shape.CURVE: curve, Shape.SLOPE: slope}
        for term, amplitude in zip(TERMS, np.exp(self.amplitudes[:-1]), strict=True):
            size = amplitude[left.domain, None] * amplitude[right.domain]
            log_fading = None
            if term.memory is not None:
                rate = np.exp(-self.memories[term.memory])
                log_fading = np.maximum(hours_apart * -rate, LEAST_LOG_FADING)
                size *= np.exp(log_fading)
            if term.per_chamber:
                size *= same_chamber
            yield _TermValues(size * shapes[term.shape], size, log_fading)

    def loss(self, points: Points, labels: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log marginal likelihood, less its constant, and its gradient."""
        from scipy.linalg import cho_factor, cho_solve

        curve, steepness = self._curve(points, points)
        terms = list(self._terms(points, points, curve))
        covariance = sum(term.covariance for term in terms) + np.diag(self.noise(points))
        factor = cho_factor(covariance, lower=True)
        inverse = cho_solve(factor, np.eye(len(points)))
        weights = inverse @ labels
        loss = labels @ weights / 2 + np.log(np.diag(factor[0])).sum()

        # Twice the loss's derivative by each entry of the covariance.
        by_entry = inverse - np.outer(weights, weights)
        gradients = [
            *self._amplitude_and_memory_gradients(points, terms, by_entry),
            self._relevance_gradient(points, terms, by_entry, steepness),
        ]
        return float(loss), np.concatenate(gradients, axis=None)

    def _amplitude_and_memory_gradients(
        self, points: Points, terms: list[_TermValues], by_entry: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        by_unit = []
        by_memory = np.zeros(len(self.memories))
        for term, values in zip(TERMS, terms, strict=True):
            weighted = by_entry * values.covariance
            by_unit.append(weighted.sum(axis=1))
            if values.log_fading is not None:
                by_memory[term.memory] = -np.vdot(weighted, values.log_fading) / 2
        by_unit.append(np.diag(by_entry) * self.noise(points))
        domains = self.amplitudes.shape[1]
        return np.array([np.bincount(points.domain, row, domains) for row in by_unit]), by_memory

    def _relevance_gradient(
        self, points: Points, terms: list[_TermValues], by_entry: np.ndarray, steepness: np.ndarray
    ) -> np.ndarray:
        def by_shape(shape: Shape) -> np.ndarray:
            """Twice the loss's derivative by each entry of one shape."""
            pairs = zip(TERMS, terms, strict=True)
            return by_entry * sum(each.without_shape for term, each in pairs if term.shape is shape)

        inputs = points.inputs
        curves = by_shape(Shape.CURVE) * steepness
        of_curve = (inputs * (curves @ inputs)).sum(axis=0) - curves.sum(axis=1) @ inputs**2
        of_slope = (inputs * (by_shape(Shape.SLOPE) @ inputs)).sum(axis=0)
        return np.array([of_curve, of_slope]) * np.exp(2 * self.relevance)

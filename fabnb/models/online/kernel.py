"""The covariance of the drift tracker, and how its parameters are fitted."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from fabnb.study.stored import Array, Stored


class Term(NamedTuple):
    """One part of the covariance, which is scaled per domain."""

    memory: int | None  # Its place in `Kernel.memories`, if it fades with time.
    own: bool  # Whether each chamber has its own.
    shape: str = "level"  # How it depends on the sensors.


TERMS = (
    Term(0, own=False),
    Term(1, own=False),
    Term(2, own=True),
    Term(None, own=True),
    Term(None, own=False, shape="curve"),
    Term(None, own=True, shape="curve"),
    Term(None, own=False, shape="slope"),
    Term(3, own=True, shape="curve"),  # A kernel with fewer amplitudes ends before this.
)
MEMORIES = (100.0, 3.0, 20.0, 100.0)  # Where fitting starts, in usual gaps between results.
BLOCK = 300  # The likelihood is summed over runs of this many units, which keeps it linear.
MOST_TRIALS = 24


class Points(Stored):
    hours: Array
    domain: Array  # Positions among the fitted domains.
    stream: Array  # A hash of the stream's name.
    inputs: Array

    def __len__(self) -> int:
        return len(self.hours)

    def __getitem__(self, rows: np.ndarray | slice) -> Points:
        return Points(**{name: values[rows] for name, values in self})

    def followed_by(self, later: Points) -> Points:
        return Points(**{name: np.concatenate([a, getattr(later, name)]) for name, a in self})


class Kernel(Stored):
    """Every array holds logarithms."""

    amplitudes: Array  # [term + noise, domain]
    memories: Array  # Hours over which drifts fade.
    relevance: Array  # [curve or slope, input]
    rough: bool = False  # Whether curves are Matérn's, rather than Gaussian.

    def covariance(self, left: Points, right: Points) -> np.ndarray:
        # A few rows at a time stay in the processor's cache, which is several times faster.
        parts = (left[first : first + 48] for first in range(0, len(left), 48))
        return np.vstack([sum(term for term, *_ in self._terms(part, right)) for part in parts])

    def noise(self, points: Points) -> np.ndarray:
        return np.exp(2 * self.amplitudes[-1, points.domain]) + 1e-6

    def _terms(self, left: Points, right: Points) -> Iterator[tuple[np.ndarray, ...]]:
        """Each term, the same without its shape, and the factors that gradients need."""
        gap = np.abs(left.hours[:, None] - right.hours)
        same = left.stream[:, None] == right.stream
        curved, straight = np.exp(self.relevance)
        a, b = left.inputs * curved, right.inputs * curved
        squares = np.maximum((a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T, 0)
        distance = np.sqrt(3 * squares) if self.rough else squares / 2
        fall = np.exp(-distance)
        curve, bend = ((1 + distance) * fall, 3 * fall) if self.rough else (fall, fall)
        shapes = {"level": 1, "curve": curve, "slope": (left.inputs * straight**2) @ right.inputs.T}
        for term, amplitude in zip(TERMS, np.exp(self.amplitudes[:-1]), strict=False):
            size, decay = amplitude[left.domain, None] * amplitude[right.domain], gap
            if term.memory is not None:
                decay = np.maximum(gap * -np.exp(-self.memories[term.memory]), -30)
                size *= np.exp(decay)
            if term.own:
                size *= same
            yield size * shapes[term.shape], size, decay, bend

    @classmethod
    def fit(cls, points: Points, labels: np.ndarray, domains: int) -> Self:
        """Maximise the marginal likelihood, under a broad prior around the starting values."""
        from scipy.optimize import minimize

        width = points.inputs.shape[1]
        pace = max(np.ptp(points.hours) / len(points), 1e-6)
        start = cls(
            amplitudes=np.log(np.full((len(TERMS) + 1, domains), 0.3)),
            memories=np.log(pace * np.array(MEMORIES)),
            relevance=np.log(np.full((2, width), 0.5 / np.sqrt(max(width, 1)))),
            rough=True,
        )
        blocks = np.array_split(np.arange(len(points)), -(-len(points) // BLOCK))

        def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
            kernel, away = start._with(vector), vector - start._vector()
            parts = [kernel.loss(points[block], labels[block]) for block in blocks]
            loss = sum(loss for loss, _ in parts) + away @ away / 2
            return loss, sum(gradient for _, gradient in parts) + away

        bounds = [(value - 8, value + 5) for value in start._vector()]
        best = minimize(
            objective, start._vector(), jac=True, bounds=bounds, options={"maxfun": MOST_TRIALS}
        )
        return start._with(best.x)

    def loss(self, points: Points, labels: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log marginal likelihood, less its constant, and its gradient."""
        from scipy.linalg import cho_factor, cho_solve

        terms = list(self._terms(points, points))
        noise = self.noise(points)
        factor = cho_factor(sum(term for term, *_ in terms) + np.diag(noise), lower=True)
        inverse = cho_solve(factor, np.eye(len(points)))
        weights = inverse @ labels
        pull = inverse - np.outer(weights, weights)

        by_unit, memories = [], np.zeros(len(self.memories))
        pulls = dict.fromkeys(("level", "curve", "slope"), 0 * pull)
        for kind, (term, size, decay, _) in zip(TERMS, terms, strict=True):
            by_unit.append((pulled := pull * term).sum(axis=1))
            if kind.memory is not None:
                memories[kind.memory] = -np.vdot(pulled, decay) / 2
            pulls[kind.shape] = pulls[kind.shape] + size
        by_unit.append(np.diag(pull) * noise)
        x, curves = points.inputs, pull * pulls["curve"] * terms[0][-1]
        along = [
            (x * (curves @ x)).sum(axis=0) - curves.sum(axis=1) @ x**2,
            (x * ((pull * pulls["slope"]) @ x)).sum(axis=0),
        ]
        amplitudes = [np.bincount(points.domain, own, self.amplitudes.shape[1]) for own in by_unit]
        gradient = np.concatenate([amplitudes, memories, along * np.exp(2 * self.relevance)], None)
        return float(labels @ weights / 2 + np.log(np.diag(factor[0])).sum()), gradient

    def _vector(self) -> np.ndarray:
        return np.concatenate([self.amplitudes, self.memories, self.relevance], None)

    def _with(self, vector: np.ndarray) -> Self:
        ends = np.cumsum([self.amplitudes.size, self.memories.size])
        amplitudes, memories, relevance = np.split(vector, ends)
        arrays = {"amplitudes": amplitudes.reshape(len(TERMS) + 1, -1), "memories": memories}
        return self.model_copy(update=arrays | {"relevance": relevance.reshape(2, -1)})

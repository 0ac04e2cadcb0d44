"""A Gaussian process over time and sensors that takes in each measurement as it arrives."""

import zlib
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from threadpoolctl import threadpool_limits

from fabnb.config.settings import Selection
from fabnb.models.base import Model
from fabnb.models.kernel import Kernel, Points
from fabnb.study.encoding import Encoding, Outcome
from fabnb.study.history import arrived_after, known_at, streams
from fabnb.study.selection import drop_reasons, rank
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

MEMORY = 2000  # A prediction rests on at least this many of the newest measurements,
STRIDE = 500  # and the window slides by this many at a time.
CHUNK = 2000
INPUTS = Selection(importance=0, correlation=0.95, most=40)
MOST_FACTORS = 4
_factors: dict[tuple[str, float], tuple[np.ndarray, np.ndarray]] = {}


class Track(Stored):
    """The process for one target, with the measurements that it was fitted on."""

    outcome: Outcome
    encoding: Encoding
    kernel: Kernel
    points: Points
    labels: Array
    arrived: Array  # Ascending; minus infinity in a study without feedback.

    @classmethod
    def fit(cls, study: Study, target: str, seed: int) -> Self:
        study = replace(study, targets=study.targets[[target]])
        outcome = Outcome.fit(study, target, track=False)
        arrived = np.nan_to_num(known_at(study.units), nan=-np.inf)
        order = np.argsort(arrived, kind="stable")
        order = order[study.targets[target].notna().to_numpy()[order]][-MEMORY:]
        study = study.take(order)
        encoding = Encoding.fit(study)
        encoding = encoding.keep(np.arange(len(encoding.sensors)))
        if encoding.names:
            reasons = drop_reasons(rank(study, encoding, seed), encoding.filled(study), INPUTS)
            encoding = encoding.keep(np.flatnonzero(reasons == ""))
        points, labels = _points(study, encoding, outcome), outcome.learnt(study)
        kernel = Kernel.fit(points, labels, len(outcome.domain_means) + 1)
        return cls(
            outcome=outcome,
            encoding=encoding,
            kernel=kernel,
            points=points,
            labels=labels,
            arrived=arrived[order],
        )

    def predict(self, study: Study, timeline: Study | None) -> np.ndarray:
        from scipy.linalg import solve_triangular

        points, labels, arrived = self._measurements(timeline)
        queries = _points(study, self.encoding, self.outcome)
        seen = np.searchsorted(arrived, study.units["time"].fillna(-np.inf))
        seen = np.maximum(seen, np.isneginf(arrived).sum())
        starts = np.maximum(seen - MEMORY, 0) // STRIDE * STRIDE
        output = np.zeros(len(study))
        for start in np.unique(starts[seen > 0]):
            rows = np.flatnonzero(starts == start)
            window = slice(start, seen[rows].max())
            past = points[window]
            factor = _factor(self.kernel, past)
            # In arrival order each innovation rests on earlier labels alone, so cutting the
            # vector short gives exactly what was known at a unit's time.
            innovations = solve_triangular(factor, labels[window], lower=True, check_finite=False)
            counts, which = np.unique(seen[rows] - start, return_inverse=True)
            known = np.where(np.arange(len(past))[:, None] < counts, innovations[:, None], 0)
            weights = solve_triangular(factor, known, lower=True, trans="T", check_finite=False).T
            for first in range(0, len(rows), CHUNK):
                part = slice(first, first + CHUNK)
                similar = self.kernel.covariance(queries[rows[part]], past)
                output[rows[part]] = (similar * weights[which[part]]).sum(axis=1)
        return self.outcome.restore(study, output)

    def _measurements(self, timeline: Study | None) -> tuple[Points, np.ndarray, np.ndarray]:
        """The fitted measurements, then the feedback that arrived after them."""
        later = arrived_after(timeline, self.arrived[-1])
        if not (later := later and later.take(later.targets[self.outcome.target].notna())):
            return self.points, self.labels, self.arrived
        return (
            self.points.followed_by(_points(later, self.encoding, self.outcome)),
            np.concatenate([self.labels, self.outcome.learnt(later)]),
            np.concatenate([self.arrived, known_at(later.units)]),
        )


def _factor(kernel: Kernel, past: Points) -> np.ndarray:
    """The Cholesky factor. Each batch meets the last one's past with a few results more, and a
    factor's first rows do not depend on later ones, so only the new rows are worked out."""
    from scipy.linalg import cholesky, solve_triangular

    points = np.column_stack([values for _, values in past])
    name = kernel.model_dump_json(), past.hours[0]
    before, factor = _factors.pop(name, (points[:0], np.empty((0, 0))))
    shared = min(len(before), len(points))
    shared = int(np.argmin([*(before[:shared] == points[:shared]).all(axis=1), False]))
    factor = np.pad(factor[:shared, :shared], (0, len(past) - shared))
    if shared < len(past):
        covariance = kernel.covariance(past[shared:], past)
        known = factor[:shared, :shared]
        cross = solve_triangular(known, covariance[:, :shared].T, lower=True, check_finite=False).T
        rest = covariance[:, shared:] + np.diag(kernel.noise(past[shared:])) - cross @ cross.T
        factor[shared:] = np.hstack([cross, cholesky(rest, lower=True)])
    _factors[name] = points, factor
    if len(_factors) > MOST_FACTORS:
        del _factors[next(iter(_factors))]
    return factor


def _points(study: Study, encoding: Encoding, outcome: Outcome) -> Points:
    positions = {domain: index for index, domain in enumerate(outcome.domain_means)}
    return Points(
        hours=study.units["time"].fillna(0).to_numpy() / 3600,
        domain=study.units["domain"].map(positions).fillna(len(positions)).to_numpy(int),
        stream=np.array([zlib.crc32(name.encode()) for name in streams(study.units).tolist()]),
        inputs=encoding.standard(study).astype(float),
    )


class Tracker(Model):
    """For measurements only: a pass/fail target gets NaN, and so no rows in the table."""

    kind: Literal["tracker"] = "tracker"
    tracks: list[Track | None] = []

    def fit(self, study: Study) -> Self:
        with threadpool_limits(1, "blas"):  # Its matrices are too small to share out.
            tracks = [
                None if target.binary else Track.fit(study, name, self.seed)
                for name, target in study.layout.targets.items()
            ]
        return self.model_copy(update={"tracks": tracks})

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        predicted = np.full((len(study), len(self.tracks)), np.nan)
        with threadpool_limits(1, "blas"):
            for column, track in enumerate(self.tracks):
                if track is not None:
                    predicted[:, column] = track.predict(study, timeline)
        return predicted

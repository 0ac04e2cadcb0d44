"""A Gaussian process over time and sensors that takes in each measurement as it arrives."""

import zlib
from dataclasses import replace
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from threadpoolctl import threadpool_limits

from fabnb.data.study import Study
from fabnb.features.encoding import Encoding, Outcome
from fabnb.features.history import known_at, streams
from fabnb.features.selection import rank, screen
from fabnb.features.stored import Array, Stored
from fabnb.models.base import Model
from fabnb.models.kernel import Kernel, Points
from fabnb.settings import Selection

MEMORY = 2000  # A prediction rests on at least this many of the newest measurements,
STRIDE = 500  # and the window slides by this many at a time.
CHUNK = 2000
INPUTS = Selection(importance=0, correlation=0.95, most=40)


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
        encoding = Encoding.fit(study).sensors_only()
        if encoding.names:
            reasons = screen(rank(study, encoding, seed), encoding.filled(study), INPUTS)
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
            factor = _factor(self.kernel.model_dump_json(), past.model_dump_json())
            # In arrival order each innovation rests on earlier labels alone, so cutting the
            # vector short gives exactly what was known at a unit's time.
            innovations = solve_triangular(factor, labels[window], lower=True)
            counts, which = np.unique(seen[rows] - start, return_inverse=True)
            known = np.where(np.arange(len(past))[:, None] < counts, innovations[:, None], 0)
            weights = solve_triangular(factor, known, lower=True, trans="T").T
            for first in range(0, len(rows), CHUNK):
                part = slice(first, first + CHUNK)
                similar = self.kernel.covariance(queries[rows[part]], past)
                output[rows[part]] = (similar * weights[which[part]]).sum(axis=1)
        return self.outcome.restore(study, output)

    def _measurements(self, timeline: Study | None) -> tuple[Points, np.ndarray, np.ndarray]:
        """The fitted measurements, then the feedback that arrived after them."""
        if timeline is None or "feedback" not in timeline.units:
            return self.points, self.labels, self.arrived
        arrived = known_at(timeline.units)
        usable = timeline.units["feedback"] & timeline.targets[self.outcome.target].notna()
        rows = np.flatnonzero(usable & (arrived > self.arrived[-1]))
        rows = rows[np.argsort(arrived[rows], kind="stable")]
        later = timeline.take(rows)
        return (
            self.points.followed_by(_points(later, self.encoding, self.outcome)),
            np.concatenate([self.labels, self.outcome.learnt(later)]),
            np.concatenate([self.arrived, arrived[rows]]),
        )


@lru_cache(maxsize=4)
def _factor(kernel_json: str, points_json: str) -> np.ndarray:
    """Cached, since what-if questions and single units meet the same past again and again."""
    from scipy.linalg import cholesky

    kernel, past = Kernel.model_validate_json(kernel_json), Points.model_validate_json(points_json)
    return cholesky(kernel.covariance(past, past) + np.diag(kernel.noise(past)), lower=True)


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

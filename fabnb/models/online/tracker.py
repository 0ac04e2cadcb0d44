"""A Gaussian process over time and sensors that takes in each measurement as it arrives."""

import zlib
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from threadpoolctl import threadpool_limits

from fabnb.config.settings import Selection
from fabnb.durations import HOUR
from fabnb.models.base import Model
from fabnb.models.online.factors import cholesky_factor
from fabnb.models.online.kernel import Kernel, Points
from fabnb.study.encoding import Encoding, Outcome
from fabnb.study.history import arrived_after, known_at, streams
from fabnb.study.selection import choose, rank
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

MEMORY = 2000  # A prediction rests on at least this many of the newest measurements,
STRIDE = 500  # and the window slides by this many at a time.
UNITS_AT_ONCE = 2000  # Bounds the memory that predicting takes.
SELECTION = Selection(importance=0, correlation=0.95, most=40)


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
        outcome = Outcome.fit(study, target, track=False)  # The process follows drift itself.

        study = study.measured()
        arrived = np.nan_to_num(known_at(study.units), nan=-np.inf)
        newest = np.argsort(arrived, kind="stable")[-MEMORY:]
        study = study.take(newest)

        encoding = _selected_sensors(study, seed)
        points = as_points(study, encoding, outcome)
        labels = outcome.learnt(study)
        domains = len(outcome.domain_means) + 1  # The last stands for any new domain.
        return cls(
            outcome=outcome,
            encoding=encoding,
            kernel=Kernel.fit(points, labels, domains),
            points=points,
            labels=labels,
            arrived=arrived[newest],
        )

    def predict(self, study: Study, timeline: Study | None) -> np.ndarray:
        points, labels, arrived = self._measurements(timeline)
        queries = as_points(study, self.encoding, self.outcome)
        # How many measurements each unit may use. Those with no time of arrival serve every unit.
        seen = np.searchsorted(arrived, study.units["time"].fillna(-np.inf))
        seen = np.maximum(seen, np.isneginf(arrived).sum())

        window_starts = np.maximum(seen - MEMORY, 0) // STRIDE * STRIDE
        output = np.zeros(len(study))
        for start in np.unique(window_starts[seen > 0]):
            rows = np.flatnonzero(window_starts == start)
            window = slice(start, seen[rows].max())
            output[rows] = self._posterior_mean(
                queries[rows], seen[rows] - start, points[window], labels[window]
            )
        return self.outcome.restore(study, output)

    def _posterior_mean(
        self, queries: Points, seen: np.ndarray, past: Points, labels: np.ndarray
    ) -> np.ndarray:
        """Each query's mean, given only the first `seen` of the `past` measurements."""
        from scipy.linalg import solve_triangular

        factor = cholesky_factor(self.kernel, past)
        # In arrival order each innovation rests on earlier labels alone, so cutting the vector
        # short gives exactly what was known at a unit's time.
        innovations = solve_triangular(factor, labels, lower=True, check_finite=False)
        counts, count_of_query = np.unique(seen, return_inverse=True)
        cut_short = np.where(np.arange(len(past))[:, None] < counts, innovations[:, None], 0)
        weights = solve_triangular(factor, cut_short, lower=True, trans="T", check_finite=False).T

        means = np.zeros(len(queries))
        for first in range(0, len(queries), UNITS_AT_ONCE):
            part = slice(first, first + UNITS_AT_ONCE)
            covariance = self.kernel.covariance(queries[part], past)
            means[part] = (covariance * weights[count_of_query[part]]).sum(axis=1)
        return means

    def _measurements(self, timeline: Study | None) -> tuple[Points, np.ndarray, np.ndarray]:
        """Points, labels and times of arrival: those that were fitted, then any later feedback."""
        later = arrived_after(timeline, self.arrived[-1])
        if later:
            later = later.take(later.targets[self.outcome.target].notna())
        if not later:
            return self.points, self.labels, self.arrived
        return (
            self.points.followed_by(as_points(later, self.encoding, self.outcome)),
            np.concatenate([self.labels, self.outcome.learnt(later)]),
            np.concatenate([self.arrived, known_at(later.units)]),
        )


def _selected_sensors(study: Study, seed: int) -> Encoding:
    """The kernel has terms of its own for chambers and for time, so it reads only sensors."""
    everything = Encoding.fit(study)
    sensors = everything.keep(np.arange(len(everything.sensors)))
    if not sensors.names:
        return sensors
    selected = choose(rank(study, sensors, seed), sensors.filled(study), SELECTION)
    return sensors.keep(np.array(selected.kept))


def as_points(study: Study, encoding: Encoding, outcome: Outcome) -> Points:
    positions = {domain: position for position, domain in enumerate(outcome.domain_means)}
    return Points(
        hours=study.units["time"].fillna(0).to_numpy() / HOUR,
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

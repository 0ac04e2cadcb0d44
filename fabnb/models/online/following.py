"""How a model follows feedback: a head for each target, over its columns and any hidden layer."""

from collections.abc import Callable
from typing import Self

import numpy as np
import pandas as pd

from fabnb.config.settings import Selection
from fabnb.models.online.head import MOST_RESULTS, Head, MeasuredUnits
from fabnb.study.encoding import MOST_CATEGORIES, Encoding, Outcome
from fabnb.study.features import InputKind
from fabnb.study.history import arrived_after, known_at, streams
from fabnb.study.selection import Ranking, choose, follows_time
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

MOST_SENSORS = 80  # With more sensor columns than this, a head reads only a selection.
SELECTION = Selection(correlation=0.9, most=32)
HIDDEN_VARIANCE = 8  # A hidden layer is scaled to weigh as much as this many columns.
EXTRAPOLATION = 0.5  # A head follows drift, so it may read this far beyond a column's range.

# A model's own outputs `[unit, target]`, as it learns them, and its last hidden layer.
type Forward = Callable[[Study], tuple[np.ndarray, np.ndarray]]


class Follower(Stored):
    """Corrects a fixed model's outputs by what each new result shows."""

    encoding: Encoding
    streams: list[str]  # Those with a level of their own.
    hidden: Array  # Stores `hidden_means` and then `hidden_spread`.
    until: float  # When the last fitted result arrived.
    heads: list[Head] = []

    @property
    def hidden_means(self) -> np.ndarray:
        return self.hidden[:-1]

    @property
    def hidden_spread(self) -> float:
        return self.hidden[-1]

    @classmethod
    def fit(cls, study: Study, outcomes: list[Outcome], forward: Forward) -> Self:
        study, arrived = _newest_results(study)
        base, hidden = forward(study)
        labels = np.column_stack([outcome.learnt(study) for outcome in outcomes])
        spread = np.sqrt(hidden.var(axis=0).sum() / HIDDEN_VARIANCE) or 1
        follower = cls(
            encoding=_encoding_for(study, labels),
            streams=_busiest_streams(study),
            hidden=np.append(hidden.mean(axis=0), spread),
            until=arrived[-1],
        )

        features = follower.features(study, hidden)
        time = study.units["time"].to_numpy()
        for column, outcome in enumerate(outcomes):
            rows = np.flatnonzero(~np.isnan(labels[:, column]))
            if study.has_feedback:
                seen = np.searchsorted(arrived[rows], time[rows])
            else:
                seen = np.arange(len(rows))
            follower.heads.append(
                Head.fit(
                    MeasuredUnits(features[rows], base[rows, column], labels[rows, column]),
                    seen,
                    levels=1 + len(follower.streams),
                    binary=outcome.binary,
                    drifts=study.has_feedback,
                )
            )
        return follower

    def outputs(
        self, study: Study, timeline: Study | None, outcomes: list[Outcome], forward: Forward
    ) -> list[np.ndarray]:
        """For each target, from the results that had arrived before each unit's time."""
        time = study.units["time"].fillna(-np.inf).to_numpy()
        base, hidden = forward(study)
        features = self.features(study, hidden)
        later = _with_a_past(arrived_after(timeline, self.until, time.max(initial=0)))
        if later:
            weights = self._weights_at(time, later, outcomes, forward)
        else:
            weights = [head.weights.mean(axis=0) for head in self.heads]
        return [
            start + (target_weights * features).sum(axis=1)
            for start, target_weights in zip(base.T, weights, strict=True)
        ]

    def _weights_at(
        self, time: np.ndarray, later: Study, outcomes: list[Outcome], forward: Forward
    ) -> list[np.ndarray]:
        """Each head's weights `[time, feature]`, as it takes in the results of `later` units."""
        base, hidden = forward(later)
        features = self.features(later, hidden)
        arrived = known_at(later.units)
        weights = []
        for column, (head, outcome) in enumerate(zip(self.heads, outcomes, strict=True)):
            labels = outcome.learnt(later)
            rows = ~np.isnan(labels)
            path = head.path(MeasuredUnits(features[rows], base[rows, column], labels[rows]))
            weights.append(path[np.searchsorted(arrived[rows], time)])
        return weights

    def features(self, study: Study, hidden: np.ndarray) -> np.ndarray:
        """What the heads weigh: a level for all, one for each stream, columns and hidden units."""
        in_stream = streams(study.units)[:, None] == np.array(self.streams, object)
        columns = self.encoding.standard(study, beyond=EXTRAPOLATION)
        scaled_hidden = (hidden - self.hidden_means) / self.hidden_spread
        return np.column_stack([np.ones(len(study)), in_stream, columns, scaled_hidden])


def _newest_results(study: Study) -> tuple[Study, np.ndarray]:
    """The newest measured units in order of arrival, and when each arrived."""
    study = study.measured()
    arrived = np.nan_to_num(np.fmax(known_at(study.units), study.units["time"]))
    order = np.argsort(arrived, kind="stable")[-MOST_RESULTS:]
    return study.take(order), arrived[order]


def _busiest_streams(study: Study) -> list[str]:
    """The streams that get a level of their own. A lone one does not: it has the level for all."""
    busiest = pd.Series(streams(study.units)).value_counts().index[:MOST_CATEGORIES]
    return busiest.tolist() if len(busiest) > 1 else []


def _encoding_for(study: Study, labels: np.ndarray) -> Encoding:
    """The feedback, and the columns that go most closely with a target and repeat no other."""
    encoding = Encoding.fit(study)
    if len(encoding.sensors) <= MOST_SENSORS:
        return encoding
    inputs = encoding.standard(study)
    centred_labels = np.nan_to_num(labels - np.nanmean(labels, axis=0))
    ranking = Ranking(
        importance=np.abs(centred_labels.T @ inputs).max(axis=0),
        target_correlation=np.ones(inputs.shape[1]),  # No column is dropped for this.
        follows_time=follows_time(study, inputs),
    )
    kept = choose(ranking, inputs, SELECTION).kept
    feedback = [column for column, kind in enumerate(encoding.kinds) if kind is InputKind.FEEDBACK]
    return encoding.keep(np.array([*kept, *feedback]))


def _with_a_past(study: Study | None) -> Study | None:
    """Leave out the units that have none of the inputs from the units before them.

    Scoring recalls results from further back than it recalls those units.
    """
    if not study or not study.earlier_inputs:
        return study
    missing = np.isnan([study.derived[record] for record in study.earlier_inputs])
    return study.take(~missing.all(axis=0))

"""How a model follows feedback: a head for each target, over its columns and any hidden layer."""

from collections.abc import Callable
from typing import Self

import numpy as np
import pandas as pd

from fabnb.config.settings import Selection
from fabnb.models.head import MOST_RESULTS, Head
from fabnb.study.encoding import MOST_CATEGORIES, Encoding, Outcome
from fabnb.study.history import arrived_after, history_names, known_at, streams
from fabnb.study.selection import drop_reasons, follows_time
from fabnb.study.stored import Array, Stored
from fabnb.study.study import EARLIER, Study

MOST_COLUMNS = 80
SELECTION = Selection(correlation=0.9, most=32)
# A model's own outputs `[unit, target]`, as it learns them, and its last hidden layer.
Forward = Callable[[Study], tuple[np.ndarray, np.ndarray]]


class Follower(Stored):
    encoding: Encoding
    streams: list[str]
    hidden: Array  # The hidden layer's means, and their overall spread.
    until: float  # When the last fitted result arrived.
    heads: list[Head] = []

    @classmethod
    def fit(cls, study: Study, outcomes: list[Outcome], forward: Forward) -> Self:
        study = study.measured()
        arrived = np.nan_to_num(np.fmax(known_at(study.units), study.units["time"]))
        order = np.argsort(arrived, kind="stable")[-MOST_RESULTS:]
        study, arrived, drifts = study.take(order), arrived[order], bool(history_names(study))
        base, hidden = forward(study)
        labels = np.column_stack([outcome.learnt(study) for outcome in outcomes])
        busiest = pd.Series(streams(study.units)).value_counts().index[:MOST_CATEGORIES]
        follower = cls(
            encoding=_closest(study, labels),
            streams=busiest.tolist() if len(busiest) > 1 else [],
            hidden=np.append(hidden.mean(axis=0), np.sqrt(hidden.var(axis=0).sum() / 8) or 1),
            until=arrived[-1],
        )
        features, time = follower._features(study, hidden), study.units["time"].to_numpy()
        for column, outcome in enumerate(outcomes):
            rows = np.flatnonzero(~np.isnan(labels[:, column]))
            seen = np.searchsorted(arrived[rows], time[rows]) if drifts else np.arange(len(rows))
            own = features[rows], base[rows, column], labels[rows, column]
            levels = 1 + len(follower.streams)
            follower.heads.append(Head.fit(own, seen, levels, outcome.binary, drifts))
        return follower

    def outputs(
        self, study: Study, timeline: Study | None, outcomes: list[Outcome], forward: Forward
    ) -> list[np.ndarray]:
        """For each target, from the results that had arrived before each unit's time."""
        time = study.units["time"].fillna(-np.inf).to_numpy()
        base, hidden = forward(study)
        features = self._features(study, hidden)
        paths = [(head.weights.mean(axis=0, keepdims=True), np.empty(0)) for head in self.heads]
        if later := _with_a_past(arrived_after(timeline, self.until, time.max(initial=0))):
            later_base, hidden = forward(later)
            later_features = self._features(later, hidden)
            for column, (head, outcome) in enumerate(zip(self.heads, outcomes, strict=True)):
                labels = outcome.learnt(later)
                rows = ~np.isnan(labels)
                path = head.path(later_features[rows], later_base[rows, column], labels[rows])
                paths[column] = path, known_at(later.units)[rows]
        return [
            start + (path[np.searchsorted(arrived, time)] * features).sum(axis=1)
            for start, (path, arrived) in zip(base.T, paths, strict=True)
        ]

    def _features(self, study: Study, hidden: np.ndarray) -> np.ndarray:
        chambers = streams(study.units)[:, None] == np.array(self.streams, object)
        columns = self.encoding.standard(study, beyond=0.5)
        hidden = (hidden - self.hidden[:-1]) / self.hidden[-1]
        return np.column_stack([np.ones(len(study)), chambers, columns, hidden])


def _closest(study: Study, labels: np.ndarray) -> Encoding:
    """The feedback, and the columns that go most closely with a target and repeat no other."""
    encoding = Encoding.fit(study)
    if len(encoding.sensors) <= MOST_COLUMNS:
        return encoding
    inputs, centred = encoding.standard(study), np.nan_to_num(labels - np.nanmean(labels, axis=0))
    fits = np.abs(centred.T @ inputs).max(axis=0)
    ranking = pd.DataFrame({"importance": fits, "target correlation": 1}, encoding.names)
    ranking["follows time"] = follows_time(study, inputs)
    kept = drop_reasons(ranking, inputs, SELECTION) == ""
    return encoding.keep(np.flatnonzero(kept | ranking.index.isin(history_names(study))))


def _with_a_past(study: Study | None) -> Study | None:
    """Scoring recalls more results than earlier units, and the oldest then lack some inputs."""
    if study and (names := [name for name in study.units if name.startswith(EARLIER)]):
        return study.take(study.units[names].notna().any(axis=1))
    return study

"""Why a unit got its prediction, from small trees that imitate the champion."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from fabnb.models.base import Model, logit
from fabnb.models.trees import booster, grow, threads
from fabnb.policy.explanations import Reason, ReasonKind
from fabnb.study.encoding import SAMPLE_ROWS, Encoding, Outcome
from fabnb.study.selection import follows_time
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

MOST_REASONS = 3
LEAST_PUSH = 0.05  # Of the unit's largest contribution, for a column to count as a reason.
LEAST_RELIANCE = 0.03  # Of the trees' gain, for the model to rely on a sensor.
IMITATOR = {"num_iterations": 60, "num_leaves": 6, "learning_rate": 0.2, "min_data_in_leaf": 10}


class Reasons(Stored):
    """Boosted trees for each target. They explain any champion alike, and quickly."""

    encoding: Encoding = Field(default_factory=Encoding)
    boosters: dict[str, str] = {}
    usual: Array = np.empty((2, 0))  # The 5th and 95th percentile of each column.
    fidelity: dict[str, float] = {}  # The share of the champion's variance that the trees explain.

    @classmethod
    def fit(cls, champion: Model, study: Study) -> Self:
        sample = study.sample(SAMPLE_ROWS // 10)
        encoding = _encoding_without_clocks(sample)
        inputs = encoding.raw(sample)
        predicted = champion.predict(sample, study)
        boosters = {}
        fidelity = {}
        for outcome, answers in zip(Outcome.fit_all(study, track=False), predicted.T, strict=True):
            if outcome.binary:
                labels = logit(answers)
            else:
                labels = (answers - outcome.offset(sample)) / outcome.scale
            trees = grow(inputs, labels, IMITATOR)
            unexplained = np.var(labels - booster(trees).predict(inputs))
            boosters[outcome.target] = trees
            fidelity[outcome.target] = 1 - unexplained / max(labels.var(), 1e-12)
        usual = np.nanquantile(inputs, [0.05, 0.95], axis=0)
        return cls(encoding=encoding, boosters=boosters, usual=usual, fidelity=fidelity)

    def relied_on(self, study: Study) -> list[str]:
        """The sensors that carry a real share of what moves some target's prediction."""
        gains = [booster(trees).feature_importance("gain") for trees in self.boosters.values()]
        shares = np.max([gain / max(gain.sum(), 1e-12) for gain in gains], axis=0)
        by_sensor = self.encoding.credited(study, shares).groupby(study.columns["sensor"]).sum()
        return by_sensor.index[by_sensor >= LEAST_RELIANCE].tolist()

    def contributions(self, study: Study, target: str) -> np.ndarray:
        """`[unit, column]`: Shapley values, in log odds or in standard deviations."""
        return self._shapley_values(self.encoding.raw(study), target)

    def explain(self, study: Study, target: str) -> list[tuple[Reason, ...]]:
        """For each unit, the columns that raise its risk, or move its measurement, the most."""
        inputs = self.encoding.raw(study)
        pushes = self._shapley_values(inputs, target)
        if not study.layout.targets[target].binary:
            pushes = np.abs(pushes)
        categories = self._category_columns()
        pushes[:, categories] *= inputs[:, categories]  # "Not chamber B" tells nobody anything.
        ranked = np.argsort(-pushes, axis=1, kind="stable")[:, :MOST_REASONS]
        strong = pushes > LEAST_PUSH * np.abs(pushes).max(axis=1, keepdims=True)
        return [
            tuple(
                self._reason(column, inputs.item(row, column), column in categories)
                for column in columns
                if strong[row, column]
            )
            for row, columns in enumerate(ranked.tolist())
        ]

    def _shapley_values(self, inputs: np.ndarray, target: str) -> np.ndarray:
        trees = booster(self.boosters[target])
        with_base_value = trees.predict(inputs, pred_contrib=True, num_threads=threads(inputs))
        return with_base_value[:, :-1]

    def _category_columns(self) -> range:
        first = len(self.encoding.sensors)
        return range(first, first + len(self.encoding.categories))

    def _reason(self, column: int, value: float, is_category: bool) -> Reason:
        name = self.encoding.names[column]
        if is_category:
            return Reason(ReasonKind.CATEGORY, name)
        if math.isnan(value):
            return Reason(ReasonKind.MISSING_READING, name)
        low, high = self.usual[:, column].tolist()
        return Reason(ReasonKind.READING, name, value, low, high)


def _encoding_without_clocks(study: Study) -> Encoding:
    """A column that only follows time explains nothing, so it stays only if every sensor does."""
    encoding = Encoding.fit(study)
    clocks = follows_time(study, encoding.filled(study))
    only_clocks = clocks[: len(encoding.sensors)].all()
    return encoding.keep(np.flatnonzero(~clocks | only_clocks))

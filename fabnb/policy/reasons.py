"""Why a unit got its prediction, from small trees that imitate the champion."""

from typing import Self

import numpy as np
from pydantic import Field

from fabnb.models.base import Model, logit
from fabnb.models.trees import booster, grow, threads
from fabnb.study.encoding import SAMPLE_ROWS, Encoding, Outcome
from fabnb.study.selection import follows_time
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

SHOWN = 3
IMITATOR = {"num_iterations": 60, "num_leaves": 6, "learning_rate": 0.2, "min_data_in_leaf": 10}


class Reasons(Stored):
    encoding: Encoding = Field(default_factory=Encoding)
    boosters: dict[str, str] = {}
    usual: Array = np.empty((2, 0))  # The 5th and 95th percentile of each column.
    fidelity: dict[str, float] = {}  # The share of the champion's variance that the trees explain.

    @classmethod
    def fit(cls, champion: Model, study: Study) -> Self:
        sample = study.sample(SAMPLE_ROWS // 10)
        encoding = Encoding.fit(sample)
        clocks = follows_time(sample, encoding.filled(sample))
        encoding = encoding.keep(np.flatnonzero(~clocks | clocks[: len(encoding.sensors)].all()))
        inputs, predicted = encoding.raw(sample), champion.predict(sample, study)
        boosters, fidelity = {}, {}
        for outcome, output in zip(Outcome.fit_all(study, track=False), predicted.T, strict=True):
            moved = (output - outcome.offset(sample)) / outcome.scale
            labels = logit(output) if outcome.binary else moved
            text = boosters[outcome.target] = grow(inputs, labels, IMITATOR)
            missed = np.var(labels - booster(text).predict(inputs))
            fidelity[outcome.target] = 1 - missed / max(labels.var(), 1e-12)
        usual = np.nanquantile(inputs, [0.05, 0.95], axis=0)
        return cls(encoding=encoding, boosters=boosters, usual=usual, fidelity=fidelity)

    def relied_on(self, study: Study) -> list[str]:
        """The sensors that carry at least 3% of what moves a prediction."""
        gains = [booster(text).feature_importance("gain") for text in self.boosters.values()]
        shares = np.max([gain / max(gain.sum(), 1e-12) for gain in gains], axis=0)
        by_sensor = self.encoding.credited(study, shares).groupby(study.columns["sensor"]).sum()
        return by_sensor.index[by_sensor >= 0.03].tolist()

    def contributions(self, study: Study, target: str) -> np.ndarray:
        """`[unit, column]`: Shapley values, in log odds or in standard deviations."""
        inputs, trees = self.encoding.raw(study), booster(self.boosters[target])
        return trees.predict(inputs, pred_contrib=True, num_threads=threads(inputs))[:, :-1]

    def describe(self, study: Study, target: str) -> list[str]:
        """The columns that raise each unit's risk, or move its measurement, the most."""
        values, push = self.encoding.raw(study), self.contributions(study, target)
        push = push if study.layout.targets[target].binary else np.abs(push)
        sensors = len(self.encoding.sensors)
        categories = slice(sensors, sensors + len(self.encoding.categories))
        push[:, categories] *= values[:, categories]  # "Not chamber B" tells nobody anything.
        top = np.argsort(-push, axis=1, kind="stable")[:, :SHOWN]
        strong = np.take_along_axis(push, top, 1) > 0.05 * np.abs(push).max(axis=1, keepdims=True)

        def phrase(column: int, value: float) -> str:
            name = self.encoding.names[column]
            if categories.start <= column < categories.stop:
                return name
            if value != value:
                return f"{name} is missing"
            low, high = usual[column]
            return f"{name} = {value:.5g} (usual {low:.5g} to {high:.5g})"

        usual = self.usual.T.tolist()
        rows = zip(
            top.tolist(), np.take_along_axis(values, top, 1).tolist(), strong.tolist(), strict=True
        )
        return [
            "; ".join(phrase(c, value) for c, value, shown in zip(*row, strict=True) if shown)
            for row in rows
        ]

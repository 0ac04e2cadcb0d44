"""The models that any other has to beat."""

from typing import Literal, Self

import numpy as np

from fabnb.data.study import Study
from fabnb.features.encoding import SAMPLE_ROWS, Encoding, Outcome, measured
from fabnb.features.history import history_name
from fabnb.features.stored import Array
from fabnb.models.base import Model, logit, sigmoid


class Constant(Model):
    """The failure rate, or the domain's mean. With `moving`, its moving average instead."""

    kind: Literal["constant"] = "constant"
    moving: bool = False
    outcomes: list[Outcome] = []
    rates: list[float] = []

    def fit(self, study: Study) -> Self:
        fitted = {
            "outcomes": Outcome.fit_all(study, track=False),
            "rates": study.targets.mean().tolist(),
        }
        return self.model_copy(update=fitted)

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        columns = []
        for outcome, rate in zip(self.outcomes, self.rates, strict=True):
            guess = np.full(len(study), rate) if outcome.binary else outcome.offset(study)
            name = history_name(outcome.target, "moving average")
            if self.moving and name in study.units:
                level = study.units[name].fillna(dict(enumerate(guess))).to_numpy()
                guess = (level + guess) / 2 if outcome.binary else level
            columns.append(guess)
        return np.column_stack(columns)


class Linear(Model):
    """Logistic or ridge regression on every column, its penalty set by cross-validation."""

    kind: Literal["linear"] = "linear"
    encoding: Encoding | None = None
    outcomes: list[Outcome] = []
    weights: Array | None = None  # [column + intercept, target]

    def fit(self, study: Study) -> Self:
        study = measured(study)
        encoding, outcomes = Encoding.fit(study), Outcome.fit_all(study)
        inputs = encoding.standard(study)
        weights = [_regress(inputs, o.learnt(study), o.binary) for o in outcomes]
        fitted = {"encoding": encoding, "outcomes": outcomes, "weights": np.column_stack(weights)}
        return self.model_copy(update=fitted)

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        assert self.encoding is not None and self.weights is not None
        outputs = self.encoding.standard(study) @ self.weights[:-1] + self.weights[-1]
        return np.column_stack(
            [
                sigmoid(output) if outcome.binary else outcome.restore(study, output)
                for outcome, output in zip(self.outcomes, outputs.T, strict=True)
            ]
        )


def _regress(inputs: np.ndarray, labels: np.ndarray, binary: bool) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression, RidgeCV

    rows = np.flatnonzero(~np.isnan(labels))[-2 * SAMPLE_ROWS :]
    inputs, labels = inputs[rows].astype(float), labels[rows]
    if binary and labels.min() == labels.max():
        return np.append(np.zeros(inputs.shape[1]), logit(labels[0]))
    # Leave-one-out ridge is one decomposition, and its penalty carries over to the logistic fit.
    model = RidgeCV(alphas=np.logspace(0, 5, 11)).fit(inputs, labels)
    if binary:
        model = LogisticRegression(C=1 / (model.alpha_ * labels.var()), max_iter=500)
        model.fit(inputs, labels)
    return np.append(model.coef_, model.intercept_)

"""The models that any other has to beat."""

from typing import Literal, Self

import numpy as np

from fabnb.models.base import EncodedModel, Model, TableModel, logit
from fabnb.models.following import Follower
from fabnb.study.encoding import Outcome
from fabnb.study.history import history_name
from fabnb.study.stored import Array
from fabnb.study.study import Study

MOST_ROWS = 40_000  # The newest; more would not move a linear fit.


class Constant(Model):
    """The failure rate, or the domain's mean. With `moving`, its moving average instead."""

    kind: Literal["constant"] = "constant"
    moving: bool = False
    outcomes: list[Outcome] = []
    rates: list[float] = []

    def fit(self, study: Study) -> Self:
        outcomes, rates = Outcome.fit_all(study, track=False), study.targets.mean().tolist()
        return self.model_copy(update={"outcomes": outcomes, "rates": rates})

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


class Linear(TableModel):
    """Logistic or ridge regression, its penalty set by leave-one-out error.

    With `sparse`, each column also enters squared, which can draw a process window, and the
    lasso first picks the few terms that matter.
    """

    kind: Literal["linear"] = "linear"
    sparse: bool = False
    weights: Array = np.empty(0)  # [term + intercept, target]

    def inputs(self, study: Study) -> np.ndarray:
        inputs = self.encoding.standard(study)
        return np.hstack([inputs, np.minimum(inputs**2, 9) / 2]) if self.sparse else inputs

    def fit(self, study: Study) -> Self:
        study = study.measured()
        model, lessons = self.prepare(study.take(np.arange(len(study))[-MOST_ROWS:]))
        model.weights = np.column_stack([self._regress(*lesson) for lesson in lessons])
        return model

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        return self.restored(study, self.outputs(study).T, logits=True)

    def outputs(self, study: Study) -> np.ndarray:
        return self.inputs(study) @ self.weights[:-1] + self.weights[-1]

    def _regress(self, terms: np.ndarray, labels: np.ndarray, binary: bool) -> np.ndarray:
        from sklearn.linear_model import Lasso, LogisticRegression, RidgeCV

        terms = terms.astype(float)
        weights = np.zeros(terms.shape[1] + 1)
        if not len(labels):
            return weights
        weights[-1] = logit(labels.mean()) if binary else labels.mean()
        used = np.arange(terms.shape[1]) if labels.std() else np.empty(0, int)
        if self.sparse and len(used):  # The penalty is just under what noise alone would reach.
            penalty = labels.std() * np.sqrt(np.log(len(used)) / len(labels))
            used = np.flatnonzero(Lasso(penalty, tol=1e-2).fit(terms, labels).coef_)
        if len(used):
            model = RidgeCV(alphas=np.logspace(0, 5, 11)).fit(terms[:, used], labels)
            if binary:  # Ridge's penalty carries over, scaled by the logistic loss's curvature.
                model = LogisticRegression(C=1 / (model.alpha_ * labels.var()), max_iter=500)
                model.fit(terms[:, used], labels)
            weights[[*used, -1]] = np.append(model.coef_, model.intercept_)
        return weights


class Adaptive(EncodedModel):
    """Regression whose weights follow feedback.

    They start from a `source` model's. Without one, pass/fail starts from a logistic regression.
    """

    kind: Literal["adaptive"] = "adaptive"
    source: Linear | None = None
    start: Linear | None = None
    follower: Follower | None = None

    def fit(self, study: Study) -> Self:
        outcomes, start = Outcome.fit_all(study), self.source
        if start is None and any(outcome.binary for outcome in outcomes):
            start = Linear().fit(study)
        model = self.model_copy(update={"outcomes": outcomes, "start": start})
        model.follower = Follower.fit(study, outcomes, model._forward)
        return model

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        assert self.follower, "Only a fitted model predicts."
        outputs = self.follower.outputs(study, timeline, self.outcomes, self._forward)
        return self.restored(study, outputs, logits=True)

    def _forward(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """The start's outputs are features too, so that results can weaken or strengthen them."""
        outputs = self.start.outputs(study) if self.start else np.zeros(study.targets.shape)
        return outputs, outputs

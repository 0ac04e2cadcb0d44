"""The models that any other has to beat."""

from typing import Literal, Self

import numpy as np

from fabnb.models.base import Model, TableModel, TrainingSet, logit
from fabnb.study.encoding import Outcome
from fabnb.study.stored import Array
from fabnb.study.study import Study

MOST_ROWS = 40_000  # The newest; more would not move a linear fit.
MOST_SQUARE = 9  # Three standard deviations, beyond which a squared column stops growing.
RIDGE_PENALTIES = np.logspace(0, 5, 11)


class Constant(Model):
    """The failure rate, or the domain's mean. With `moving`, its moving average instead."""

    kind: Literal["constant"] = "constant"
    moving: bool = False
    outcomes: list[Outcome] = []
    rates: list[float] = []

    def fit(self, study: Study) -> Self:
        outcomes = Outcome.fit_all(study, track=False)
        rates = study.targets.mean().tolist()
        return self.model_copy(update={"outcomes": outcomes, "rates": rates})

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        targets = zip(self.outcomes, self.rates, strict=True)
        return np.column_stack([self._guess(study, outcome, rate) for outcome, rate in targets])

    def _guess(self, study: Study, outcome: Outcome, rate: float) -> np.ndarray:
        usual = np.full(len(study), rate) if outcome.binary else outcome.offset(study)
        level = study.moving_average(outcome.target)
        if not self.moving or level is None:
            return usual
        level = np.where(np.isnan(level), usual, level)
        # A few passes in a row must not bring the chance of a fail to zero.
        return (level + usual) / 2 if outcome.binary else level


class Linear(TableModel):
    """Logistic or ridge regression, its penalty set by leave-one-out error.

    With `sparse`, each column also enters squared, which can draw a process window, and the
    lasso first picks the few terms that matter.
    """

    kind: Literal["linear"] = "linear"
    sparse: bool = False
    weights: Array = np.empty(0)  # [term + intercept, target]

    def inputs(self, study: Study) -> np.ndarray:
        columns = self.encoding.standard(study)
        if not self.sparse:
            return columns
        return np.hstack([columns, np.minimum(columns**2, MOST_SQUARE) / 2])

    def fit(self, study: Study) -> Self:
        study = study.measured()
        newest = study.take(np.arange(len(study))[-MOST_ROWS:])
        model, training_sets = self.prepare(newest)
        model.weights = np.column_stack([self._regress(each) for each in training_sets])
        return model

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        return self.restored(study, self.outputs(study).T, logits=True)

    def outputs(self, study: Study) -> np.ndarray:
        """`[unit, target]`: log odds, or a measurement as its `Outcome` is learnt."""
        return self.inputs(study) @ self.weights[:-1] + self.weights[-1]

    def _regress(self, training: TrainingSet) -> np.ndarray:
        """One target's weight for each term, and then its intercept."""
        terms = training.inputs.astype(float)
        labels = training.labels
        weights = np.zeros(terms.shape[1] + 1)
        if not len(labels):
            return weights
        weights[-1] = logit(labels.mean()) if training.binary else labels.mean()
        if not labels.std():
            return weights

        used = np.arange(terms.shape[1])
        if self.sparse and len(used):
            used = _picked_by_lasso(terms, labels)
        if len(used):
            weights[[*used, -1]] = _penalised_fit(terms[:, used], labels, training.binary)
        return weights


def _picked_by_lasso(terms: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The positions of the terms that survive a penalty just under what noise would reach."""
    from sklearn.linear_model import Lasso

    penalty = labels.std() * np.sqrt(np.log(terms.shape[1]) / len(labels))
    return np.flatnonzero(Lasso(penalty, tol=1e-2).fit(terms, labels).coef_)


def _penalised_fit(terms: np.ndarray, labels: np.ndarray, binary: bool) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression, RidgeCV

    model = RidgeCV(alphas=RIDGE_PENALTIES).fit(terms, labels)
    if binary:  # Ridge's penalty carries over, scaled by the logistic loss's curvature.
        model = LogisticRegression(alpha=model.alpha_ * labels.var(), max_iter=500)
        model.fit(terms, labels)
    return np.append(model.coef_, model.intercept_)

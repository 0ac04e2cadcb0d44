"""What the four network estimators share: fitting, and being a classifier or a regressor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from fabnb.config.settings import Training
from fabnb.models.estimators.base import StudyEstimator
from fabnb.models.estimators.inputs import as_targets
from fabnb.models.network import NetworkModel
from fabnb.study.study import Study


@dataclass(kw_only=True, repr=False, eq=False)
class NetworkEstimator(StudyEstimator):
    """An architecture defines `_train`, and one of the two mixins below defines `_labels`."""

    heads: int = 4
    dropout: float = 0.1
    learning_rate: float = 3e-3
    batch_size: int = 64
    epochs: int = 100
    patience: int = 20
    seeds: int = 1
    most_features: int | None = 64

    def fit(
        self, X: Any, y: Any, groups: Any = None, feature_names: Any = None, step_names: Any = None
    ) -> Self:
        """Train on four fifths of the rows, or of the `groups`, and stop early on the rest.

        Parameters
        ----------
        X : DataFrame or array
            `[unit, feature]`, or for a ConFormer also `[unit, step, feature]`. It may have gaps
            and text columns, and needs no scaling.
        y : array
            Classes or measurements, `[unit]` or `[unit, target]`. A gap is an unmeasured unit.
        groups : array, optional
            Each unit's lot.
        feature_names, step_names : sequence of str, optional
            Names for an array's axes, by which a transfer matches them.

        Returns
        -------
        self
        """
        labels = self._labels(y, reset=True)
        study = self.read_training_data(X, labels, groups, feature_names, step_names)
        self.model_: Any = self._train(self._in_order_of_label(study))
        return self

    @property
    def history_(self) -> pd.DataFrame:
        """Each epoch's `loss`, `stop_loss`, `alpha` and `seconds`."""
        return pd.DataFrame(self.model_.curves)

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        """`[unit, output]`. With `reset`, `y` decides what the outputs mean."""
        raise NotImplementedError

    def _train(self, study: Study) -> NetworkModel:
        raise NotImplementedError

    def _network_options[Options: Training](self, section: type[Options]) -> Options:
        # Rows here have no order in time, and an estimator is the network alone.
        return self._options(section, kalman_head=False, most_seen=None)

    def _in_order_of_label(self, study: Study) -> Study:
        """Every fifth row decides when to stop, so in this order each class has its share."""
        shuffled = study.targets.sample(frac=1, random_state=self._seed())
        ordered = shuffled.sort_values(list(shuffled.columns), kind="stable")
        return study.take(ordered.index.to_numpy())

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        study = self.inputs_.unlabelled_study(self._validated(X, reset=False))
        return self.model_.predict(study)


def _mean_score(
    metric: Callable[..., float], actual: np.ndarray, predicted: np.ndarray, weights: Any
) -> float:
    """Over the targets, each on the units that were measured for it."""
    check_consistent_length(actual, predicted, weights)
    scores = []
    for results, answers in zip(actual.T, predicted.reshape(actual.shape).T, strict=True):
        is_measured = ~pd.isna(results)
        their_weights = None if weights is None else np.asarray(weights)[is_measured]
        measured = np.array(results[is_measured].tolist())
        scores.append(metric(measured, answers[is_measured], sample_weight=their_weights))
    return float(np.mean(scores))


class NetworkClassifierMixin(ClassifierMixin):
    """Two classes share an output. More get one each, and so do several 0/1 columns."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the chance of each class.

        Parameters
        ----------
        X : DataFrame or array
            Laid out as in `fit`.

        Returns
        -------
        ndarray
            `[unit, class]` in the order of `classes_`; or with several targets, the chance that
            each is 1.
        """
        chances = self._outputs(X)
        if self.multilabel_:
            return chances
        if len(self.classes_) == 2:
            return np.hstack([1 - chances, chances])
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Name the likeliest class, which is seldom a rare one.

        Parameters
        ----------
        X : DataFrame or array
            Laid out as in `fit`.

        Returns
        -------
        ndarray
            `[unit]` classes; or with several targets, `[unit, target]` of 0 and 1.
        """
        chances = self.predict_proba(X)
        if self.multilabel_:
            return (chances > 0.5).astype(int)
        return self.classes_[chances.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy on the units that were measured.

        Parameters
        ----------
        X, y
            As in `fit`.
        sample_weight : array, optional
            Each unit's weight.

        Returns
        -------
        float
            With several targets, a unit is right if all its measured targets are.
        """
        actual = as_targets(y)
        predicted = self.predict(X)
        if not self.multilabel_:
            return _mean_score(accuracy_score, actual, predicted, sample_weight)
        is_gap = pd.isna(actual)
        is_right = (np.where(is_gap, predicted, actual) == predicted).all(axis=1)
        return _mean_score(
            accuracy_score,
            np.where(is_gap.all(axis=1), np.nan, 1)[:, None],
            is_right,
            sample_weight,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        y = as_targets(y)
        missing = pd.isna(y)
        known = y[~missing].tolist()
        if reset:
            check_classification_targets(np.array(known))
            self.multilabel_ = y.shape[1] > 1
            self.classes_ = np.arange(y.shape[1]) if self.multilabel_ else np.unique(known)
        if len(self.classes_) == 1:
            raise ValueError(f"y has only one class, {self.classes_[0]}, so nothing to learn.")

        allowed = [0, 1] if self.multilabel_ else self.classes_.tolist()
        unknown = set(known) - set(allowed)
        if unknown:
            raise ValueError(f"y must hold only {allowed}, got {unknown.pop()!r}.")

        class_of_each_output = allowed[1:] if len(allowed) == 2 else allowed
        comparable = np.where(missing, None, y)  # pandas' NA cannot be compared.
        return np.where(missing, np.nan, comparable == np.array(class_of_each_output, object))


class NetworkRegressorMixin(RegressorMixin):
    def predict(self, X: Any) -> np.ndarray:
        """Predict the measurements.

        Parameters
        ----------
        X : DataFrame or array
            Laid out as in `fit`.

        Returns
        -------
        ndarray
            `[unit]`, or `[unit, target]` with several targets, in the units of `y`.
        """
        predicted = self._outputs(X)
        return predicted if predicted.shape[1] > 1 else predicted[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give R² on the units that were measured.

        Parameters
        ----------
        X, y
            As in `fit`.
        sample_weight : array, optional
            Each unit's weight.

        Returns
        -------
        float
            With several targets, the mean over them.
        """
        return _mean_score(r2_score, as_targets(y, float), self.predict(X), sample_weight)

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        return as_targets(y, float)

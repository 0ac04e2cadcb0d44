"""The two networks and the feature selection, as scikit-learn estimators.

Each turns its input into a study and runs the model that the pipeline runs.
"""

from copy import copy
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fabnb.config.options import Section
from fabnb.config.settings import Conformer, HnTransformer, Selection, Transfer
from fabnb.models.inputs import as_targets, study_to_fit, study_to_predict
from fabnb.models.network import ConFormerModel, HNSparseTransformerModel, NetworkModel
from fabnb.models.transfer import INHERITING, fine_tune
from fabnb.study.encoding import Encoding
from fabnb.study.selection import rank_and_select, select
from fabnb.study.study import Study

Options = TypeVar("Options", bound=Section)


@dataclass(kw_only=True, repr=False, eq=False)
class _Estimator(BaseEstimator):
    random_state: Any = 0

    def _options(self, section: type[Options]) -> Options:
        """The parameters that a section of `params.yaml` also has, checked by its rules."""
        # Rows here have no order in time, and an estimator is the network alone.
        given = self.get_params() | {"kalman_head": False, "most_seen": None}
        return section(**{k: v for k, v in given.items() if k in section.model_fields})

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return check_random_state(self.random_state).randint(2**31 - 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class _NetworkEstimator(_Estimator):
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
        """Trains on four fifths of the rows, or of the `groups`, and stops on the rest."""
        study = self._study(X, self._labels(y, reset=True), groups, feature_names, step_names)
        self.model_: Any = self._train(study)
        return self

    @property
    def history_(self) -> pd.DataFrame:
        """Each epoch's `loss`, `stop_loss`, `alpha` and `seconds`."""
        return pd.DataFrame(self.model_.curves)

    def _study(self, X: Any, labels: np.ndarray, *described: Any, **named: Any) -> Study:
        study = study_to_fit(self, X, labels, *described, **named)
        # Every fifth row decides when to stop, so rows in order of their label share it evenly.
        shuffled = study.targets.sample(frac=1, random_state=self._seed())
        return study.take(shuffled.sort_values(list(shuffled), kind="stable").index.to_numpy())

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self.model_.predict(study_to_predict(self, X))


class _Classifier(ClassifierMixin):
    """Two classes share an output, more get one each, and so do several 0/1 columns."""

    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        y = as_targets(y)
        missing = pd.isna(y)
        if reset:
            check_classification_targets(known := np.array(y[~missing].tolist()))
            self.multilabel_ = y.shape[1] > 1
            self.classes_ = np.arange(y.shape[1]) if self.multilabel_ else np.unique(known)
        if len(self.classes_) == 1:
            raise ValueError(f"y has only one class, {self.classes_[0]}, so nothing to learn.")
        allowed = [0, 1] if self.multilabel_ else self.classes_.tolist()
        if unknown := set(y[~missing].tolist()) - set(allowed):
            raise ValueError(f"y must hold only {allowed}, got {unknown.pop()!r}.")
        chosen = np.array(allowed[1:] if len(allowed) == 2 else allowed, object)
        return np.where(missing, np.nan, np.where(missing, None, y) == chosen)

    def predict_proba(self, X: Any) -> np.ndarray:
        chances = self._outputs(X)
        if self.multilabel_:
            return chances
        if len(self.classes_) == 2:
            return np.hstack([1 - chances, chances])
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        chances = self.predict_proba(X)
        return (chances > 0.5).astype(int) if self.multilabel_ else self.classes_[chances.argmax(1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class _Regressor(RegressorMixin):
    def _labels(self, y: Any, reset: bool) -> np.ndarray:
        return as_targets(y, float)

    def predict(self, X: Any) -> np.ndarray:
        predicted = self._outputs(X)
        return predicted if predicted.shape[1] > 1 else predicted[:, 0]


@dataclass(kw_only=True, repr=False, eq=False)
class _HNSparseTransformerEstimator(_NetworkEstimator):
    width: int = 16
    blocks: int = 1
    l2: float = 0.0
    bins: int = 1
    top_k: int = 4
    pattern: str = "top_k"
    normalization: str = "hybrid"

    def _train(self, study: Study) -> NetworkModel:
        options, seed, most = self._options(HnTransformer), self._seed(), self.most_features
        features = Encoding.fit(study if most is None else study.measured())
        if most is not None and len(features.names) > most:
            features = select(study, Selection(importance=0, most=most), seed)
        recipe = HNSparseTransformerModel(options=options, selection=Selection(), seed=seed)
        return recipe.fit_many([study], [features])[0]


@dataclass(kw_only=True, repr=False, eq=False)
class _ConFormerEstimator(_NetworkEstimator):
    width: int = 32
    blocks: int = 3
    l2: float = 1e-4
    warmup: float = 0.1

    def _recipe(self) -> ConFormerModel:
        return ConFormerModel(options=self._options(Conformer), seed=self._seed())

    def _train(self, study: Study) -> NetworkModel:
        return self._recipe().fit(study)

    def transfer(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        arm: str = "transfer",
        frozen_blocks: int = 3,
        learning_rate: float = 1e-3,
        epochs: int = 30,
        **names: Any,
    ) -> Self:
        """A copy, fine-tuned on another domain. Sensors and steps are matched by name: a data
        frame's, or the `feature_names` and `step_names` that `fit` also takes."""
        check_is_fitted(self, "model_")
        if arm not in INHERITING:
            raise ValueError(f"`arm` must be in {INHERITING}, got {arm!r}")
        options = Transfer(frozen_blocks=frozen_blocks, learning_rate=learning_rate, epochs=epochs)
        target = copy(self)
        # The outputs keep their meaning, even if a few new labels leave a class out.
        study = target._study(X, self._labels(y, reset=False), groups, **names)
        old, new = self.columns_, target.columns_
        if not set(old) & set(new) or (old[0] == new[0] == "x0" and len(old) != len(new)):
            raise ValueError(
                "The columns cannot be matched with the source's. Name them alike on both sides, "
                "with data frames or with `feature_names`."
            )
        (target.model_,) = fine_tune(self._recipe(), [self.model_], [study], arm, options)
        return target

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


class HNSparseTransformerClassifier(_Classifier, _HNSparseTransformerEstimator):
    """The HN Sparse Transformer, with a token for each column, predicting classes."""


class HNSparseTransformerRegressor(_Regressor, _HNSparseTransformerEstimator):
    """The HN Sparse Transformer, with a token for each column, predicting measurements."""


class ConFormerClassifier(_Classifier, _ConFormerEstimator):
    """The ConFormer, on a table or `[unit, step, feature]`, predicting classes."""


class ConFormerRegressor(_Regressor, _ConFormerEstimator):
    """The ConFormer, on a table or `[unit, step, feature]`, predicting measurements."""


@dataclass(kw_only=True, repr=False, eq=False)
class FeatureSelector(SelectorMixin, _Estimator):
    """Keeps the columns that a forest finds important, less those that repeat a kept one."""

    importance: float = 0.01
    correlation: float = 0.8
    method: str = "pearson"
    target_correlation: float = 0.0
    most: int = 16

    def fit(self, X: Any, y: Any) -> Self:
        """`ranking_` then says why each column went. Any y but numbers is read as classes."""
        y = pd.DataFrame(as_targets(y)).infer_objects()
        labels = pd.get_dummies(y).astype(float).mask(y.isna().all(axis=1), axis=0)
        study = study_to_fit(self, X, labels.to_numpy())
        self.ranking_, kept = rank_and_select(study, self._options(Selection), self._seed())
        # A category column stays if any of its values does.
        names = {*kept.names[: len(kept.sensors)], *(name for name, _ in kept.categories)}
        self.support_ = np.array([name in names for name in self.columns_])
        return self

    def transform(self, X: Any) -> Any:
        """A data frame stays one, so that its categories and names reach the next step."""
        if not isinstance(X, pd.DataFrame):
            return super().transform(X)
        support = self.get_support()
        return validate_data(self, X, reset=False, skip_check_array=True).loc[:, support]

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

"""The pipeline's feature selection as a scikit-learn transformer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fabnb.config.settings import Selection
from fabnb.models.estimators.base import StudyEstimator
from fabnb.models.estimators.inputs import as_targets
from fabnb.study.selection import rank_and_select


@dataclass(kw_only=True, repr=False, eq=False)
class FeatureSelector(SelectorMixin, StudyEstimator):
    """Keep the columns that a forest finds important, less those that repeat a kept one.

    Use it before a model whose cost grows with the columns. It takes gaps, text columns and
    unmeasured units, and costs one random forest.

    Parameters
    ----------
    importance : float, default 0.01
        The least importance that a column must have. It shrinks with the number of columns.
    correlation : float, default 0.8
        Of two columns that correlate more strongly than this, the less important one goes.
    method : {"pearson", "spearman"}, default "pearson"
        The kind of correlation.
    target_correlation : float, default 0
        The least correlation with a target that a column must have.
    most : int, default 16
        The most columns to keep.
    random_state : int, RandomState or None, default 0
        The forest's seed.

    Attributes
    ----------
    ranking_ : DataFrame
        Each column's importance, and why it was dropped.
    support_ : ndarray of bool
        Which columns are kept.

    Methods
    -------
    fit(X, y)
    transform(X)

    Examples
    --------
    >>> X = wafers[["Temp", "Pressure", "Flow"]].assign(Kelvin=wafers["Temp"] + 273)
    >>> selector = fabnb.FeatureSelector(most=2).fit(X, wafers["Thick"])
    >>> kept = selector.transform(X).columns
    >>> "Pressure" in kept, ("Temp" in kept) + ("Kelvin" in kept)
    (True, 1)
    """

    importance: float = 0.01
    correlation: float = 0.8
    method: str = "pearson"
    target_correlation: float = 0.0
    most: int = 16

    def fit(self, X: Any, y: Any) -> Self:
        """Rank the columns and choose among them.

        Parameters
        ----------
        X : DataFrame or array
            `[unit, feature]`.
        y : array
            `[unit]` or `[unit, target]`. Anything but numbers is read as classes.

        Returns
        -------
        self
        """
        targets = pd.DataFrame(as_targets(y)).infer_objects()
        unmeasured = targets.isna().all(axis=1)
        labels = pd.get_dummies(targets).astype(float).mask(unmeasured, axis=0)
        study = self.read_training_data(X, labels.to_numpy())
        self.ranking_, kept = rank_and_select(study, self._options(Selection), self._seed())
        # A text column stays if any of its values does.
        names = {*kept.sensor_names, *(column for column, _ in kept.categories)}
        self.support_ = np.array([name in names for name in self.inputs_.columns])
        return self

    def transform(self, X: Any) -> Any:
        """Drop the columns that were not chosen.

        Parameters
        ----------
        X : DataFrame or array
            With the columns that `fit` was given.

        Returns
        -------
        DataFrame or array
            A data frame stays one, so that its categories and names reach the next step.
        """
        if not isinstance(X, pd.DataFrame):
            return super().transform(X)
        support = self.get_support()
        return validate_data(self, X, reset=False, skip_check_array=True).loc[:, support]

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

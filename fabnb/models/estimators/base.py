"""What all five estimators share: their seed, their options, and how they read `X`.

They are dataclasses so that each parameter is written once. scikit-learn finds the parameters in
the generated constructor.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, check_consistent_length, check_random_state, get_tags
from sklearn.utils.validation import validate_data

from fabnb.config.options import Section
from fabnb.models.estimators.inputs import InputLayout, Inputs, axis_names, unnamed_columns
from fabnb.study.encoding import Encoding
from fabnb.study.study import Study

LARGEST_SEED = 2**31 - 1


@dataclass(kw_only=True, repr=False, eq=False)
class StudyEstimator(BaseEstimator):
    random_state: Any = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return check_random_state(self.random_state).randint(LARGEST_SEED)

    def _options[Options: Section](self, section: type[Options], **fixed: Any) -> Options:
        """The parameters that a section of `params.yaml` also has, checked by its rules."""
        parameters = self.get_params()
        shared = {name: parameters[name] for name in section.model_fields if name in parameters}
        return section(**shared, **fixed)

    def read_training_data(
        self,
        X: Any,
        labels: np.ndarray,
        groups: Any = None,
        feature_names: Any = None,
        step_names: Any = None,
    ) -> Study:
        """The study to learn from. This sets `inputs_`, and scikit-learn's own record of `X`."""
        X = self._validated(X, reset=True)
        check_consistent_length(X, labels, groups)
        names_in_x = getattr(self, "feature_names_in_", unnamed_columns(X.shape[-1]))
        columns = axis_names("feature_names", feature_names, list(names_in_x))
        self.inputs_ = InputLayout.infer(
            X, columns, step_names, targets=labels.shape[1], binary=is_classifier(self)
        )
        study = self.inputs_.study(X, labels, groups)
        if not Encoding.fit(study).names:
            raise ValueError(f"No column of X varies among its {len(X)} samples.")
        return study

    def _validated(self, X: Any, reset: bool) -> Inputs:
        if isinstance(X, pd.DataFrame) and X.size:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        takes_steps = get_tags(self).input_tags.three_d_array
        X = validate_data(
            self, X, reset=reset, dtype=None, ensure_all_finite=False, allow_nd=takes_steps
        )
        if X.ndim > 3:
            raise ValueError(f"X must be [unit, feature] or [unit, step, feature], got {X.shape}.")
        return X if X.ndim == 3 else pd.DataFrame(X)

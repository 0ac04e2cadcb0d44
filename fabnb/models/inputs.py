"""scikit-learn's `X` and `y` as a study, which is what every model here fits on."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import validate_data

from fabnb.config.options import Target
from fabnb.study.encoding import Encoding
from fabnb.study.study import UNIT_STEP, Feature, Layout, Study

Names = Sequence[str] | None
NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


def study_to_fit(
    estimator: BaseEstimator,
    X: Any,
    labels: np.ndarray,
    binary: bool,
    groups: Any = None,
    feature_names: Names = None,
    step_names: Names = None,
) -> Study:
    """`labels` is `[unit, target]`, NaN when unmeasured. `groups` become lots."""
    X = _checked(estimator, X, reset=True)
    if len(labels) != len(X):
        raise ValueError(f"X has {len(X)} rows, but y has {len(labels)}.")
    names = _names("feature_names", feature_names, _column_names(estimator, X.shape[-1]))
    steps = [f"step {i}" for i in range(X.shape[1])] if X.ndim == 3 else [UNIT_STEP]
    context = [] if X.ndim == 3 else [n for i, n in enumerate(names) if _is_category(X.iloc[:, i])]
    # A study needs a sensor, so categories alone get one that never has a reading.
    sensors = [name for name in names if name not in context] or [""]
    layout = Layout(
        steps=_names("step_names", step_names, steps),
        features=[Feature(sensor=name) for name in sensors],
        context=context,
        targets={f"y{i}": Target(fail=["1"] if binary else []) for i in range(labels.shape[1])},
    )
    estimator.columns_ = names
    study = _study(X, names, layout, labels, "" if groups is None else np.asarray(groups, str))
    if not Encoding.fit(study).names:
        raise ValueError(f"No column of X varies among its {len(X)} samples.")
    return study


def study_to_predict(estimator: BaseEstimator, X: Any, layout: Layout) -> Study:
    X = _checked(estimator, X, reset=False)
    steps = () if layout.steps == [UNIT_STEP] else (len(layout.steps),)
    if X.shape[1:] != (shape := (*steps, len(estimator.columns_))):
        raise ValueError(f"Each unit of X must have shape {shape}, as in fit, got {X.shape[1:]}.")
    return _study(X, estimator.columns_, layout, np.full((len(X), len(layout.targets)), np.nan), "")


def _checked(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """A data frame, or an array of `[unit, step, feature]`."""
    steps = get_tags(estimator).input_tags.three_d_array
    if isinstance(X, pd.DataFrame) and X.size:
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    X = validate_data(
        estimator, X, reset=reset, dtype=None, ensure_all_finite=False, allow_nd=steps
    )
    if X.ndim > 3:
        raise ValueError(f"X must be [unit, feature] or [unit, step, feature], got {X.shape}.")
    return X if X.ndim == 3 else pd.DataFrame(X)


def _column_names(estimator: BaseEstimator, count: int) -> list[str]:
    return list(getattr(estimator, "feature_names_in_", [f"x{i}" for i in range(count)]))


def _names(argument: str, given: Names, default: list[str]) -> list[str]:
    names = default if given is None else [str(name) for name in given]
    if not len(set(names)) == len(names) == len(default):
        raise ValueError(f"`{argument}` must hold {len(default)} different names, got {names}.")
    return names


def _is_category(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column.dropna())
    if kind.startswith(("date", "time", "period", "complex")):
        raise ValueError(f"Column {column.name!r} holds {kind} values. Drop it or convert it.")
    if kind in ("mixed", "mixed-integer"):
        message = f"Column {column.name!r} mixes numbers and text, so it is read as categories."
        warnings.warn(message, stacklevel=2)
    return kind not in NUMBERS


def _study(X: Any, names: list[str], layout: Layout, labels: np.ndarray, lots: Any) -> Study:
    rows = pd.RangeIndex(len(X))
    context = pd.DataFrame(index=rows)
    if X.ndim == 2:
        X = X.set_axis(names, axis=1).set_axis(rows)
        context = X[layout.context].map(_category_name).astype(str)
        numbers = X.reindex(columns=[feature.sensor for feature in layout.features])
        X = numbers.fillna(np.nan).astype(float).to_numpy()[:, None]
    values = check_array(X, dtype=np.float32, ensure_all_finite="allow-nan", allow_nd=True)
    units = pd.DataFrame({"lot": lots, "domain": "", "time": np.nan}, rows)
    return Study(units, context, pd.DataFrame(labels, columns=list(layout.targets)), values, layout)


def _category_name(value: Any) -> str:
    """A gap turns a column of whole numbers into floats, and 3.0 is still category 3."""
    if pd.isna(value):
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)

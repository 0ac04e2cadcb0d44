"""scikit-learn's `X` and `y` as a study, which is what every model here fits on."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_array, check_consistent_length, get_tags
from sklearn.utils.validation import validate_data

from fabnb.config.options import Target
from fabnb.study.encoding import Encoding
from fabnb.study.study import UNIT_STEP, Feature, Layout, Study

NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


def as_targets(y: Any, dtype: Any = None) -> np.ndarray:
    """`[unit, target]`, gaps and all."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = check_array(y, dtype=dtype, ensure_2d=False, ensure_all_finite=False, input_name="y")
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise ValueError("Input y contains infinity.")
    y = y.reshape(len(y), -1)
    if pd.isna(y).all(axis=0).any():
        raise ValueError("Input y contains NaN only, for at least one target.")
    return y


def study_to_fit(
    estimator: BaseEstimator,
    X: Any,
    labels: np.ndarray,
    groups: Any = None,
    feature_names: Any = None,
    step_names: Any = None,
) -> Study:
    """`labels` is `[unit, target]`, NaN when unmeasured. `groups` become lots. The estimator
    keeps `columns_` and `layout_`, by which later rows are read."""
    X = _checked(estimator, X, reset=True)
    check_consistent_length(X, labels, groups)
    columns = getattr(estimator, "feature_names_in_", [f"x{i}" for i in range(X.shape[-1])])
    names = estimator.columns_ = _names("feature_names", feature_names, list(columns))
    steps = [f"step {i}" for i in range(X.shape[1])] if X.ndim == 3 else [UNIT_STEP]
    context = [] if X.ndim == 3 else [n for i, n in enumerate(names) if _is_category(X.iloc[:, i])]
    # A study needs a sensor, so categories alone get one that never has a reading.
    sensors = [name for name in names if name not in context] or [""]
    target = Target(fail=["1"] if is_classifier(estimator) else [])
    estimator.layout_ = Layout(
        steps=_names("step_names", step_names, steps),
        features=[Feature(sensor=name) for name in sensors],
        context=context,
        targets={f"y{i}": target for i in range(labels.shape[1])},
    )
    study = _study(estimator, X, labels, "" if groups is None else np.asarray(groups, str))
    if not Encoding.fit(study).names:
        raise ValueError(f"No column of X varies among its {len(X)} samples.")
    return study


def study_to_predict(estimator: BaseEstimator, X: Any) -> Study:
    X, layout = _checked(estimator, X, reset=False), estimator.layout_
    steps = () if layout.steps == [UNIT_STEP] else (len(layout.steps),)
    if X.shape[1:] != (shape := (*steps, len(estimator.columns_))):
        raise ValueError(f"Each unit of X must have shape {shape}, as in fit, got {X.shape[1:]}.")
    return _study(estimator, X, np.full((len(X), len(layout.targets)), np.nan), "")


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


def _names(argument: str, given: Any, default: list[str]) -> list[str]:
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


def _study(estimator: BaseEstimator, X: Any, labels: np.ndarray, lots: Any) -> Study:
    layout, rows = estimator.layout_, pd.RangeIndex(len(X))
    context = pd.DataFrame(index=rows)
    if X.ndim == 2:
        X = X.set_axis(estimator.columns_, axis=1).set_axis(rows)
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

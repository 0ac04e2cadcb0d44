"""scikit-learn's `X` and `y` as a study, which is what every model here fits on."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from fabnb.config.options import Target
from fabnb.study.layout import UNIT_STEP, Feature, Layout
from fabnb.study.study import Study

type Inputs = Any  # A data frame, or an array of `[unit, step, feature]`.

# What `pandas.api.types.infer_dtype` may call a column.
NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
MIXED = {"mixed", "mixed-integer"}
TIMES = {"date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64"}
REFUSED = {*TIMES, "complex"}
NUMERIC_SHARE = 0.8  # Of a text column's distinct values, for it to hold readings.
FEW_CODES = 20  # So few whole numbers in a text column name things, such as tools.


def as_targets(y: Any, dtype: Any = None) -> np.ndarray:
    """`[unit, target]`, in which a gap is a unit that was not measured."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = check_array(y, dtype=dtype, ensure_2d=False, ensure_all_finite=False, input_name="y")
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise ValueError("Input y contains infinity.")
    y = y.reshape(len(y), -1)
    if pd.isna(y).all(axis=0).any():
        raise ValueError("Input y contains NaN only, for at least one target.")
    return y


def axis_names(argument: str, given: Iterable[Any] | None, default: list[str]) -> list[str]:
    """The names that the user gave as `argument`, checked, or else the default ones."""
    names = default if given is None else [str(name) for name in given]
    if not len(set(names)) == len(names) == len(default):
        raise ValueError(f"`{argument}` must hold {len(default)} different names, got {names}.")
    return names


def unnamed_columns(count: int) -> list[str]:
    """What scikit-learn calls the columns of an array."""
    return [f"x{position}" for position in range(count)]


@dataclass(frozen=True)
class InputLayout:
    """What the axes of the `X` given to `fit` meant. Later rows are read in the same way."""

    columns: list[str]  # The last axis of `X`.
    layout: Layout
    categories: dict[str, frozenset[str]]  # The values of each column of `layout.context`.

    @classmethod
    def infer(
        cls,
        X: Inputs,
        columns: list[str],
        step_names: Iterable[Any] | None,
        targets: int,
        binary: bool,
    ) -> Self:
        if X.ndim == 3:
            steps = [f"step {position}" for position in range(X.shape[1])]
            context = []
        else:
            steps = [UNIT_STEP]
            context = [name for i, name in enumerate(columns) if _is_category(X.iloc[:, i])]
        # A study needs a sensor, so categories alone get one that never has a reading.
        sensors = [name for name in columns if name not in context] or [""]
        target = Target(fail=["1"] if binary else [])
        layout = Layout(
            steps=axis_names("step_names", step_names, steps),
            features=[Feature(sensor=name) for name in sensors],
            context=context,
            targets={f"y{position}": target for position in range(targets)},
        )
        categories = {
            name: frozenset(map(_category_name, X.iloc[:, columns.index(name)].unique())) - {""}
            for name in context
        }
        return cls(columns, layout, categories)

    def can_be_matched_with(self, other: InputLayout) -> bool:
        """Named columns match by name. Unnamed ones match by position, if they are as many."""
        if all(each.columns == unnamed_columns(len(each.columns)) for each in (self, other)):
            return len(self.columns) == len(other.columns)
        return not set(self.columns).isdisjoint(other.columns)

    def study(self, X: Inputs, labels: np.ndarray, groups: Any = None) -> Study:
        """`labels` is `[unit, target]`, and NaN where unmeasured. `groups` become lots."""
        rows = pd.RangeIndex(len(X))
        if X.ndim == 3:
            values = X
            context = pd.DataFrame(index=rows)
        else:
            table = X.set_axis(self.columns, axis=1).set_axis(rows)
            sensors = table.reindex(columns=[feature.sensor for feature in self.layout.features])
            values = _as_numbers(sensors)[:, None]
            context = table[self.layout.context].map(_category_name).astype(str)
        values = check_array(values, dtype=np.float32, ensure_all_finite="allow-nan", allow_nd=True)

        lots = "" if groups is None else np.asarray(groups, str)
        units = pd.DataFrame({"lot": lots, "domain": "", "time": np.nan}, rows)
        targets = pd.DataFrame(labels, columns=list(self.layout.targets))
        return Study(units, context, targets, values, self.layout)

    def unlabelled_study(self, X: Inputs) -> Study:
        shape: tuple[int, ...] = (len(self.columns),)
        if self.layout.steps != [UNIT_STEP]:
            shape = (len(self.layout.steps), *shape)
        if X.shape[1:] != shape:
            raise ValueError(
                f"Each unit of X must have shape {shape}, as in fit, got {X.shape[1:]}."
            )
        study = self.study(X, np.full((len(X), len(self.layout.targets)), np.nan))
        for name, known in self.categories.items():
            given = set(study.context[name]) - {""}
            if given and known and given.isdisjoint(known):
                warnings.warn(
                    f"No value of column {name!r} was seen in fit, so it has no effect. It holds "
                    f"{min(given)!r}, where fit saw values such as {min(known)!r}.",
                    stacklevel=2,
                )
        return study


def _is_category(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column.dropna())
    if kind in REFUSED:
        raise ValueError(f"Column {column.name!r} holds {kind} values. Drop it or convert it.")
    if kind not in NUMBERS and _holds_readings(column):
        return False
    if kind in MIXED:
        message = f"Column {column.name!r} mixes numbers and text, so it is read as categories."
        warnings.warn(message, stacklevel=2)
    return kind not in NUMBERS


def _holds_readings(column: pd.Series) -> bool:
    """Whether text is numbers beside a few words such as `OVER`. Codes such as `01` are not."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    values = pd.Series(column.dropna().astype(str).unique())
    numbers = pd.to_numeric(values, errors="coerce").dropna()
    are_codes = (numbers % 1 == 0).all() and (
        len(numbers) <= FEW_CODES or len(numbers) == len(values) or values.str.match(r"0\d").any()
    )
    return len(numbers) >= NUMERIC_SHARE * len(values) and not are_codes


def _as_numbers(sensors: pd.DataFrame) -> np.ndarray:
    """A word among a sensor's readings is a gap, and the user is told."""
    numbers = sensors.copy()
    for name in sensors.select_dtypes(exclude=["number", "bool"]):
        numbers[name] = pd.to_numeric(sensors[name].astype(object), errors="coerce")
        words = sensors[name][numbers[name].isna()].dropna()
        if len(words):
            warnings.warn(
                f"Column {name!r} is read as numbers. Cells that are not, such as "
                f"{words.iloc[0]!r}, are gaps: {len(words):,}.",
                stacklevel=2,
            )
    return numbers.fillna(np.nan).astype(float).to_numpy()


def _category_name(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        # A gap turns a column of whole numbers into floats, and 3.0 is still category 3.
        return str(value).removesuffix(".0")
    return str(value)

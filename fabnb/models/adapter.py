"""Any scikit-learn estimator as a model. It is saved with skops, and only trusted types load."""

import base64
import os
from pydoc import locate
from typing import Annotated, Any, Literal, Self
from zipfile import ZIP_DEFLATED, BadZipFile

import numpy as np
from pydantic import BeforeValidator, PlainSerializer

from fabnb.errors import InputError
from fabnb.models.base import TableModel, sigmoid
from fabnb.study.study import Study

TRUST_VARIABLE = "FABNB_TRUST"  # Further types to trust, with commas between.
# skops trusts the estimators themselves. These modules hold their parts, and only compute.
TRUSTED_MODULES = (
    "sklearn._loss.loss",
    "sklearn.calibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor",
    "sklearn.feature_selection._univariate_selection",
    "sklearn.gaussian_process._gpc",
    "sklearn.gaussian_process.kernels",
    "sklearn.metrics._classification",
    "sklearn.metrics._dist_metrics",
    "sklearn.metrics._ranking",
    "sklearn.metrics._regression",
    "sklearn.metrics._scorer",
    "sklearn.model_selection._split",
    "sklearn.neighbors._ball_tree",
    "sklearn.neighbors._kd_tree",
    "sklearn.neural_network._stochastic_optimizers",
    "sklearn.tree._tree",
    "sklearn.utils._bunch",
)
LIGHTGBM_TYPES = (
    "collections.OrderedDict",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
)


def _is_trusted(name: str) -> bool:
    if name in (*LIGHTGBM_TYPES, *os.environ.get(TRUST_VARIABLE, "").replace(" ", "").split(",")):
        return True
    module = name.rpartition(".")[0]
    # What a module merely imports can be reached through it too, so it must define the name.
    return module in TRUSTED_MODULES and getattr(locate(name), "__module__", "") == module


def _require_trusted(names: list[str]) -> list[str]:
    if own := [name for name in names if name.startswith("__main__.")]:
        raise InputError(
            f"{own[0]} is defined in a notebook, so no other process could load the model. Move "
            "it to a module in the project's folder."
        )
    if refused := ",".join(name for name in names if not _is_trusted(name)):
        raise InputError(
            f"A model holds types that fabnb does not load unasked. If you trust them, set "
            f"{TRUST_VARIABLE}={refused} wherever it is trained or used."
        )
    return names


def _to_text(estimators: Any) -> str:
    import skops.io  # Only a model that has such a member pays for scikit-learn's import.

    return base64.b64encode(skops.io.dumps(estimators, compression=ZIP_DEFLATED)).decode()


def _from_text(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    import skops.io

    saved = base64.b64decode(value)
    try:
        return skops.io.loads(saved, _require_trusted(skops.io.get_untrusted_types(data=saved)))
    except BadZipFile as error:
        raise ValueError(error) from None


Estimators = Annotated[Any, BeforeValidator(_from_text), PlainSerializer(_to_text)]


class Adapted(TableModel):
    """A copy of `estimator` for each target, on filled and standardised columns.

    A regressor learns pass/fail as 0 and 1. A classifier predicts no measurement.
    """

    kind: Literal["scikit_learn"] = "scikit_learn"
    estimator: Estimators
    fitted: Estimators = None  # By target.

    def inputs(self, study: Study) -> np.ndarray:
        return self.encoding.standard(study).astype(float)

    def fit(self, study: Study) -> Self:
        model, lessons = self.prepare(study)
        model.fitted = [self._fit_one(*lesson) for lesson in lessons]
        return model

    def fit_many(self, studies: list[Study]) -> list[Self]:
        models = super().fit_many(studies)
        # A model that would not load again is refused here, rather than a few stages later.
        _from_text(_to_text([self.estimator, models[-1].fitted]))
        return models

    def _fit_one(self, inputs: np.ndarray, labels: np.ndarray, binary: bool) -> Any:
        from sklearn.base import clone, is_classifier
        from sklearn.dummy import DummyRegressor

        if is_classifier(self.estimator) and not binary:
            return None
        # Most classifiers refuse a fold that has one class.
        estimator = clone(self.estimator) if np.ptp(labels) else DummyRegressor()
        unset = [name for name, value in estimator.get_params().items() if value is None]
        seeds = {name: self.seed for name in unset if name.endswith("random_state")}
        return estimator.set_params(**seeds).fit(inputs.copy(), labels)

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        inputs, pairs = self.inputs(study), zip(self.fitted, self.outcomes, strict=True)
        return self.restored(study, [_output(each, inputs, o.binary) for each, o in pairs])


def _output(estimator: Any, inputs: np.ndarray, binary: bool) -> np.ndarray:
    if estimator is None:
        return np.full(len(inputs), np.nan)
    if not binary:
        return estimator.predict(inputs).ravel()
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(inputs)[:, 1]
    if hasattr(estimator, "decision_function"):
        return sigmoid(estimator.decision_function(inputs))
    return estimator.predict(inputs).ravel().clip(0, 1)

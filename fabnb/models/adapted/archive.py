"""Python objects saved with skops. Unlike a pickle, an archive loads only the types we trust."""

import base64
import os
import warnings
from importlib.metadata import version
from importlib.util import find_spec
from pydoc import locate
from typing import Any, Self
from zipfile import ZIP_DEFLATED, BadZipFile

from fabnb.errors import InputError
from fabnb.study.stored import Stored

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


class Archive(Stored):
    """It holds scikit-learn's internals, so only the version that wrote it is sure to read it."""

    content: str  # A skops file, in base 64.
    scikit_learn: str  # The version that wrote it.

    @classmethod
    def of(cls, estimators: Any) -> Self:
        import skops.io

        content = skops.io.dumps(estimators, compression=ZIP_DEFLATED)
        return cls(content=base64.b64encode(content).decode(), scikit_learn=version("scikit-learn"))

    def open(self) -> Any:
        if not find_spec("skops"):
            raise InputError(
                "This model holds a scikit-learn estimator of your own. Install what that needs: "
                f"pip install skops scikit-learn=={self.scikit_learn}"
            )
        import skops.io
        from sklearn.exceptions import InconsistentVersionWarning

        content = base64.b64decode(self.content)
        try:
            further_types = skops.io.get_untrusted_types(data=content)
        except BadZipFile as error:
            raise ValueError(error) from None
        _require_trusted(further_types)
        try:
            # The caller checks the estimator's answers, which says more than this warning does.
            with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
                return skops.io.loads(content, further_types)
        except Exception as error:  # Another version's internals can fail in any way.
            raise self.refusal(error) from error

    def refusal(self, cause: object) -> InputError:
        """The error for an archive whose estimator does not work here."""
        installed = version("scikit-learn")
        if installed == self.scikit_learn:
            return InputError(f"The model's scikit-learn estimator cannot be used: {cause}.")
        return InputError(
            f"The model's estimator was saved with scikit-learn {self.scikit_learn}, and does not "
            f"work with {installed}, which is installed ({cause}). Train it again with "
            f"`dvc repro`, or go back to score: pip install scikit-learn=={self.scikit_learn}"
        )


def _require_trusted(names: list[str]) -> None:
    from_notebook = [name for name in names if name.startswith("__main__.")]
    if from_notebook:
        raise InputError(
            f"{from_notebook[0]} is defined in a notebook, so no other process could load the "
            "model. Move it to a module in the project's folder."
        )
    refused = [name for name in names if not _is_trusted(name)]
    if refused:
        raise InputError(
            "A model holds types that fabnb does not load unasked. If you trust them, set "
            f"{TRUST_VARIABLE}={','.join(refused)} wherever it is trained or used."
        )


def _is_trusted(name: str) -> bool:
    trusted_by_user = os.environ.get(TRUST_VARIABLE, "").replace(" ", "").split(",")
    if name in (*LIGHTGBM_TYPES, *trusted_by_user):
        return True
    module = name.rpartition(".")[0]
    # What a module merely imports can be reached through it too, so it must define the name.
    return module in TRUSTED_MODULES and getattr(locate(name), "__module__", "") == module

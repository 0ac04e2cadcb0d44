"""The models without a network that apply to a study."""

from typing import Any

from fabnb.errors import InputError
from fabnb.models.adapter import Adapted
from fabnb.models.base import Model
from fabnb.models.forest import Forest
from fabnb.models.members import Member
from fabnb.models.normal import Normal
from fabnb.models.simple import Adaptive, Constant, Linear
from fabnb.models.tracker import Tracker
from fabnb.models.trees import Trees
from fabnb.study.history import history_names
from fabnb.study.splits import FEW_FAILURES
from fabnb.study.study import Study

MOST_TRACKED = 20_000  # Past this many measurements the tracker costs more time than it is worth.


def baselines(study: Study, seed: int) -> dict[str, Member]:
    models: dict[str, Member] = {"constant": Constant()}
    if history_names(study):
        models |= {"moving_average": Constant(moving=True), "adaptive": Adaptive()}
    models |= {
        "stump": Trees(style="stump", seed=seed),
        "linear": Linear(),
        "lasso": Linear(sparse=True),
        "forest": Forest(seed=seed),
        "extra_trees": Forest(extra=True, seed=seed),
        "lightgbm": Trees(style="boosted", seed=seed),
    }
    measurements = [name for name, target in study.layout.targets.items() if not target.binary]
    if measurements and history_names(study):
        models["sensor_trees"] = Forest(extra=True, feedback=False, seed=seed)
    if 0 < study.targets[measurements].count().sum() <= MOST_TRACKED:
        models["tracker"] = Tracker(seed=seed)
    if (
        not measurements
        and study.targets[study.units["split"] != "test"].sum().min() < FEW_FAILURES
    ):
        models["normal"] = Normal()  # It learns from the passes alone.
    return models


def as_model(recipe: Any, seed: int) -> Model:
    """One of fabnb's models as it is, or a scikit-learn estimator adapted."""
    from sklearn.base import BaseEstimator, is_classifier, is_regressor

    if isinstance(recipe, Model):
        return recipe
    if not isinstance(recipe, BaseEstimator) or not (is_classifier(recipe) or is_regressor(recipe)):
        raise InputError(f"{recipe!r} must be a scikit-learn classifier or regressor instance.")
    return Adapted.of(recipe, seed)

"""The models without a network that apply to a study."""

from typing import Any

from fabnb.errors import InputError
from fabnb.models.adapter import Adapted
from fabnb.models.base import Model
from fabnb.models.forest import Forest
from fabnb.models.members import Member
from fabnb.models.normal import Normal
from fabnb.models.online.adaptive import Adaptive
from fabnb.models.online.tracker import Tracker
from fabnb.models.simple import Constant, Linear
from fabnb.models.trees import Trees
from fabnb.study.splits import FEW_FAILURES
from fabnb.study.study import Study

MOST_TRACKED = 20_000  # Past this many measurements the tracker costs more time than it is worth.


def baselines(study: Study, seed: int) -> dict[str, Member]:
    """The recipes that suit the study, by name."""
    measurements = [name for name, target in study.layout.targets.items() if not target.binary]

    models: dict[str, Member] = {"constant": Constant()}
    if study.has_feedback:
        models["moving_average"] = Constant(moving=True)
        models["adaptive"] = Adaptive()
    models["stump"] = Trees(style="stump", seed=seed)
    models["linear"] = Linear()
    models["lasso"] = Linear(sparse=True)
    models["forest"] = Forest(seed=seed)
    models["extra_trees"] = Forest(extra=True, seed=seed)
    models["lightgbm"] = Trees(style="boosted", seed=seed)
    if measurements and study.has_feedback:
        models["sensor_trees"] = Forest(extra=True, feedback=False, seed=seed)
    if 0 < study.targets[measurements].count().sum() <= MOST_TRACKED:
        models["tracker"] = Tracker(seed=seed)
    if not measurements and _fewest_failures(study) < FEW_FAILURES:
        models["normal"] = Normal()  # It learns from the passes alone.
    return models


def _fewest_failures(study: Study) -> float:
    """The failures before the test, of the target that has the fewest."""
    return study.targets[study.units["split"] != "test"].sum().min()


def as_model(recipe: Any, seed: int) -> Model:
    """One of fabnb's models as it is, or a scikit-learn estimator adapted."""
    from sklearn.base import BaseEstimator, is_classifier, is_regressor

    if isinstance(recipe, Model):
        return recipe
    if isinstance(recipe, BaseEstimator) and (is_classifier(recipe) or is_regressor(recipe)):
        return Adapted.of(recipe, seed)
    raise InputError(f"{recipe!r} must be a scikit-learn classifier or regressor instance.")

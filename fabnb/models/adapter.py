"""Any scikit-learn estimator as a model."""

from typing import Any, Literal, Self

import numpy as np

from fabnb.models.adapted.archive import Archive
from fabnb.models.adapted.predictor import Predictor, predictions, predictor_for
from fabnb.models.base import TableModel
from fabnb.study.study import Study


class Adapted(TableModel):
    """A copy of an estimator for each target, on filled and standardised columns.

    A regressor learns pass/fail as 0 and 1. A classifier predicts no measurement.
    """

    kind: Literal["scikit_learn"] = "scikit_learn"
    recipe: Archive  # The unfitted estimator. Only fitting opens it.
    predictors: list[Predictor | None] = []  # By target.

    @classmethod
    def of(cls, estimator: Any, seed: int) -> Self:
        from sklearn.base import clone

        return cls(recipe=Archive.of(clone(estimator)), seed=seed)

    def inputs(self, study: Study) -> np.ndarray:
        return self.encoding.standard(study).astype(float)

    def fit(self, study: Study) -> Self:
        model, lessons = self.prepare(study)
        model.predictors = [self._fit_target(*lesson) for lesson in lessons]
        return model

    def fit_many(self, studies: list[Study]) -> list[Self]:
        """In turn, since scikit-learn's ensembles and searches upset each other in threads."""
        return [self.fit(study) for study in studies]

    def _fit_target(self, inputs: np.ndarray, labels: np.ndarray, binary: bool) -> Predictor | None:
        from sklearn.base import is_classifier
        from sklearn.linear_model import Ridge

        estimator = self.recipe.open()
        if is_classifier(estimator) and not binary:
            return None
        if not np.ptp(labels):
            estimator = Ridge()  # It gives the one label, where most classifiers would refuse.
        unset = [name for name, value in estimator.get_params().items() if value is None]
        seeds = {name: self.seed for name in unset if name.endswith("random_state")}
        estimator.set_params(**seeds).fit(inputs.copy(), labels)
        return predictor_for(estimator, binary, inputs)

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        inputs = self.inputs(study)
        nothing = np.full(len(study), np.nan)
        outputs = [
            predictions(predictor, inputs, outcome.binary) if predictor else nothing
            for predictor, outcome in zip(self.predictors, self.outcomes, strict=True)
        ]
        return self.restored(study, outputs)

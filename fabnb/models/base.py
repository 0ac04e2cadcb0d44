"""What every model offers."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from pydantic import Field

from fabnb.data.study import Study
from fabnb.features.stored import Stored


class Model(Stored, ABC):
    """A recipe until `fit` returns a fitted copy. A fitted model can be fitted again."""

    seed: int = 0
    seconds: float = Field(0.0, exclude=True)  # Spent in training, where that is reported.

    @abstractmethod
    def fit(self, study: Study) -> Self: ...

    def fit_many(self, studies: list[Study]) -> list[Self]:
        """Networks override this, to train all the folds as one batch of jobs."""
        return [self.fit(study) for study in studies]

    @abstractmethod
    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        """`[unit, target]`: the chance of a fail, or the measurement.

        `timeline` holds the other units, for a model that learns from their feedback directly.
        """


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def logit(chance: np.ndarray) -> np.ndarray:
    chance = np.clip(chance, 1e-6, 1 - 1e-6)
    return np.log(chance / (1 - chance))

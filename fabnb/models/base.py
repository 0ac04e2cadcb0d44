"""What every model offers."""

import os
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
from pydantic import Field

from fabnb.study.encoding import Outcome
from fabnb.study.stored import Stored
from fabnb.study.study import Study

SMALL = 5_000_000  # Values; below this, threads inside one fit mostly wait for each other.


class Model(Stored, ABC):
    """A recipe until `fit` returns a fitted copy. A fitted model can be fitted again."""

    seed: int = 0
    seconds: float = Field(default=0.0, exclude=True)  # Spent in training, where that is reported.

    @abstractmethod
    def fit(self, study: Study) -> Self: ...

    def fit_many(self, studies: list[Study]) -> list[Self]:
        """Small fits run side by side, which beats sharing each one out between the cores."""
        from threadpoolctl import threadpool_limits

        if max(study.values.size for study in studies) > SMALL:
            return [self.fit(study) for study in studies]
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(self.fit, studies[::-1]))[::-1]  # The largest starts first.

    @abstractmethod
    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        """`[unit, target]`: the chance of a fail, or the measurement.

        `timeline` holds the other units, for a model that learns from their feedback directly.
        """


def answers(outcomes: list[Outcome], study: Study, outputs: np.ndarray) -> np.ndarray:
    """From `[unit, target]` logits and standardised values to chances and measurements."""
    return np.column_stack(
        [
            sigmoid(output) if outcome.binary else outcome.restore(study, output)
            for outcome, output in zip(outcomes, outputs.T, strict=True)
        ]
    )


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def logit(chance: np.ndarray) -> np.ndarray:
    chance = np.clip(chance, 1e-6, 1 - 1e-6)
    return np.log(chance / (1 - chance))

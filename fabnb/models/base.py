"""What every model offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from fabnb.formats.model_file import read_model, write_model
from fabnb.study.encoding import Encoding, Outcome
from fabnb.study.stored import Stored
from fabnb.study.study import Study

SMALL = 5_000_000  # Values; below this, threads inside one fit mostly wait for each other.
Lesson = tuple[np.ndarray, np.ndarray, bool]  # Inputs, labels, and whether those are pass/fail.


class Model(Stored, ABC):
    """A recipe until `fit` returns a fitted copy. A fitted model can be fitted again."""

    seed: int = 0
    seconds: float = Field(default=0.0, exclude=True)  # Spent in training, where that is reported.

    @abstractmethod
    def fit(self, study: Study) -> Self: ...

    def fit_many(self, studies: list[Study]) -> list[Self]:
        """Small fits run side by side, which beats sharing each one out between the cores."""
        if max(study.values.size for study in studies) > SMALL:
            return [self.fit(study) for study in studies]
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(self.fit, studies[::-1]))[::-1]  # The largest starts first.

    def save(self, path: str | Path) -> None:
        write_model(self, Path(path))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return read_model(cls, Path(path))

    @abstractmethod
    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        """`[unit, target]`: the chance of a fail, or the measurement.

        `timeline` holds the other units, for a model that learns from their feedback directly.
        """


class EncodedModel(Model):
    """A model that reads a study's columns through one encoding."""

    encoding: Encoding = Field(default_factory=Encoding)
    outcomes: list[Outcome] = []

    def scaled_to(self, study: Study, encoding: Encoding, **fields: Any) -> Self:
        learnt = {"encoding": encoding, "outcomes": Outcome.fit_all(study)}
        return self.model_copy(update=learnt | fields)

    def restored(self, study: Study, outputs: Iterable[Any], logits: bool = False) -> np.ndarray:
        """From each target's chances, or `logits`, and standardised values to predictions."""
        pairs = zip(self.outcomes, outputs, strict=True)
        return np.column_stack(
            [sigmoid(x) if logits and o.binary else o.restore(study, x) for o, x in pairs]
        )


class TableModel(EncodedModel):
    """A model that learns each target apart, from a table of every column that varies."""

    @abstractmethod
    def inputs(self, study: Study) -> np.ndarray: ...

    def prepare(self, study: Study) -> tuple[Self, Iterator[Lesson]]:
        """A copy that is scaled to the measured units, and what it is to learn for each target."""
        study = study.measured()
        model = self.scaled_to(study, Encoding.fit(study))
        inputs = model.inputs(study)
        return model, (_known(inputs, o.learnt(study), o.binary) for o in model.outcomes)


def _known(inputs: np.ndarray, labels: np.ndarray, binary: bool) -> Lesson:
    known = ~np.isnan(labels)
    return inputs if known.all() else inputs[known], labels[known], binary


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def logit(chance: np.ndarray) -> np.ndarray:
    chance = np.clip(chance, 1e-6, 1 - 1e-6)
    return np.log(chance / (1 - chance))

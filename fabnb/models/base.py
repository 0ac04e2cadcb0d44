"""What every model offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from fabnb.formats.model_file import read_model, write_model
from fabnb.study.encoding import Encoding, Outcome
from fabnb.study.stored import Stored
from fabnb.study.study import Study

SMALL = 5_000_000  # Values; below this, threads inside one fit mostly wait for each other.
LEAST_CHANCE = 1e-6  # Keeps log odds finite.


class Model(Stored, ABC):
    """A way to predict a study's targets.

    A model is a recipe until `fit` returns a fitted copy, and a fitted model can be fitted again.
    It is saved as JSON and never as pickle, so loading one runs no code.

    Attributes
    ----------
    seed : int
        The seed of every random draw in fitting.
    seconds : float
        The time spent in training a network or boosted trees. It is not saved.
    has_network : bool
        Whether the model is or holds a neural network, which makes it slow to fit again.

    Methods
    -------
    fit(study)
    fit_many(studies)
    predict(study, timeline=None)
    save(path)
    load(path)

    Examples
    --------
    >>> study = analysis.study
    >>> test = study.folds()[-1]
    >>> lasso = analysis.baselines()["lasso"].fit(study.take(test.fit))
    >>> lasso
    Linear(sparse=True)
    >>> later = study.take(test.held)
    >>> errors = lasso.predict(later)[:, 0] - later.targets["Thick"]
    >>> bool(errors.std() < later.targets["Thick"].std() / 2)
    True
    """

    seed: int = 0
    seconds: float = Field(default=0.0, exclude=True)

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """Only the simple options that were changed. What was fitted would fill many screens."""
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            is_simple = isinstance(value, bool | int | float | str)
            if is_simple and field.repr and not field.exclude and value != field.default:
                yield name, value

    def __str__(self) -> str:
        return repr(self)

    @property
    def has_network(self) -> bool:
        return False

    @abstractmethod
    def fit(self, study: Study) -> Self:
        """Learn from a study.

        Parameters
        ----------
        study : Study
            The units to learn from, such as `study.take(fold.fit)`.

        Returns
        -------
        Model
            A fitted copy. This one stays as it is.
        """

    def fit_many(self, studies: list[Study]) -> list[Self]:
        """Learn from each of several studies, in less time than one after another.

        Small fits run side by side, and networks are trained together.

        Parameters
        ----------
        studies : list of Study
            Such as the units of each fold.

        Returns
        -------
        list of Model
            A fitted copy for each study.
        """
        if max(study.values.size for study in studies) > SMALL:
            return [self.fit(study) for study in studies]
        # Later folds are larger, and starting them first keeps every core busy to the end.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
            last_first = list(pool.map(self.fit, reversed(studies)))
        return last_first[::-1]

    @abstractmethod
    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        """Predict every target for a study's units.

        Parameters
        ----------
        study : Study
        timeline : Study, optional
            The other units, for a model that goes on learning from feedback. For each unit, it
            uses only the results that had arrived by that unit's time.

        Returns
        -------
        ndarray
            `[unit, target]`: the chance of a fail, or the measurement.
        """

    def save(self, path: str | Path) -> None:
        """Write the model as one JSON file.

        Parameters
        ----------
        path : str or Path
        """
        write_model(self, Path(path))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a model of this class that `save` wrote, in this or an earlier release.

        Parameters
        ----------
        path : str or Path

        Returns
        -------
        Model

        Examples
        --------
        >>> lasso = analysis.baselines()["lasso"].fit(analysis.study)
        >>> lasso.save("lasso.json")
        >>> loaded = type(lasso).load("lasso.json")
        >>> np.array_equal(loaded.predict(analysis.study), lasso.predict(analysis.study))
        True
        """
        return read_model(cls, Path(path))


class EncodedModel(Model):
    """A model that reads a study's columns through one encoding."""

    encoding: Encoding = Field(default_factory=Encoding)
    outcomes: list[Outcome] = []

    def scaled_to(self, study: Study, encoding: Encoding, **fields: Any) -> Self:
        """A copy with this encoding, the study's outcomes, and any other `fields` changed."""
        scales = {"encoding": encoding, "outcomes": Outcome.fit_all(study)}
        return self.model_copy(update=scales | fields)

    def restored(self, study: Study, outputs: Iterable[Any], logits: bool = False) -> np.ndarray:
        """From an output for each target to predictions `[unit, target]`.

        A measurement's output is as its `Outcome` is learnt. Pass/fail's is a chance or, with
        `logits`, its log odds.
        """
        columns = []
        for outcome, output in zip(self.outcomes, outputs, strict=True):
            if outcome.binary and logits:
                columns.append(sigmoid(output))
            else:
                columns.append(outcome.restore(study, output))
        return np.column_stack(columns)


class TrainingSet(NamedTuple):
    """The units that have a result for one target."""

    inputs: np.ndarray
    labels: np.ndarray
    binary: bool


class TableModel(EncodedModel):
    """A model that learns each target apart, from a table of every column that varies."""

    @abstractmethod
    def inputs(self, study: Study) -> np.ndarray:
        """`[unit, input]`, in the form that this kind of model learns from best."""

    def prepare(self, study: Study) -> tuple[Self, Iterator[TrainingSet]]:
        """A copy that is scaled to the measured units, and what it is to learn for each target."""
        study = study.measured()
        model = self.scaled_to(study, Encoding.fit(study))
        inputs = model.inputs(study)
        return model, (_training_set(inputs, outcome, study) for outcome in model.outcomes)


def _training_set(inputs: np.ndarray, outcome: Outcome, study: Study) -> TrainingSet:
    labels = outcome.learnt(study)
    known = ~np.isnan(labels)
    if known.all():  # A mask would copy what may be a large table.
        return TrainingSet(inputs, labels, outcome.binary)
    return TrainingSet(inputs[known], labels[known], outcome.binary)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """From log odds to chances, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def logit(chance: np.ndarray) -> np.ndarray:
    chance = np.clip(chance, LEAST_CHANCE, 1 - LEAST_CHANCE)
    return np.log(chance / (1 - chance))

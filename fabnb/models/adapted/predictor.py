"""One target's fitted estimator, in the form in which it is saved and predicts."""

from contextlib import suppress
from enum import StrEnum, auto
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from fabnb.graphs import session_for
from fabnb.models.adapted.archive import Archive
from fabnb.models.base import sigmoid
from fabnb.study.stored import Array, Stored

CHECKED_ROWS = 200
KEPT_ROWS = 16
TOLERANCE = 1e-4  # Of a chance, or of a standardised measurement.
CHUNK_ROWS = 1024  # A neighbours graph holds every distance of a chunk at once.


class Answer(StrEnum):
    """What an estimator gives."""

    VALUE = auto()
    CHANCE = auto()
    MARGIN = auto()  # A classifier's distance from its boundary.


class Graph(Stored):
    """An estimator as ONNX, which needs no scikit-learn and outlives its versions."""

    kind: Literal["graph"] = "graph"
    answer: Answer
    graph: str = Field(repr=False)
    precision: Literal["float32", "float64"]
    column: int  # Of the graph's last output. Converters differ on which is a fail's.

    def raw_answers(self, inputs: np.ndarray) -> np.ndarray:
        session = session_for(self.graph)
        name = session.get_inputs()[0].name
        answers = [np.empty(0)]
        for start in range(0, len(inputs), CHUNK_ROWS):
            chunk = inputs[start : start + CHUNK_ROWS].astype(self.precision)
            scores = session.run(None, {name: chunk})[-1]
            answers.append(scores.reshape(len(chunk), -1)[:, self.column])
        return np.concatenate(answers)


class Archived(Stored):
    """An estimator that has no converter, with some answers by which to check it when it opens."""

    kind: Literal["archived"] = "archived"
    archive: Archive = Field(repr=False)
    binary: bool
    check_inputs: Array
    check_answers: Array  # NaN where they were not noted.

    @classmethod
    def of(cls, estimator: Any, binary: bool, inputs: np.ndarray) -> Self:
        answers = _raw_answers(estimator, inputs, _answer_of(estimator, binary))
        archive = Archive.of(estimator)
        return cls(archive=archive, binary=binary, check_inputs=inputs, check_answers=answers)

    def model_post_init(self, context: Any) -> None:
        """An estimator that would not load is refused when it is fitted or opened, not later."""
        try:
            answers = self.raw_answers(self.check_inputs)
        except (AttributeError, TypeError) as error:
            raise self.archive.refusal(error) from error
        if (np.abs(answers - self.check_answers) > TOLERANCE).any():
            raise self.archive.refusal("its answers have changed")

    @cached_property
    def estimator(self) -> Any:
        return self.archive.open()

    @property
    def answer(self) -> Answer:
        return _answer_of(self.estimator, self.binary)

    def raw_answers(self, inputs: np.ndarray) -> np.ndarray:
        return _raw_answers(self.estimator, inputs, self.answer)


type Predictor = Annotated[Graph | Archived, Field(discriminator="kind")]


def predictor_for(estimator: Any, binary: bool, inputs: np.ndarray) -> Predictor:
    """A graph if one gives the estimator's own answers, and otherwise an archive."""
    from fabnb.models.adapted.conversion import to_graph

    rng = np.random.default_rng(0)
    seen = rng.choice(inputs, CHECKED_ROWS)
    unseen = rng.permuted(seen, axis=0)  # Each column is shuffled apart, so no row is a real unit.
    checked = np.vstack([seen, unseen])
    answer = _answer_of(estimator, binary)
    expected = _raw_answers(estimator, checked, answer)
    for precision in ("float32", "float64"):
        with suppress(Exception):  # A converter that is missing or unfit can fail in any way.
            text = to_graph(estimator, checked.astype(precision))
            for column in (-1, 0):
                graph = Graph(answer=answer, graph=text, precision=precision, column=column)
                if np.allclose(graph.raw_answers(checked), expected, TOLERANCE, TOLERANCE):
                    return graph
    return Archived.of(estimator, binary, unseen[:KEPT_ROWS])


def predictions(predictor: Predictor, inputs: np.ndarray, binary: bool) -> np.ndarray:
    """Chances of a fail, or standardised measurements."""
    answers = predictor.raw_answers(inputs)
    if predictor.answer is Answer.MARGIN:
        return sigmoid(answers)
    return answers.clip(0, 1) if binary else answers


def _answer_of(estimator: Any, binary: bool) -> Answer:
    if binary and hasattr(estimator, "predict_proba"):
        return Answer.CHANCE
    if binary and hasattr(estimator, "decision_function"):
        return Answer.MARGIN
    return Answer.VALUE


def _raw_answers(estimator: Any, inputs: np.ndarray, answer: Answer) -> np.ndarray:
    match answer:
        case Answer.CHANCE:
            return estimator.predict_proba(inputs)[:, 1]
        case Answer.MARGIN:
            return estimator.decision_function(inputs)
        case Answer.VALUE:
            return estimator.predict(inputs).ravel()

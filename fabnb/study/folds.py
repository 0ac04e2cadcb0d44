"""Which units a model is fitted on, and which it then predicts."""

from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
import pandas as pd

from fabnb.errors import InputError

LEAST_TO_FIT = 5  # Results.
ROWS_TO_SEE_VARIATION = 2000


class Judging(StrEnum):
    """The units on which a study's verdict rests. All but the first are for few lots."""

    TEST_LOTS = auto()
    FORWARD_ROLL = auto()  # Each lot is predicted from the lots before it.
    LOTS_IN_TURN = auto()  # With no times, each is predicted from the others but the test lots.
    LEAVE_ONE_LOT_OUT = auto()  # Each is predicted from all the others, earlier or later.


@dataclass(frozen=True)
class Fold:
    """The units to fit a model on, and the later ones that it then predicts.

    `Study.folds` makes a study's usual folds. Make your own to judge models in another way.

    Parameters
    ----------
    name : str
        What the fold is called. The last of a study's folds is `test`.
    fit, held : ndarray of bool
        A mask over the study's units.

    Attributes
    ----------
    name : str
    fit : ndarray of bool
        The units to fit on.
    held : ndarray of bool
        The units that are held out, to be predicted.
    is_test : bool
        Whether it is the fold of the test, and not one of validation.

    Examples
    --------
    >>> test = analysis.study.folds()[-1]
    >>> time = analysis.study.units["time"]
    >>> bool(time[test.fit].max() < time[test.held].min())
    True
    """

    name: str
    fit: np.ndarray
    held: np.ndarray

    @property
    def is_test(self) -> bool:
        return self.name == "test"


def make_folds(
    units: pd.DataFrame, targets: pd.DataFrame, table: np.ndarray, judging: Judging
) -> list[Fold]:
    """The validation folds that have enough to learn from, and last the fold of the test."""
    folds = _planned_folds(units)
    if judging is Judging.LEAVE_ONE_LOT_OUT:
        folds = [Fold(fold.name, ~fold.held, fold.held) for fold in folds]
    else:
        folds = [_without_late_results(fold, units) for fold in folds]
    *validation, test = folds

    validation = [fold for fold in validation if _some_column_varies(table, fold.fit)]
    if not validation:
        raise InputError(
            "Before validation begins, no unit's result has arrived or no column varies. Add "
            "earlier data, or check `data.measured_at` and `data.delay_hours`."
        )
    for name, labels in targets.items():
        measured = labels.notna().to_numpy()
        validation = [fold for fold in validation if measured[fold.fit].sum() >= LEAST_TO_FIT]
        if not any((measured & fold.held & test.fit).any() for fold in validation):
            raise InputError(
                f"Too few results for {name!r} had arrived before the test to both fit and "
                f"validate ({measured[test.fit].sum()} of {measured.sum()}). Check any delay."
            )
    return [*validation, test]


def _planned_folds(units: pd.DataFrame) -> list[Fold]:
    """The folds as the split numbered them. A unit with the number 0 is in no validation fold."""
    is_test = (units["split"] == "test").to_numpy()
    numbers = units["fold"].to_numpy()
    timed = units["time"].notna().any()
    folds = []
    for number in np.unique(numbers[numbers > 0]):
        may_be_learnt = numbers < number if timed else numbers != number
        folds.append(Fold(f"fold {number}", may_be_learnt & ~is_test, numbers == number))
    return [*folds, Fold("test", ~is_test, is_test)]


def _without_late_results(fold: Fold, units: pd.DataFrame) -> Fold:
    """A result that had not arrived when the held-out units began could not have been fitted on."""
    arrival = units["arrival"].fillna(units["time"]).to_numpy()
    late = arrival > units["time"][fold.held].min()
    return Fold(fold.name, fold.fit & ~late, fold.held)


def _some_column_varies(table: np.ndarray, rows: np.ndarray) -> bool:
    stride = len(table) // ROWS_TO_SEE_VARIATION + 1
    values = table[np.flatnonzero(rows)[::stride]]
    return len(values) > 1 and bool((np.fmax.reduce(values) > np.fmin.reduce(values)).any())

"""What a split that ignores time would claim of a model, beside its forward validation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.evaluation.metrics import gain, with_intervals
from fabnb.evaluation.predictions import predict_forward
from fabnb.models.base import Model
from fabnb.study.folds import Fold
from fabnb.study.study import Study

FOLDS = 4
MOST_UNITS = 20_000  # On a larger study, four more fits cost more than the comparison is worth.
SHUFFLED = "Shuffled"
FORWARD = "Forward in time"


@dataclass(frozen=True)
class ShuffledSplit:
    """One model's scores on the same validation units, under two ways of splitting.

    Attributes
    ----------
    target : str
        The target with the most results, on which they are compared.
    binary : bool
        Whether it is pass/fail.
    board : pandas.DataFrame
        The interval of the main score under each split.
    shuffled, forward : float
        The main score with folds dealt at random, and forward in time.
    flatters : bool
        Whether the shuffled score is clearly better, by a paired bootstrap over lots.

    Examples
    --------
    These wafers do not drift, so a shuffled split gains nothing:

    >>> rows = analysis.validation_rows(predictions.query("model == 'linear'"))
    >>> comparison = analysis.compare_with_shuffling(analysis.baselines()["linear"], rows)
    >>> comparison.target, comparison.flatters
    ('Thick', False)
    """

    target: str
    binary: bool
    board: pd.DataFrame
    shuffled: float
    forward: float
    flatters: bool


def compare_with_shuffling(
    recipe: Model, validation: pd.DataFrame, study: Study, domains: list[str], seed: int
) -> ShuffledSplit | None:
    """`validation` has the recipe's rows from the forward folds. No test unit is used."""
    before_test = study.folds()[-1].fit
    target = study.targets[before_test].count().idxmax()
    forward = validation[validation["target"] == target].assign(model=FORWARD)
    has_times = study.units["time"].notna().any()
    if not has_times or before_test.sum() > MOST_UNITS or forward["actual"].nunique() < 2:
        return None

    folds = _dealt_at_random(before_test, seed)
    fitted = recipe.fit_many([study.take(fold.fit) for fold in folds])
    shuffled = predict_forward(SHUFFLED, fitted, study, folds, domains)
    shuffled = shuffled[(shuffled["target"] == target) & shuffled["row"].isin(forward["row"])]

    binary = study.layout.targets[target].binary
    board = with_intervals(pd.concat([shuffled, forward]), binary, seed)
    return ShuffledSplit(
        target=target,
        binary=binary,
        board=board,
        shuffled=board.loc[SHUFFLED, "value"],
        forward=board.loc[FORWARD, "value"],
        flatters=bool(gain(shuffled, forward, binary, seed)["low"] > 0),
    )


def _dealt_at_random(units: np.ndarray, seed: int) -> list[Fold]:
    """Folds of the units in this mask, with no regard for time or lots."""
    dealt_to = np.random.default_rng(seed).permutation(len(units)) % FOLDS
    return [
        Fold("shuffled", fit=units & (dealt_to != fold), held=units & (dealt_to == fold))
        for fold in range(FOLDS)
    ]

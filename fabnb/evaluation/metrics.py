"""Scores of the predictions table, with intervals from a paired bootstrap over lots."""

import numpy as np
import pandas as pd

from fabnb.evaluation.predictions import CONSTANT
from fabnb.study.scores import main_score, scores

DRAWS = 400
CHANCE_AUC = 0.5


def lot_weights(lots: pd.Series, seed: int, draws: int = DRAWS) -> np.ndarray:
    """Resample whole lots, and say how often each unit was drawn.

    Units of a lot are alike, so resampling single units would give intervals that are too narrow.
    The same lots and seed give the same resamples, which is what pairs two models.

    Parameters
    ----------
    lots : pandas.Series
        Each unit's lot.
    seed : int
        Seeds the draws.
    draws : int, default 400
        The number of resamples.

    Returns
    -------
    numpy.ndarray
        ``[1 + draws, unit]``. The first row is the sample itself, in which each unit counts once.

    Examples
    --------
    >>> weights = fabnb.metrics.lot_weights(pd.Series(["A", "A", "B"]), seed=0)
    >>> weights.shape
    (401, 3)
    >>> np.array_equal(weights[:, 0], weights[:, 1])  # Lot A is drawn whole.
    True
    """
    lot_of_unit, names = pd.factorize(lots, sort=True)
    lot_count = len(names)
    chances = np.full(lot_count, 1 / lot_count)
    times_drawn = np.random.default_rng(seed).multinomial(lot_count, chances, size=draws)
    by_lot = np.vstack([np.ones(lot_count), times_drawn]).astype(np.float32)
    return by_lot[:, lot_of_unit]


def interval(draws: pd.Series) -> pd.Series:
    """Sum up a bootstrap as a value with its 95% interval.

    Parameters
    ----------
    draws : pandas.Series
        A figure for each row of `lot_weights`: first the sample's, then each resample's.

    Returns
    -------
    pandas.Series
        The sample's ``value``, and the ``low`` and ``high`` end of the resamples' middle 95%.

    Examples
    --------
    >>> weights = fabnb.metrics.lot_weights(wafers["Lot"], seed=0)
    >>> means = pd.Series(weights @ wafers["Thick"] / weights.sum(axis=1))
    >>> fabnb.metrics.interval(means).round(1).to_dict()
    {'value': 99.9, 'low': 99.8, 'high': 100.1}
    """
    low, high = draws.iloc[1:].quantile([0.025, 0.975])
    return pd.Series({"value": draws.iloc[0], "low": low, "high": high})


def gain(rows: pd.DataFrame, rival: pd.DataFrame, binary: bool, seed: int) -> pd.Series:
    """Measure how much better one model is than another on the same units.

    Both are scored on the same resamples, so a lot that is hard for both does not widen the
    interval.

    Parameters
    ----------
    rows, rival : pandas.DataFrame
        Each model's rows of the predictions table for one target, in the same order.
    binary : bool
        Whether the target is pass/fail.
    seed : int
        Seeds the bootstrap.

    Returns
    -------
    pandas.Series
        The `interval` of the ROC-AUC gained, or of the RMSE saved. Above zero is better.

    Examples
    --------
    >>> truth = pd.DataFrame({"row": range(20), "lot": range(20), "actual": 0.0})
    >>> near, far = truth.assign(predicted=1.0), truth.assign(predicted=3.0)
    >>> fabnb.metrics.gain(near, far, binary=False, seed=0).to_dict()
    {'value': 2.0, 'low': 2.0, 'high': 2.0}
    """
    if not np.array_equal(rows["row"], rival["row"]):
        raise ValueError("Models can only be compared on the same units, in the same order.")
    weights = lot_weights(rows["lot"], seed)
    ours = scores(rows, binary, weights)[main_score(binary)]
    theirs = scores(rival, binary, weights)[main_score(binary)]
    return interval(ours - theirs if binary else theirs - ours)


def clearly[T](gain: pd.Series, better: T, worse: T, neither: T) -> T:
    """Pick the word that an interval supports.

    Parameters
    ----------
    gain : pandas.Series
        An `interval`.
    better, worse, neither : object
        The answer if the interval lies above zero, if it lies below, and if it holds zero.

    Returns
    -------
    object
        One of the three.

    Examples
    --------
    >>> gain = pd.Series({"value": 0.02, "low": -0.01, "high": 0.05})
    >>> fabnb.metrics.clearly(gain, "helped", "hurt", "made no clear difference")
    'made no clear difference'
    """
    if gain["low"] > 0:
        return better
    if gain["high"] < 0:
        return worse
    return neither


def scoreboard(
    table: pd.DataFrame, binary: bool, by: str | list[str] = "model", budget: float = 0.1
) -> pd.DataFrame:
    """Count and score each group of rows, without intervals.

    Parameters
    ----------
    table : pandas.DataFrame
        Rows of the predictions table for one target.
    binary : bool
        Whether the target is pass/fail.
    by : str or list of str, default "model"
        The columns to group by.
    budget : float, default 0.1
        The share of units that may raise an alarm, at which recall is given.

    Returns
    -------
    pandas.DataFrame
        A row for each group: its ``units``, a pass/fail target's ``failures``, and its `scores`.

    Examples
    --------
    >>> rows = pd.DataFrame({"model": ["a", "a", "b", "b"], "actual": [1.0, 3.0, 1.0, 3.0]})
    >>> rows["predicted"] = [1, 3, 2, 2]
    >>> fabnb.metrics.scoreboard(rows, binary=False)["r2"].to_dict()
    {'a': 1.0, 'b': 0.0}
    """

    def counts_and_scores(rows: pd.DataFrame) -> pd.Series:
        counts = {"units": len(rows)}
        if binary:
            counts["failures"] = rows["actual"].sum()
        return pd.Series(counts | scores(rows, binary, budget=budget).iloc[0].to_dict())

    return table.groupby(by, sort=False).apply(counts_and_scores)


def with_intervals(table: pd.DataFrame, binary: bool, seed: int) -> pd.DataFrame:
    """Rank models by their main score, and give its interval.

    Two intervals can overlap where one model is clearly better: use `gain` to compare two.

    Parameters
    ----------
    table : pandas.DataFrame
        Rows of the predictions table for one target.
    binary : bool
        Whether the target is pass/fail.
    seed : int
        Seeds the bootstrap.

    Returns
    -------
    pandas.DataFrame
        Each model's ``value``, ``low`` and ``high``, with the best first.

    Examples
    --------
    >>> truth = pd.DataFrame({"lot": range(20), "actual": 0.0})
    >>> far = truth.assign(model="far", predicted=3.0)
    >>> near = truth.assign(model="near", predicted=1.0)
    >>> board = fabnb.metrics.with_intervals(pd.concat([far, near]), binary=False, seed=0)
    >>> board["value"].to_dict()
    {'near': 1.0, 'far': 3.0}
    """
    board = table.groupby("model", sort=False).apply(lambda rows: main_interval(rows, binary, seed))
    return board.sort_values("value", ascending=not binary, kind="stable")


def main_interval(rows: pd.DataFrame, binary: bool, seed: int) -> pd.Series:
    """The interval of one model's main score on one target."""
    draws = scores(rows, binary, lot_weights(rows["lot"], seed))
    return interval(draws[main_score(binary)])


def validation_board(rows: pd.DataFrame, binary: bool, seed: int) -> tuple[pd.DataFrame, float]:
    """Rank models on validation rows that are pooled from several folds.

    Each fold has its own failure rate, so once they are pooled even a constant guess seems to rank
    units. For a pass/fail target it is therefore left off the board, and given the score of chance.

    Parameters
    ----------
    rows : pandas.DataFrame
        One target's rows from `Analysis.validation_rows`, with those of the model ``constant``.
    binary : bool
        Whether the target is pass/fail.
    seed : int
        Seeds the bootstrap.

    Returns
    -------
    board : pandas.DataFrame
        As from `with_intervals`.
    constant : float
        The score of a constant guess.

    Examples
    --------
    >>> rows = analysis.validation_rows(predictions.query("target == 'Result'"))
    >>> board, constant = fabnb.metrics.validation_board(rows, binary=True, seed=0)
    >>> "constant" in board.index, constant
    (False, 0.5)
    """
    if binary:
        return with_intervals(rows[rows["model"] != CONSTANT], binary, seed), CHANCE_AUC
    board = with_intervals(rows, binary, seed)
    return board, board.loc[CONSTANT, "value"]

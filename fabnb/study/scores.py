"""How well predictions match results, and how many results it takes to tell.

The book and `fabnb status` both score with these, so that their figures can be compared.
"""

import numpy as np
import pandas as pd

from fabnb.config.options import Target
from fabnb.study.study import Study

# With fewer lots or failures than these, an interval says next to nothing.
LEAST_LOTS = 5
LEAST_FAILURES = 10
MOST_WEIGHTS_AT_ONCE = 1_000_000  # Bounds the memory that a bootstrap takes.
ALMOST_NO_UNITS = 1e-9  # Stands in for a count of zero in a divisor.


def enough_to_judge(lots: int, failures: float | None = None) -> bool:
    """Whether a claim may rest on this many lots and, where it is about them, failures."""
    if failures is not None and failures < LEAST_FAILURES:
        return False
    return lots >= LEAST_LOTS


def failed(actual: np.ndarray, target: Target) -> np.ndarray:
    """Tell which results are a fail, or outside the target's limits.

    Parameters
    ----------
    actual : numpy.ndarray
        Results of one target. An unmeasured unit, which is NaN, has not failed.
    target : Target
        The target's entry in ``study.layout.targets``.

    Returns
    -------
    numpy.ndarray
        True for each failure.

    Examples
    --------
    >>> thickness = analysis.study.layout.targets["Thick"]  # From 97.5 to 102.5.
    >>> fabnb.metrics.failed(np.array([97.0, 100.0, np.nan]), thickness)
    array([ True, False, False])
    """
    if target.binary:
        return actual == 1
    lower = -np.inf if target.lower is None else target.lower
    upper = np.inf if target.upper is None else target.upper
    return (actual < lower) | (actual > upper)


def has_failed(study: Study) -> np.ndarray:
    """Which units fail on any target."""
    results = zip(study.targets.to_numpy().T, study.layout.targets.values(), strict=True)
    return np.any([failed(actual, target) for actual, target in results], axis=0)


def main_score(binary: bool) -> str:
    """Name the score that models are ranked by.

    Parameters
    ----------
    binary : bool
        Whether the target is pass/fail.

    Returns
    -------
    str
        ``"roc_auc"``, of which more is better, or ``"rmse"``, of which less is.

    Examples
    --------
    >>> fabnb.metrics.main_score(binary=False)
    'rmse'
    """
    return "roc_auc" if binary else "rmse"


def scores(
    rows: pd.DataFrame, binary: bool, weights: np.ndarray | None = None, budget: float = 0.1
) -> pd.DataFrame:
    """Score one model's predictions of one target, once for each row of weights.

    All the resamples of a bootstrap are scored in one pass, so 400 cost little more than one.

    Parameters
    ----------
    rows : pandas.DataFrame
        Has the columns ``actual`` and ``predicted``. With a column ``weight``, each unit counts
        that many times.
    binary : bool
        Whether the target is pass/fail.
    weights : numpy.ndarray, optional
        ``[draw, unit]``, as `lot_weights` gives. By default the units are scored as they are.
    budget : float, default 0.1
        The share of units that may raise an alarm, at which recall is given.

    Returns
    -------
    pandas.DataFrame
        A row for each draw. A measurement has ``rmse``, ``mae`` and ``r2``. A pass/fail target
        has ``recall``, ``pr_auc``, ``roc_auc``, ``accuracy`` and ``rmse``, of which the first
        three are NaN unless there are both passes and failures.

    Examples
    --------
    Of the four pairs of a failure and a pass, three are in the right order:

    >>> rows = pd.DataFrame({"actual": [1, 0, 1, 0], "predicted": [0.9, 0.6, 0.4, 0.1]})
    >>> fabnb.metrics.scores(rows, binary=True)["roc_auc"].item()
    0.75
    """
    if weights is None:
        weights = np.ones((1, len(rows)))
    if len(weights) > 1 and weights.size > MOST_WEIGHTS_AT_ONCE:
        halves = [scores(rows, binary, half, budget) for half in np.array_split(weights, 2)]
        return pd.concat(halves, ignore_index=True)

    actual = rows["actual"].to_numpy(float)
    predicted = rows["predicted"].to_numpy(float)
    weights = weights * np.asarray(rows.get("weight", 1), float)
    if binary:
        return _pass_fail_scores(actual, predicted, weights, budget)
    return _measurement_scores(actual, predicted, weights)


def _measurement_scores(
    actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> pd.DataFrame:
    total = weights.sum(axis=1)
    error = predicted - actual
    rmse = np.sqrt(weights @ error**2 / total)
    mae = weights @ np.abs(error) / total

    centred = actual - actual.mean()
    variance = weights @ centred**2 / total - (weights @ centred / total) ** 2
    varies = variance > 1e-12 * rmse**2  # Anything less is rounding, and leaves nothing to explain.
    r2 = 1 - rmse**2 / np.where(varies, variance, np.nan)
    return pd.DataFrame({"rmse": rmse, "mae": mae, "r2": r2})


def _pass_fail_scores(
    actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray, budget: float
) -> pd.DataFrame:
    total = weights.sum(axis=1)
    units_at_rank, failures_at_rank = _counts_by_rank(actual, predicted, weights)
    flagged = units_at_rank.cumsum(axis=1)
    caught = failures_at_rank.cumsum(axis=1)
    failures = caught[:, -1]
    failures = np.where((failures > 0) & (failures < total), failures, np.nan)

    # Tied units share the alarms that are left, as they would if picked at random.
    alarms_left = budget * total[:, None] - flagged + units_at_rank
    share_alarmed = np.clip(alarms_left / np.maximum(units_at_rank, ALMOST_NO_UNITS), 0, 1)
    summed_precision = failures_at_rank * caught / np.maximum(flagged, ALMOST_NO_UNITS)
    # Each pass is outranked by the failures before it, and by half of those that it ties with.
    pairs_in_order = (units_at_rank - failures_at_rank) * (caught - failures_at_rank / 2)
    return pd.DataFrame(
        {
            "recall": (failures_at_rank * share_alarmed).sum(axis=1) / failures,
            "pr_auc": summed_precision.sum(axis=1) / failures,
            "roc_auc": pairs_in_order.sum(axis=1) / (failures * (total - failures)),
            "accuracy": weights @ ((predicted >= 0.5) == actual).astype(float) / total,
            "rmse": np.sqrt(weights @ (predicted - actual) ** 2 / total),
        }
    )


def _counts_by_rank(
    actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The units and the failures at each rank, as `[draw, rank]`, with the riskiest first.

    Ties share a rank. So do the passes between two failures, since their order changes no score.
    """
    from scipy.sparse import csr_array

    _, tie = np.unique(-predicted, return_inverse=True)
    tie_has_failure = np.bincount(tie, actual) > 0
    starts_rank = tie_has_failure[1:] | tie_has_failure[:-1]
    rank = np.append(0, np.cumsum(starts_rank))[tie]

    rank_and_unit = (rank, np.arange(len(rank)))
    units = csr_array((np.ones(len(rank)), rank_and_unit)) @ weights.T
    failures = csr_array((actual, rank_and_unit)) @ weights.T
    return units.T, failures.T

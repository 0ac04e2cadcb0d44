"""Scores period by period, as the ConFormer's paper reports them."""

import numpy as np
import pandas as pd

from fabnb.evaluation.predictions import validation_rows
from fabnb.study.scores import main_score, scores
from fabnb.study.study import Study

TEST_PERIODS = ["test 1", "test 2", "test 3", "test 4"]
LOWER_IS_BETTER = ["FPR", "RMSE"]


def by_period(rows: pd.DataFrame, study: Study, binary: bool) -> pd.DataFrame:
    """One model's scores on the train and validation units, and in each test period.

    For pass/fail, the threshold is the one with the largest TPR minus FPR on validation units.

    Parameters
    ----------
    rows : pandas.DataFrame
        The model's rows of the predictions table, for one target.
    study : Study
        The study that they are of.
    binary : bool
        Whether the target is pass/fail.

    Returns
    -------
    pandas.DataFrame
        A row for each period that has units, with `TPR`, `FPR` and `AUC`, or with `RMSE`.

    Examples
    --------
    >>> rows = predictions.query("model == 'linear' and target == 'Thick'")
    >>> fabnb.transfer.by_period(rows, analysis.study, binary=False).index[:3].tolist()
    ['train', 'validation', 'test 1']
    """
    periods = rows["split"].where(rows["period"] == 0, "test " + rows["period"].astype(str))
    threshold = _best_threshold(validation_rows(rows, study.folds())) if binary else np.nan
    found = {}
    for period in ("train", "validation", *TEST_PERIODS):
        inside = rows[periods == period]
        if inside.empty:
            continue
        score = scores(inside, binary)[main_score(binary)].item()
        found[period] = _rates(inside, threshold) | {"AUC": score} if binary else {"RMSE": score}
    return pd.DataFrame(found).T


def period_gains(transferred: pd.DataFrame, local: pd.DataFrame) -> pd.DataFrame:
    """The difference between two tables from `by_period`, signed so that positive is better.

    Parameters
    ----------
    transferred, local : pandas.DataFrame
        The scores of the arm, and of the model that it is compared with.

    Returns
    -------
    pandas.DataFrame
        Of the same shape.

    Examples
    --------
    >>> fabnb.transfer.period_gains(pd.DataFrame({"RMSE": [2]}), pd.DataFrame({"RMSE": [3]}))
       RMSE
    0     1
    """
    change = transferred - local
    return change * np.where(change.columns.isin(LOWER_IS_BETTER), -1, 1)


def tpr_at_fpr(rows: pd.DataFrame, fpr: float) -> pd.Series:
    """Each model's share of the failures caught at a fixed rate of false alarms.

    Parameters
    ----------
    rows : pandas.DataFrame
        Rows of the predictions table, for one pass/fail target.
    fpr : float
        The share of each domain's passing units that may raise an alarm.

    Returns
    -------
    pandas.Series
        By model, the mean over the domains.

    Examples
    --------
    >>> rows = predictions.query("split == 'test' and target == 'Result'")
    >>> bool(fabnb.transfer.tpr_at_fpr(rows, 0.1)["linear"] > 0.5)
    True
    """

    def caught(place: pd.DataFrame) -> float:
        passes = place.loc[place["actual"] == 0, "predicted"]
        failures = place.loc[place["actual"] == 1, "predicted"]
        return (failures > passes.quantile(1 - fpr)).mean()

    return rows.groupby(["model", "domain"]).apply(caught).groupby("model").mean()


def _rates(rows: pd.DataFrame, threshold: float) -> dict[str, float]:
    alarms = rows["predicted"] >= threshold
    failed = rows["actual"] == 1
    return {"TPR": alarms[failed].mean(), "FPR": alarms[~failed].mean()}


def _best_threshold(rows: pd.DataFrame) -> float:
    from sklearn.metrics import roc_curve

    if rows["actual"].nunique() < 2:
        return 0.5
    fpr, tpr, cuts = roc_curve(rows["actual"], rows["predicted"], drop_intermediate=False)
    best = np.argmax((tpr - fpr)[1:]) + 1  # The first cut is infinite.
    return cuts[best : best + 2].mean()  # Halfway to the next unit's prediction.

"""A network beside its rivals: who is ahead, at what cost, and how much is the luck of a seed."""

import time
from enum import StrEnum, auto

import numpy as np
import pandas as pd

from fabnb.evaluation.metrics import clearly, gain
from fabnb.models.base import Model
from fabnb.models.network import HNSparseTransformerModel
from fabnb.study.folds import Fold
from fabnb.study.scores import enough_to_judge
from fabnb.study.study import Study

ATTENDING = ("hn_transformer", "sparse_transformer", "transformer", "xlnet")


class Standing(StrEnum):
    BETTER = auto()
    WORSE = auto()
    UNCLEAR = auto()
    TOO_FEW_LOTS = auto()


def standing(rows: pd.DataFrame, rival: pd.DataFrame, binary: bool, seed: int) -> Standing:
    """Whether one model is clearly ahead of another, by a paired bootstrap over lots.

    Parameters
    ----------
    rows, rival : pandas.DataFrame
        The two models' rows of the predictions table, for the same target and units.
    binary : bool
        Whether the target is pass/fail.
    seed : int
        The seed of the bootstrap.

    Returns
    -------
    str
        ``"better"``, ``"worse"``, ``"unclear"`` or ``"too_few_lots"``.

    Examples
    --------
    >>> test = predictions.query("split == 'test' and target == 'Thick'")
    >>> linear, constant = test.query("model == 'linear'"), test.query("model == 'constant'")
    >>> print(fabnb.rivals.standing(linear, constant, binary=False, seed=0))
    better
    """
    if not enough_to_judge(rows["lot"].nunique()):
        return Standing.TOO_FEW_LOTS
    return clearly(
        gain(rows, rival, binary, seed), Standing.BETTER, Standing.WORSE, Standing.UNCLEAR
    )


def costs(models: dict[str, Model], units: Study) -> pd.DataFrame:
    """What each fitted model costs to use.

    Parameters
    ----------
    models : dict
        Fitted models by name.
    units : Study
        The units on which prediction is timed, once.

    Returns
    -------
    pandas.DataFrame
        For each model, the time that a unit takes. For a network, also its number of weights, and
        how its work grows with the number of tokens n and the width d.

    Examples
    --------
    >>> linear = analysis.baselines()["linear"].fit(analysis.study)
    >>> fabnb.rivals.costs({"linear": linear}, analysis.study).columns.tolist()
    ['µs per unit']
    """
    found: dict[str, dict[str, object]] = {}
    for name, model in models.items():
        started = time.perf_counter()
        model.predict(units)
        found[name] = {"µs per unit": round(1e6 * (time.perf_counter() - started) / len(units))}
        if isinstance(model, HNSparseTransformerModel):
            attends = model.architecture in ATTENDING
            found[name]["weights"] = sum(array.size for array in model.weights.values())
            found[name]["complexity"] = "n²d + nd²" if attends else "nd + d²"
    return pd.DataFrame.from_dict(found, orient="index")


def folds_of_lots(study: Study, count: int, seed: int) -> list[Fold]:
    """Deal the lots from before the test into folds at random, whatever their times.

    Parameters
    ----------
    study : Study
        A study that has been split.
    count : int
        The number of folds. There are fewer if the lots are fewer.
    seed : int
        The seed of the deal.

    Returns
    -------
    list of Fold
        Each holds out some whole lots, and fits on the others.

    Examples
    --------
    >>> folds = fabnb.rivals.folds_of_lots(analysis.study, 3, seed=0)
    >>> held = sum(fold.held for fold in folds)
    >>> bool((held == analysis.study.folds()[-1].fit).all())
    True
    """
    from sklearn.model_selection import GroupKFold

    lots = study.units.loc[study.folds()[-1].fit, "lot"]
    splitter = GroupKFold(min(count, lots.nunique()), shuffle=True, random_state=seed)

    def mask(positions: np.ndarray) -> np.ndarray:
        return study.units.index.isin(lots.index[positions])

    return [Fold("dealt", mask(fit), mask(held)) for fit, held in splitter.split(lots, groups=lots)]


def across_seeds(scores: pd.DataFrame, binary: bool) -> pd.DataFrame:
    """Each variant's mean score, with a 95% Student interval over the seeds.

    Parameters
    ----------
    scores : pandas.DataFrame
        ROC-AUC or RMSE, with a row for each seed and a column for each variant.
    binary : bool
        Whether the scores are ROC-AUC.

    Returns
    -------
    pandas.DataFrame
        `value`, `low` and `high` for each variant.

    Examples
    --------
    >>> fabnb.rivals.across_seeds(pd.DataFrame({"plain": [4.0, 5.0, 6.0]}), binary=False).round(2)
           value   low  high
    plain    5.0  2.52  7.48
    """
    from scipy import stats

    mean = scores.mean()
    half_width = stats.t.ppf(0.975, len(scores) - 1) * scores.sem()
    intervals = pd.DataFrame({"value": mean, "low": mean - half_width, "high": mean + half_width})
    return intervals.clip(0, 1 if binary else None)  # Few seeds give very wide intervals.

"""Whether refitting a model before each test period would have beaten fitting it once."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

import numpy as np
import pandas as pd

from fabnb.durations import DAY
from fabnb.evaluation.metrics import gain, scoreboard
from fabnb.models.base import Model
from fabnb.policy.policy import Policy
from fabnb.study.scores import enough_to_judge, main_score
from fabnb.study.study import Study

WORTHWHILE = 0.01  # Of the frozen model's score.


class Outcome(StrEnum):
    NO_TIMES = auto()
    TOO_LITTLE_DATA = auto()
    NO_CLEAR_GAIN = auto()
    SMALL_GAIN = auto()
    NOT_USABLE = auto()
    PAYS = auto()


@dataclass(frozen=True)
class Retraining:
    """The verdict of `judge_retraining`.

    Attributes
    ----------
    outcome : str
        ``"pays"``, or why not: ``"no_times"``, ``"too_little_data"``, ``"no_clear_gain"``,
        ``"small_gain"`` or ``"not_usable"``.
    pays : bool
        Whether the refits were clearly better, by enough to matter, for a usable model.
    score : str
        The score that was compared: ``"roc_auc"`` or ``"rmse"``.
    low, high : float
        The 95% interval of the gain in that score. NaN if it could not be judged.
    period_days : float
        The mean time between refits. NaN unless retraining pays.
    """

    outcome: Outcome
    score: str
    low: float = np.nan
    high: float = np.nan
    period_days: float = np.nan

    @property
    def pays(self) -> bool:
        return self.outcome is Outcome.PAYS


def quick_members(model: Policy, target: str) -> dict[str, Model]:
    """Give the champion's members that are quick to refit, which is all but the networks.

    Parameters
    ----------
    model : saved model
        The model that was tested.
    target : str
        One of its targets.

    Returns
    -------
    dict of str to model
        The fitted members that have a share in that target, the largest first. It may be empty.

    Examples
    --------
    >>> members = fabnb.monitoring.quick_members(model, "Thick")
    >>> bool(members) and set(members) <= set(analysis.baselines())
    True
    """
    champion = model.champion
    members = {name: champion.members[name] for name in champion.shares[target]}
    return {name: member for name, member in members.items() if not member.has_network}


def known_before(study: Study, period: int, start: float) -> Study:
    """Give the units that a refit before a test period could have learnt from.

    Parameters
    ----------
    study : Study
        A study that has been split.
    period : int
        The test period, from 1 to 4.
    start : float
        The time of its first unit, as in `Study.units`.

    Returns
    -------
    Study
        The units of earlier periods, less those whose result had not arrived by then.

    Examples
    --------
    >>> units = analysis.study.units
    >>> start = units.loc[units["period"] == 3, "time"].min()
    >>> known = fabnb.monitoring.known_before(analysis.study, 3, start)
    >>> known.units["period"].unique().tolist()
    [0, 1, 2]
    """
    units = study.units
    is_still_to_come = np.fmax(units["arrival"], units["time"]) > start  # False without times.
    return study.take((units["period"] < period) & ~is_still_to_come)


def judge_retraining(
    refreshed: pd.DataFrame, frozen: pd.DataFrame, model: Policy, study: Study, seed: int
) -> Retraining:
    """Say whether refits were clearly better, by a paired bootstrap over lots.

    The first test period is left out, since no refit comes before it.

    Parameters
    ----------
    refreshed, frozen : pandas.DataFrame
        The same test rows of the predictions table, for one target: as predicted by the refits,
        and by the model that was fitted once.
    model : saved model
        The model that was tested. Retraining cannot pay if it was not shown to be usable.
    study : Study
        The study that the rows are from.
    seed : int
        Seeds the bootstrap.

    Returns
    -------
    Retraining

    Examples
    --------
    Refits that remove an offset of 1 from the predictions are worth having.

    >>> rows = predictions.query("model == 'champion' and target == 'Thick' and split == 'test'")
    >>> stale = rows.assign(predicted=rows["predicted"] + 1)
    >>> fabnb.monitoring.judge_retraining(rows, stale, model, analysis.study, seed=0).pays
    True
    """
    target = frozen["target"].iloc[0]
    binary = study.layout.targets[target].binary
    score = main_score(binary)
    if study.units["time"].isna().all():
        return Retraining(Outcome.NO_TIMES, score)

    is_later = (frozen["period"] > frozen["period"].min()).to_numpy()
    later = frozen[is_later]
    failures = later["actual"].sum() if binary else None
    if not enough_to_judge(later["lot"].nunique(), failures):
        return Retraining(Outcome.TOO_LITTLE_DATA, score)

    improvement = gain(refreshed[is_later], later, binary, seed)
    verdict = Retraining(Outcome.NO_CLEAR_GAIN, score, improvement["low"], improvement["high"])
    if not improvement["low"] > 0:
        return verdict
    if improvement["value"] < WORTHWHILE * scoreboard(frozen, binary, "period")[score].mean():
        return replace(verdict, outcome=Outcome.SMALL_GAIN)
    if not model.rules[target].usable:
        return replace(verdict, outcome=Outcome.NOT_USABLE)
    return replace(verdict, outcome=Outcome.PAYS, period_days=_period_days(study.units))


def _period_days(units: pd.DataFrame) -> float:
    starts = units[units["period"] > 0].groupby("period")["time"].min()
    return starts.diff().mean() / DAY

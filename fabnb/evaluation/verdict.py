"""Whether the champion is usable: does it beat the best guess that needs no sensor?

Recipes or tools that differ give any model a score. So beside a constant guess, the champion must
beat knowing only each unit's domain and the column of names that says most about its result.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.evaluation.metrics import gain, interval, lot_weights, main_interval
from fabnb.evaluation.predictions import CHAMPION, CONSTANT, rows_of
from fabnb.study.encoding import MOST_CATEGORIES
from fabnb.study.scores import enough_to_judge, failed, main_score, scores
from fabnb.study.study import Study

LEAST_AUC = 0.55  # The whole interval must lie above this.
# A column of numbers with such a name holds names, not readings.
NUMBERED = r"(?:recipe|product|route|tool|chamber|station|card|[ _](?:id|no|number|code|type))$"


@dataclass(frozen=True)
class Verdict:
    """How the champion did on one target's test units.

    An interval is a series of ``value``, ``low`` and ``high``, from a bootstrap over whole lots.

    Attributes
    ----------
    target : str
        The target's name.
    binary : bool
        Whether it is pass/fail.
    units, lots, failures : int
        What the test had.
    too_few : bool
        Whether that is too little to tell: under 5 lots or, for pass/fail, under 10 failures.
    usable : bool
        Whether the champion clearly beats the best guess that needs no sensor.
    score : pandas.Series
        The interval of its ROC-AUC or RMSE.
    r2 : float or None
        Its R², for a measurement.
    constant : float
        A constant guess's ROC-AUC or RMSE.
    grouped_by : str
        The column of names that best explains the results within domains, or empty if none does.
    grouped : pandas.Series or None
        The interval of the champion's ROC-AUC within those groups, or of the RMSE of their means.

    Examples
    --------
    >>> verdict = trial.verdicts["Thick"]
    >>> verdict.usable
    True
    >>> print(verdict.score["high"] < verdict.constant)
    True
    """

    target: str
    binary: bool
    units: int
    lots: int
    failures: int
    too_few: bool
    usable: bool
    score: pd.Series
    r2: float | None
    constant: float
    grouped_by: str
    grouped: pd.Series | None


@dataclass(frozen=True)
class _Grouping:
    """The study's units, grouped by domain and by one column of names."""

    column: str  # Empty when they are grouped by domain alone.
    groups: pd.Series
    means: pd.Series  # For each unit, its group's mean result before the test.


@dataclass(frozen=True)
class _Contest:
    """The champion against the guesses that need no sensor."""

    won: bool
    grouped: pd.Series | None  # As in `Verdict`.


def judge(table: pd.DataFrame, study: Study, fitted: np.ndarray, target: str, seed: int) -> Verdict:
    """`fitted` marks the units that the champion learnt from, as the rival guess may too."""
    spec = study.layout.targets[target]
    test = table[table["split"] == "test"]
    champion = rows_of(test, CHAMPION, target)
    constant = rows_of(test, CONSTANT, target)
    if constant.empty and not champion.empty:
        raise InputError(
            f"The champion is judged against the model {CONSTANT!r}, which has no predictions of "
            f"{target!r}. Fit it from `baselines()`, and pass its rows to `choose_champion`."
        )
    lots = champion["lot"].nunique()
    failures = int(failed(champion["actual"].to_numpy(), spec).sum())
    enough = enough_to_judge(lots, failures if spec.binary else None)

    score = main_interval(champion, spec.binary, seed)
    grouping = _best_grouping(study, study.targets[target].where(fitted))
    if spec.binary:
        contest = _pass_fail_contest(champion, score, grouping, seed)
    else:
        contest = _measurement_contest(champion, constant, grouping, seed)
    return Verdict(
        target=target,
        binary=spec.binary,
        units=len(champion),
        lots=lots,
        failures=failures,
        too_few=not enough,
        usable=contest.won and enough,
        score=score,
        r2=None if spec.binary else scores(champion, binary=False)["r2"].item(),
        constant=scores(constant, spec.binary)[main_score(spec.binary)].item(),
        grouped_by=grouping.column,
        grouped=contest.grouped,
    )


def _pass_fail_contest(
    champion: pd.DataFrame, overall: pd.Series, grouping: _Grouping, seed: int
) -> _Contest:
    """The champion must rank units better than chance, both overall and within groups."""
    ranks_overall = bool(overall["low"] > LEAST_AUC)
    groups = grouping.groups[champion["row"]]
    if groups.nunique() <= 1:
        return _Contest(won=ranks_overall, grouped=None)
    within = interval(_auc_within(champion, groups.to_numpy(), lot_weights(champion["lot"], seed)))
    return _Contest(won=ranks_overall and bool(within["low"] > LEAST_AUC), grouped=within)


def _measurement_contest(
    champion: pd.DataFrame, constant: pd.DataFrame, grouping: _Grouping, seed: int
) -> _Contest:
    """The champion must miss by clearly less than a constant guess, and than each group's mean."""

    def beats(rival: pd.DataFrame) -> bool:
        return bool(gain(champion, rival, binary=False, seed=seed)["low"] > 0)

    if not grouping.column:  # The constant guess is already each domain's mean.
        return _Contest(won=beats(constant), grouped=None)
    means = grouping.means[champion["row"]].to_numpy()
    by_group = champion.assign(predicted=np.where(np.isnan(means), constant["predicted"], means))
    grouped = main_interval(by_group, binary=False, seed=seed)
    return _Contest(won=beats(constant) and beats(by_group), grouped=grouped)


def _best_grouping(study: Study, labels: pd.Series) -> _Grouping:
    """The grouping that best explains the labels, with a price on each further group."""
    domain = study.units["domain"]
    groupings = {"": domain}
    for column, names in _columns_of_names(study).items():
        if names.nunique() <= MOST_CATEGORIES:
            groupings[column] = domain + "|" + names.map(str)

    known = labels.dropna()
    best = min(groupings, key=lambda column: _bayesian_criterion(known, groupings[column]))
    groups = groupings[best]
    return _Grouping(column=best, groups=groups, means=labels.groupby(groups).transform("mean"))


def _columns_of_names(study: Study) -> dict[str, pd.Series]:
    """The text columns, and the table's columns of numbers that only name a recipe or tool."""
    table_columns = study.columns["name"][study.columns["statistic"] == ""]
    numbered = table_columns[table_columns.str.contains(NUMBERED, case=False)]
    numbers = {name: pd.Series(study.table[:, position]) for position, name in numbered.items()}
    return dict(study.context) | numbers


def _bayesian_criterion(labels: pd.Series, groups: pd.Series) -> float:
    """Schwarz's criterion for guessing each group's mean. Less is better."""
    by_group = labels.groupby(groups)
    unexplained = ((labels - by_group.transform("mean")) ** 2).sum() / labels.var()
    return len(labels) * np.log(unexplained + 1e-12) + by_group.ngroups * np.log(len(labels))


def _auc_within(rows: pd.DataFrame, groups: np.ndarray, weights: np.ndarray) -> pd.Series:
    """For each draw, the share of pairs in the right order, among fails and passes of one group."""
    pairs = np.zeros(len(weights))
    pairs_in_order = np.zeros(len(weights))
    for group in np.unique(groups):
        members = rows[groups == group]
        drawn = weights[:, groups == group]
        fails = drawn @ (members["weight"] * (members["actual"] == 1))
        passes = drawn @ (members["weight"] * (members["actual"] == 0))
        auc = np.nan_to_num(scores(members, binary=True, weights=drawn)["roc_auc"])
        pairs_in_order += auc * fails * passes
        pairs += fails * passes
    return pd.Series(pairs_in_order) / pairs

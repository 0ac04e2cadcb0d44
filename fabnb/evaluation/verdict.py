"""Whether the champion is usable: scored as a line will score it, does it beat a simple guess?

Recipes or tools that differ give any model a score, and so does a pattern within each lot. So
beside a constant guess, the champion must beat the best guess that goes by those alone.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.evaluation.metrics import gain, interval, lot_weights, main_interval
from fabnb.evaluation.predictions import CHAMPION, CONSTANT, rows_of
from fabnb.evaluation.simple_guess import SimpleGuess, best_simple_guess
from fabnb.study.scores import enough_to_judge, failed, main_score, scores
from fabnb.study.study import Study

LEAST_AUC = 0.55  # The whole interval must lie above this.
ROUNDING = 1e-6  # Of the results' spread. A champion that is the constant guess may gain this much.
MOST_GROUPS = 40  # Past this, units whose simple guesses are close count as one group.


@dataclass(frozen=True)
class Verdict:
    """How the champion did on one target's test units, scored as a line will score them.

    Its figures are the replay's, over every draw of the audits. With few lots they are those of
    each lot that could be tested, given only the results of earlier batches.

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
    recall : float or None
        The share of failures within the alarm budget, for pass/fail.
    constant : float
        A constant guess's ROC-AUC or RMSE.
    grouped_by : list of str
        The columns that the best simple guess goes by, beside the domain.
    by_place : bool
        Whether it goes by the unit's place in its lot.
    grouped : pandas.Series or None
        The interval of that guess's RMSE, or of the champion's ROC-AUC among units that the guess
        cannot tell apart. None if it is no more than a constant guess.
    if_scored_sooner : pandas.Series or None
        For a model that is not usable, but would be if each result were used as soon as it
        arrived: the interval of the score that it would then have.

    Methods
    -------
    beside(board)
        A board of models, with the verdict's own scores on it.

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
    recall: float | None
    constant: float
    grouped_by: list[str]
    by_place: bool
    grouped: pd.Series | None
    if_scored_sooner: pd.Series | None = None

    def beside(self, board: pd.DataFrame) -> pd.DataFrame:
        """Add the champion's score in service to a board, and a measurement's best simple guess.

        Parameters
        ----------
        board : pandas.DataFrame
            `fabnb.metrics.with_intervals` of the target's test rows.

        Returns
        -------
        pandas.DataFrame
            A longer board, with the best first.

        Examples
        --------
        >>> rows = predictions.query("split == 'test' and target == 'Thick'")
        >>> board = fabnb.metrics.with_intervals(rows, binary=False, seed=0)
        >>> "in_service" in trial.verdicts["Thick"].beside(board).index
        True
        """
        longer = board.copy()
        longer.loc["in_service"] = self.score
        if self.grouped is not None and not self.binary:
            longer.loc["simple_guess"] = self.grouped
        return longer.sort_values("value", ascending=not self.binary, kind="stable")


@dataclass(frozen=True)
class _Contest:
    """The champion against the guesses that need no sensor."""

    won: bool
    grouped: pd.Series | None  # As in `Verdict`.


class Judge:
    """Sets predictions of one target against the guesses that need no sensor."""

    def __init__(
        self, table: pd.DataFrame, study: Study, target: str, alarm_budget: float, seed: int
    ) -> None:
        self.target = target
        self.binary = study.layout.targets[target].binary
        self.alarm_budget = alarm_budget
        self.seed = seed
        self.constant = _constant_rows(table, target).set_index("row")
        self.failures = _count_failures(study, target, self.constant)
        self.simple = _simple_guess(study, target)

    def __call__(self, rows: pd.DataFrame) -> Verdict:
        """`rows` has the champion's predictions, with a unit once for each draw of the audits."""
        binary = self.binary
        rows = rows[(rows["target"] == self.target) & rows["row"].isin(self.constant.index)]
        lots = rows["lot"].nunique()
        enough = enough_to_judge(lots, self.failures if binary else None)

        score = main_interval(rows, binary, self.seed)
        contest = self._pass_fail(rows, score) if binary else self._measurement(rows)
        figures = scores(rows, binary, budget=self.alarm_budget).iloc[0]
        return Verdict(
            target=self.target,
            binary=binary,
            units=rows["row"].nunique(),
            lots=lots,
            failures=self.failures,
            too_few=not enough,
            usable=contest.won and enough,
            score=score,
            r2=figures.get("r2"),
            recall=figures.get("recall"),
            constant=scores(self.constant, binary)[main_score(binary)].item(),
            grouped_by=self.simple.columns,
            by_place=self.simple.by_place,
            grouped=contest.grouped,
        )

    def _pass_fail(self, rows: pd.DataFrame, overall: pd.Series) -> _Contest:
        """The champion must rank units better than chance, both overall and within groups."""
        ranks_overall = bool(overall["low"] > LEAST_AUC)
        groups = pd.Series(self.simple.guesses[rows["row"]])
        if self.simple.is_by_domain:
            groups = self.constant["domain"][rows["row"]]
        elif groups.nunique() > MOST_GROUPS:
            groups = np.ceil(groups.rank(pct=True) * MOST_GROUPS)
        if groups.nunique() <= 1:
            return _Contest(won=ranks_overall, grouped=None)
        within = interval(_auc_within(rows, groups.to_numpy(), lot_weights(rows["lot"], self.seed)))
        return _Contest(won=ranks_overall and bool(within["low"] > LEAST_AUC), grouped=within)

    def _measurement(self, rows: pd.DataFrame) -> _Contest:
        """The champion must miss by clearly less than a constant guess, and than the simple one."""

        def beats(rival: pd.DataFrame) -> bool:
            least = ROUNDING * rows["actual"].std()
            return bool(gain(rows, rival, binary=False, seed=self.seed)["low"] > least)

        constant = rows.assign(predicted=self.constant["predicted"][rows["row"]].to_numpy())
        if self.simple.is_by_domain:  # The constant guess is already each domain's mean.
            return _Contest(won=beats(constant), grouped=None)
        simple = rows.assign(predicted=self.simple.guesses[rows["row"]])
        grouped = main_interval(simple, binary=False, seed=self.seed)
        return _Contest(won=beats(constant) and beats(simple), grouped=grouped)


def _constant_rows(table: pd.DataFrame, target: str) -> pd.DataFrame:
    test = table[table["split"] == "test"]
    constant = rows_of(test, CONSTANT, target)
    if constant.empty and not rows_of(test, CHAMPION, target).empty:
        raise InputError(
            f"The champion is judged against the model {CONSTANT!r}, which has no predictions of "
            f"{target!r}. Fit it from `baselines()`, and pass its rows to `choose_champion`."
        )
    return constant


def _simple_guess(study: Study, target: str) -> SimpleGuess:
    """Each unit's guess is chosen and fitted on the units that its champion learnt from."""
    *earlier_folds, test_fold = study.folds()
    labels = study.targets[target]
    for_the_test = best_simple_guess(study, labels.where(test_fold.fit))
    guesses = for_the_test.guesses.copy()
    if study.judged_on_folds:
        for fold in earlier_folds:
            guesses[fold.held] = best_simple_guess(study, labels.where(fold.fit)).guesses[fold.held]
    return SimpleGuess(guesses, for_the_test.columns, for_the_test.by_place)


def _count_failures(study: Study, target: str, judged: pd.DataFrame) -> int:
    """A result that is out of spec has failed, even if it was set aside and no model learnt it."""
    spec = study.layout.targets[target]
    units = study.units
    in_the_test = (units["split"] == "test") | units["lot"].isin(judged["lot"])
    set_aside = study.set_aside[target][in_the_test & units["domain"].isin(judged["domain"])]
    return int(failed(np.append(judged["actual"], set_aside), spec).sum())


def _auc_within(rows: pd.DataFrame, groups: np.ndarray, weights: np.ndarray) -> pd.Series:
    """For each draw, the share of pairs in the right order, among fails and passes of one group."""
    pairs = np.zeros(len(weights))
    pairs_in_order = np.zeros(len(weights))
    for group in np.unique(groups):
        members = rows[groups == group]
        drawn = weights[:, groups == group]
        fails = drawn @ (members["weight"] * (members["actual"] == 1))
        passes = drawn @ (members["weight"] * (members["actual"] == 0))
        has_pairs = fails * passes > 0  # A resample may miss all of a small group's lots.
        if has_pairs.any():
            auc = scores(members, binary=True, weights=drawn[has_pairs])["roc_auc"].to_numpy()
            pairs_in_order[has_pairs] += auc * (fails * passes)[has_pairs]
        pairs += fails * passes
    return pd.Series(pairs_in_order) / pairs

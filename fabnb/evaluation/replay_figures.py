"""How a model did when the test period was replayed through the code that serves."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fabnb.config.settings import Plan
from fabnb.evaluation.metrics import interval, lot_weights, scoreboard
from fabnb.evaluation.sampling import (
    Proof,
    Sampling,
    beats_random,
    over_draws,
    riskiest_first,
    sum_up_sampling,
)
from fabnb.policy.decisions import Action
from fabnb.serving import charts
from fabnb.serving.scores import in_words
from fabnb.serving.wording import describe_doubt
from fabnb.study.layout import Layout
from fabnb.study.scores import main_score, scores

MOST_DOUBTS_LISTED = 9
# What is decided for a unit, or true of it, and so is the same in the row of each target.
OF_THE_UNIT = ["action", "basis", "chance_measured", "priority", "lot", "period", "weight"]


@dataclass(frozen=True)
class Replay:
    """The test period as a line would have run it.

    Units were scored in batches by the code of `fabnb score`, and only the results that the plan
    asked for were fed back. So these figures say what to expect in service.

    Which low-risk units are audited is a lottery, so a plan that skips is tried with several
    draws. `sampling` and `proof` rest on all of them, and the rest on the model's own draw.

    Attributes
    ----------
    rows : pandas.DataFrame
        The scores of each target and unit, beside the truth: ``actual`` (NaN where unknown or set
        aside), ``failed`` (NaN where unknown) and the unit's ``weight``.
    units : pandas.DataFrame
        A row for each unit, with its ``action``, and whether it was ``measured`` and ``failed``.
    sampling : Sampling
        What the plan measured, and what it caught.
    proof : str
        Whether the plan did clearly better than random sampling: ``"yes"``, ``"no"`` or
        ``"too few"``.
    gross_failures : int
        The results that count as failures, but were set aside as far from all others.

    Methods
    -------
    known(target)
        The rows of a target that have a result.
    score(target)
        A target's ROC-AUC or RMSE.
    calibration(target)
        Whether the model was as sure as it said.
    periods(target, budget=0.1)
        Counts and scores for each quarter of the test.
    riskiest_first()
        How many failures a budget would catch, for every budget.
    caught_within(budget)
        The same for one budget.
    actions()
        Counts for each action and its basis.
    doubts()
        Counts of the untrusted units, by their first doubt.

    Examples
    --------
    >>> replay = trial.replay
    >>> len(replay.units), len(replay.rows)  # There are two targets.
    (72, 144)
    """

    rows: pd.DataFrame
    layout: Layout
    plan: Plan
    seed: int
    other_draws: tuple[Replay, ...] = ()

    @cached_property
    def units(self) -> pd.DataFrame:
        """A unit's `loss` is its failure or, where none can occur, its relative error. `caught`
        is the share of the units that it stands for which the plan measured."""
        rows = self.rows[self.rows["target"].isin(self.layout.deciding)]
        if rows["risk"].notna().any():
            loss = rows["failed"]
        else:
            errors = (rows["actual"] - rows["predicted"]).abs()
            loss = errors / errors.groupby(rows["target"]).transform("mean")

        worst = {"failed": "max", "loss": "max", "trusted": "all"}
        by_unit = rows.assign(loss=loss).groupby("unit", sort=False)
        units = by_unit.agg(worst | dict.fromkeys(OF_THE_UNIT, "first"))
        measured = units["action"] != Action.SKIP
        # This plan may audit the very unit that an earlier one did, but not all that it stands for.
        caught = units["chance_measured"].where(units["weight"] > 1, measured.astype(float))
        risk = self.rows.groupby("unit")["risk"].max()
        return units.assign(measured=measured, caught=caught, risk=risk)

    @property
    def draws(self) -> list[Replay]:
        return [self, *self.other_draws]

    @property
    def answers(self) -> pd.DataFrame:
        """The rows with a result, of every draw whose predictions are its own."""
        predicted = self.rows["predicted"]
        others = [draw for draw in self.other_draws if not draw.rows["predicted"].equals(predicted)]
        rows = pd.concat([draw.rows for draw in (self, *others)], ignore_index=True)
        return rows.dropna(subset="actual")

    @cached_property
    def proof(self) -> Proof:
        return beats_random(over_draws([draw.units for draw in self.draws]), self.seed)

    @cached_property
    def sampling(self) -> Sampling:
        draws = [draw.units for draw in self.draws]
        return sum_up_sampling(draws, self.plan, self.proof, self.seed)

    @property
    def gross_failures(self) -> int:
        return int((self.rows["actual"].isna() & (self.rows["failed"] == 1)).sum())

    def known(self, target: str) -> pd.DataFrame:
        """Give the rows of a target that have a result, whether or not the plan measured them.

        Parameters
        ----------
        target : str
            The target's name.

        Returns
        -------
        pandas.DataFrame
            Some of `rows`, which the functions of `fabnb.metrics` can score.

        Examples
        --------
        >>> len(trial.replay.known("Thick"))
        72
        """
        return self.rows[(self.rows["target"] == target) & self.rows["actual"].notna()]

    def score(self, target: str) -> float:
        """Give a target's main score in service.

        Parameters
        ----------
        target : str
            The target's name.

        Returns
        -------
        float
            The ROC-AUC of a pass/fail target, or the RMSE of a measurement.

        Examples
        --------
        >>> round(trial.replay.score("Thick"), 1)  # Noise alone would give 0.4.
        0.5
        """
        binary = self.layout.targets[target].binary
        return scores(self.known(target), binary)[main_score(binary)].item()

    def calibration(self, target: str) -> pd.Series:
        """Measure whether the model was as sure as it said.

        Parameters
        ----------
        target : str
            The target's name.

        Returns
        -------
        pandas.Series
            An interval. For a measurement it is of the share of results inside their predicted
            intervals. For a pass/fail target it is of the failures expected per failure seen.

        Examples
        --------
        >>> held = trial.replay.calibration("Thick")
        >>> print(held["low"] < 0.9 < held["high"])  # The intervals are meant to hold 90%.
        True
        """
        rows = self.known(target)
        weights = lot_weights(rows["lot"], self.seed) * rows["weight"].to_numpy()
        if self.layout.targets[target].binary:
            expected = weights @ rows["risk"].to_numpy()
            seen = weights @ rows["actual"].to_numpy()
            return interval(pd.Series(expected / np.maximum(seen, 1)))
        inside = weights @ is_inside(rows).to_numpy()
        return interval(pd.Series(inside / weights.sum(axis=1)))

    def periods(self, target: str, budget: float = 0.1) -> pd.DataFrame:
        """Count and score each quarter of the test, to show whether the model wears off.

        Parameters
        ----------
        target : str
            The target's name.
        budget : float, default 0.1
            The share of units that may raise an alarm, at which recall is given.

        Returns
        -------
        pandas.DataFrame
            A scoreboard by period, with the failures that were expected or the share of results
            inside their intervals.

        Examples
        --------
        >>> trial.replay.periods("Thick").columns.tolist()
        ['units', 'rmse', 'mae', 'r2', 'inside the interval (%)']
        """
        rows = self.known(target)
        binary = self.layout.targets[target].binary
        board = scoreboard(rows, binary, "period", budget).sort_index()
        if binary:
            board.insert(2, "failures expected", rows.groupby("period")["risk"].sum())
            return board.drop(columns=["accuracy", "rmse"])
        board["inside the interval (%)"] = 100 * is_inside(rows).groupby(rows["period"]).mean()
        return board

    def riskiest_first(self) -> pd.Series:
        """Work out how many failures would be caught by measuring the riskiest units.

        This ranks the whole test in hindsight, where a plan must decide batch by batch.

        Returns
        -------
        pandas.Series
            The share of failures caught, indexed by the share of units measured.

        Examples
        --------
        >>> trial.replay.riskiest_first().tail(1).to_dict()
        {1.0: 1.0}
        """
        return riskiest_first(self.units)

    def caught_within(self, budget: float) -> float:
        """Give the share of failures that are among the riskiest units.

        Parameters
        ----------
        budget : float
            The share of units to measure.

        Returns
        -------
        float
            A point on the curve of `riskiest_first`.

        Examples
        --------
        >>> trial.replay.caught_within(0.5) > 0.8  # Random sampling would catch half.
        True
        """
        curve = self.riskiest_first()
        return float(np.interp(budget, curve.index, curve))

    def actions(self) -> pd.DataFrame:
        """Count the units of each action and basis, in the words of `fabnb score`.

        Returns
        -------
        pandas.DataFrame
            The ``units`` and, if there were any at all, the ``failures``.

        Examples
        --------
        >>> print(trial.replay.actions()["units"].sum())
        72
        """
        by_action = in_words(self.units).groupby(["action", "basis"])["failed"]
        counts = by_action.agg(units="size", failures="sum")
        return counts if self.sampling.failures else counts[["units"]]

    def doubts(self) -> pd.DataFrame:
        """Count the units that were not trusted, by their first doubt.

        Returns
        -------
        pandas.DataFrame
            The ``units`` for each doubt, with the commonest first and the rarest added together.

        Examples
        --------
        >>> trial.replay.doubts().index.name
        'first reason'
        """
        rows = self.rows[self.rows["target"].isin(self.layout.deciding)]
        doubted = rows[~rows["trusted"]].drop_duplicates("unit")
        first_doubts = [describe_doubt(doubts[0]) for doubts in doubted["doubts"]]
        counts = pd.Series(first_doubts, dtype="str").value_counts()
        if len(counts) > MOST_DOUBTS_LISTED:
            commonest = counts[: MOST_DOUBTS_LISTED - 1]
            others = pd.Series({"other reasons": counts.sum() - commonest.sum()})
            counts = pd.concat([commonest, others])
        return counts.rename_axis("first reason").to_frame("units")

    def promise(self, target: str) -> dict[str, float]:
        """What `fabnb status` holds the model to."""
        binary = self.layout.targets[target].binary
        figures = {"distrusted": 1 - self.units["trusted"].mean()}
        sound = self.known(target).dropna(subset="raw")  # A unit with broken inputs has no `raw`.
        if len(sound):
            figures[main_score(binary)] = scores(sound, binary)[main_score(binary)].item()
            if not binary:
                figures |= charts.promise(sound)
        return {name: float(value) for name, value in figures.items() if np.isfinite(value)}


def is_inside(rows: pd.DataFrame) -> pd.Series:
    """Which results lie inside their predicted intervals."""
    return rows["actual"].between(rows["low"], rows["high"])

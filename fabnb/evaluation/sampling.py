"""What a plan's measurements caught, beside what plain sampling would have.

`units` is always like `Replay.units`: a row for each unit of the replay. Over several draws of the
audits, `measured` and `caught` are the shares of the draws in which it was.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from fabnb.config.settings import Plan
from fabnb.evaluation.metrics import interval, lot_weights
from fabnb.study.scores import enough_to_judge

CONFIDENCE = 0.95  # Of the upper bound on escapes.
RULE_OF_THREE = 3  # Where none was seen, that bound on a count is three.
ROUNDING = 1e-9  # A plan that measures every unit has an excess of zero, give or take this.


class Proof(StrEnum):
    """Whether a plan did clearly better than random sampling. `metrics.json` holds the value."""

    YES = "yes"
    NO = "no"
    TOO_FEW = "too few"


@dataclass(frozen=True)
class Catch:
    """How many failures a way of sampling caught, and how many it skipped."""

    caught: int
    escapes: int
    most_escapes: float  # The upper bound.


@dataclass(frozen=True)
class Sampling:
    """What the plan measured in a replay and what it caught, on average over draws of the audits.

    Where an earlier plan chose what was measured, an audited failure counts for all the units that
    it stands for.

    Attributes
    ----------
    units, saved : int
        The units of the replay, and how many of them were skipped.
    share : float
        The share that was measured.
    failures : int
        The units that failed on a target that decides.
    caught_by_draw : list of int
        How many of them the plan caught in each draw. The first is the model's own.
    proof : str
        Whether the plan did clearly better than random sampling: ``"yes"``, ``"no"`` or
        ``"too few"``.

    Methods
    -------
    table()
        The plan beside random sampling and measuring every Nth unit.

    Examples
    --------
    With no budget, every unit is measured:

    >>> sampling = trial.replay.sampling
    >>> sampling.share, sampling.saved
    (1.0, 0)
    """

    units: int
    saved: int
    share: float
    failures: int
    caught_by_draw: list[int]
    proof: Proof
    planned: bool  # Whether the settings ask for any skipping.
    budget: float | None
    over_budget: bool
    by_plan: Catch
    at_random: Catch  # On average, when the same share is measured.
    every_nth: Catch

    def table(self) -> pd.DataFrame:
        """Set the plan beside two plain ways to measure the same share of units.

        Returns
        -------
        pandas.DataFrame
            A row for each way, with the failures that it caught and its escapes. The upper bound
            on escapes is the wider of an exact one and a bootstrap over whole lots, and the plan's
            is at least its worst draw.

        Examples
        --------
        >>> trial.replay.sampling.table()["escapes"].to_dict()
        {'The plan': 0, 'Random, on average': 0, 'Every Nth': 0}
        """
        catches = [self.by_plan, self.at_random, self.every_nth]
        columns = {
            "measured (%)": 100 * self.share,
            "saved": self.saved,
            "failures caught": [catch.caught for catch in catches],
            "escapes": [catch.escapes for catch in catches],
            "escapes, upper 95% bound": [catch.most_escapes for catch in catches],
        }
        ways = pd.Index(["The plan", "Random, on average", "Every Nth"], name="sampling")
        return pd.DataFrame(columns, index=ways)


def over_draws(draws: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The `units` of several draws as one, with the mean of all that a draw can change."""
    changing = ["measured", "caught", "loss"]
    means: pd.DataFrame = sum(units[changing].astype(float) for units in draws) / len(draws)
    return draws[0].assign(**means)


def sum_up_sampling(draws: Sequence[pd.DataFrame], plan: Plan, proof: Proof, seed: int) -> Sampling:
    """`draws` has the `units` of each draw of the audits."""
    units = over_draws(draws)
    failing = units["failed"] * units["weight"]
    failures = round(failing.sum())
    escapes_by_draw = [round((failing * (1 - each["caught"])).sum()) for each in draws]
    by_plan = _catch(units, units["caught"], seed)
    most_escapes = float(np.maximum(by_plan.most_escapes, max(escapes_by_draw)))

    share = float(units["measured"].mean())
    every_nth = np.diff(np.floor(np.arange(len(units) + 1) * share))
    # In whole percent, so that a plan is never said to overspend 20% by measuring 20%.
    over_budget = bool(plan.budget and round(100 * share) > round(100 * plan.budget))
    return Sampling(
        units=len(units),
        saved=round((1 - units["measured"]).sum()),
        share=share,
        failures=failures,
        caught_by_draw=[failures - escapes for escapes in escapes_by_draw],
        proof=proof,
        planned=bool(plan.budget or plan.measure_cost),
        budget=plan.budget,
        over_budget=over_budget,
        by_plan=replace(by_plan, most_escapes=most_escapes),
        at_random=_catch(units, share, seed),
        every_nth=_catch(units, every_nth, seed),
    )


def _catch(units: pd.DataFrame, measured: pd.Series | np.ndarray | float, seed: int) -> Catch:
    """`measured` is each unit's chance of being measured, or the same chance for all."""
    from scipy.stats import beta

    known = units.assign(measured=measured).dropna(subset="failed")
    failing = (known["failed"] * known["weight"]).to_numpy()
    escaping = failing * (1 - known["measured"].to_numpy())
    failures = failing.sum()
    escapes = escaping.sum()
    if not failures:
        return Catch(caught=0, escapes=0, most_escapes=np.nan)

    resamples = lot_weights(known["lot"], seed)
    by_lot = np.quantile(resamples @ escaping / np.maximum(resamples @ failing, 1), CONFIDENCE)
    exact = beta.ppf(CONFIDENCE, escapes + 1, failures - escapes) if escapes < failures else 1
    # Of the units that an earlier plan skipped only its audits are known, which may miss some.
    unseen = RULE_OF_THREE * (known["weight"].max() - 1)
    return Catch(
        caught=round(failures) - round(escapes),
        escapes=round(escapes),
        most_escapes=float(np.ceil(max(by_lot, exact) * failures + unseen)),
    )


def beats_random(units: pd.DataFrame, seed: int) -> Proof:
    """Whether the measured units held clearly more of the loss than their share."""
    units = units.dropna(subset="loss")
    if not enough_to_judge(units["lot"].nunique(), failures=(units["loss"] > 0).sum()):
        return Proof.TOO_FEW
    measured = units["caught"].to_numpy()
    loss = units["loss"].to_numpy()
    weights = lot_weights(units["lot"], seed) * units["weight"].to_numpy()
    share_measured = weights @ measured / weights.sum(axis=1)
    excess = weights @ (loss * measured) - share_measured * (weights @ loss)
    return Proof.YES if interval(pd.Series(excess))["low"] > ROUNDING else Proof.NO


def riskiest_first(units: pd.DataFrame) -> pd.Series:
    """The share of failures caught, by the share of units measured in order of risk."""
    ranked = units.dropna(subset="failed").sort_values("risk", ascending=False, kind="stable")
    measured = ranked["weight"].cumsum()
    caught = (ranked["failed"] * ranked["weight"]).cumsum()
    shares = pd.Index(measured / measured.max(), name="measured")
    return (caught / caught.max()).set_axis(shares).rename("caught")

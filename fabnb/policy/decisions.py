"""What `decide` returns. Logs store the values of these enumerations, so they never change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from fabnb.policy.doubts import Doubt
from fabnb.policy.explanations import Advice, Reason


class Action(StrEnum):
    """What the line should do with a unit."""

    SKIP = "skip"
    MEASURE = "measure"
    HOLD = "hold"


class Basis(StrEnum):
    """The rule that decided a unit's action. Of those that apply, the first listed decides."""

    # The unit is held.
    FAILED_RESULT = "failed_result"  # Its own result is a failure.
    ABNORMAL = "abnormal"  # In a study with no target, it is over the limit of normal.
    HIGH_RISK = "high_risk"  # Its risk is at least `plan.hold_risk`.

    # The unit is measured.
    NO_USABLE_MODEL = "no_usable_model"
    NOT_TRUSTED = "not_trusted"  # There is a doubt about its prediction.
    SKIPPING_NOT_PROVEN = "skipping_not_proven"  # The replay did not beat random sampling.
    NO_SKIPPING_PLANNED = "no_skipping_planned"  # The plan has no budget and no costs.
    RISK = "risk"  # It is too risky to skip, or among the riskiest that the budget pays for.
    FIRST_OF_CHAMBER = "skip_limit"  # It is its chamber's first, so the run of skips is unknown.
    RANDOM_AUDIT = "random_audit"  # Its risk is low, but it was drawn as a check on the model.

    # The unit is skipped.
    LOW_RISK = "low_risk"

    @property
    def action(self) -> Action:
        if self is Basis.LOW_RISK:
            return Action.SKIP
        if self in (Basis.FAILED_RESULT, Basis.ABNORMAL, Basis.HIGH_RISK):
            return Action.HOLD
        return Action.MEASURE


@dataclass(frozen=True)
class Predictions:
    """What the model says of one target. Each field has an entry for each unit of the batch."""

    # The champion's answer before recalibration. It is NaN where the unit's inputs are in doubt,
    # which keeps that unit's error out of later recalibrations and intervals.
    raw: np.ndarray
    predicted: np.ndarray  # A measurement, the chance of a fail, or the abnormality.
    low: np.ndarray  # `low`, `high` and `scale` are NaN unless the target is a measurement.
    high: np.ndarray
    scale: np.ndarray  # The usual size of the error for such a unit.
    risk: np.ndarray  # The chance of a fail or of being out of spec. NaN if neither can happen.
    doubts: Sequence[tuple[Doubt, ...]]
    reasons: Sequence[tuple[Reason, ...]]
    advice: Sequence[Advice | None]
    set_aside: np.ndarray  # Whether the unit came with a gross result, which nothing learnt from.

    @property
    def trusted(self) -> np.ndarray:
        return np.array([not doubts for doubts in self.doubts], bool)


@dataclass(frozen=True)
class Decisions:
    """Predictions for each target, and one decision for each unit, in the batch's order."""

    predictions: Mapping[str, Predictions]
    basis: Sequence[Basis]
    chance_measured: np.ndarray  # Under 1 only where the draw of audits decided.

    # The plan's state once it had decided the unit. The next batch's `Ledger` is read from these.
    priority: np.ndarray  # What the unit is ranked by for the budget. NaN if it is not trusted.
    skips: np.ndarray  # Units of its chamber that were skipped since the last audit.
    debt: np.ndarray  # Measurements made beyond the budget.

    @property
    def action(self) -> list[Action]:
        return [basis.action for basis in self.basis]

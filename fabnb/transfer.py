"""Whether a model from another domain helps, and how many measurements it saves."""

from fabnb.evaluation.transfer.arms import ArmComparison, arms, compare_arms, overlap
from fabnb.evaluation.transfer.label_curve import Draws, Saving, curve_arms, draw_results, saving
from fabnb.evaluation.transfer.periods import TEST_PERIODS, by_period, period_gains, tpr_at_fpr

__all__ = [
    "TEST_PERIODS",
    "ArmComparison",
    "Draws",
    "Saving",
    "arms",
    "by_period",
    "compare_arms",
    "curve_arms",
    "draw_results",
    "overlap",
    "period_gains",
    "saving",
    "tpr_at_fpr",
]

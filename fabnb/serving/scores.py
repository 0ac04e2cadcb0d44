"""The table of scores: a row for each target and unit, first as typed values and then in words."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from fabnb.policy.decisions import Action, Basis
from fabnb.serving.wording import describe_advice, describe_doubts, describe_reasons

ACTION_WORDS = {Action.SKIP: "skip", Action.MEASURE: "measure", Action.HOLD: "hold"}
BASIS_WORDS = {
    Basis.FAILED_RESULT: "failed result",
    Basis.ABNORMAL: "abnormal",
    Basis.HIGH_RISK: "high risk",
    Basis.NO_USABLE_MODEL: "no usable model",
    Basis.NOT_TRUSTED: "not trusted",
    Basis.SKIPPING_NOT_PROVEN: "skipping not proven",
    Basis.NO_SKIPPING_PLANNED: "no skipping planned",
    Basis.RISK: "risk",
    Basis.SKIP_LIMIT: "skip limit",
    Basis.RANDOM_AUDIT: "random audit",
    Basis.LOW_RISK: "low risk",
}


def in_words(scores: pd.DataFrame) -> pd.DataFrame:
    """A copy in which the action, basis, doubts, reasons and advice are text, as users see them."""
    describers: dict[str, Callable[[Any], str]] = {
        "action": ACTION_WORDS.__getitem__,
        "basis": BASIS_WORDS.__getitem__,
        "doubts": describe_doubts,
        "reasons": _unless_text(describe_reasons),
        "advice": _unless_text(describe_advice),
    }
    worded = {
        column: pd.array([describe(cell) for cell in scores[column].tolist()], dtype="str")
        for column, describe in describers.items()
        if column in scores
    }
    return scores.assign(**worded)


def _unless_text(describe: Callable[[Any], str]) -> Callable[[Any], str]:
    """A log may hold an explanation as finished text."""
    return lambda cell: cell if isinstance(cell, str) else describe(cell)

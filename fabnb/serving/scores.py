"""The table of scores: a row for each target and unit, with all units of one target together.

Inside fabnb its cells are typed values. `in_words` turns them into text for users.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fabnb.policy.decisions import Action, Basis, Decisions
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
    Basis.FIRST_OF_CHAMBER: "skip limit",
    Basis.RANDOM_AUDIT: "random audit",
    Basis.LOW_RISK: "low risk",
}


def as_table(decisions: Decisions, version: str, scored_at: str) -> pd.DataFrame:
    """The scores without the columns that come from the units: `unit`, `chamber` and `actual`."""
    targets = list(decisions.predictions.values())
    table = {
        "target": np.repeat(list(decisions.predictions), len(decisions.basis)),
        "raw": _numbers([target.raw for target in targets]),
        "scale": _numbers([target.scale for target in targets]),
        "predicted": _numbers([target.predicted for target in targets]),
        "low": _numbers([target.low for target in targets]),
        "high": _numbers([target.high for target in targets]),
        "risk": _numbers([target.risk for target in targets]),
        "doubts": _records([target.doubts for target in targets]),
        "reasons": _records([target.reasons for target in targets]),
        "advice": _records([target.advice for target in targets]),
        "action": _records([decisions.action] * len(targets)),
        "basis": _records([decisions.basis] * len(targets)),
        "chance_measured": np.tile(decisions.chance_measured, len(targets)),
        "priority": np.tile(decisions.priority, len(targets)),
        "model": version,
        "scored_at": scored_at,
        "trusted": np.concatenate([target.trusted for target in targets]),
    }
    return pd.DataFrame(table)


def _numbers(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts, dtype=float)


def _records(parts: list[Sequence]) -> pd.Series:
    """Left to itself, pandas would turn the members of an enumeration into plain text."""
    return pd.Series(list(chain.from_iterable(parts)), dtype=object)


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

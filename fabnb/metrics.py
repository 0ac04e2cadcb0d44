"""Scores of rows of the predictions table, with a paired bootstrap over lots."""

from fabnb.evaluation.metrics import (
    clearly,
    gain,
    interval,
    lot_weights,
    main_score,
    scoreboard,
    scores,
    with_intervals,
)
from fabnb.policy.uncertainty import failed

__all__ = [
    "clearly",
    "failed",
    "gain",
    "interval",
    "lot_weights",
    "main_score",
    "scoreboard",
    "scores",
    "with_intervals",
]

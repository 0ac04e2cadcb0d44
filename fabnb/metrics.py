"""Scores of rows of the predictions table, with a paired bootstrap over lots."""

from fabnb.evaluation.metrics import (
    clearly,
    gain,
    interval,
    lot_weights,
    scoreboard,
    with_intervals,
)
from fabnb.study.scores import failed, main_score, scores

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

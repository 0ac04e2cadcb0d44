"""Scores and other statistics of predictions, with a paired bootstrap over lots."""

from fabnb.evaluation.false_alarms import false_alarms
from fabnb.evaluation.metrics import (
    clearly,
    gain,
    interval,
    lot_weights,
    scoreboard,
    validation_board,
    with_intervals,
)
from fabnb.evaluation.sensitivity import distances, sensitivity
from fabnb.evaluation.summary import write_summary
from fabnb.study.scores import failed, main_score, scores

__all__ = [
    "clearly",
    "distances",
    "failed",
    "false_alarms",
    "gain",
    "interval",
    "lot_weights",
    "main_score",
    "scoreboard",
    "scores",
    "sensitivity",
    "validation_board",
    "with_intervals",
    "write_summary",
]

"""Machinery for the fabnb notebooks, and the way to a saved model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fabnb.evaluation.scorer import Scorer

__version__ = "0.1.0"


def load(name: str | Path) -> Scorer:
    """Open the saved model of a study, or the one at a path."""
    from fabnb.evaluation.scorer import Scorer  # Deferred so that `fabnb --help` stays instant.

    return Scorer.load(name)

"""Wafer quality from tool logs: saved models, and the two networks as estimators."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fabnb.decisions.scorer import Scorer
    from fabnb.models.estimators import (
        ConFormerClassifier,
        ConFormerRegressor,
        FeatureSelector,
        HNSparseTransformerClassifier,
        HNSparseTransformerRegressor,
    )

__version__ = "0.1.0"
__all__ = [
    "ConFormerClassifier",
    "ConFormerRegressor",
    "FeatureSelector",
    "HNSparseTransformerClassifier",
    "HNSparseTransformerRegressor",
    "load",
]


def __getattr__(name: str) -> Any:
    """The estimators load on first use, since scikit-learn takes a second to import."""
    if name not in __all__:
        raise AttributeError(f"module 'fabnb' has no attribute {name!r}")
    from fabnb.models import estimators

    return getattr(estimators, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load(name: str | Path) -> Scorer:
    """Open the saved model of a study, or the one at a path."""
    from fabnb.decisions.scorer import Scorer  # Deferred so that `fabnb --help` stays instant.

    return Scorer.load(name)

"""Wafer quality from tool logs. `docs/api.md` describes every public name."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fabnb._project.pipeline.stage import open_stage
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
    "open_stage",
]


def __getattr__(name: str) -> Any:
    """The estimators load on first use, since scikit-learn takes a second to import."""
    if name not in __all__:
        raise AttributeError(f"module 'fabnb' has no attribute {name!r}")
    home = "_project.pipeline.stage" if name == "open_stage" else "models.estimators"
    return getattr(import_module(f"fabnb.{home}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load(name: str | Path) -> Scorer:
    """Open the saved model of a study, or the one at a path."""
    from fabnb.decisions.scorer import Scorer  # Deferred so that `fabnb --help` stays instant.

    return Scorer.load(name)

"""The two networks and the feature selection, as scikit-learn estimators.

Each turns its input into a study and runs the model that the pipeline runs.
"""

from fabnb.models.estimators.conformer import ConFormerClassifier, ConFormerRegressor
from fabnb.models.estimators.hn_transformer import (
    HNSparseTransformerClassifier,
    HNSparseTransformerRegressor,
)
from fabnb.models.estimators.selector import FeatureSelector

__all__ = [
    "ConFormerClassifier",
    "ConFormerRegressor",
    "FeatureSelector",
    "HNSparseTransformerClassifier",
    "HNSparseTransformerRegressor",
]

"""The networks as models: a study in, predictions out. Keras is imported only to train them."""

from fabnb.models.network.base import NetworkModel, train_together
from fabnb.models.network.conformer import ConFormerModel
from fabnb.models.network.hn_transformer import HNSparseTransformerModel

__all__ = ["ConFormerModel", "HNSparseTransformerModel", "NetworkModel", "train_together"]

"""Builds a network from its spec. Import this before `keras.saving.load_model`."""

from fabnb.networks.conformer import ConFormer
from fabnb.networks.layers import FROZEN_FLAG
from fabnb.networks.network import Network
from fabnb.networks.rivals import Autoencoder, DeepAndCross, DeepNetwork, StackedAutoencoder, XLNet
from fabnb.networks.spec import Spec, Weights
from fabnb.networks.transformer import HNSparseTransformer, Transformer

NETWORKS: dict[str, type[Network]] = {
    "conformer": ConFormer,
    "hn_transformer": HNSparseTransformer,
    "sparse_transformer": Transformer,
    "transformer": Transformer,
    "dcn": DeepAndCross,
    "dnn": DeepNetwork,
    "autoencoder": Autoencoder,
    "stacked_autoencoder": StackedAutoencoder,
    "xlnet": XLNet,
}


def build(spec: Spec, weights: Weights | None = None) -> Network:
    """A complete Keras model, called on `(values, mask)`, with trained `weights` if given."""
    network = NETWORKS[spec.architecture](spec)
    if weights is not None:
        for variable in network.weights:
            if not variable.name.endswith(FROZEN_FLAG):
                variable.assign(weights[variable.name])
    return network

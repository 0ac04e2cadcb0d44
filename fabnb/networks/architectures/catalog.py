"""Builds a network from its spec. Importing this lets `keras.saving.load_model` open one."""

import keras

from fabnb.networks.architectures import rivals
from fabnb.networks.architectures.conformer import ConFormer
from fabnb.networks.architectures.hn_transformer import HNSparseTransformer
from fabnb.networks.architectures.network import Network
from fabnb.networks.architectures.transformer import Transformer
from fabnb.networks.layers.weights import Role
from fabnb.networks.spec import Architecture, Spec, Weights

NETWORKS: dict[Architecture, type[Network]] = {
    Architecture.CONFORMER: ConFormer,
    Architecture.HN_TRANSFORMER: HNSparseTransformer,
    Architecture.SPARSE_TRANSFORMER: Transformer,
    Architecture.TRANSFORMER: Transformer,
    Architecture.DCN: rivals.DeepAndCross,
    Architecture.DNN: rivals.DeepNetwork,
    Architecture.AUTOENCODER: rivals.Autoencoder,
    Architecture.STACKED_AUTOENCODER: rivals.StackedAutoencoder,
    Architecture.XLNET: rivals.XLNet,
}
for network_class in NETWORKS.values():
    keras.saving.register_keras_serializable("fabnb")(network_class)


def build(spec: Spec, weights: Weights | None = None) -> Network:
    """A complete Keras model, with trained `weights` if they are given."""
    network = NETWORKS[spec.architecture](spec)
    if weights is not None:
        for weight in network.weights:
            if weight.role is not Role.FROZEN_FLAG:
                weight.assign(weights[weight.name])
    return network

"""Builds a network from its spec. Import this before `keras.saving.load_model`."""

import keras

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
for kind in NETWORKS.values():
    keras.saving.register_keras_serializable("fabnb")(kind)


def build(spec: Spec, weights: Weights | None = None) -> Network:
    """A complete Keras model, called on `(values, mask)`, with trained `weights` if given."""
    if spec.architecture not in NETWORKS:
        raise ValueError(f"`architecture` must be in {tuple(NETWORKS)}, got {spec.architecture!r}")
    network = NETWORKS[spec.architecture](spec)
    if weights is not None:
        for variable in network.weights:
            if not variable.name.endswith(FROZEN_FLAG):
                variable.assign(weights[variable.name])
    return network

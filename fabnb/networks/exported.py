"""A network's forward pass as an ONNX graph, which predicts without Keras or a backend."""

from dataclasses import dataclass, field

import numpy as np

from fabnb.graphs import session_for
from fabnb.networks.spec import Spec, Weights, check_inputs

CHUNK_ROWS = 256  # Few enough for the activations to stay in the processor's cache.


@dataclass(frozen=True)
class Graph:
    """A part of the saved model. It takes the weights as inputs, so one serves every seed."""

    spec: Spec  # The network that it computes.
    onnx: str = field(repr=False)
    # The graph's names for the parameter vector, the statistics vector, the values and the mask.
    inputs: tuple[str, ...]
    # The weights that make up each of the two vectors, in order.
    parameters: tuple[str, ...]
    statistics: tuple[str, ...]

    def outputs_and_hidden(
        self, weights: Weights, values: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        """The outputs for one or more rows, and then the last hidden layer as further columns."""
        check_inputs(self.spec, values, mask)
        session = session_for(self.onnx)
        parameters = _vector(weights, self.parameters)
        statistics = _vector(weights, self.statistics)
        outputs = []
        for start in range(0, len(values), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            chunk_values = np.asarray(values[rows], "float32")
            chunk_mask = np.asarray(mask[rows], "float32")
            arrays = (parameters, statistics, chunk_values, chunk_mask)
            outputs += session.run(None, dict(zip(self.inputs, arrays, strict=True)))
        return np.concatenate(outputs)


def _vector(weights: Weights, names: tuple[str, ...]) -> np.ndarray:
    if not names:
        return np.zeros(0, "float32")
    # Trained weights lack only the frozen flags, which are zero outside training.
    parts = [weights.get(name, 0) for name in names]
    return np.concatenate(parts, axis=None, dtype="float32")


def outputs_and_hidden(
    spec: Spec, weights: Weights, values: np.ndarray, mask: np.ndarray, graph: Graph | None
) -> np.ndarray:
    """Runs the graph if it is this network's, and otherwise Keras."""
    if graph is not None and graph.spec == spec and len(values):
        return graph.outputs_and_hidden(weights, values, mask)
    from fabnb.networks import inference  # It imports Keras.

    return inference.outputs_and_hidden(spec, weights, values, mask)

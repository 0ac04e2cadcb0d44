"""Converts the forward pass that TensorFlow traced to an ONNX graph, and checks it."""

import logging
from functools import cache

import numpy as np

from fabnb.graphs import graph_to_text
from fabnb.networks import backend, inference
from fabnb.networks.engine.program import Program, program_for
from fabnb.networks.exported import Graph
from fabnb.networks.spec import Spec

OPSET = 18
CHECKED_ROWS = 8


@cache
def export(spec: Spec) -> Graph | None:
    """There is no graph under JAX, or if ONNX does not give what Keras does."""
    if backend.IS_JAX:
        return None
    program = program_for(spec)
    try:
        graph = _convert(program)
        _check(graph, program)
    except Exception as error:  # The converter and the runtime raise errors of many kinds.
        logging.warning("Scoring with this %s will need Keras: %s", spec.architecture, error)
        return None
    return graph


def _convert(program: Program) -> Graph:
    from tf2onnx.tfonnx import process_tf_graph

    traced = program.compiled_forward.traced().graph
    inputs = [tensor.name for tensor in traced.inputs]
    outputs = [tensor.name for tensor in traced.outputs]
    # The converter's usual entry point also optimises, which takes three times as long.
    converted = process_tf_graph(traced, opset=OPSET, input_names=inputs, output_names=outputs)
    return Graph(
        spec=program.spec,
        onnx=graph_to_text(converted.make_model("")),
        inputs=tuple(inputs),
        parameters=tuple(program.parameters.places),
        statistics=tuple(program.statistics.places),
    )


def _check(graph: Graph, program: Program) -> None:
    """Raises an error unless the graph agrees with Keras on random rows with some gaps."""
    spec = program.spec
    rng = np.random.default_rng(0)
    weights = program.initial_weights(0)
    values = rng.random((CHECKED_ROWS, spec.tokens, spec.features), "float32")
    mask = (rng.random((CHECKED_ROWS, spec.tokens)) < 0.8).astype("float32")
    expected = inference.outputs_and_hidden(spec, weights, values, mask)
    found = graph.outputs_and_hidden(weights, values, mask)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)

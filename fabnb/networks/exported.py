"""A network's forward pass as an ONNX graph, which predicts without Keras or a backend.

The graph is converted from the one that TensorFlow traced. It takes the weights as inputs, so
one serves every fold and seed.
"""

import base64
import json
import logging
import os
import zlib
from functools import cache, lru_cache
from typing import Any

import numpy as np

from fabnb.networks.spec import Spec, Weights

CHUNK_ROWS = 256  # Few enough for the activations to stay in the processor's cache.


@cache
def export(spec: Spec) -> str:
    """The graph as text. It is empty on JAX, or if ONNX does not give what Keras does."""
    from fabnb.networks import backend, inference

    if backend.IS_JAX:
        return ""
    from tf2onnx.tfonnx import process_tf_graph

    program = inference.program_for(spec)
    traced = program.outputs.graph().graph
    inputs, outputs = ([each.name for each in end] for end in (traced.inputs, traced.outputs))
    packs = [list(program.parameters.shapes), list(program.statistics.shapes)]
    rng, weights = np.random.default_rng(0), program.initial_weights(0)
    values = rng.random((8, spec.tokens, spec.features), "float32")
    mask = (rng.random((8, spec.tokens)) < 0.8).astype("float32")
    expected = inference.with_hidden(spec, weights, values, mask)
    try:
        # The converter's usual entry point also optimises, which takes three times as long.
        converted = process_tf_graph(traced, opset=18, input_names=inputs, output_names=outputs)
        model = converted.make_model("")
        model.doc_string = json.dumps({"spec": repr(spec), "inputs": inputs, "packs": packs})
        graph = base64.b64encode(zlib.compress(model.SerializeToString())).decode()
        np.testing.assert_allclose(
            forward(spec, weights, values, mask, graph), expected, 1e-3, 1e-4
        )
    except Exception as error:
        logging.warning("Scoring with this %s will need Keras: %s", spec.architecture, error)
        return ""
    return graph


def is_for(spec: Spec, graph: str) -> bool:
    return bool(graph) and _session(graph)[1]["spec"] == repr(spec)


def forward(
    spec: Spec, weights: Weights, values: np.ndarray, mask: np.ndarray, graph: str
) -> np.ndarray:
    """The outputs, then the last hidden layer. Keras runs unless `graph` is this `spec`'s."""
    spec.check(values, mask)
    if not (len(values) and is_for(spec, graph)):
        from fabnb.networks import inference

        return inference.with_hidden(spec, weights, values, mask)
    session, about = _session(graph)
    # What the weights lack are the flags that only training sets.
    packed = [
        np.concatenate([[], *(weights.get(name, 0) for name in names)], None, dtype="float32")
        for names in about["packs"]
    ]
    outputs = []
    for start in range(0, len(values), CHUNK_ROWS):
        chunk = [np.asarray(rows[start : start + CHUNK_ROWS], "float32") for rows in (values, mask)]
        outputs += session.run(None, dict(zip(about["inputs"], packed + chunk, strict=True)))
    return np.concatenate(outputs)


@lru_cache(16)
def _session(graph: str) -> tuple[Any, dict[str, Any]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or the runtime reports its use to its maker.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    content = zlib.decompress(base64.b64decode(graph))
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return session, json.loads(session.get_modelmeta().description)

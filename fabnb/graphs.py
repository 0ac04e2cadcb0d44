"""ONNX graphs, through which a saved model predicts without the library that trained it."""

import base64
import os
import zlib
from functools import lru_cache
from typing import Any


def graph_to_text(model: Any) -> str:
    """An `onnx.ModelProto` as it is saved."""
    return base64.b64encode(zlib.compress(model.SerializeToString())).decode()


@lru_cache(16)
def session_for(graph: str) -> Any:
    """An `onnxruntime.InferenceSession` that runs a saved graph on one core."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Or the runtime reports its use to its maker.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # Errors only.
    content = zlib.decompress(base64.b64decode(graph))
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

"""A fitted estimator as an ONNX graph, made by skl2onnx. Only training imports this module."""

import warnings
from typing import Any
from unittest import mock

import numpy as np
import sklearn.linear_model
from lightgbm import LGBMClassifier, LGBMRegressor
from onnx import ValueInfoProto

from fabnb.graphs import graph_to_text

# skl2onnx 1.20 imports two estimators that scikit-learn 1.10 has dropped, only to list them among
# those that it converts. Placeholders stand in for them during that import.
DROPPED = ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor")
PLACEHOLDERS: dict[str, Any] = {name: type(name, (), {}) for name in DROPPED}
with mock.patch.multiple(sklearn.linear_model, create=True, **PLACEHOLDERS):
    import skl2onnx
    from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
    from skl2onnx.common import shape_calculator

OPSETS = {"": 18, "ai.onnx.ml": 3}

skl2onnx.update_registered_converter(
    LGBMClassifier,
    "LightGbmLGBMClassifier",
    shape_calculator.calculate_linear_classifier_output_shapes,
    convert_lightgbm,
    options={"nocl": [True, False], "zipmap": [True, False]},
)
skl2onnx.update_registered_converter(
    LGBMRegressor,
    "LightGbmLGBMRegressor",
    shape_calculator.calculate_linear_regressor_output_shapes,
    convert_lightgbm,
    options={"split": None},
)


def to_graph(estimator: Any, example: np.ndarray) -> str:
    """The graph for inputs of `example`'s width and precision. Raises if there is no converter."""
    # The converter reads attributes that scikit-learn has deprecated, which no user can mend.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        model = skl2onnx.to_onnx(estimator, example[:1], "estimator", target_opset=OPSETS)
    for node in [node for node in model.graph.node if node.op_type == "ZipMap"]:
        # It would turn a classifier's scores into a dictionary for each row.
        model.graph.node.remove(node)
        model.graph.output[-1].CopyFrom(ValueInfoProto(name=node.input[0]))
    return graph_to_text(model)

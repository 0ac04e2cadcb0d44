"""Format 2's networks.

Their shape was a loose dictionary, their ONNX graph described itself in a sentence of its own, and
a ConFormer listed its inputs by their English labels.
"""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import Any

type Json = dict[str, Any]

KINDS = ("feature_network", "step_network")
# What a shape that left them out meant.
SHAPE_DEFAULTS = {"top_k": 4, "normalization": "hybrid", "ordered": False, "adapter": False}
DESCRIPTION_START = b'{"spec": "Spec('


def migrate(model: Json) -> None:
    for network in list(_networks(model)):
        if network["built"]:
            binary = [outcome["binary"] for outcome in network["outcomes"]]
            network["built"] = SHAPE_DEFAULTS | network["built"] | {"binary": binary}
        else:
            network["built"] = None  # A recipe that was never fitted.
        graph = network.get("graph")
        network["graph"] = _graph(graph, network["built"]) if graph else None
        if "inputs" in network:
            network["features"] = _features(network.pop("inputs"), network["encoding"])


def _networks(part: Any) -> Iterator[Json]:
    """Every network in a model, whose members may hold other models."""
    if not isinstance(part, dict):
        return
    if part.get("kind") in KINDS and "built" in part:
        yield part
    else:
        for value in part.values():
            yield from _networks(value)


def _graph(text: str, spec: Json) -> Json:
    """The description is JSON inside the ONNX file, which scoring has no library to parse."""
    content = zlib.decompress(base64.b64decode(text))
    from_description = content[content.index(DESCRIPTION_START) :].decode("latin-1")
    description, _ = json.JSONDecoder().raw_decode(from_description)
    parameters, statistics = description["packs"]
    return {
        "spec": spec,
        "onnx": text,
        "inputs": description["inputs"],
        "parameters": parameters,
        "statistics": statistics,
    }


def _features(inputs: list[str], encoding: Json) -> list[str]:
    """`inputs` held the features, then the encoding's other columns, then empty names."""
    others = len(encoding["categories"]) + len(encoding["derived"])
    if not others:
        return inputs
    end = max(position for position, name in enumerate(inputs, 1) if name)
    return inputs[: end - others]

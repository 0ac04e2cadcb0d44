"""Format 2 kept a user's estimators as skops files, most often of scikit-learn 1.9.

A skops file is a zip of arrays with `schema.json`, a tree of nodes that describes each object.
Version 1.10 gave decision trees categorical splits and cannot read earlier ones, so they gain the
new fields here, with the values that mean "no categories".
"""

import base64
import io
import json
from collections.abc import Iterator
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from fabnb.study.stored import array_to_text

type Json = dict[str, Any]
type Files = dict[str, bytes]

SCHEMA = "schema.json"
TREE_ESTIMATORS_MODULE = "sklearn.tree._classes"
NEW_ATTRIBUTES = (
    "categorical_features",
    "is_categorical_",
    "_categorical_encoder",
    "_categorical_counts",
    "_preprocessor",
)
TREE_NODE = np.dtype(
    [
        ("left_child", "<i8"),
        ("right_child", "<i8"),
        ("feature", "<i8"),
        ("threshold", "<f8"),
        ("left_cat_bitset", "<u4", (8,)),
        ("impurity", "<f8"),
        ("n_node_samples", "<i8"),
        ("weighted_n_node_samples", "<f8"),
        ("missing_go_to_left", "u1"),
        ("split_kind", "i1"),
    ],
    align=True,
)
NONE = {"__class__": "str", "__module__": "builtins", "__loader__": "JsonNode", "content": "null"}


def migrate(model: Json) -> None:
    members = model["champion"]["members"].values() if "champion" in model else [model]
    for member in members:
        if member.get("kind") == "scikit_learn":
            _migrate_member(member)


def _migrate_member(member: Json) -> None:
    schema, files = _opened(member.pop("estimator"))
    member["recipe"] = _archive(schema, files)

    # One file held a list with an estimator, or None, for each target.
    schema, files = _opened(member.pop("fitted"))
    header = {name: schema[name] for name in ("protocol", "_skops_version")}
    columns = len(member["encoding"]["names"])
    member["predictors"] = []
    for node, outcome in zip(schema["content"], member["outcomes"], strict=True):
        if node["__loader__"] == "JsonNode":
            member["predictors"].append(None)
            continue
        archived = {
            "kind": "archived",
            "archive": _archive(node | header, files),
            "binary": outcome["binary"],
            "check_inputs": array_to_text(np.zeros((1, columns))),
            "check_answers": array_to_text(np.full(1, np.nan)),
        }
        member["predictors"].append(archived)


def _opened(text: str) -> tuple[Json, Files]:
    """A skops file's schema and arrays, with its trees brought up to date."""
    try:
        with ZipFile(io.BytesIO(base64.b64decode(text))) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
    except BadZipFile as error:
        raise ValueError(error) from None
    schema = json.loads(files.pop(SCHEMA))
    for node in list(_nodes(schema)):
        if node.get("__loader__") == "TreeNode":
            _upgrade_tree(node, files)
        elif node.get("__module__") == TREE_ESTIMATORS_MODULE and "content" in node:
            _add_attributes(node["content"])
    return schema, files


def _nodes(part: Any) -> Iterator[Json]:
    if isinstance(part, dict):
        yield part
        part = list(part.values())
    if isinstance(part, list):
        for inner in part:
            yield from _nodes(inner)


def _upgrade_tree(tree: Json, files: Files) -> None:
    arguments = tree["__reduce__"]["args"]["content"]
    if len(arguments) > 3:  # Written by 1.10.
        return
    features, classes, _ = arguments
    category_counts = f"categories-{tree['__id__']}.npy"
    files[category_counts] = _npy(np.full(int(features["content"]), -1))
    arguments.append(classes | {"file": category_counts, "__id__": None})

    nodes_file = tree["content"]["content"]["nodes"]["file"]
    old_nodes = np.load(io.BytesIO(files[nodes_file]))
    nodes = np.zeros(len(old_nodes), TREE_NODE)
    for field in old_nodes.dtype.names:
        nodes[field] = old_nodes[field]
    nodes["split_kind"] = np.where(nodes["left_child"] < 0, -1, 0)  # A leaf, or a threshold.
    files[nodes_file] = _npy(nodes)


def _add_attributes(attributes: Json) -> None:
    key_types = attributes["key_types"]["content"]
    for name in NEW_ATTRIBUTES:
        if name not in attributes["content"]:
            attributes["content"][name] = NONE
            key_types.append(key_types[0])


def _npy(array: np.ndarray) -> bytes:
    return base64.b64decode(array_to_text(array))


def _archive(schema: Json, files: Files) -> Json:
    nodes = list(_nodes(schema))
    content = io.BytesIO()
    with ZipFile(content, "w", ZIP_DEFLATED) as archive:
        archive.writestr(SCHEMA, json.dumps(schema))
        for name in {node["file"] for node in nodes if isinstance(node.get("file"), str)}:
            archive.writestr(name, files[name])
    versions = (node["_sklearn_version"]["content"] for node in nodes if "_sklearn_version" in node)
    return {
        "content": base64.b64encode(content.getvalue()).decode(),
        "scikit_learn": json.loads(next(versions, '"1.9.1"')),  # The release's pin, if none says.
    }

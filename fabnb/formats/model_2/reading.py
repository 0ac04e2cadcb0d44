"""Format 2's schemas, which say how a model's files are written."""

from collections.abc import Iterator
from typing import Any

type Json = dict[str, Any]


def migrate(model: Json) -> None:
    for schema in list(_schemas(model)):
        schema["options"] = schema.pop("given")
        schema["options_win"] = schema.pop("firm")
        # Workbooks gave percentages as fractions, so a model may have learnt those.
        schema["cells_as_shown"] = "%" in schema.get("numbers", {}).values()
        if schema["clock"] == "elapsed times":
            schema["clock"] = "elapsed"
    intake = model.get("intake")
    if intake and not intake["layout"].get("schemas"):
        intake["layout"]["schemas"] = _schemas_of_format_1(intake["data"], intake["layout"])


def _schemas(node: Any) -> Iterator[Json]:
    """The schemas of every layout, wherever in the model it is kept."""
    if isinstance(node, list):
        for child in node:
            yield from _schemas(child)
    elif isinstance(node, dict) and node.keys() >= {"steps", "features", "schemas"}:
        yield from node["schemas"].values()
    elif isinstance(node, dict):
        yield from _schemas(list(node.values()))


def _schemas_of_format_1(data: Json, layout: Json) -> Json:
    """Format 1 kept no schema, and its models learnt categories such as `None` as blank."""
    dated = layout.get("dated", False)
    table = {"options": data["format"], "clock": "dates" if dated else "seconds"}
    schemas = {"table": table}
    if data["traces"]:
        options = data["traces"].get("format") or data["format"]
        schemas["traces"] = {"options": options, "clock": None if dated else "seconds"}
    as_learnt = {"none_is_a_category": False, "cells_as_shown": False}
    return {kind: schema | as_learnt for kind, schema in schemas.items()}

"""Rewrites `parameters.md`, from the schema that validates `params.yaml`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from fabnb._project.site import markup
from fabnb.config.settings import PAPER, Params, Settings

STUDY = "studies.<name>."
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
HEADER = ["Key", "Default", "Meaning"]
INTRODUCTION = (
    "Every key of `params.yaml`, generated from the schema that validates it. Each section "
    "after the first goes under `studies.<name>`, where `<name>` is a name that you choose. "
    "A value marked *paper* is the default under `profile: paper`."
)


def parameter_reference() -> str:
    """The page, with a table for the top level and one for each section of a study."""
    fields = dict(schema_keys())
    top_level = [_row(key, field) for key, field in fields.items() if not key.startswith(STUDY)]
    blocks = ["# Parameter reference", INTRODUCTION]
    blocks += ["## Top level", markup.table(HEADER, top_level)]
    for section, about in Settings.model_fields.items():
        prefix = f"{STUDY}{section}."
        rows = [
            _row(key.removeprefix(prefix), field, section)
            for key, field in fields.items()
            if key.startswith(prefix)
        ]
        blocks += [f"## `{section}`", about.description, markup.table(HEADER, rows)]
    return markup.page(*blocks)


def schema_keys(
    section: type[BaseModel] = Params, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key with its pydantic field; `<name>` stands for a name the user picks."""
    for name, field in section.model_fields.items():
        key = prefix + name
        yield key, field
        inner_prefix = f"{key}.<name>." if get_origin(field.annotation) is dict else f"{key}."
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from schema_keys(kind, inner_prefix)


def _row(key: str, field: FieldInfo, section: str = "") -> list[str]:
    default = _default(field)
    if key in PAPER.get(section, {}):
        default += f"; paper: `{json.dumps(PAPER[section][key])}`"
    return [f"`{key}`", default, _meaning(field)]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, "", [], {}) or isinstance(field.default, BaseModel):
        return "unset"
    return f"`{json.dumps(field.default)}`"


def _meaning(field: FieldInfo) -> str:
    sentences = [str(field.description)]
    choices = [f"`{choice}`" for choice in _choices(field.annotation)]
    if choices:
        sentences.append(f"Choose from {', '.join(choices)}.")
    limits = [
        f"{sign} {getattr(rule, bound)}"
        for rule in field.metadata
        for bound, sign in BOUNDS.items()
        if hasattr(rule, bound)
    ]
    if limits:
        sentences.append(f"Must be {' and '.join(limits)}.")
    return " ".join(sentences)


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for part in get_args(kind) for choice in _choices(part)]


if __name__ == "__main__":
    page = Path(__file__).with_name("parameters.md")
    page.write_text(parameter_reference(), encoding="utf-8", newline="\n")

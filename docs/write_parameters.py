"""Rewrites `parameters.md`, from the schema that validates `params.yaml`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from fabnb._project.site import markup
from fabnb.config.settings import PAPER, Params

STUDY = "studies.<name>."
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def parameter_reference() -> str:
    sections: dict[str, tuple[str, list[list[str]]]] = {"Top level": ("", [])}
    for key, field in schema_keys():
        section, _, name = key.removeprefix(STUDY).partition(".")
        if not key.startswith(STUDY):
            sections["Top level"][1].append(_row(key, field))
        elif not name:
            sections[f"`{section}`"] = (field.description, [])
        else:
            row = _row(name, field)
            if name in PAPER.get(section, {}):
                row[1] += f"; paper: `{json.dumps(PAPER[section][name])}`"
            sections[f"`{section}`"][1].append(row)
    blocks = [
        "# Parameter reference",
        "Every key of `params.yaml`, generated from the schema that validates it. Each section "
        "after the first goes under `studies.<name>`, where `<name>` is a name that you choose. "
        "A value marked *paper* is the default under `profile: paper`.",
    ]
    for title, (description, rows) in sections.items():
        blocks += [f"## {title}", description, markup.table(["Key", "Default", "Meaning"], rows)]
    return markup.page(*blocks)


def schema_keys(section: type[BaseModel] = Params, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key with its pydantic field; `<name>` stands for a name the user picks."""
    for name, field in section.model_fields.items():
        yield prefix + name, field
        named = ".<name>" if getattr(field.annotation, "__origin__", None) is dict else ""
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from schema_keys(kind, f"{prefix}{name}{named}.")


def _row(key: str, field: FieldInfo) -> list[str]:
    if field.is_required():
        default = "required"
    elif field.default in (None, "", [], {}) or isinstance(field.default, BaseModel):
        default = "unset"
    else:
        default = f"`{json.dumps(field.default)}`"
    meaning = [str(field.description)]
    if choices := _choices(field.annotation):
        meaning.append(f"Choose from {', '.join(f'`{choice}`' for choice in choices)}.")
    if limits := [
        f"{sign} {getattr(rule, bound)}"
        for rule in field.metadata
        for bound, sign in BOUNDS.items()
        if hasattr(rule, bound)
    ]:
        meaning.append(f"Must be {' and '.join(limits)}.")
    return [f"`{key}`", default, " ".join(meaning)]


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for part in get_args(kind) for choice in _choices(part)]


if __name__ == "__main__":
    page = Path(__file__).with_name("parameters.md")
    page.write_text(parameter_reference(), encoding="utf-8", newline="\n")

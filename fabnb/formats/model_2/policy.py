"""Format 2 kept the remembered results as two blocks of columns, which were known by position."""

from typing import Any

from fabnb.study.stored import array_from_text, array_to_text

BLOCKS = {"text": ["unit", "lot", "domain", "chamber"], "times": ["time", "arrival"]}


def migrate(model: dict[str, Any]) -> None:
    if "champion" not in model:  # A member that was saved alone.
        return
    recent = model["recent"]
    for block, names in BLOCKS.items():
        columns = array_from_text(recent.pop(block)).T
        for name, column in zip(names, columns, strict=True):
            recent[name] = array_to_text(column)
    recent["actual"] = recent.pop("targets")

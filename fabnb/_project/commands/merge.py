"""Three-way merges of a project's files: text by line, and notebooks by cell and then by line."""

import json
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any


class Conflict(Exception):
    """Both sides changed the same place."""


def merge(name: str, old: str, own: str, new: str) -> str:
    """`new`, with the edits that turned `old` into `own`."""
    if not name.endswith(".ipynb"):
        return _merge_lines(old, own, new)
    try:
        return _merge_cells(*map(json.loads, (old, own, new)))
    except (ValueError, KeyError):  # Not a notebook, or its cells have lost their ids.
        raise Conflict from None


def readable(name: str, text: str) -> str:
    """What a person wrote: of a notebook, the cells without their outputs."""
    if name.endswith(".ipynb"):
        with suppress(ValueError, KeyError):
            return "".join(map(_cell_text, json.loads(text)["cells"]))
    return text


def _cell_text(cell: dict[str, Any]) -> str:
    header = " ".join(["# %%", cell["cell_type"], *cell["metadata"].get("tags", [])])
    return f"{header}\n{''.join(cell['source'])}\n"


def _merge_cells(*notebooks: dict[str, Any]) -> str:
    old, own, new = ({cell["id"]: cell for cell in notebook["cells"]} for notebook in notebooks)
    for key, cell in old.items():
        if key in own and _cell_text(own[key]) == _cell_text(cell):
            continue
        if key not in own:
            if _cell_text(new.pop(key, cell)) != _cell_text(cell):
                raise Conflict
        elif key in new:
            new[key] = own[key] | {"source": _merge_sources(cell, own[key], new[key])}
        else:
            raise Conflict
    if [key for key in own if key in old] != [key for key in old if key in own]:
        raise Conflict  # The user reordered the cells.

    # A cell of the user's goes before the next one that is still there, or else at the end.
    order = list(new)
    place = len(order)
    for key in reversed(own):
        if key in new:
            place = order.index(key)
        elif key not in old:
            order.insert(place, key)
    merged = notebooks[2] | {"cells": [(own | new)[key] for key in order]}
    return json.dumps(merged, indent=1, ensure_ascii=False) + "\n"


def _merge_sources(*cells: dict[str, Any]) -> list[str]:
    merged = _merge_lines(*("".join(cell["source"]) + "\n" for cell in cells))
    return merged.removesuffix("\n").splitlines(keepends=True)


def _merge_lines(old: str, own: str, new: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        sides = {"own": own, "old": old, "new": new}
        for name, text in sides.items():
            Path(folder, name).write_bytes(text.encode(errors="surrogateescape"))
        command = ["git", "merge-file", "--stdout", *sides]
        done = subprocess.run(command, cwd=folder, capture_output=True)
    if done.returncode:
        raise Conflict
    return done.stdout.decode(errors="surrogateescape")

"""The saved-model file: versioned JSON, replaced atomically."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from fabnb import __version__
from fabnb.errors import InputError
from fabnb.study.stored import Stored

FORMAT = 2
Saved = TypeVar("Saved", bound=Stored)


def write_model(model: Stored, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".partial")
    header = json.dumps({"format": FORMAT, "fabnb": __version__})[:-1]
    with unfinished.open("w", encoding="utf-8", newline="\n") as stream:
        stream.write(f'{header}, "model": {model.model_dump_json()}}}')
        stream.flush()
        os.fsync(stream.fileno())
    unfinished.replace(path)


def read_model(
    kind: type[Saved], path: Path, migrations: Mapping[int, Callable[[Any], Any]] | None = None
) -> Saved:
    """`migrations` each bring a model from their format to the next."""
    try:
        saved = json.loads(content := path.read_bytes())
        if saved["format"] > FORMAT:
            raise InputError(f"{path} was saved by fabnb {saved['fabnb']}. Upgrade to open it.")
        model = saved["model"]
        for number, migrate in (migrations or {}).items():
            model = migrate(model) if saved["format"] <= number else model
        if "version" in kind.model_fields:
            model["version"] = hashlib.sha256(content).hexdigest()[:12]
        return kind.model_validate(model)
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is cut off, or is another kind of file. Copy the saved model again."
        ) from None

"""The saved-model file: versioned JSON, replaced atomically."""

import json
import os
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from fabnb import __version__
from fabnb.errors import InputError
from fabnb.features.stored import Stored

FORMAT = 1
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


def read_model(kind: type[Saved], path: Path) -> Saved:
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] > FORMAT:
            raise InputError(f"{path} was saved by fabnb {saved['fabnb']}. Upgrade to open it.")
        return kind.model_validate(saved["model"])
    except (ValueError, KeyError, TypeError, ValidationError):
        raise InputError(
            f"{path} is cut off, or is another kind of file. Copy the saved model again."
        ) from None

"""The saved-model file: versioned JSON, replaced atomically."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from fabnb import __version__
from fabnb.errors import InputError

FORMAT = 2
MODEL_FILE = "model.json"
Saved = TypeVar("Saved", bound=BaseModel)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then takes `path`'s place in one step. A failure spares the earlier
    file, and two writers cannot mix."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            yield (unfinished := Path(folder) / path.name.lower())
            with unfinished.open("rb+") as stream:
                os.fsync(stream.fileno())
            unfinished.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Is it open elsewhere?") from None


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def write_model(model: BaseModel, path: Path) -> None:
    header = json.dumps({"format": FORMAT, "fabnb": __version__})[:-1]
    with replacing(path) as file:
        file.write_bytes(f'{header}, "model": {model.model_dump_json()}}}'.encode())


def read_model(kind: type[Saved], path: Path, from_format_1: Callable = dict) -> Saved:
    try:
        saved = json.loads(content := path.read_bytes())
        if saved["format"] > FORMAT:
            raise InputError(f"{path} was saved by fabnb {saved['fabnb']}. Upgrade to open it.")
        model = from_format_1(saved["model"]) if saved["format"] == 1 else saved["model"]
        if "version" in kind.model_fields:
            model["version"] = version_of(content)
        return kind.model_validate(model)
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is cut off, or is another kind of file. Copy the saved model again."
        ) from None

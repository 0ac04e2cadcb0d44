"""The saved-model file: versioned JSON, replaced atomically."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fabnb import __version__
from fabnb.errors import InputError
from fabnb.files import replacing

FORMAT = 3
MODEL_FILE = "model.json"


def version_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def write_model(model: BaseModel, path: Path) -> None:
    header = json.dumps({"format": FORMAT, "fabnb": __version__})[:-1]
    with replacing(path) as file:
        file.write_bytes(f'{header}, "model": {model.model_dump_json()}}}'.encode())


def read_model[Saved: BaseModel](kind: type[Saved], path: Path) -> Saved:
    content = path.read_bytes()
    try:
        saved = json.loads(content)
        if saved["format"] > FORMAT:
            raise InputError(f"{path} was saved by fabnb {saved['fabnb']}. Upgrade to open it.")
        model = _migrated(saved["model"], saved["format"])
        if "version" in kind.model_fields:
            model["version"] = version_of(content)
        return kind.model_validate(model)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is cut off, or is another kind of file. Copy the saved model again."
        ) from error


def _migrated(model: dict[str, Any], saved_format: int) -> dict[str, Any]:
    from fabnb.formats import model_1, model_2  # They bring in pandas.

    for migrate in [model_1.to_format_2, model_2.to_format_3][saved_format - 1 :]:
        migrate(model)
    return model

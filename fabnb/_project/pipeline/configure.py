"""The first stage: validate `params.yaml`, then write what each later stage depends on.

DVC cannot depend on a glob, on a key left at its default or on an installed package. So each
stage depends on one small file that holds its settings and the hashes of its exports and code.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from fabnb._project import PACKAGE, PARAMETER_REFERENCE
from fabnb._project.pipeline.code import stage_hash
from fabnb._project.pipeline.stages import (
    STAGES,
    UNLABELLED,
    applies,
    log_file,
    settings_file,
    stage_settings,
)
from fabnb.config.params import read_params
from fabnb.config.settings import Settings
from fabnb.errors import InputError
from fabnb.files import expand
from fabnb.serving.versions import Versions


def write_settings(root: Path) -> None:
    params = read_params(root)
    if not params.run:
        raise InputError("`run` in params.yaml is empty. List a study there, or use `fabnb add`.")
    builder = [PARAMETER_REFERENCE, *sorted(PACKAGE.glob("_project/site/*.py"))]
    builder += sorted(PACKAGE.glob("report/templates/*"))
    _write(root, "book", {"code": list(map(file_hash, builder))})
    code = {name: stage_hash(root, name) for name in (*STAGES, *UNLABELLED.values())}
    for study in params.run:
        Versions(root, study).adopt()
        for stage in STAGES:
            record: dict[str, Any] = {"applies": applies(root, stage, params, study)}
            if record["applies"]:
                unlabelled = {} if params.studies[study].data.targets else UNLABELLED
                notebook = record["notebook"] = unlabelled.get(stage, stage)
                record |= {"code": code[notebook], "settings": stage_settings(stage, params, study)}
                patterns = _outside_files(stage, study, params.studies[study])
                files = expand(patterns, root) if patterns else []
                record["exports"] = {_short(file, root): file_hash(file) for file in files}
                record |= _from_service(root, stage, study, params.studies[study])
            _write(root, f"{study}/{stage}", record)


def _from_service(root: Path, stage: str, study: str, settings: Settings) -> dict[str, Any]:
    """What a stage reads of the study's log and versions."""
    log = log_file(root, study)
    if stage == "service":
        switches = [event for event in Versions(root, study).history if event["by"] == "use"]
        return {"log": log.is_file() and file_hash(log), "switches": switches}
    if stage == "prepare" and settings.data.log_until:
        from fabnb.serving.retraining import extent  # It brings in pandas.

        return {"log": extent(log, settings.data.log_until)}
    return {}


def _outside_files(stage: str, study: str, settings: Settings) -> list[str]:
    """Patterns of the files that a stage reads and that no other stage writes."""
    if stage == "transfer" and settings.domains.source_model:
        return [settings.domains.source_model]
    if stage != "prepare":
        return []
    data = settings.data
    patterns = data.files + (data.traces.files if data.traces else [])
    return [pattern for pattern in patterns if not pattern.startswith(f"results/{study}/simulate/")]


def _short(file: Path, root: Path) -> str:
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()


def file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _write(root: Path, name: str, record: dict[str, Any]) -> None:
    path = settings_file(root, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(record, indent=1), encoding="utf-8", newline="\n")

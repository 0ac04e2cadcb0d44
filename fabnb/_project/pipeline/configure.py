"""The first stage: validate `params.yaml`, then write the record that each later stage rests on."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from fabnb._project import PACKAGE, PARAMETER_REFERENCE
from fabnb._project.pipeline.code import notebook_code
from fabnb._project.pipeline.settings import applies, log_file, stage_settings
from fabnb._project.pipeline.stages import (
    NOTEBOOKS_WITHOUT_TARGET,
    STAGES,
    StageRecord,
    record_file,
    records_folder,
)
from fabnb.config.params import read_params
from fabnb.config.settings import Params, Settings
from fabnb.errors import InputError
from fabnb.files import expand, file_hash
from fabnb.formats.log_file import bring_up_to_date
from fabnb.serving.versions import Cause, Versions

# What the book's own stage is made from, inside the package.
BOOK_BUILDER = ("_project/site/*.py", "report/*.py", "report/templates/*")


def write_records(root: Path) -> None:
    params = read_params(root)
    if not params.run:
        raise InputError("`run` in params.yaml is empty. List a study there, or use `fabnb add`.")
    notebooks = (*STAGES, *NOTEBOOKS_WITHOUT_TARGET.values())
    code_hashes = {name: notebook_code(root, name).hash() for name in notebooks}
    for study in params.run:
        Versions(root, study).adopt()
        for stage in STAGES:
            record = StageRecord(applies=False)
            if applies(root, stage, params, study):
                record = _record(root, params, study, stage, code_hashes)
            record.write(record_file(root, study, stage))
    _write_book_record(root)


def _record(
    root: Path, params: Params, study: str, stage: str, code_hashes: dict[str, str]
) -> StageRecord:
    settings = params.studies[study]
    notebook = stage if settings.data.targets else NOTEBOOKS_WITHOUT_TARGET.get(stage, stage)
    exports = expand(_outside_files(stage, study, settings), root)
    record = StageRecord(
        applies=True,
        notebook=notebook,
        code=code_hashes[notebook],
        settings=stage_settings(stage, params, study),
        exports={_from_root(file, root): file_hash(file) for file in exports},
    )
    log = log_file(root, study)
    if stage == "service":
        events = Versions(root, study).events
        switches = [asdict(event) for event in events if event.by is Cause.USE]
        return replace(record, log=_log_hash(log), switches=switches)
    if stage == "prepare" and settings.data.log_until:
        from fabnb.serving.retraining import extent  # It brings in pandas.

        return replace(record, log=extent(log, settings.data.log_until))
    return record


def _log_hash(log: Path) -> str | None:
    if not log.is_file():
        return None
    bring_up_to_date(log)  # Or the stage would change its own input by opening it.
    return file_hash(log)


def _outside_files(stage: str, study: str, settings: Settings) -> list[str]:
    """Patterns of the files that a stage reads and that no other stage writes."""
    if stage == "transfer" and settings.domains.source_model:
        return [settings.domains.source_model]
    if stage != "prepare":
        return []
    data = settings.data
    patterns = data.files + (data.traces.files if data.traces else [])
    return [pattern for pattern in patterns if not pattern.startswith(f"results/{study}/simulate/")]


def _from_root(file: Path, root: Path) -> str:
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()


def _write_book_record(root: Path) -> None:
    builder = [file for pattern in BOOK_BUILDER for file in sorted(PACKAGE.glob(pattern))]
    record = {"code": [file_hash(file) for file in (PARAMETER_REFERENCE, *builder)]}
    (records_folder(root) / "book.json").write_text(json.dumps(record, indent=1), newline="\n")

"""`fabnb stage`, the command of each of DVC's stages. A stage runs when DVC asks, and only then."""

import os
import sys
from pathlib import Path

import psutil

from fabnb._project.pipeline import shared_imports
from fabnb._project.pipeline.stages import StageRecord, record_file
from fabnb.errors import InputError


def run_stage(stage: str, study: str) -> None:
    root = Path.cwd()
    if not StageRecord.read(record_file(root, study, stage)).applies:
        output = root / "results" / study / stage
        output.mkdir(parents=True, exist_ok=True)
        (output / "skipped.txt").write_text("This stage does not apply to this study.\n")
        return

    dvc = _dvc_process()
    helper = shared_imports.connect(dvc) if dvc else None
    if helper is None:
        from fabnb._project.pipeline.runner import run_notebook  # It brings in Jupyter.

        run_notebook(root, stage, study)
    elif not shared_imports.run_through(helper, stage, study):
        sys.exit(1)  # The stage has said why.

    if dvc and not shared_imports.is_alive(dvc):
        raise InputError("DVC was stopped, so this stage's results are not used.")
    if stage == "evaluate":
        from fabnb.evaluation.takeover import offer  # It brings in pandas.

        outcome = offer(root, study)
        if outcome:
            print(outcome)


def _dvc_process() -> psutil.Process | None:
    """The process that asked for this stage. DVC names the stage in its commands' environment."""
    stage = os.environ.get("DVC_STAGE")
    if stage is None:
        return None
    try:
        parents = psutil.Process().parents()
        return next((one for one in parents if one.environ().get("DVC_STAGE") != stage), None)
    except psutil.Error:
        return None

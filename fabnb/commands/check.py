"""`fabnb check`: read a study as the pipeline will, without training."""

from pathlib import Path

from fabnb.data.audit import Audit
from fabnb.data.leaks import find_leaks
from fabnb.data.reading import read_study
from fabnb.data.splits import folds, split
from fabnb.data.study import Study
from fabnb.errors import InputError
from fabnb.params import read_params
from fabnb.settings import Settings


def check_study(root: Path, name: str) -> str:
    params = read_params(root)
    if name not in params.studies:
        known = ", ".join(params.studies) or "none"
        raise InputError(f"params.yaml has no study '{name}'. It has: {known}.")
    settings = params.studies[name]
    if settings.simulator and not (root / "results" / name / "simulate").is_dir():
        raise InputError(f"'{name}' is simulated. `dvc repro` writes its files; run that first.")
    return report(*read_study(settings.data, root), settings, params.seed)


def report(study: Study, audit: Audit, settings: Settings, seed: int) -> str:
    """The audit, with the split and the columns that the pipeline will keep out."""
    study = split(study, settings.split, seed)
    folds(study)
    parts = study.units["split"]
    for part in ("train", "validation", "test"):
        audit.count("split", part, (parts == part).sum())
    for column, reason in find_leaks(
        study.take(parts != "test"), settings.data.never_leaks
    ).items():
        audit.role(column, "left out", reason)
        audit.note(
            f"'{column}' seems to give the answer away, so no model sees it. If it is known "
            "before the unit is measured, list it under `keep` (--keep)."
        )
    return audit.text()

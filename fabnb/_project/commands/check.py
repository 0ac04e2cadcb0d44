"""`fabnb check`: read, split and screen a study as the pipeline will, without training."""

from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from fabnb._project.commands.score import check_ending, write_table
from fabnb.config.params import read_params
from fabnb.config.settings import Settings
from fabnb.errors import InputError
from fabnb.evaluation.metrics import LEAST_FAILURES
from fabnb.files import expand
from fabnb.policy.intake import screen
from fabnb.read.reading import read_study
from fabnb.study.audit import Audit
from fabnb.study.splits import LEAST_LOTS, judged, sources_of, split
from fabnb.study.study import Study

OTHER_SPLITS: dict[str, tuple[Any, ...]] = {
    "test_share": (None, 0.2, 0.1, 0.05, 0.5),
    "validation_share": (None, 0.1, 0.05),
    "folds": (None, 1, 3),
}


def check_study(root: Path, name: str, output: Path | None = None) -> str:
    params = read_params(root)
    if name not in params.studies:
        known = ", ".join(params.studies) or "none"
        raise InputError(f"params.yaml has no study '{name}'. It has: {known}.")
    settings, data = params.studies[name], params.studies[name].data
    if settings.simulator and not (root / "results" / name / "simulate").is_dir():
        raise InputError(f"'{name}' is simulated. `dvc repro` writes its files; run that first.")
    exports = expand(data.files + (data.traces.files if data.traces else []), root)
    if output and output.resolve() in map(Path.resolve, exports):
        raise InputError(f"{output} is one of the study's files. Choose another name for -o.")
    if output:
        check_ending(output)
    study, audit = read_study(data, root)
    if output:  # Before the split is tried, since the file helps most when something is wrong.
        write_table(_as_read(study), output)
        audit.note(f"Wrote {len(study):,} units to {output}.")
    rehearse(study, audit, settings, params.seed, adapt=False)
    return audit.text()


def rehearse(
    study: Study, audit: Audit, settings: Settings, seed: int, *, adapt: bool
) -> dict[str, Any]:
    """Add what the build would find to the audit. With `adapt`, return any needed `split`."""
    named = settings.domains.sources
    # Other splits are tried, the least changed first, so that the advice is known to work.
    choices = [dict(zip(OTHER_SPLITS, v, strict=True)) for v in product(*OTHER_SPLITS.values())]
    causes = []
    for changes in sorted(({k: v for k, v in c.items() if v} for c in choices), key=len):
        if "test_share" in changes and settings.split.test_start is not None:
            changes["test_start"] = None
        try:
            parted = split(study, settings.split.model_copy(update=changes), seed, named)
            sources_of(parted, named)
            break
        except InputError as cause:
            causes.append(cause)
    else:
        raise InputError(f"{causes[0]} No other shares or folds under `split` help.")
    if causes:
        remedy = " and ".join(f"`split.{k}: {v or 'null'}`" for k, v in changes.items())
        if not adapt:
            raise InputError(f"{causes[0]} It works with {remedy}.")
        audit.note(f"Set {remedy}, since the usual split fails: {causes[0]}")
    for part in ("train", "validation", "test"):
        audit.count("split", part, (parted.units["split"] == part).sum())
    _note_small_test(screen(parted, settings.data, audit)[0], settings, audit)
    return changes


def _note_small_test(study: Study, settings: Settings, audit: Audit) -> None:
    tested = (study.units["split"] == "test") | (study.units["fold"] > 0) & bool(judged(study))
    if settings.domains.sources:
        tested &= study.units["domain"].isin(settings.domains.sources)
    for name in study.layout.deciding:
        results = study.targets[name][tested].dropna()
        lots = ("lots", study.units["lot"][results.index].nunique(), LEAST_LOTS)
        for what, count, least in [
            lots,
            ("failures", results.sum(), LEAST_FAILURES * study.layout.targets[name].binary),
        ]:
            if least and count < least:
                audit.note(
                    f"Too few {what} of '{name}' in the test period: {count:.0f}, and a verdict "
                    f"needs {least}. The book will call no model usable. Export a longer period."
                )


def _as_read(study: Study) -> pd.DataFrame:
    units = study.units[["unit", "time"]].copy()
    if study.layout.dated:
        units["time"] = pd.to_datetime((units["time"] * 1e6).round(), unit="us")
    lots = study.units[["lot"] if (study.units["lot"] != "").any() else []]
    features = study.frame().dropna(axis=1, how="all")
    table = pd.concat([units, lots, study.targets, study.context, features], axis=1)
    again = table.columns.duplicated()  # A user's column may be called `unit` or `time`.
    return table.set_axis(table.columns.where(~again, table.columns + " (column)"), axis=1)

"""`fabnb check`: read, split and screen a study as the pipeline will, without training."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from fabnb._project.commands.tables import check_ending, write_table
from fabnb.config.params import read_params
from fabnb.config.settings import Settings, Split
from fabnb.errors import InputError
from fabnb.evaluation.screening import screen
from fabnb.files import expand
from fabnb.policy.advice import Adviser
from fabnb.read import read_study
from fabnb.study.audit import Audit
from fabnb.study.scores import LEAST_FAILURES, LEAST_LOTS
from fabnb.study.sources import sources_of
from fabnb.study.splits import split
from fabnb.study.study import Study

OTHER_SPLITS: dict[str, tuple[Any, ...]] = {  # None leaves a key as it is.
    "test_share": (None, 0.2, 0.1, 0.05, 0.5),
    "validation_share": (None, 0.1, 0.05),
    "folds": (None, 1, 3),
}


@dataclass(frozen=True)
class WorkingSplit:
    study: Study
    changes: dict[str, Any]  # To the study's `split` section. Empty if that works as it is.
    cause: str  # Why it does not.

    @property
    def remedy(self) -> str:
        keys = [f"`split.{name}: {value or 'null'}`" for name, value in self.changes.items()]
        return " and ".join(keys)

    def refusal(self) -> InputError:
        return InputError(f"{self.cause} It works with {self.remedy}.")


def check_study(root: Path, name: str, output: Path | None = None) -> str:
    params = read_params(root)
    if name not in params.studies:
        known = ", ".join(params.studies) or "none"
        raise InputError(f"params.yaml has no study '{name}'. It has: {known}.")
    settings = params.studies[name]
    if settings.simulator and not (root / "results" / name / "simulate").is_dir():
        raise InputError(f"'{name}' is simulated. `dvc repro` writes its files; run that first.")
    if output:
        _check_output(output, settings, root)

    require_source_model(settings, root)
    study, audit = read_study(settings.data, root)
    if output:  # Before the split is tried, since the file helps most when something is wrong.
        write_table(_as_read(study), output)
        audit.note(f"Wrote {len(study):,} units to {output}.")
    found = working_split(study, settings, params.seed)
    if found.changes:
        raise found.refusal()
    note_what_a_build_finds(found.study, settings, audit)
    return audit.text()


def require_source_model(settings: Settings, root: Path) -> None:
    name = settings.domains.source_model
    # Another study's build may yet write one among the results.
    if name and not (root / name).exists() and Path(name).parts[0] != "results":
        raise InputError(f"`domains.source_model` names {name}, which does not exist.")


def _check_output(output: Path, settings: Settings, root: Path) -> None:
    data = settings.data
    exports = expand(data.files + (data.traces.files if data.traces else []), root)
    if output.resolve() in map(Path.resolve, exports):
        raise InputError(f"{output} is one of the study's files. Choose another name for -o.")
    check_ending(output)


def working_split(study: Study, settings: Settings, seed: int) -> WorkingSplit:
    """The study's own split or, so that advice is known to work, the nearest that succeeds."""
    sources = settings.domains.sources
    first_cause = ""
    for changes in _changes_to_try(settings.split):
        try:
            parted = split(study, settings.split.model_copy(update=changes), seed, sources)
            sources_of(parted, sources)
        except InputError as cause:
            first_cause = first_cause or str(cause)
        else:
            return WorkingSplit(parted, changes, first_cause)
    raise InputError(f"{first_cause} No other shares or folds under `split` help.")


def _changes_to_try(options: Split) -> Iterator[dict[str, Any]]:
    """No change first, and then the fewest."""
    choices = [
        {name: value for name, value in zip(OTHER_SPLITS, values, strict=True) if value}
        for values in product(*OTHER_SPLITS.values())
    ]
    for changes in sorted(choices, key=len):
        overrules_date = "test_share" in changes and options.test_start is not None
        yield changes | {"test_start": None} if overrules_date else changes


def note_what_a_build_finds(study: Study, settings: Settings, audit: Audit) -> None:
    """Add a split study's counts, and what screening it finds, to the audit."""
    for part in ("train", "validation", "test"):
        audit.count("split", part, (study.units["split"] == part).sum())
    screened, _ = screen(study, settings.data, audit)
    if settings.advice.adjustable:  # It refuses a setting that cannot be used.
        Adviser.fit(screened.take(screened.units["split"] != "test"), settings.advice.adjustable)
    _note_small_test(screened, settings, audit)


def _note_small_test(study: Study, settings: Settings, audit: Audit) -> None:
    def note(what: str, target: str, count: float, least: int) -> None:
        if count < least:
            audit.note(
                f"Too few {what} of '{target}' in the test period: {count:.0f}, and a verdict "
                f"needs {least}. The book will call no model usable. Export a longer period."
            )

    tested = study.units["split"] == "test"
    if study.judged_on_folds:
        tested |= study.units["fold"] > 0
    if settings.domains.sources:
        tested &= study.units["domain"].isin(settings.domains.sources)
    for target in study.layout.deciding:
        results = study.targets[target][tested].dropna()
        note("lots", target, study.units["lot"][results.index].nunique(), LEAST_LOTS)
        if study.layout.targets[target].binary:
            note("failures", target, results.sum(), LEAST_FAILURES)


def _as_read(study: Study) -> pd.DataFrame:
    units = study.units[["unit", "time"]].copy()
    if study.layout.dated:
        units["time"] = pd.to_datetime((units["time"] * 1e6).round(), unit="us")
    if (study.units["lot"] != "").any():
        units["lot"] = study.units["lot"]
    features = study.frame().dropna(axis=1, how="all")
    table = pd.concat([units, study.targets, study.context, features], axis=1)
    repeated = table.columns.duplicated()  # A user's column may be called `unit` or `time`.
    return table.set_axis(table.columns.where(~repeated, table.columns + " (column)"), axis=1)

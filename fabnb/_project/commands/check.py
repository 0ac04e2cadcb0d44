"""`fabnb check`: read a study as the pipeline will, without training."""

from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from fabnb._io.files import expand
from fabnb._io.reading import read_study
from fabnb._io.spreadsheet import as_csv
from fabnb.config.params import read_params
from fabnb.config.settings import Settings
from fabnb.errors import InputError
from fabnb.study.audit import Audit
from fabnb.study.leaks import find_leaks
from fabnb.study.splits import LEAST_TO_FIT, folds, split
from fabnb.study.study import Study

FEWEST_TEST_LOTS, FEWEST_TEST_FAILURES = 5, 10  # With fewer, the book can give no verdict.
OTHER_SPLITS = {
    "test_share": (None, 0.2, 0.1, 0.05, 0.5),
    "validation_share": (None, 0.1, 0.05),
    "folds": (None, 1, 3),
}


class Unsplittable(InputError):
    """The study's `split` cannot be built on, but another can."""

    def __init__(self, cause: InputError, changes: dict[str, Any]) -> None:
        self.cause, self.changes = cause, changes
        self.remedy = " and ".join(f"`split.{k}: {v or 'null'}`" for k, v in changes.items())
        super().__init__(f"{cause} It works with {self.remedy}.")


def check_study(root: Path, name: str, output: Path | None = None) -> str:
    params = read_params(root)
    if name not in params.studies:
        known = ", ".join(params.studies) or "none"
        raise InputError(f"params.yaml has no study '{name}'. It has: {known}.")
    settings = params.studies[name]
    if settings.simulator and not (root / "results" / name / "simulate").is_dir():
        raise InputError(f"'{name}' is simulated. `dvc repro` writes its files; run that first.")
    data = settings.data
    exports = expand(data.files + (data.traces.files if data.traces else []), root)
    if output and output.resolve() in map(Path.resolve, exports):
        raise InputError(f"{output} is one of the study's files. Choose another name for -o.")
    study, audit = read_study(data, root)
    if output:  # Before the split is tried, since the file helps most when something is wrong.
        _write(_as_read(study), output)
        audit.note(f"Wrote {len(study):,} units to {output}.")
    return report(study, audit, settings, params.seed)


def report(study: Study, audit: Audit, settings: Settings, seed: int) -> str:
    """The audit, with the split and the columns that the pipeline will keep out."""
    domains = sorted(study.units["domain"].unique())
    for domain in _transfer_domains(settings) - set(domains):
        raise InputError(f"`domains.sources` names {domain!r}; the data has {domains[:20]}.")
    try:
        study = _split(study, settings, seed, {})
    except InputError as cause:
        raise _with_remedy(cause, study, settings, seed) from None
    parts = study.units["split"]
    for part in ("train", "validation", "test"):
        audit.count("split", part, (parts == part).sum())
    leaks = find_leaks(study.take(parts != "test"), settings.data.never_leaks)
    for column, reason in leaks.items():
        audit.role(column, "left out", reason)
    if leaks:
        audit.note(
            "The columns that are left out seem to give the answer away, so no model sees them. "
            "List under `keep` (--keep) any that is known before the unit is measured."
        )
    if not study.without(list(leaks)).layout.features:
        raise InputError(f"No numeric column is left to predict from.\n{audit.text()}")
    _note_small_test(study, settings, audit)
    return audit.text()


def _transfer_domains(settings: Settings) -> set[str]:
    return {*settings.domains.sources, *settings.domains.sources.values()}


def _split(study: Study, settings: Settings, seed: int, changes: dict[str, Any]) -> Study:
    """The split study, if every later stage can work with it."""
    study = split(study, settings.split.model_copy(update=changes), seed)
    measured = study.targets.notna().any(axis=1)
    for fold, domain in product(folds(study), sorted(_transfer_domains(settings))):
        count = (measured & fold.fit & (study.units["domain"] == domain)).sum()
        if count < LEAST_TO_FIT and settings.conformer.enabled:
            raise InputError(
                f"Domain {domain!r} has {count} measured units before validation begins, and a "
                f"transfer needs {LEAST_TO_FIT}."
            )
    return study


def _with_remedy(cause: InputError, study: Study, settings: Settings, seed: int) -> InputError:
    """Other splits are tried, the least changed first, so that the advice is known to work."""
    choices = [dict(zip(OTHER_SPLITS, v, strict=True)) for v in product(*OTHER_SPLITS.values())]
    for changes in sorted(({k: v for k, v in c.items() if v} for c in choices), key=len)[1:]:
        if "test_share" in changes and settings.split.test_start is not None:
            changes["test_start"] = None
        try:
            _split(study, settings, seed, changes)
        except InputError:
            continue
        return Unsplittable(cause, changes)
    return InputError(f"{cause} No other shares or folds under `split` help.")


def _note_small_test(study: Study, settings: Settings, audit: Audit) -> None:
    tested = study.units["split"] == "test"
    if settings.domains.sources:
        tested &= study.units["domain"].isin(settings.domains.sources)
    for name, target in study.layout.targets.items():
        results = study.targets[name][tested].dropna()
        counts = {"lots": (study.units["lot"][results.index].nunique(), FEWEST_TEST_LOTS)}
        if target.binary:
            counts["failures"] = (int(results.sum()), FEWEST_TEST_FAILURES)
        for what, (count, fewest) in counts.items():
            if count < fewest:
                audit.note(
                    f"Too few {what} of '{name}' in the test period: {count}, and a verdict needs "
                    f"{fewest}. The book will call no model usable. Export a longer period."
                )


def _as_read(study: Study) -> pd.DataFrame:
    time = study.units["time"]
    units = study.units[["unit"]].assign(
        time=pd.to_datetime((time * 1e6).round(), unit="us") if study.layout.dated else time
    )
    labels = study.units[["lot", "domain"]].loc[:, lambda frame: (frame != "").any()]
    features = study.frame().dropna(axis=1, how="all")
    table = pd.concat([units, study.targets, study.context, features], axis=1)
    table = pd.concat([table, labels.drop(columns=list(table), errors="ignore")], axis=1)
    again = table.columns.duplicated()  # A user's column may be called `unit` or `time`.
    return table.set_axis(table.columns.where(~again, table.columns + " (column)"), axis=1)


def _write(table: pd.DataFrame, output: Path) -> None:
    kind = output.suffix.lower()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if kind == ".csv":
            output.write_text(as_csv(table), encoding="utf-8-sig", newline="\n")
        elif kind == ".parquet":
            table.to_parquet(output, index=False)
        elif kind == ".xlsx":
            as_text = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
            table.to_excel(output, index=False, engine="xlsxwriter", engine_kwargs=as_text)
        else:
            raise InputError(f"{output} must end in .csv, .parquet or .xlsx.")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write {output}: {error}") from None

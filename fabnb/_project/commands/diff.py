"""`fabnb diff`: DVC's parameter and metric diffs, as Markdown for a pull request."""

import re
from pathlib import Path, PurePath
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.scm import resolve_rev

from fabnb._project.site import markup
from fabnb.errors import InputError

Changes = dict[str, dict[str, Any]]  # Dotted key, then "old" and "new".


def describe_changes(root: Path, revision: str) -> str:
    parameters, metrics = _dvc_diffs(root, revision)
    verdicts, scores, others = [], [], []
    for path, changes in sorted(metrics.items()):
        study = PurePath(path).parent.name
        for key, change in sorted(changes.items()):
            if change["old"] == change["new"] or key.endswith((".low", ".high")):
                continue
            row = _row(f"{study}: {key.removesuffix('.value')}", change)
            if any(isinstance(change[side], str | bool) for side in ("old", "new")):
                verdicts.append(row)
            elif judgement := _against_uncertainty(key, changes):
                scores.append([*row, judgement])
            else:
                others.append(row)
    edits = [_row(key, change) for key, change in sorted(parameters.items())]
    return markup.page(
        f"## Changes since {_code(revision)}",
        _section("Parameters", ["Key", "Before", "After"], edits),
        _section("Verdicts", ["Verdict", "Before", "After"], verdicts),
        _section("Metrics", ["Metric", "Before", "After", "Beyond the earlier interval?"], scores),
        _section("Figures without an interval", ["Figure", "Before", "After"], others)
        if others
        else "",
        "Under `models` (test units) and `validation`, a score is ROC-AUC, or a measurement's RMSE."
        if scores or others
        else "",
        "If `dvc repro` has not run since the edit, run it and compare again."
        if edits and not (verdicts or scores or others)
        else "",
    )


def _dvc_diffs(root: Path, revision: str) -> tuple[Changes, dict[str, Changes]]:
    try:
        with Repo(str(root)) as repo:
            if repo.scm.no_commits:
                raise InputError("There is no commit to compare with yet. Commit a run first.")
            commit = resolve_rev(repo.scm, revision)
            parameters = repo.params.diff(commit, targets=[str(root / "params.yaml")])
            # Unchanged values too: an interval that stayed put is still needed.
            metrics = repo.metrics.diff(commit, all=True)
    except DvcException as error:
        raise InputError(f"Cannot compare with {revision}: {error}") from None
    for result in (parameters, metrics):
        for errors in result.get("errors", {}).values():
            for fault in errors.values() if isinstance(errors, dict) else [errors]:
                if not isinstance(fault, FileNotFoundError):  # A study that has not run yet.
                    raise InputError(f"Cannot compare with {revision}: {fault}")
    return next(iter(parameters.get("diff", {}).values()), {}), metrics.get("diff", {})


def _against_uncertainty(key: str, changes: Changes) -> str:
    stem = re.sub(r"\.models(?=\.[^.]+$)", ".model_intervals", key.removesuffix(".value"))
    new = changes[key]["new"]
    low, high = (changes.get(f"{stem}.{end}", {}).get("old") for end in ("low", "high"))
    if low is None or high is None or new is None:
        return ""
    return f"{'no' if low <= new <= high else '**yes**'} ({low} to {high})"


def _row(name: str, change: dict[str, Any]) -> list[str]:
    return [_code(name), _code(change["old"]), _code(change["new"])]


def _code(value: object) -> str:
    """A code span, which keeps a user's text inert and stays readable in a terminal."""
    if value is None:
        return "–"
    text = re.sub(r"[`\s]+", " ", str(value)).replace("|", r"\|")
    return f"`{text or ' '}`"


def _section(title: str, header: list[str], rows: list[list[str]]) -> str:
    return f"### {title}\n\n{markup.table(header, rows) if rows else 'No change.'}"

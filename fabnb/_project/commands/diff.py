"""`fabnb diff`: what changed since a commit, as Markdown for a pull request."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from dvc.api import DVCFileSystem
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.scm import resolve_rev

from fabnb._project.pipeline.stages import StageRecord, record_file
from fabnb._project.site import markup
from fabnb.config.params import read_params
from fabnb.errors import InputError
from fabnb.formats.model_file import MODEL_FILE
from fabnb.serving.versions import TESTED

MOST_FILES_NAMED = 8


@dataclass(frozen=True)
class Change:
    name: str
    before: Any
    after: Any

    @property
    def is_verdict(self) -> bool:
        return isinstance(self.before, str | bool) or isinstance(self.after, str | bool)


def describe_changes(root: Path, revision: str) -> str:
    try:
        with Repo(str(root)) as repo:
            if repo.scm.no_commits:
                raise InputError("There is no commit to compare with yet. Commit a run first.")
            commit = resolve_rev(repo.scm, revision)
            parameters = _checked(repo.params.diff(commit, targets=["params.yaml"]), revision)
            metrics = _checked(repo.metrics.diff(commit), revision)
    except DvcException as error:
        raise InputError(f"Cannot compare with {revision}: {error}") from None

    earlier = DVCFileSystem(str(root), rev=commit)
    builds = [
        f"- {_code(study)}: {line}"
        for study in read_params(root).run
        for line in _build_changes(study, root, earlier)
    ]
    results = _metric_changes(metrics)
    return markup.page(
        f"## Changes since {_code(revision)}",
        _section("Parameters", _parameter_changes(parameters)),
        "### Data and models",
        "\n".join(builds) or "No change, as of the last `dvc repro`.",
        _section("Verdicts", [change for change in results if change.is_verdict]),
        _section(
            "Figures, each on its own build's units",
            [change for change in results if not change.is_verdict],
        ),
    )


def _checked(found: dict[str, Any], revision: str) -> dict[str, dict]:
    """DVC's changes by file and key, unless it could not read one of the files."""
    for errors in found.get("errors", {}).values():
        for error in errors.values() if isinstance(errors, dict) else [errors]:
            if not isinstance(error, FileNotFoundError):  # That is a study that has not run yet.
                raise InputError(f"Cannot compare with {revision}: {error}")
    return found.get("diff", {})


def _parameter_changes(by_file: dict[str, dict]) -> list[Change]:
    by_key = [item for changes in by_file.values() for item in sorted(changes.items())]
    return [Change(key, sides["old"], sides["new"]) for key, sides in by_key]


def _metric_changes(by_file: dict[str, dict]) -> list[Change]:
    """Of an interval, only the value is shown."""
    changes = []
    for path, by_key in sorted(by_file.items()):
        study = PurePath(path).parent.name
        for key, sides in sorted(by_key.items()):
            if not key.endswith((".low", ".high")):
                name = f"{study}: {key.removesuffix('.value')}"
                changes.append(Change(name, sides["old"], sides["new"]))
    return changes


def _build_changes(study: str, root: Path, earlier: DVCFileSystem) -> list[str]:
    """DVC's cache has the earlier model, its predictions, and the hashes of its exports."""
    results = root / "results" / study
    model = results / "model" / MODEL_FILE
    if not model.exists():
        return []
    records = [record_file(root, study, stage) for stage in ("simulate", "prepare")]
    lines = []
    with tempfile.TemporaryDirectory() as name:
        then = Path(name)
        try:
            for file in filter(Path.exists, [model, results / "evaluate" / TESTED, *records]):
                earlier.get_file(file.relative_to(root).as_posix(), str(then / file.name))
        except DvcException, OSError:
            return ["not compared, since DVC has no build of it for that commit. Try `dvc fetch`."]
        changed = _changed_sources(then, records[0].parent)[:MOST_FILES_NAMED]
        if changed:
            lines.append(f"**the data changed** in {', '.join(map(_code, changed))}.")
        if (then / MODEL_FILE).read_bytes() != model.read_bytes():
            from fabnb.evaluation.takeover import compare  # It brings in pandas.

            lines += [f"{_code(found.target)}: {found.text}" for found in compare(then, results)]
    return lines


def _changed_sources(records_then: Path, records_now: Path) -> list[str]:
    then = _sources(records_then)
    now = _sources(records_now)
    return sorted(name for name in then | now if then.get(name) != now.get(name))


def _sources(records: Path) -> dict[str, Any]:
    """What identifies each thing that a study's data comes from."""
    simulate = StageRecord.read(records / "simulate.json")
    prepare = StageRecord.read(records / "prepare.json")
    return prepare.exports | {"the log": prepare.log, "the simulator": simulate.settings}


def _section(title: str, changes: list[Change]) -> str:
    rows = [[_code(change.name), _code(change.before), _code(change.after)] for change in changes]
    table = markup.table(["Name", "Before", "After"], rows) if rows else "No change."
    return f"### {title}\n\n{table}"


def _code(value: object) -> str:
    """A code span, which keeps a user's text inert and stays readable in a terminal."""
    if value is None:
        return "–"
    text = re.sub(r"[`\s]+", " ", str(value)).replace("|", r"\|")
    return f"`{text or ' '}`"

"""`fabnb diff`: what changed since a commit, as Markdown for a pull request."""

import json
import re
import tempfile
from pathlib import Path, PurePath

from dvc.api import DVCFileSystem
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.scm import resolve_rev

from fabnb._project.pipeline.stages import settings_file
from fabnb._project.site import markup
from fabnb.config.params import read_params
from fabnb.decisions.takeover import compare
from fabnb.decisions.versions import TESTED
from fabnb.errors import InputError
from fabnb.models.files import MODEL_FILE


def describe_changes(root: Path, revision: str) -> str:
    try:
        with Repo(str(root)) as repo:
            if repo.scm.no_commits:
                raise InputError("There is no commit to compare with yet. Commit a run first.")
            commit = resolve_rev(repo.scm, revision)
            found = repo.params.diff(commit, targets=["params.yaml"]), repo.metrics.diff(commit)
    except DvcException as error:
        raise InputError(f"Cannot compare with {revision}: {error}") from None
    for errors in (errors for each in found for errors in each.get("errors", {}).values()):
        for fault in errors.values() if isinstance(errors, dict) else [errors]:
            if not isinstance(fault, FileNotFoundError):  # A study that has not run yet.
                raise InputError(f"Cannot compare with {revision}: {fault}")
    tables: dict[str, list] = {name: [] for name in ("Parameters", "Verdicts", "Other figures")}
    for path, changes in sorted((found[0].get("diff", {}) | found[1].get("diff", {})).items()):
        for key, change in sorted(changes.items()):
            sides, name = [change["old"], change["new"]], key.removesuffix(".value")
            if PurePath(path).name == "params.yaml":
                tables["Parameters"].append([key, *sides])
            elif not key.endswith((".low", ".high")):
                worded = any(isinstance(side, str | bool) for side in sides)
                name = f"{PurePath(path).parent.name}: {name}"
                tables["Verdicts" if worded else "Other figures"].append([name, *sides])
    then = DVCFileSystem(str(root), rev=commit)
    lines = [f"- {_code(s)}: {text}" for s in read_params(root).run for text in _of(s, root, then)]
    sections = [
        f"### {title}\n\n"
        + (
            markup.table(["", "Before", "After"], [[*map(_code, r)] for r in rows])
            if rows
            else "No change."
        )
        for title, rows in tables.items()
    ]
    sections.insert(1, "### Data and models\n\n" + ("\n".join(lines) or "No change."))
    return markup.page(
        f"## Changes since {_code(revision)}",
        *sections,
        "Each of these is on its own build's units, so a difference may come from the data."
        if tables["Other figures"]
        else "If `dvc repro` has not run since the edit, run it and compare again.",
    )


def _of(study: str, root: Path, then: DVCFileSystem) -> list[str]:
    """DVC's cache has the earlier model, its predictions, and the hashes of its exports."""
    results, record = root / "results" / study, settings_file(root, f"{study}/prepare")
    files = [results / "model" / MODEL_FILE, results / "evaluate" / TESTED, record]
    if not files[0].exists():
        return []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for file in filter(Path.exists, files):
                then.get_file(file.relative_to(root).as_posix(), str(Path(folder, file.name)))
        except (DvcException, OSError):
            return ["not compared, since DVC has no build of it for that commit. Try `dvc fetch`."]
        old, new = (json.loads(file.read_bytes()) for file in (Path(folder, record.name), record))
        sources = [
            {*each["exports"].items(), ("the log", str(each.get("log")))} for each in (old, new)
        ]
        names = sorted({name for name, _ in sources[0] ^ sources[1]})
        lines = [f"**the data changed**: {', '.join(map(_code, names[:8]))}."] * bool(names)
        if Path(folder, MODEL_FILE).read_bytes() != files[0].read_bytes():
            lines += [f"{_code(c.target)}: {c.text}" for c in compare(Path(folder), results)]
    return lines


def _code(value: object) -> str:
    """A code span, which keeps a user's text inert and stays readable in a terminal."""
    if value is None:
        return "–"
    text = re.sub(r"[`\s]+", " ", str(value)).replace("|", r"\|")
    return f"`{text or ' '}`"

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
from fabnb.errors import InputError
from fabnb.formats.model_file import MODEL_FILE
from fabnb.serving.versions import TESTED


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
    tables: dict[str, list] = {name: [] for name in ("Parameters", "Verdicts", "Figures")}
    for path, changes in sorted((found[0].get("diff", {}) | found[1].get("diff", {})).items()):
        for key, change in sorted(changes.items()):
            sides, name = [change["old"], change["new"]], key.removesuffix(".value")
            if PurePath(path).name == "params.yaml":
                tables["Parameters"].append([key, *sides])
            elif not key.endswith((".low", ".high")):
                worded = any(isinstance(side, str | bool) for side in sides)
                name = f"{PurePath(path).parent.name}: {name}"
                tables["Verdicts" if worded else "Figures"].append([name, *sides])
    then = DVCFileSystem(str(root), rev=commit)
    lines = [f"- {_code(s)}: {text}" for s in read_params(root).run for text in _of(s, root, then)]
    return markup.page(
        f"## Changes since {_code(revision)}",
        _section("Parameters", tables["Parameters"]),
        "### Data and models\n\n" + ("\n".join(lines) or "No change, as of the last `dvc repro`."),
        _section("Verdicts", tables["Verdicts"]),
        _section("Figures, each on its own build's units", tables["Figures"]),
    )


def _of(study: str, root: Path, then: DVCFileSystem) -> list[str]:
    """DVC's cache has the earlier model, its predictions, and the hashes of its exports."""
    results = root / "results" / study
    records = [settings_file(root, f"{study}/{stage}") for stage in ("simulate", "prepare")]
    if not (model := results / "model" / MODEL_FILE).exists():
        return []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for file in filter(Path.exists, [model, results / "evaluate" / TESTED, *records]):
                then.get_file(file.relative_to(root).as_posix(), str(Path(folder, file.name)))
        except DvcException, OSError:
            return ["not compared, since DVC has no build of it for that commit. Try `dvc fetch`."]
        names = sorted(dict(_sources(Path(folder)) ^ _sources(records[0].parent)))
        lines = [f"**the data changed** in {', '.join(map(_code, names[:8]))}."] * bool(names)
        if Path(folder, MODEL_FILE).read_bytes() != model.read_bytes():
            from fabnb.evaluation.takeover import compare  # It brings in pandas.

            lines += [f"{_code(c.target)}: {c.text}" for c in compare(Path(folder), results)]
    return lines


def _sources(folder: Path) -> set[tuple[str, str]]:
    made, read = (json.loads((folder / f"{s}.json").read_bytes()) for s in ("simulate", "prepare"))
    others = {"the log": str(read.get("log")), "the simulator": str(made.get("settings"))}
    return set((read["exports"] | others).items())


def _section(title: str, rows: list[list]) -> str:
    table = markup.table(["Name", "Before", "After"], [[*map(_code, row)] for row in rows])
    return f"### {title}\n\n{table if rows else 'No change.'}"


def _code(value: object) -> str:
    """A code span, which keeps a user's text inert and stays readable in a terminal."""
    if value is None:
        return "–"
    text = re.sub(r"[`\s]+", " ", str(value)).replace("|", r"\|")
    return f"`{text or ' '}`"

"""What the book's templates are told. It names files but never their folders."""

import hashlib
import json
import platform
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path, PureWindowsPath
from typing import Any

from fabnb import __version__
from fabnb._project.pipeline.configure import file_hash
from fabnb._project.pipeline.stages import STAGES, settings_file
from fabnb._project.site.chapter import read_chapter
from fabnb.config.settings import Params, Settings
from fabnb.errors import InputError
from fabnb.serving.versions import Versions

PACKAGES = ["keras", "lightgbm", "scikit-learn", "pandas", "numpy", "pyarrow", "dvc"]
PATH_KEYS = ("data.files", "data.traces.files", "domains.source_model")
MOST_FILES_LISTED = 12


class StudyFacts:
    def __init__(self, root: Path, name: str, settings: Settings) -> None:
        self.name, self.title = name, settings.about.title or name
        self.settings, self.simulated = settings, settings.simulator is not None
        self.results, self.record = root / "results" / name, settings_file(root, f"{name}/prepare")
        self.waiting = Versions(root, name).waiting()
        paths = [self.results / stage / "notebook.ipynb" for stage in STAGES]
        self.chapters = [read_chapter(path) for path in paths if path.exists()]
        if not self.chapters:
            raise InputError(f"Study {name} has no results yet. Run `dvc repro` first.")

    def headline(self, first: list[str]) -> Iterator[tuple[str, str, str]]:
        """Each label, the first stage to give it, and what all stages say under it."""
        given = [(label, c.stage, text) for c in self.chapters for label, text in c.headline]
        for label in dict.fromkeys([*first, *(label for label, _, _ in given)]):
            if own := [(stage, text) for name, stage, text in given if name == label]:
                yield label, own[0][0], " ".join(text for _, text in own)

    def hashes(self) -> list[tuple[str, str]]:
        record = json.loads(self.record.read_bytes()) if self.record.exists() else {}
        simulated = {path: file_hash(path) for path in self.results.glob("simulate/*.csv")}
        files = record.get("exports", {}) | simulated
        rows = sorted((_file_name(path), digest) for path, digest in files.items())
        if len(rows) <= MOST_FILES_LISTED:
            return rows
        digest = hashlib.sha256("".join(digest for _, digest in rows).encode()).hexdigest()
        return [(f"{len(rows)} files, {rows[0][0]} to {rows[-1][0]} (hash of hashes)", digest)]

    def timings(self) -> list[tuple[str, str, float]]:
        paths = {stage: self.results / stage / "run.json" for stage in STAGES}
        runs = {name: json.loads(p.read_bytes()) for name, p in paths.items() if p.exists()}
        return [(stage, run["device"], run["seconds"]) for stage, run in runs.items()]

    def parameters(self) -> list[tuple[str, str]]:
        written = self.settings.model_dump(mode="json", exclude={"about"}, exclude_unset=True)
        return list(_flattened(written))


def build_facts(root: Path, params: Params) -> list[tuple[str, Any]]:
    installed = {package.name: package for package in metadata.distributions()}
    return [
        ("Commit", _commit(root)),
        *params.model_dump(exclude={"run", "studies"}, exclude_none=True).items(),
        ("fabnb", __version__),
        ("Python", f"{platform.python_version()} on {platform.system()}"),
        *((n, installed[n].version) for n in [*PACKAGES, params.backend] if n in installed),
    ]


def _commit(root: Path) -> str:
    def git(*arguments: str) -> str:
        output = subprocess.check_output(["git", *arguments], cwd=root, stderr=subprocess.DEVNULL)
        return output.decode(errors="replace")  # File names need not be in the locale's encoding.

    try:
        commit = git("rev-parse", "--short=12", "HEAD").strip()
        # The run that builds the book rewrites the lock file and the metrics.
        edits = git("status", "--porcelain", "--", ".", ":!dvc.lock", ":!results")
    except OSError, subprocess.CalledProcessError:
        return "none"
    return f"{commit}, with uncommitted changes" if edits else commit


def _flattened(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in section.items():
        key = prefix + name
        if prefix == "data.targets." and not value:
            yield key, "a measurement without limits"
        elif isinstance(value, dict):
            yield from _flattened(value, f"{key}.")
        else:
            values = value if isinstance(value, list) else [value]
            yield key, ", ".join(map(_file_name if key in PATH_KEYS else str, values))


def _file_name(path: object) -> str:
    return PureWindowsPath(str(path)).name  # Splits at either kind of slash.

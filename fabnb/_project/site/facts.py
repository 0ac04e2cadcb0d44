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
from fabnb._project.pipeline.stages import STAGES, StageRecord, record_file
from fabnb._project.site.chapter import read_chapter
from fabnb.config.settings import Params, Settings
from fabnb.errors import InputError
from fabnb.files import file_hash
from fabnb.serving.versions import Versions

PACKAGES = ["keras", "lightgbm", "scikit-learn", "pandas", "numpy", "pyarrow", "dvc"]
PATH_KEYS = ("data.files", "data.traces.files", "domains.source_model")
MOST_FILES_LISTED = 12


class StudyFacts:
    """A study, as the templates under `book/templates` see it."""

    def __init__(self, root: Path, name: str, settings: Settings) -> None:
        self.name = name
        self.title = settings.about.title or name
        self.settings = settings
        self.simulated = settings.simulator is not None
        self.results = root / "results" / name
        self.waiting = Versions(root, name).waiting()
        self._prepare_record = record_file(root, name, "prepare")
        notebooks = [self.results / stage / "notebook.ipynb" for stage in STAGES]
        self.chapters = [read_chapter(path) for path in notebooks if path.exists()]
        if not self.chapters:
            raise InputError(f"Study {name} has no results yet. Run `dvc repro` first.")

    def headline(self, first: list[str]) -> Iterator[tuple[str, str, str]]:
        """Each label, the first stage to give it, and what all stages say under it.

        The labels in `first` come first, in that order.
        """
        stages: dict[str, str] = {}
        lines: dict[str, list[str]] = {label: [] for label in first}
        for chapter in self.chapters:
            for label, line in chapter.headline:
                stages.setdefault(label, chapter.stage)
                lines.setdefault(label, []).append(line)
        for label, said in lines.items():
            if said:
                yield label, stages[label], " ".join(said)

    def hashes(self) -> list[tuple[str, str]]:
        """Each data file's name and hash, or one hash for all if they are many."""
        files = {str(path): file_hash(path) for path in self.results.glob("simulate/*.csv")}
        if self._prepare_record.exists():
            files |= StageRecord.read(self._prepare_record).exports
        rows = sorted((_file_name(path), digest) for path, digest in files.items())
        if len(rows) <= MOST_FILES_LISTED:
            return rows
        names, digests = zip(*rows, strict=True)
        of_all = hashlib.sha256("".join(digests).encode()).hexdigest()
        return [(f"{len(rows)} files, {names[0]} to {names[-1]} (hash of hashes)", of_all)]

    def timings(self) -> list[tuple[str, str, float]]:
        """Each stage that ran, with its device and its seconds."""
        rows = []
        for stage in STAGES:
            path = self.results / stage / "run.json"
            if path.exists():
                run = json.loads(path.read_bytes())
                rows.append((stage, run["device"], run["seconds"]))
        return rows

    def parameters(self) -> list[tuple[str, str]]:
        written = self.settings.model_dump(mode="json", exclude={"about"}, exclude_unset=True)
        return list(_flattened(written))


def build_facts(root: Path, params: Params) -> list[tuple[str, Any]]:
    installed = {package.name: package for package in metadata.distributions()}
    libraries = [name for name in (*PACKAGES, params.backend) if name in installed]
    return [
        ("Commit", _commit(root)),
        *params.model_dump(exclude={"run", "studies"}, exclude_none=True).items(),
        ("fabnb", __version__),
        ("Python", f"{platform.python_version()} on {platform.system()}"),
        *((name, installed[name].version) for name in libraries),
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

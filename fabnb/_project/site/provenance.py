"""The page that says what produced the book. It names files but never their folders."""

import hashlib
import json
import platform
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path, PureWindowsPath
from typing import Any

from fabnb import __version__
from fabnb._project.pipeline.configure import settings_file
from fabnb._project.site import markup
from fabnb._project.site.studies import Part
from fabnb.config.settings import Params

PACKAGES = ["keras", "lightgbm", "scikit-learn", "pandas", "numpy", "duckdb", "dvc"]
PATH_KEYS = ("data.files", "data.traces.files", "domains.source_model")
MOST_FILES_LISTED = 12


def provenance_page(root: Path, params: Params, parts: list[Part]) -> str:
    build = [
        ("Commit", _commit(root)),
        *params.model_dump(exclude={"run", "studies"}, exclude_none=True).items(),
        ("fabnb", __version__),
        ("Python", f"{platform.python_version()} on {platform.system()}"),
        *((package, _version(package)) for package in [*PACKAGES, params.backend]),
    ]
    blocks = [
        "# Provenance",
        "What produced this book. Parameters that are not listed have their "
        "[default values](parameters.md).",
        _table(["Item", "Value"], build),
    ]
    for part in parts:
        written = params.studies[part.name].model_dump(
            mode="json", exclude={"about"}, exclude_unset=True
        )
        blocks += [
            f"## {markup.escape(part.title)}",
            "The data is simulated from the seed above." if part.simulated else "",
            _table(["Data file", "SHA-256"], _hashes(root, part.name)),
            _table(["Stage", "Device", "Seconds"], list(_timings(root, part))),
            _table(["Parameter", "Value"], list(_parameters(written))),
        ]
    return markup.page(*blocks)


def _table(header: list[str], rows: list[Any]) -> str:
    return markup.table(header, [list(map(markup.escape, row)) for row in rows]) if rows else ""


def _commit(root: Path) -> str:
    def git(*arguments: str) -> str:
        output = subprocess.check_output(["git", *arguments], cwd=root, stderr=subprocess.DEVNULL)
        return output.decode(errors="replace")  # File names need not be in the locale's encoding.

    try:
        commit = git("rev-parse", "--short=12", "HEAD").strip()
        # The run that builds the book rewrites the lock file and the metrics.
        edits = git("status", "--porcelain", "--", ".", ":!dvc.lock", ":!results")
    except (OSError, subprocess.CalledProcessError):
        return "none"
    return f"{commit}, with uncommitted changes" if edits else commit


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "unknown"


def _hashes(root: Path, study: str) -> list[tuple[str, str]]:
    record = settings_file(root, f"{study}/prepare")
    exports = json.loads(record.read_bytes()).get("exports", {}) if record.exists() else {}
    rows = sorted((_file_name(path), digest) for path, digest in exports.items())
    if len(rows) <= MOST_FILES_LISTED:
        return rows
    combined = hashlib.sha256("".join(digest for _, digest in rows).encode()).hexdigest()
    return [(f"{len(rows)} files, {rows[0][0]} to {rows[-1][0]} (hash of their hashes)", combined)]


def _timings(root: Path, part: Part) -> Iterator[tuple[str, str, float]]:
    for chapter in part.chapters:
        path = root / "results" / part.name / chapter.stage / "run.json"
        if path.exists():
            timing = json.loads(path.read_bytes())
            yield chapter.stage, timing["device"], timing["seconds"]


def _parameters(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in section.items():
        key = prefix + name
        if prefix == "data.targets." and not value:
            yield key, "a measurement without limits"
        elif isinstance(value, dict):
            yield from _parameters(value, f"{key}.")
        else:
            values = value if isinstance(value, list) else [value]
            yield key, ", ".join(map(_file_name if key in PATH_KEYS else str, values))


def _file_name(path: object) -> str:
    return PureWindowsPath(str(path)).name  # Splits at either kind of slash.

"""A study's saved models, and which is in service. `dvc repro` imports this, so it stays light."""

import json
import os
import shutil
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from fabnb.errors import InputError
from fabnb.files import replacing
from fabnb.formats.model_file import MODEL_FILE, version_of

TESTED = "champion.parquet"  # What a build predicted for its own units.
EXPERIMENT = "DVC_EXP_BASELINE_REV"  # `dvc exp run` sets it, in the workspace and outside.


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


class Versions:
    """None is ever deleted or changed. A switch replaces one small file, the history."""

    def __init__(self, root: Path, study: str) -> None:
        self.folder, self.built = root / "versions" / study, root / "results" / study / "model"
        self.study, self._file = study, self.folder / "history.json"
        self._switch = f"To put it into service: fabnb use {study} newest"
        try:
            self.history = json.loads(self._file.read_bytes()) if self._file.exists() else []
            self.served = [event["version"] for event in self.history if event["serves"]]
        except ValueError, KeyError, TypeError:
            raise InputError(f"{self._file} is damaged. Restore it from a backup.") from None

    @property
    def in_service(self) -> Path:
        """Where no build has run, as in a fresh clone, the newest one serves."""
        if self.history and not self.served:
            raise InputError(f"Only an experiment has built a model. {self._switch}")
        return self.folder / self.served[-1] if self.served else self.built

    def keep(self) -> str:
        """Make the newest build a version."""
        if not (self.built / MODEL_FILE).is_file():
            raise InputError(f"Study '{self.study}' has no saved model. Run `dvc repro`.")
        version = version_of((self.built / MODEL_FILE).read_bytes())
        for file in (self.built.with_name("evaluate") / TESTED, self.built / MODEL_FILE):
            if file.exists():
                with replacing(self.folder / version / file.name) as copy:
                    shutil.copyfile(file, copy)
        return version

    def note(self, version: str, serves: bool, by: str, why: str) -> None:
        event = {"at": now(), "version": version, "serves": serves, "by": by, "why": why}
        with replacing(self._file) as file:
            file.write_text(json.dumps([*self.history, event], indent=1), encoding="utf-8")
        self.history.append(event)
        self.served += [version] * serves

    def adopt(self) -> None:
        """A model that serves without being a version becomes one, before a build replaces it."""
        if not self.history and (self.built / MODEL_FILE).is_file():
            self.note(self.keep(), True, "build", "It was the project's saved model.")

    def offer(self) -> None:
        """The newest build takes over, unless it is an experiment or is ruled out."""
        if EXPERIMENT in os.environ:
            if not self.history:  # Or it would pass for the project's saved model.
                self.note(self.keep(), False, "experiment", "It is an experiment.")
            return
        version = self.keep()
        builds = [event["version"] for event in self.history if event["by"] == "build"]
        if builds[-1:] != [version]:
            serves, why = self._ruling(version)
            self.note(version, serves, "build", why)
            print(self.waiting() or f"{version} is now in service for {self.study}. {why}")

    def _ruling(self, version: str) -> tuple[bool, str]:
        if not self.served:
            return True, "It is the first build."
        switches = pairwise(event for event in self.history if event["serves"])
        ended_by = {before["version"]: after["by"] for before, after in switches}
        if ended_by.get(version) == "use" and version != self.served[-1]:
            return False, "It was taken out of service with `fabnb use`."
        from fabnb.evaluation.takeover import ruling

        return ruling(self)

    def find(self, name: str) -> str:
        """`name` is `newest`, `previous`, or the start of a version."""
        known = [self.keep()] if name == "newest" else [e["version"] for e in self.history]
        if name == "previous":
            known = [version for version in self.served if version != self.served[-1]][-1:]
        found = {v for v in known if v.startswith(name) or name in ("newest", "previous")}
        if len(found) != 1:
            raise InputError(f"'{name}' names no single version. See `fabnb models {self.study}`.")
        return found.pop()

    def waiting(self) -> str:
        """Says so if the newest build is not the one in service."""
        file = self.built / MODEL_FILE
        if not self.served or not file.is_file():
            return ""
        if (newest := version_of(file.read_bytes())) == self.served[-1]:
            return ""
        refusals = [e["why"] for e in self.history if e["version"] == newest and not e["serves"]]
        said = f"The newest build of {self.study}, {newest}, is not in service, and "
        return " ".join([f"{said}{self.served[-1]} goes on serving.", *refusals[-1:], self._switch])

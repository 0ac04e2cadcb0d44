"""A study's saved models, and which is in service. `dvc repro` imports this, so it stays light."""

import json
import shutil
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from enum import StrEnum
from itertools import pairwise
from pathlib import Path

from fabnb.errors import InputError
from fabnb.files import replacing
from fabnb.formats.model_file import MODEL_FILE, version_of

TESTED = "champion.parquet"  # What a build predicted for its own units.


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


class Cause(StrEnum):
    """What added an event to the history. `history.json` stores these values."""

    BUILD = "build"
    USE = "use"
    EXPERIMENT = "experiment"


@dataclass(frozen=True)
class Event:
    """A version went into service, or was kept out.

    Attributes
    ----------
    at : str
        When, in UTC, such as ``"2026-03-01T10:00:00Z"``.
    version : str
        The version's name.
    serves : bool
        Whether it went into service.
    by : str
        ``"build"``, ``"use"`` for ``fabnb use``, or ``"experiment"``.
    why : str
        A sentence or two for the reader of the history.
    """

    at: str
    version: str
    serves: bool
    by: Cause
    why: str


class Versions:
    """The models that a study has had, and the history of which was in service.

    No version is ever deleted or changed. A switch replaces one small file, the history, so a
    process that is killed leaves one whole version in service.

    Parameters
    ----------
    root : pathlib.Path
        The project's folder.
    study : str
        The study's name.

    Attributes
    ----------
    events : list of Event
        The history, oldest first. It is empty until the project has built a model.
    served : list of str
        The versions that have gone into service, in order, so that the last one serves now.
    folder : pathlib.Path
        Holds a folder for each version, which `fabnb.load` opens.
    """

    def __init__(self, root: Path, study: str) -> None:
        self.study = study
        self.folder = root / "versions" / study
        self.built = root / "results" / study / "model"  # The newest build.
        self._history_file = self.folder / "history.json"
        self.events = _read_history(self._history_file)

    @property
    def served(self) -> list[str]:
        return [event.version for event in self.events if event.serves]

    @property
    def in_service(self) -> Path:
        """The serving model's folder. With no history, as in a fresh clone, the build serves."""
        if not self.events:
            return self.built
        if not self.served:
            raise InputError(f"Only an experiment has built a model. {self._how_to_switch()}")
        return self.folder / self.served[-1]

    def keep_build(self) -> str:
        """Copy the newest build to a version's folder, and return the version's name."""
        version = self._built_version()
        if version is None:
            raise InputError(f"Study '{self.study}' has no saved model. Run `dvc repro`.")
        # The model goes last, so that a folder that has it is whole.
        for file in (self.built.with_name("evaluate") / TESTED, self.built / MODEL_FILE):
            if file.exists():
                with replacing(self.folder / version / file.name) as copy:
                    shutil.copyfile(file, copy)
        return version

    def add_event(self, version: str, *, serves: bool, by: Cause, why: str) -> None:
        events = [*self.events, Event(now(), version, serves, by, why)]
        text = json.dumps([asdict(event) for event in events], indent=1)
        with replacing(self._history_file) as file:
            file.write_text(text, encoding="utf-8")
        self.events = events

    def adopt(self) -> None:
        """A model that serves without being a version becomes one, before a build replaces it."""
        if not self.events and (self.built / MODEL_FILE).is_file():
            why = "It was the project's saved model."
            self.add_event(self.keep_build(), serves=True, by=Cause.BUILD, why=why)

    def was_rolled_back(self, version: str) -> bool:
        """Whether the version is out of service because of `fabnb use`."""
        switches = [event for event in self.events if event.serves]
        ended_by = {before.version: after.by for before, after in pairwise(switches)}
        return ended_by.get(version) is Cause.USE and version != self.served[-1]

    def find(self, name: str) -> str:
        """The version that `name` means: `newest`, `previous`, or the start of a version's name."""
        if name == "newest":
            return self.keep_build()
        if name == "previous":
            matches = [version for version in self.served if version != self.served[-1]][-1:]
        else:
            matches = [event.version for event in self.events if event.version.startswith(name)]
        if len(set(matches)) != 1:
            raise InputError(f"'{name}' names no single version. See `fabnb models {self.study}`.")
        return matches[0]

    def waiting(self) -> str:
        """A notice if the newest build is not the one in service, and otherwise nothing."""
        if not self.served:
            return ""
        serving = self.served[-1]
        newest = self._built_version()
        if newest in (None, serving):
            return ""
        notice = (
            f"The newest build of {self.study}, {newest}, is not in service, and "
            f"{serving} goes on serving."
        )
        refusals = [
            event.why for event in self.events if event.version == newest and not event.serves
        ]
        return " ".join([notice, *refusals[-1:], self._how_to_switch()])

    def _built_version(self) -> str | None:
        file = self.built / MODEL_FILE
        return version_of(file.read_bytes()) if file.is_file() else None

    def _how_to_switch(self) -> str:
        return f"To put it into service: fabnb use {self.study} newest"


def _read_history(file: Path) -> list[Event]:
    if not file.exists():
        return []
    try:
        return [
            Event(entry["at"], entry["version"], entry["serves"], Cause(entry["by"]), entry["why"])
            for entry in json.loads(file.read_bytes())
        ]
    except ValueError, KeyError, TypeError:
        raise InputError(f"{file} is damaged. Restore it from a backup.") from None

"""A notebook's view of the project: its settings, its inputs and where it may write."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from pydantic import TypeAdapter
from tqdm import tqdm

from fabnb._project.pipeline.stages import PIPELINE_FLAG, STAGES, applies, stage_settings
from fabnb.config.params import project_root, read_params
from fabnb.config.settings import Settings
from fabnb.errors import InputError
from fabnb.study.history import with_history
from fabnb.study.study import Study

Item = TypeVar("Item")


@dataclass(frozen=True)
class Stage:
    name: str
    study_name: str
    root: Path
    seed: int
    backend: str | None  # Only for a stage that may run networks.
    settings: SimpleNamespace  # Only the sections that the stage declares.
    results: Path  # results/<study> in the pipeline; scratch/<study> when exploring.

    @property
    def output(self) -> Path:
        return self.results / self.name

    def input(self, stage: str) -> Path:
        """The folder that an earlier stage wrote."""
        if stage not in STAGES[self.name].stages:
            raise LookupError(f"{self.name} does not declare {stage} in STAGES and dvc.yaml")
        folder = self.root / "results" / self.study_name / stage
        if not folder.is_dir():
            raise InputError(f"{stage} has not run for {self.study_name}: run `dvc repro` first.")
        return folder

    def study(self) -> Study:
        """The prepared study, with the measurements that had arrived by each unit's time."""
        # On Windows, a mapped file in an open notebook would stop the pipeline from replacing it.
        study = Study.load(self.input("prepare") / "study", mapped=PIPELINE_FLAG in os.environ)
        return with_history(study, self.settings.feedback.every)

    def progress(self, items: Iterable[Item], label: str) -> Iterable[Item]:
        """A progress bar on the terminal, never in the stored notebook."""
        return self._bar(label, items)

    @contextmanager
    def meter(self, label: str) -> Iterator[Callable[[int, int], None]]:
        """The same bar for a training loop, which reports how much of a total it has done."""
        with self._bar(label) as bar:

            def advance(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            yield advance

    def _bar(self, label: str, items: Iterable | None = None) -> tqdm:
        terminal = sys.__stderr__ if PIPELINE_FLAG in os.environ else sys.stderr
        return tqdm(items, f"{self.study_name}: {label}", file=terminal, mininterval=2)

    def note_device(self) -> None:
        """Record what trained this stage's networks, for the provenance page."""
        from fabnb.networks.training import device

        (self.output / "device.txt").write_text(device())


def open_stage(name: str, study: str | None, settings: dict[str, Any] | None) -> Stage:
    """Start a notebook. Left as None, the study and its settings come from `params.yaml`."""
    root = project_root()
    if study is None or settings is None:
        params = read_params(root)
        study = study or next((s for s in params.run if applies(name, params, s)), None)
        if study not in params.studies:
            raise InputError(f"Set study_name to a study that has the {name} stage.")
        settings = stage_settings(name, params, study)
    if "backend" in settings:
        os.environ["KERAS_BACKEND"] = settings["backend"]
    sections = {
        key: TypeAdapter(Settings.__annotations__[key]).validate_python(settings[key])
        for key in STAGES[name].sections
    }
    results = root / ("results" if PIPELINE_FLAG in os.environ else "scratch") / study
    (results / name).mkdir(parents=True, exist_ok=True)
    seed, backend = settings["seed"], settings.get("backend")
    return Stage(name, study, root, seed, backend, SimpleNamespace(**sections), results)

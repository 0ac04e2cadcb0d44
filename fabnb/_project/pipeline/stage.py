"""A notebook's view of the project: its settings, its inputs and where it may write."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
from pydantic import TypeAdapter
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from fabnb._project.pipeline.stages import (
    RESULTS_VARIABLE,
    STAGES,
    TRAINING_STAGES,
    applies,
    stage_settings,
)
from fabnb.analysis import Analysis
from fabnb.config.params import project_root, read_params
from fabnb.config.settings import Settings
from fabnb.errors import InputError
from fabnb.evaluation.predictions import ceiling, load_models, save_models
from fabnb.models.base import SMALL
from fabnb.policy.intake import Intake, LogPath
from fabnb.report.style import setup
from fabnb.serving.log import study_log
from fabnb.study.audit import Audit
from fabnb.study.history import with_history
from fabnb.study.study import Study

MODEL_STAGES = ("baselines", "hn_transformer", "pretrain", "transfer")


class Stage(Analysis):
    """`settings` has only the sections that the stage declares."""

    def __init__(self, name: str, study: str, settings: dict[str, Any], root: Path) -> None:
        sections = {
            key: TypeAdapter(Settings.__annotations__[key]).validate_python(settings[key])
            for key in STAGES[name]
        }
        super().__init__(study, SimpleNamespace(**sections), settings["seed"], root)
        self._in_pipeline = RESULTS_VARIABLE in os.environ
        self.results = root / os.environ.get(RESULTS_VARIABLE, "scratch") / study
        self.output = self.results / name
        self.output.mkdir(parents=True, exist_ok=True)

    def input(self, stage: str) -> Path:
        """The folder that an earlier stage wrote. List what is read from it in `dvc.yaml`."""
        folder = self.root / "results" / self.study_name / stage
        if not folder.is_dir():
            raise InputError(f"{stage} has not run for {self.study_name}: run `dvc repro` first.")
        return folder

    @cached_property
    def study(self) -> Study:  # type: ignore[override]
        # On Windows, a mapped file in an open notebook would stop the pipeline from replacing it.
        study = Study.load(self.input("prepare") / "study", mapped=self._in_pipeline)
        if self._in_pipeline and study.values.size <= SMALL:
            threadpool_limits(1, "blas")  # Spare cores do more for the stages beside this one.
        return with_history(study, self.settings.feedback.every)

    @cached_property
    def intake(self) -> Intake:  # type: ignore[override]
        return Intake.load(self.input("prepare") / "study")

    def screen(self, study: Study, audit: Audit, log: LogPath = None) -> tuple[Study, Intake]:
        """The study's own log says how its measured units were chosen."""
        return super().screen(study, audit, log or study_log(self.study_name))

    def give(self, name: str, value: Any) -> None:
        """Write fitted things, or lists and dictionaries of them, for a later stage."""
        (self.output / f"{name}.json").write_bytes(TypeAdapter(Any).dump_json(value))

    def receive(self, stage: str, name: str, kind: Any) -> Any:
        return TypeAdapter(kind).validate_json((self.input(stage) / f"{name}.json").read_bytes())

    def save_models(self, table: pd.DataFrame, candidates: dict[str, Any]) -> None:
        save_models(self.output, table, candidates)

    def load_models(self) -> tuple[pd.DataFrame, dict[str, Any]]:
        return load_models(*map(self.input, MODEL_STAGES))

    def ceiling(self, like: pd.DataFrame) -> pd.DataFrame:
        return ceiling(like, self.input("simulate"))

    def progress(self, items: Iterable | None, label: str) -> tqdm:
        """A progress bar on the terminal, never in the stored notebook."""
        terminal = sys.__stderr__ if self._in_pipeline else sys.stderr
        return tqdm(items, f"{self.study_name}: {label}", file=terminal, mininterval=2)

    @contextmanager
    def meter(self, label: str) -> Iterator[Callable[[int, int], None]]:
        """The same bar for a training loop, which reports how much of a total it has done."""
        with self.progress(None, label) as bar:

            def advance(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            yield advance
        training = sys.modules.get("fabnb.networks.training")
        if training and self.output.name in TRAINING_STAGES:
            (self.output / "device.txt").write_text(training.device())  # For the provenance page.


def open_stage(name: str, study: str | None = None, settings: dict | None = None) -> Stage:
    """Start a notebook. Left as None, the study and its settings come from `params.yaml`."""
    root = project_root()
    if study is None or settings is None:
        params = read_params(root)
        study = study or next((s for s in params.run if applies(root, name, params, s)), None)
        if study not in params.studies:
            raise InputError(f"Set study_name to a study that has the {name} stage.")
        settings = stage_settings(name, params, study)
    if "backend" in settings:
        os.environ["KERAS_BACKEND"] = settings["backend"]
    setup()
    return Stage(name, study, settings, root)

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

from fabnb._project.pipeline.settings import applies, stage_settings
from fabnb._project.pipeline.stages import IN_PIPELINE_VARIABLE, STAGES, TRAINING_STAGES
from fabnb.analysis import Analysis
from fabnb.config.params import read_params
from fabnb.config.settings import Settings
from fabnb.errors import InputError
from fabnb.evaluation.predictions import ceiling, load_models, save_models
from fabnb.evaluation.screening import LogPath, load_intake, save_intake
from fabnb.files import project_root
from fabnb.models.base import SMALL
from fabnb.policy.intake import Intake
from fabnb.report.style import setup
from fabnb.serving.log import study_log
from fabnb.serving.versions import Versions
from fabnb.study.audit import Audit
from fabnb.study.history import with_history
from fabnb.study.study import Study

MODEL_STAGES = ("baselines", "hn_transformer", "pretrain", "transfer")


class Stage(Analysis):
    """An analysis with a place in a project, as `open_stage` gives it.

    It has every member of an `Analysis` but `audit`. Its `settings` has only the sections that the
    stage depends on, and its `study` is the one that `prepare` saved.

    Attributes
    ----------
    root : pathlib.Path
        The project's folder.
    results : pathlib.Path
        The study's folder under ``results/``. Outside ``dvc repro``, it is under ``scratch/``.
    output : pathlib.Path
        This stage's folder inside `results`.
    versions : Versions
        The study's saved models, and which of them is in service.

    Methods
    -------
    input
    give
    receive
    save_study
    save_models
    load_models
    ceiling
    progress
    meter
    """

    def __init__(self, name: str, study: str, settings: dict[str, Any], root: Path) -> None:
        sections = {
            key: TypeAdapter(Settings.__annotations__[key]).validate_python(settings[key])
            for key in STAGES[name]
        }
        super().__init__(study, SimpleNamespace(**sections), settings["seed"], root)
        self._name = name
        self._in_pipeline = IN_PIPELINE_VARIABLE in os.environ
        self.results = root / ("results" if self._in_pipeline else "scratch") / study
        self.output = self.results / name
        self.output.mkdir(parents=True, exist_ok=True)

    @cached_property
    def study(self) -> Study:  # type: ignore[override]
        # On Windows, a mapped file in an open notebook would stop the pipeline from replacing it.
        study = Study.load(self.input("prepare") / "study", mapped=self._in_pipeline)
        if self._in_pipeline and study.values.size <= SMALL:
            threadpool_limits(1, "blas")  # Its fits run side by side, each on a core.
        return with_history(study, self.settings.feedback.every)

    @cached_property
    def intake(self) -> Intake:  # type: ignore[override]
        return load_intake(self.input("prepare") / "study")

    @property
    def versions(self) -> Versions:
        return Versions(self.root, self.study_name)

    def screen(self, study: Study, audit: Audit, log: LogPath = None) -> tuple[Study, Intake]:
        """The study's own log says how its measured units were chosen."""
        return super().screen(study, audit, log or study_log(self.study_name))

    def input(self, stage: str) -> Path:
        """The folder that an earlier stage wrote.

        List what you read from it under ``deps`` in ``dvc.yaml``.

        Parameters
        ----------
        stage : str
            The earlier stage's name.

        Returns
        -------
        pathlib.Path
            Its folder under ``results/``, also outside ``dvc repro``.
        """
        folder = self.root / "results" / self.study_name / stage
        if not folder.is_dir():
            raise InputError(f"{stage} has not run for {self.study_name}: run `dvc repro` first.")
        return folder

    def give(self, name: str, value: Any) -> None:
        """Write fitted things as JSON, for a later stage to `receive`.

        Parameters
        ----------
        name : str
            What the later stage asks for.
        value : object
            Models or encodings, or lists and dictionaries of them.
        """
        (self.output / f"{name}.json").write_bytes(TypeAdapter(Any).dump_json(value))

    def receive(self, stage: str, name: str, kind: Any) -> Any:
        """Read what an earlier stage gave.

        Parameters
        ----------
        stage : str
            The earlier stage's name.
        name : str
            The name that it passed to `give`.
        kind : type
            The value's type, such as ``list[fabnb.Encoding]``.

        Returns
        -------
        object
            The value.
        """
        return TypeAdapter(kind).validate_json((self.input(stage) / f"{name}.json").read_bytes())

    def save_study(self, study: Study, intake: Intake) -> None:
        """Write the prepared study, which later stages have as their `study` and `intake`.

        Parameters
        ----------
        study, intake
            What `screen` returned.
        """
        study.save(self.output / "study")
        save_intake(intake, self.output / "study")

    def save_models(self, table: pd.DataFrame, candidates: dict[str, Any]) -> None:
        """Hand this stage's models to `evaluate`.

        Parameters
        ----------
        table : pandas.DataFrame
            Their rows of the predictions table.
        candidates : dict
            By name, the fitted models that may become part of the champion.
        """
        save_models(self.output, table, candidates)

    def load_models(self) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Gather what every stage that fits models has saved.

        Returns
        -------
        table : pandas.DataFrame
            The predictions table.
        candidates : dict
            By name, the fitted models that may become part of the champion.
        """
        return load_models(*map(self.input, MODEL_STAGES))

    def ceiling(self, like: pd.DataFrame) -> pd.DataFrame:
        """The simulator's true risk as a model, which is the best that any model could do.

        Parameters
        ----------
        like : pandas.DataFrame
            One model's rows of the predictions table.

        Returns
        -------
        pandas.DataFrame
            The same rows with the true risk for a prediction. It is empty for real data.
        """
        return ceiling(like, self.input("simulate"))

    def progress(self, items: Iterable | None, label: str) -> tqdm:
        """Show a progress bar on the terminal, and never in the stored notebook.

        Parameters
        ----------
        items : iterable
            What a loop goes through.
        label : str
            What the loop does.

        Returns
        -------
        iterable
            The same items.
        """
        terminal = sys.__stderr__ if self._in_pipeline else sys.stderr
        return tqdm(items, f"{self.study_name}: {label}", file=terminal, mininterval=2)

    @contextmanager
    def meter(self, label: str) -> Iterator[Callable[[int, int], None]]:
        """Show a progress bar for the length of a ``with`` block.

        Parameters
        ----------
        label : str
            What the block does.

        Yields
        ------
        callable
            What to pass to a function that takes `progress`. It is called with the work that is
            done and the total.
        """
        with self.progress(None, label) as bar:

            def advance(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            yield advance
        if self._name in TRAINING_STAGES and "keras" in sys.modules:
            from fabnb.networks.training import device  # It needs Keras.

            (self.output / "device.txt").write_text(device())  # For the provenance page.


def open_stage(name: str, study: str | None = None, settings: dict | None = None) -> Stage:
    """Start a project's notebook, and set the book's figure style.

    Under ``dvc repro``, papermill passes the study and its settings. In JupyterLab they come from
    ``params.yaml``, and what the notebook writes goes under ``scratch/``.

    Parameters
    ----------
    name : str
        The stage that the notebook runs as, such as ``"baselines"``.
    study : str, optional
        The study's name. By default, the first study under ``run`` that has this stage.
    settings : dict, optional
        The stage's sections of the study's settings. By default, those in ``params.yaml``.

    Returns
    -------
    Stage
        The study as this stage sees it, and the places where it reads and writes.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = wafers.to_csv("wafers.csv", index=False)
    >>> _ = Path("params.yaml").write_text('''
    ... run: [film]
    ... studies:
    ...   film:
    ...     data: {files: wafers.csv, id: Wafer, targets: {Thick: {}}, ignore: Result}
    ... ''')
    >>> stage = fabnb.open_stage("prepare")
    >>> study, audit = stage.read()
    >>> len(study), stage.output.relative_to(stage.root).as_posix()
    (240, 'scratch/film/prepare')
    """
    root = project_root()
    if study is None or settings is None:
        params = read_params(root)
        with_stage = (listed for listed in params.run if applies(root, name, params, listed))
        study = study or next(with_stage, None)
        if study not in params.studies:
            raise InputError(f"Set study_name to a study that has the {name} stage.")
        settings = stage_settings(name, params, study)
    if "backend" in settings:
        os.environ["KERAS_BACKEND"] = settings["backend"]
    setup()
    return Stage(name, study, settings, root)

"""The steps from a study's data to a model, each with the study's settings filled in."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.config.params import validate
from fabnb.evaluation.champion import Choice, calibrate, choose_champion, fit_calibrations
from fabnb.evaluation.predictions import predict_forward, validation_rows
from fabnb.evaluation.trial import Trial, learn_normal, run_trial
from fabnb.models.baselines import as_model, baselines
from fabnb.models.normal import Normal
from fabnb.models.probe import choose_earlier
from fabnb.policy.intake import Intake, LogPath, screen
from fabnb.read.reading import read_study
from fabnb.serving.log import study_log
from fabnb.serving.retraining import with_logged
from fabnb.study.audit import Audit
from fabnb.study.encoding import Encoding
from fabnb.study.history import with_history
from fabnb.study.selection import rank_and_select
from fabnb.study.splits import LEAST_LOTS, Fold, judged, sources_of, split
from fabnb.study.study import Study


class Analysis:
    study: Study
    audit: Audit
    intake: Intake

    def __init__(self, study_name: str, settings: Any, seed: int, root: Path) -> None:
        self.study_name, self.settings, self.seed, self.root = study_name, settings, seed, root

    def read(self, *frames: pd.DataFrame | None, log: LogPath = None) -> tuple[Study, Audit]:
        study, audit = read_study(self.settings.data, self.root, *frames)
        log = Path(log or study_log(self.study_name))
        return with_logged(study, self.settings.data, log, audit), audit

    def split(self, study: Study) -> Study:
        named = self.settings.domains.sources
        study = split(study, self.settings.split, self.seed, named)
        sources_of(study, named)  # Refused now, rather than a few stages later.
        return study

    def sources(self) -> dict[str, str]:
        return sources_of(self.study, self.settings.domains.sources)

    def target_domains(self) -> list[str]:
        """The domains that models are judged on. With too few results in them, none: so all."""
        if not self.settings.domains.sources:
            return []
        study, (*forward, test) = self.study, self.study.folds()
        own = study.units["domain"].isin(self.settings.domains.sources)
        validated = np.any([fold.held for fold in forward], axis=0) & test.fit
        ready = all(study.targets[own & rows].count().all() for rows in (validated, test.held))
        tested = (test.held | validated & bool(judged(study))) & study.targets.notna().any(axis=1)
        enough = study.units["lot"][own & tested].nunique() >= LEAST_LOTS
        return list(self.settings.domains.sources) * (ready and enough)

    def screen(self, study: Study, audit: Audit, log: LogPath = None) -> tuple[Study, Intake]:
        study, intake = screen(study, self.settings.data, audit, log)
        intake.earlier, gain = choose_earlier(study, self.settings.feedback)
        if intake.earlier is None:
            return study, intake
        intake.earlier.remember(study)
        audit.note(
            "Models also see the units that ran before in the same chamber, which cut a quick "
            f"model's squared error on validation units by {gain:.0%}. Score every unit that runs, "
            "with the log."
        )
        return intake.earlier.added_to(study), intake

    def select(self, study: Study, **changes: Any) -> tuple[pd.DataFrame, Encoding]:
        return rank_and_select(study, self.settings.selection.model_copy(update=changes), self.seed)

    def baselines(self) -> dict[str, Any]:
        return baselines(self.study, self.seed)

    def fit_forward(self, recipe: Any, folds: Sequence[Fold] = ()) -> list[Any]:
        fitting = [self.study.take(fold.fit) for fold in folds or self.study.folds()]
        return as_model(recipe, self.seed).fit_many(fitting)

    def predict_forward(
        self, name: str, fitted: Sequence[Any], folds: Sequence[Fold] = (), domain: str = ""
    ) -> pd.DataFrame:
        domains = [domain] if domain else self.target_domains()
        return predict_forward(name, fitted, self.study, folds or self.study.folds(), domains)

    def validation_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return validation_rows(table, self.study, self.study.folds())

    def calibrate(self, table: pd.DataFrame) -> pd.DataFrame:
        return calibrate(table, fit_calibrations(self.validation_rows(table), self.study.layout))

    def choose_champion(self, table: pd.DataFrame, candidates: dict[str, Any]) -> Choice:
        folds, plan = self.study.folds(), self.settings.plan
        return choose_champion(table, candidates, self.study, folds, self.seed, plan)

    def run_trial(self, choice: Choice, progress: Callable | None = None) -> Trial:
        rules = self.settings.plan, self.settings.evaluation, self.settings.advice
        return run_trial(choice, self.study, self.intake, *rules, self._about(), progress)

    def learn_normal(self) -> tuple[pd.DataFrame, Any, Any]:
        timed = self.study.units["time"].notna().mean() > 0.5  # A few blank times are left out.
        recipe = Normal(false_alarms=self.settings.evaluation.false_alarms, follows=timed)
        return learn_normal(self.study, self.intake, recipe, self._about())

    def _about(self) -> dict[str, str]:
        return {"study": self.study_name, "backend": os.getenv("KERAS_BACKEND", "tensorflow")}

    def evaluate(self, models: Mapping[str, Any] | None = None) -> tuple[pd.DataFrame, Trial]:
        """Fit the baselines and `models`, then choose a champion and put it on trial."""
        recipes = {**self.baselines(), **(models or {})}
        fitted = {name: self.fit_forward(recipe) for name, recipe in recipes.items()}
        table = pd.concat(map(self.predict_forward, fitted, fitted.values()), ignore_index=True)
        choice = self.choose_champion(table, {name: each[-1] for name, each in fitted.items()})
        return choice.table, self.run_trial(choice)


def analyse(table: pd.DataFrame, samples: pd.DataFrame | None = None, **options: Any) -> Analysis:
    """Read, split and screen a data frame of units, and another of their trace samples.

    `options` are the keys of a study's `data` section in `params.yaml`, its other sections,
    the `seed`, and the `log` of a plan that chose which units were measured.
    """
    seed, log = options.pop("seed", 0), options.pop("log", None)
    data = {key: options.pop(key) for key in Data.model_fields if key in options}
    if samples is not None:
        data["traces"] = {"files": "the samples"} | data.get("traces", {})
    written = {"data": {"files": "the table"} | data, **options}
    settings = validate({"studies": {"study": written}}, "The call").studies["study"]
    analysis = Analysis("study", settings, seed, Path.cwd())
    read, analysis.audit = analysis.read(table, samples, log=log)
    screened, analysis.intake = analysis.screen(analysis.split(read), analysis.audit, log)
    analysis.study = with_history(screened, settings.feedback.every)
    return analysis

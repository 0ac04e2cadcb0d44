"""The saved model: everything needed to score new units and decide what to do with them."""

import os
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from fabnb.data.frames import frame_of
from fabnb.data.options import Data
from fabnb.data.reading import read_units
from fabnb.data.study import Layout, Study
from fabnb.errors import InputError
from fabnb.evaluation.advice import Adviser, in_words
from fabnb.evaluation.plan import decide
from fabnb.evaluation.reasons import Reasons
from fabnb.evaluation.recent import Recent
from fabnb.evaluation.trust import Trust
from fabnb.evaluation.uncertainty import Uncertainty
from fabnb.features.stored import Stored
from fabnb.models.blend import Blend
from fabnb.models.files import read_model, write_model
from fabnb.params import project_root
from fabnb.settings import Plan

MODEL_FILE = "model.json"
UNUSABLE = "the model was not shown to beat a constant guess"
COLUMNS = ["unit", "target", "predicted", "low", "high", "risk", "trusted", "doubts", "action"]
COLUMNS += ["basis", "reasons", "advice", "chamber", "skips_at_end"]
Source: TypeAlias = pd.DataFrame | str | Path | list[str] | None


class Rule(Stored):
    """How one target's predictions become decisions. Validation rows set the thresholds."""

    domains: list[str]  # Those with enough held-out results to judge this target.
    uncertainty: Uncertainty | None = None  # For a measurement.
    advise_above: float | None = None
    skip_below: float | None = None
    usable: bool = False


class Scorer(Stored):
    provenance: dict[str, Any]
    data: Data
    layout: Layout
    plan: Plan
    domains: list[str]  # Those that the champion was judged on.
    champion: Blend
    rules: dict[str, Rule]
    trust: Trust | None = None
    reasons: Reasons | None = None
    adviser: Adviser | None = None
    recent: Recent | None = None

    def beside(self, study: Study) -> Self:
        """Fit what goes with the champion, on the study that the champion was fitted on."""
        judged = study.take(study.units["domain"].isin(self.domains))
        reasons = Reasons.fit(self.champion, judged)
        fitted = {
            "reasons": reasons,
            "trust": Trust.fit(judged, reasons.relied_on(judged)),
            "recent": Recent.fit(study) if study.units["feedback"].any() else None,
        }
        return self.model_copy(update=fitted)

    def predict(
        self, frame: Source, traces: Source = None, previous: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """One row per unit and target.

        Results already in `frame` serve as feedback for its later units. `previous` is the last
        output, from which each chamber's count of skips in a row carries on.
        """
        study = read_units(self.data, self.layout, _listed(frame), _listed(traces))
        if not len(study):
            raise InputError("There are no units to score.")
        assert self.trust is not None and self.reasons is not None
        study = self.trust.respell(study)
        if self.recent is not None:
            study = self.recent.inform(study, named=bool(self.data.id))
        predicted, doubts = self.champion.predict(study, study), self.trust.doubts(study)
        parts = []
        for column, (target, rule) in enumerate(self.rules.items()):
            judged = self._judged(study, target, predicted[:, column], doubts)
            skipped, seed = _skips(previous, target), self.champion.seed
            judged |= decide(judged, self.plan, rule.skip_below, seed, skipped, rule.usable)
            if not rule.usable:
                judged["trusted"][:] = False
                judged["doubts"] = [f"{UNUSABLE}; {d}".strip("; ") for d in judged["doubts"]]
            judged["target"] = [target] * len(study)
            judged["reasons"] = self.reasons.describe(study, target)
            judged["advice"] = self._advice(study, judged, target)
            parts.append(frame_of({name: judged[name] for name in COLUMNS}, len(study)))
        return pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]

    def judge(
        self, study: Study, target: str, predicted: np.ndarray, doubts: list[str]
    ) -> pd.DataFrame:
        """The units with their interval, risk and trust, ready for `decide`."""
        return frame_of(self._judged(study, target, predicted, doubts), len(study))

    def _judged(
        self, study: Study, target: str, predicted: np.ndarray, doubts: list[str]
    ) -> dict[str, Any]:
        units, rule = study.units, self.rules[target]
        half, risk = np.full(len(units), np.nan), predicted
        if rule.uncertainty is not None:
            errors = study.targets[target].to_numpy() - predicted
            uncertainty = rule.uncertainty.informed(units, errors)
            half = uncertainty.half_width(units)
            risk = uncertainty.out_of_spec(units, predicted, self.layout.targets[target])
        doubts = [
            doubt or ("" if domain in rule.domains else f"too few results to judge {target} here")
            for doubt, domain in zip(doubts, units["domain"].tolist(), strict=True)
        ]
        own = {name: units[name].array.copy() for name in ("unit", "chamber")}
        return own | {
            "time": units["time"].to_numpy(copy=True),
            # Without ids, `unit` is a row number, which would audit the same rows of every file.
            "ticket": own["unit"] if self.data.id else predicted.astype(str),
            "doubts": doubts,
            "predicted": predicted.copy(),
            "low": predicted - half,
            "high": predicted + half,
            "risk": risk.copy(),
            # Without spec limits nothing can fail, so the least certain units are measured.
            "priority": np.where(np.isnan(risk), half, risk),
            "trusted": np.array([not doubt for doubt in doubts], bool),
        }

    def risk(self, study: Study, target: str, timeline: Study | None = None) -> np.ndarray:
        predicted = self.champion.predict(study, timeline)[:, list(self.rules).index(target)]
        if (uncertainty := self.rules[target].uncertainty) is None:
            return predicted
        return uncertainty.out_of_spec(study.units, predicted, self.layout.targets[target])

    def _advice(self, study: Study, judged: dict[str, Any], target: str) -> np.ndarray:
        advice, rule = np.full(len(study), "", object), self.rules[target]
        if self.adviser is not None and rule.usable and rule.advise_above is not None:
            at_risk = judged["trusted"] & (judged["risk"] >= rule.advise_above)
            if not at_risk.any():
                return advice
            advised = self.adviser.advise(
                study.take(at_risk),
                lambda trial: self.risk(trial, target, study),
                rule.advise_above,
            )
            advice[at_risk] = in_words(advised, rule.advise_above)
        return advice

    def save(self, folder: Path) -> None:
        write_model(self, folder / MODEL_FILE)

    @classmethod
    def load(cls, name: str | Path) -> Self:
        path = Path(name)
        path = path / MODEL_FILE if path.is_dir() else path
        if not path.is_file() and Path(name).name == name:
            path = project_root() / "results" / name / "model" / MODEL_FILE
        if not path.is_file():
            raise InputError(
                f"No saved model for {str(name)!r}. Run `dvc repro`, or give a model folder's path."
            )
        scorer = read_model(cls, path)
        os.environ.setdefault("KERAS_BACKEND", scorer._backend())
        return scorer

    def _backend(self) -> str:
        """The backend that trained it, where installed. Weights load on either."""
        from importlib.util import find_spec

        trained_on = self.provenance["backend"]
        return trained_on if find_spec(trained_on) else "tensorflow"


def _listed(source: Source) -> pd.DataFrame | list[str] | None:
    return [str(source)] if isinstance(source, str | Path) else source


def _skips(previous: pd.DataFrame | None, target: str) -> dict[str, int]:
    if previous is None:
        return {}
    if not {"target", "chamber", "skips_at_end"} <= set(previous):
        raise InputError("`previous` must be an earlier output of scoring, with all its columns.")
    rows = previous[previous["target"] == target]
    return dict(zip(rows["chamber"], rows["skips_at_end"].astype(int), strict=True))

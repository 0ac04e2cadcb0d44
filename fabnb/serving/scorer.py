"""A saved model as users meet it: files or frames in, scores out."""

import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.config.params import project_root
from fabnb.errors import InputError, NoRows
from fabnb.formats.model_file import MODEL_FILE, read_model, write_model
from fabnb.policy.policy import Policy
from fabnb.read.reading import read_units
from fabnb.read.units import PASS_MARK
from fabnb.serving import service
from fabnb.serving.log import Log, study_log
from fabnb.serving.status import Status, status
from fabnb.serving.versions import Versions
from fabnb.study.audit import Audit
from fabnb.study.study import Study

COLUMNS = ["unit", "target", "predicted", "low", "high", "risk", "trusted", "doubts", "action"]
COLUMNS += ["basis", "reasons", "advice", "chamber", "actual", "chance_measured"]
COLUMNS += ["model", "scored_at"]
Given: TypeAlias = pd.DataFrame | str | Path | list[str] | None


class Scorer(Policy):
    @property
    def data(self) -> Data:
        return self.intake.data

    @property
    def study(self) -> str:
        return self.provenance.get("study", "study")

    def predict(
        self, frame: Given, traces: Given = None, *, log: str | Path | None = None
    ) -> pd.DataFrame:
        """One row per unit and target; `attrs["audit"]` says what was read and used.

        With a `log`, earlier decisions and results inform these, which are added to it. Results
        in `frame` serve as feedback for its later units either way.
        """
        audit = Audit()
        if not (batch := self._read(frame, traces, audit)):
            empty = pd.DataFrame(columns=COLUMNS).astype({"trusted": bool})
            empty.attrs["audit"] = "There are no units to score."
            return empty
        if np.isnan(batch.table).all():
            sensors = ", ".join(list(dict.fromkeys(f.sensor for f in self.layout.features))[:8])
            remedy = "Give the traces too (--traces)" if self.data.traces else "Check the header"
            raise InputError(
                f"None of the model's sensors ({sensors}) has a reading in the input. {remedy}, "
                "or use `fabnb record` for a file of results."
            )
        opened = Log(Path(log), self.study) if log else None
        rows = service.score(self, batch, opened, audit)
        scores = pd.DataFrame({name: rows[name] for name in COLUMNS})
        if not log and (results := ~np.isnan(batch.targets.to_numpy()).all(axis=1)).any():
            timed = results & batch.units[["time", "arrival"]].notna().all(axis=1)
            audit.count("results", "fed back within this file", timed.sum())
            audit.count(
                "results", "not fed back: no arrival time, and no log", (results & ~timed).sum()
            )
        scores.attrs["audit"] = audit.briefly()
        return scores

    def maps(self, scores: pd.DataFrame) -> pd.DataFrame:
        """From `predict`'s scores, a row for each unit, target and site, with its prediction."""
        if not self.layout.maps:
            raise InputError("This model has no map. Train it with --site, or --x and --y.")
        wide = pd.DataFrame(
            {n: rows.set_index("unit")["predicted"] for n, rows in scores.groupby("target")}
        )
        maps = {name: own.predicted(wide) for name, own in self.layout.maps.items()}
        long = {n: m.melt(value_name="predicted", ignore_index=False) for n, m in maps.items()}
        return pd.concat(long, names=["target"]).swaplevel().reset_index()

    def record(self, frame: Given, *, log: str | Path | None = None) -> str:
        """Add results to `log`, by default the study's, and say what became of them."""
        if self.normal:
            raise InputError("This study has no target, so there are no results to record.")
        audit = Audit()
        if not (batch := self._read(frame, None, audit, passes=True)):
            return "There are no results to record."
        resulted = batch.targets.notna().any(axis=1)
        # Without an id, only the same time and readings can show which unit a result is for.
        placed = batch.units["named"] | ~np.isnan(batch.table).all(axis=1) & (not self.data.id)
        if not (resulted & placed).any():
            needed = " and ".join([*(self.data.id or ["the scored readings"]), *self.data.targets])
            raise InputError(f"No row has both a unit and a result. The file needs {needed}.")
        audit.count("units", "ignored: no result", (~resulted).sum())
        audit.count("units", "ignored: no id", (resulted & ~placed).sum())
        opened = Log(Path(log or study_log(self.study)), self.study)
        passes = batch.units["unit"].str.count(PASS_MARK)
        for _, own in passes[resulted & placed].groupby(passes):
            service.record(self, batch.take(own.index), opened, audit)
        return audit.briefly()

    def status(self, *, log: str | Path | None = None) -> Status:
        """How this version has done in `log`, by default the study's."""
        path = Path(log or study_log(self.study))
        if log and not path.is_file():
            raise InputError(f"There is no log at {path}.")
        return status(self, Log(path if path.is_file() else None, self.study))

    def _read(
        self, frame: Given, traces: Given, audit: Audit, passes: bool = False
    ) -> Study | None:
        try:
            sources = _listed(frame), _listed(traces)
            read = read_units(self.data, self.intake.layout, *sources, audit, passes)
        except NoRows:
            if frame is not None and traces is not None and self._read(frame, None, Audit()):
                raise  # The table has units, so it is their traces that are missing.
            return None
        warning, merged = self.intake.warnings(read), (read.units["runs"] > 1).to_numpy()
        warning[merged] = "rows with other times and readings share its id"
        study = replace(read, units=read.units.assign(warning=warning))
        return self.trust.respell(study.without(self.intake.left_out))

    def save(self, folder: str | Path) -> None:
        write_model(self, Path(folder) / MODEL_FILE)

    @classmethod
    def load(cls, name: str | Path) -> Self:
        """Open a study's model in service, or the one at a path."""
        path = Path(name)
        path = path / MODEL_FILE if path.is_dir() else path
        if not path.is_file() and Path(name).name == name:
            path = Versions(project_root(), str(name)).in_service / MODEL_FILE
        if not path.is_file():
            raise InputError(
                f"No saved model for {str(name)!r}. Run `dvc repro`, or give a model folder's path."
            )
        scorer = read_model(cls, path)
        if find_spec(trained_on := scorer.provenance["backend"]):  # Weights load on either.
            os.environ.setdefault("KERAS_BACKEND", trained_on)
        return scorer


load = Scorer.load


def _listed(source: Given) -> pd.DataFrame | list[str] | None:
    return [str(source)] if isinstance(source, str | Path) else source

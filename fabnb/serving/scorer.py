"""A saved model as users meet it: files or frames in, scores out."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.errors import InputError, NoRows
from fabnb.files import project_root
from fabnb.formats.model_file import MODEL_FILE, read_model, write_model
from fabnb.policy.policy import Policy
from fabnb.read import read_results, read_units
from fabnb.serving.log import Log, study_log
from fabnb.serving.out_of_spec import refuse_all_out_of_spec
from fabnb.serving.recording import record
from fabnb.serving.scores import in_words
from fabnb.serving.scoring import score
from fabnb.serving.status import Status, status
from fabnb.serving.submission import Submission
from fabnb.serving.versions import Versions
from fabnb.study.audit import Audit
from fabnb.study.study import Study

type Source = pd.DataFrame | str | Path | list[str] | None

COLUMNS = [
    *("unit", "target", "predicted", "low", "high", "risk", "trusted", "doubts", "action", "basis"),
    *("reasons", "advice", "chamber", "actual", "chance_measured", "model", "scored_at"),
]
SENSORS_NAMED = 8


@dataclass(frozen=True)
class Scored:
    rows: pd.DataFrame  # One for each target and unit, with typed actions, bases and doubts.
    audit: str  # What was read and used.

    def in_words(self) -> pd.DataFrame:
        table = in_words(self.rows)
        table.attrs["audit"] = self.audit
        return table


class Scorer(Policy):
    """A champion with all that it needs to score units day after day.

    Get one from `fabnb.load`, or as the `model` of a trial. Scoring never changes it: what it
    learns in service is kept in a log.

    Attributes
    ----------
    version : str
        The start of the hash of its file. A model that was not loaded from one has a made-up name.
    study : str
        The name of the study that it was built from.
    provenance : dict
        The versions of fabnb and its libraries, and the scores that the book's replay promised.
    data : Data
        The study's `data` settings, by which new files are read.
    layout : Layout
        The steps, features and targets that the champion sees.
    champion : Model
        What predicts. Its `members` are the models that it blends, and `shares` their weights.
    normal : Normal or None
        The model of normal units, in a study with no target.
    domains : list of str
        Those that it was judged on. It trusts no unit of any other.
    rules : dict
        For each target, whether it is `usable`, and the risk from which units get advice, as
        `advise_above`.
    usable : bool
        Whether it is usable for every target that decides a unit's fate.
    trust : Trust
        What the training units were like, by which a new unit is trusted or doubted.
    period : TrustedPeriod or None
        The stretch of time in which it is trusted. A study without times has none.
    plan : Plan
        The study's `plan` settings.
    skipping : bool
        Whether it may skip units. It must have a budget or costs, and have beaten random sampling.
    reasons : Reasons
        The small trees that imitate the champion, to say why a unit got its prediction.
    adviser : Adviser or None
        What proposes changes to the settings under `advice.adjustable`.

    Methods
    -------
    predict(frame, traces=None, *, log=None)
    record(frame, *, log=None)
    status(*, log=None)
    maps(scores)
    risk(study, target, timeline=None, *, shift=None)
    save(folder)

    Examples
    --------
    Score some wafers, and record their results when they come.

    >>> new = wafers.tail(8)
    >>> scores = model.predict(new.drop(columns=["Thick", "Result"]), log="line.sqlite")
    >>> len(scores)
    16
    >>> said = model.record(new[["Wafer", "Thick"]], log="line.sqlite")
    >>> model.status(log="line.sqlite").summary["state"]
    'too little to tell'
    """

    def __repr__(self) -> str:
        return f"Scorer(study={self.study!r}, version={self.version!r}, targets={list(self.rules)})"

    def __str__(self) -> str:
        return repr(self)

    @property
    def data(self) -> Data:
        return self.intake.data

    @property
    def study(self) -> str:
        return self.provenance.get("study", "study")

    def predict(
        self, frame: Source, traces: Source = None, *, log: str | Path | None = None
    ) -> pd.DataFrame:
        """Predict each unit's targets, and decide whether to skip, measure or hold it.

        Units are read as the training files were. Any results that come with them inform the
        later units. The time that a call takes does not grow with the log.

        Parameters
        ----------
        frame : DataFrame, path, list of paths or None
            A row for each unit, under the study's column names. Paths may be globs.
        traces : DataFrame, path or list of paths, optional
            The units' raw samples, for a model that was trained on traces.
        log : path, optional
            A SQLite file, which is made if there is none. Its decisions and results inform these
            decisions, which are then added to it. Without a log, nothing is written.

        Returns
        -------
        DataFrame
            A row for each target and unit. It has the `predicted` value with its `low` and `high`,
            the `risk`, whether the unit is `trusted` and any `doubts`, the `action` and its
            `basis`, `reasons` and `advice`. ``attrs["audit"]`` says what was read and used.

        Examples
        --------
        A wafer with a wild reading is not trusted, so it is never skipped.

        >>> wafer = wafers.tail(1).drop(columns=["Thick", "Result"])
        >>> scores = model.predict(wafer.assign(Flow=900))
        >>> scores[["target", "trusted", "doubts"]]
           target  trusted                              doubts
        0   Thick    False  far from the training data in Flow
        1  Result    False  far from the training data in Flow
        >>> bool((scores["action"] == "skip").any())
        False
        """
        return self.score(frame, traces, log=log).in_words()

    def score(self, frame: Source, traces: Source, *, log: str | Path | None) -> Scored:
        """What `predict` gives, before it is put into words."""
        audit = Audit()
        submission = self.read(frame, traces, audit)
        if not submission:
            empty = pd.DataFrame(columns=COLUMNS).astype({"trusted": bool})
            return Scored(empty, "There are no units to score.")
        self._require_readings(submission.study)
        opened = Log(Path(log), self.study) if log else None
        scores = score(self, submission, opened, audit)[COLUMNS]
        if not log:
            _count_unlogged_results(submission.study, audit)
        return Scored(scores, audit.briefly())

    def record(self, frame: Source, *, log: str | Path | None = None) -> str:
        """Add results to a log, where they inform later predictions and `status`.

        A result whose unit has not been scored waits for it. One that is sent again is harmless.

        Parameters
        ----------
        frame : DataFrame, path or list of paths
            It needs only the id and target columns.
        log : path, optional
            By default, the study's ``logs/<study>.sqlite``.

        Returns
        -------
        str
            What became of every row and result.

        Examples
        --------
        >>> scored = wafers[-3:-1].drop(columns=["Thick", "Result"])
        >>> scores = model.predict(scored, log="line.sqlite")
        >>> print(model.record(wafers[-3:][["Wafer", "Thick"]], log="line.sqlite"))
        Table: 3 rows read; 3 became a unit.
        Results: 2 added to the log; 1 kept until their units are scored.
        Failing results: 1, such as W0238.
        """
        if self.normal:
            raise InputError("This study has no target, so there are no results to record.")
        audit = Audit()
        try:
            passes = read_results(self.data, self.intake.layout, _as_list(frame), audit)
        except NoRows:
            passes = []
        if not any(passes):
            return "There are no results to record."

        submissions = [self._recordable(Submission.screened(one, self), audit) for one in passes]
        if not any(submissions):
            needed = " and ".join([*(self.data.id or ["the scored readings"]), *self.data.targets])
            raise InputError(f"No row has both a unit and a result. The file needs {needed}.")
        for submission in submissions:
            refuse_all_out_of_spec(submission.study, self.intake.ranges)
        opened = Log(Path(log or study_log(self.study)), self.study)
        for submission in filter(None, submissions):
            record(self, submission, opened, audit)
        return audit.briefly()

    def status(self, *, log: str | Path | None = None) -> Status:
        """Set this version's logged decisions beside the results that came later.

        Parameters
        ----------
        log : path, optional
            By default, the study's ``logs/<study>.sqlite``, which need not exist yet.

        Returns
        -------
        Status
            Its state and alarms, with figures and control charts for each target and chamber.

        Examples
        --------
        >>> scores = model.predict(wafers.tail(40), log="line.sqlite")
        >>> figures = model.status(log="line.sqlite").figures
        >>> figures.loc[figures["chamber"] == "all", "results"].tolist()
        [40, 40]
        """
        path = Path(log or study_log(self.study))
        if log and not path.is_file():
            raise InputError(f"There is no log at {path}.")
        return status(self, Log(path if path.is_file() else None, self.study))

    def maps(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Spread each unit's predictions over its sites, for a model that was trained with sites.

        Parameters
        ----------
        scores : DataFrame
            What `predict` returned.

        Returns
        -------
        DataFrame
            A row for each unit, target and site, with the value that is `predicted` there.

        Examples
        --------
        >>> model.maps(model.predict(wafers.tail(1)))
        Traceback (most recent call last):
        fabnb.errors.InputError: This model has no map. Train it with --site, or --x and --y.
        """
        if not self.layout.maps:
            raise InputError("This model has no map. Train it with --site, or --x and --y.")
        by_target = scores.set_index("unit").groupby("target")["predicted"]
        predicted = pd.DataFrame({target: column for target, column in by_target})
        by_site = {
            target: site_map.predicted(predicted).melt(value_name="predicted", ignore_index=False)
            for target, site_map in self.layout.maps.items()
        }
        return pd.concat(by_site, names=["target"]).swaplevel().reset_index()

    def save(self, folder: str | Path) -> None:
        """Write the model as ``model.json``, which `fabnb.load` opens.

        The file is replaced in one step. It holds recent units' ids and results, so it is fab data.

        Parameters
        ----------
        folder : path
            It is made if there is none.

        Examples
        --------
        >>> model.save("film")
        >>> fabnb.load("film").predict(wafers)["risk"].equals(model.predict(wafers)["risk"])
        True
        """
        write_model(self, Path(folder) / MODEL_FILE)

    def read(self, frame: Source, traces: Source, audit: Audit) -> Submission | None:
        """The units as this model sees them, or None for a table that has only its header."""
        try:
            layout = self.intake.layout
            study = read_units(self.data, layout, _as_list(frame), _as_list(traces), audit)
        except NoRows:
            if frame is not None and traces is not None and self.read(frame, None, Audit()):
                raise  # The table has units, so it is their traces that are missing.
            return None
        return Submission.screened(study, self)

    def _require_readings(self, study: Study) -> None:
        if not np.isnan(study.table).all():
            return
        sensors = list(dict.fromkeys(feature.sensor for feature in self.layout.features))
        remedy = "Give the traces too (--traces)" if self.data.traces else "Check the header"
        raise InputError(
            f"None of the model's sensors ({', '.join(sensors[:SENSORS_NAMED])}) has a reading in "
            f"the input. {remedy}, or use `fabnb record` for a file of results."
        )

    def _recordable(self, submission: Submission, audit: Audit) -> Submission:
        """The rows that have a result, and that show which unit it is for."""
        has_result = submission.study.has_result
        identified = submission.named
        if not self.data.id:  # Units are then known by their time and readings.
            identified = identified | ~np.isnan(submission.study.table).all(axis=1)
        audit.count("units", "ignored: no result", (~has_result).sum())
        audit.count("units", "ignored: no id", (has_result & ~identified).sum())
        return submission.take(has_result & identified)


def load(name: str | Path) -> Scorer:
    """Open a saved model.

    A model from any earlier release opens too. A saved model is JSON, and never a pickle.

    Parameters
    ----------
    name : str or path
        A model's folder or file. Or a study of the project, which means its version in service.

    Returns
    -------
    Scorer

    Examples
    --------
    >>> model.save("film")
    >>> fabnb.load("film")  # doctest: +ELLIPSIS
    Scorer(study='study', version='...', targets=['Thick', 'Result'])
    """
    path = Path(name)
    if path.is_dir():
        path /= MODEL_FILE
    could_be_a_study = Path(name).name == name
    if not path.is_file() and could_be_a_study:
        path = Versions(project_root(), str(name)).in_service / MODEL_FILE
    if not path.is_file():
        raise InputError(
            f"No saved model for {str(name)!r}. Run `dvc repro`, or give a model folder's path."
        )
    scorer = read_model(Scorer, path)
    # Weights load on either backend, so the one that trained them is only preferred.
    trained_on = scorer.provenance["backend"]
    if find_spec(trained_on):
        os.environ.setdefault("KERAS_BACKEND", trained_on)
    return scorer


def _as_list(source: Source) -> pd.DataFrame | list[str] | None:
    return [str(source)] if isinstance(source, str | Path) else source


def _count_unlogged_results(study: Study, audit: Audit) -> None:
    """Without a log, a result is of use only if it is known when it arrived."""
    has_result = study.has_result
    if has_result.any():
        is_timed = study.units[["time", "arrival"]].notna().all(axis=1)
        audit.count("results", "fed back within this file", (has_result & is_timed).sum())
        unused = has_result & ~is_timed
        audit.count("results", "not fed back: no arrival time, and no log", unused.sum())

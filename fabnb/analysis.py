"""The steps from a study's data to a model, each with the study's settings filled in."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.config.params import validate
from fabnb.evaluation.calibration import calibrate, fit_calibrations
from fabnb.evaluation.champion import Choice, choose_champion
from fabnb.evaluation.earlier import with_earlier_units
from fabnb.evaluation.normal import learn_normal
from fabnb.evaluation.predictions import predict_forward, validation_rows
from fabnb.evaluation.refit import start_refit
from fabnb.evaluation.replay_loop import Progress
from fabnb.evaluation.screening import LogPath, screen
from fabnb.evaluation.shuffling import ShuffledSplit, compare_with_shuffling
from fabnb.evaluation.trial import Trial, run_trial
from fabnb.models.baselines import as_model, baselines
from fabnb.models.blend import Blend
from fabnb.policy.intake import Intake
from fabnb.read import read_study
from fabnb.serving.log import study_log
from fabnb.serving.retraining import with_logged
from fabnb.serving.scorer import Scorer
from fabnb.study.audit import Audit
from fabnb.study.encoding import Encoding
from fabnb.study.folds import Fold
from fabnb.study.history import with_history
from fabnb.study.scores import enough_to_judge
from fabnb.study.selection import rank_and_select
from fabnb.study.sources import sources_of
from fabnb.study.splits import split
from fabnb.study.study import Study


class Analysis:
    """A study with its settings, and the steps that take it from data to a model.

    `fabnb.analyse` makes one from data frames. A notebook's stage is one too.

    The steps hand on one *predictions table*. It has a row for each model, target and measured
    unit: ``model``, ``target``, ``unit``, ``lot``, ``domain``, ``split``, ``period``, ``actual``,
    ``predicted``, ``weight``, ``held_out``, and the unit's ``row`` in the study.

    Attributes
    ----------
    study : Study
        The units as models see them.
    settings : object
        The study's sections of ``params.yaml``, as attributes.
    seed : int
        Seeds every random choice.
    study_name : str
        The study's name.
    audit : Audit
        What became of every row and column.
    intake : Intake
        How new files are to be read.

    Methods
    -------
    read(*frames, log=None)
        The study as its files hold it.
    split(study)
        The study, split forward in time.
    screen(study, audit, log=None)
        The study as models may see it.
    with_feedback(study, every=None)
        The study, with the earlier results that each unit could have known.
    sources()
        Each target domain, with its source.
    target_domains()
        The domains that models are judged on.
    select(study, **changes)
        The ranking of the columns, and those that are kept.
    baselines()
        The models without a network that suit the study.
    fit_forward(recipe, folds=())
        A model, fitted once for each fold.
    predict_forward(name, fitted, folds=(), domain="")
        Those models' rows of the predictions table.
    validation_rows(table)
        The rows that a choice may rest on.
    calibrate(table)
        The table, with each model's chances calibrated.
    compare_with_shuffling(recipe, validation)
        What a split that ignores time would claim.
    choose_champion(table, candidates, folds=())
        The best mix of the candidates.
    start_refit(choice)
        The champion, being fitted on every unit in the background.
    run_trial(choice, progress=None)
        The champion's verdicts, its replay and its model.
    evaluate(models=None)
        The steps from the baselines to the trial, in a row.
    learn_normal()
        In place of `evaluate`, for a study with no target.

    Examples
    --------
    >>> len(analysis.study), list(analysis.study.targets)
    (240, ['Thick', 'Result'])
    """

    study: Study
    audit: Audit
    intake: Intake

    def __init__(self, study_name: str, settings: Any, seed: int, root: Path) -> None:
        self.study_name = study_name
        self.settings = settings
        self.seed = seed
        self.root = root

    def read(self, *frames: pd.DataFrame | None, log: LogPath = None) -> tuple[Study, Audit]:
        """Read the study's files. With ``data.log_until``, add the units that its log holds.

        Parameters
        ----------
        *frames : pandas.DataFrame, optional
            A table of units and then one of trace samples, to read in place of the files.
        log : str or pathlib.Path, optional
            A log other than the study's own.

        Returns
        -------
        study : Study
            Every unit and column, not yet split.
        audit : Audit
            What became of every row and column.

        Examples
        --------
        >>> study, audit = analysis.read(wafers)
        >>> study.frame().columns.tolist()
        ['Temp', 'Pressure', 'Flow']
        """
        study, audit = read_study(self.settings.data, self.root, *frames)
        log_file = Path(log or study_log(self.study_name))
        return with_logged(study, self.settings.data, log_file, audit), audit

    def split(self, study: Study) -> Study:
        """Split a study forward in time, with its lots kept whole.

        Parameters
        ----------
        study : Study
            As from `read`.

        Returns
        -------
        Study
            The study, whose units now have a ``split`` and a test ``period``.

        Examples
        --------
        >>> study, audit = analysis.read(wafers)
        >>> analysis.split(study).units["split"].unique().tolist()
        ['train', 'validation', 'test']
        """
        named_sources = self.settings.domains.sources
        study = split(study, self.settings.split, self.seed, named_sources)
        sources_of(study, named_sources)  # A bad source is refused now, not a few stages later.
        return study

    def screen(self, study: Study, audit: Audit, log: LogPath = None) -> tuple[Study, Intake]:
        """Settle what models may see, without looking at the test units.

        Columns that give the answer away are left out, and gross results are set aside. Inputs
        from the units that ran before are added, if they help a quick model.

        Parameters
        ----------
        study : Study
            As from `split`.
        audit : Audit
            Gains a note of each thing that was done.
        log : str or pathlib.Path, optional
            The log of a plan that chose which units were measured. Its audits are then weighted.

        Returns
        -------
        study : Study
            The study as models may see it.
        intake : Intake
            What scoring needs to treat new files alike.

        Examples
        --------
        >>> study, audit = analysis.read(wafers.assign(Bin=1 + (wafers["Result"] == "Fail")))
        >>> study, intake = analysis.screen(analysis.split(study), audit)
        >>> intake.left_out
        ['Bin']
        """
        study, intake = screen(study, self.settings.data, audit, log)
        return with_earlier_units(study, intake, self.settings.feedback, audit)

    def with_feedback(self, study: Study, every: int | None = None) -> Study:
        """Give each unit the results that had arrived by its time, in place of any that it had.

        Parameters
        ----------
        study : Study
            A study. Without arrival times, it gains nothing.
        every : int, optional
            Feed back only one result in this many. The default is ``feedback.every``.

        Returns
        -------
        Study
            The study, with inputs such as each chamber's moving average.

        Examples
        --------
        >>> prompt = fabnb.analyse(wafers, time="Time", delay_hours=1, targets={"Thick": {}})
        >>> sampled = prompt.with_feedback(prompt.study, every=10)
        >>> print(sampled.units["feedback"].sum())
        24
        """
        return with_history(study, every or self.settings.feedback.every)

    def sources(self) -> dict[str, str]:
        """Name the source of each domain that a transfer is for.

        Returns
        -------
        dict of str to str
            Each target domain's source. Where the settings leave one open, it is the well-measured
            domain whose sensors read most like the target's.

        Examples
        --------
        >>> roles = {"time": "Time", "domain": "Tool", "targets": {"Thick": {}}}
        >>> fabnb.analyse(wafers, **roles, domains={"new": "B"}).sources()
        {'B': 'A'}
        """
        return sources_of(self.study, self.settings.domains.sources)

    def target_domains(self) -> list[str]:
        """List the domains that models are judged on.

        Returns
        -------
        list of str
            The domains that a transfer is for. It is empty, which means that all are judged, when
            there are none or they have too few results for a verdict.

        Examples
        --------
        >>> roles = {"time": "Time", "domain": "Tool", "targets": {"Thick": {}}}
        >>> fabnb.analyse(wafers, **roles, domains={"new": "B"}).target_domains()
        ['B']
        """
        domains = list(self.settings.domains.sources)
        if domains and _can_be_judged(self.study, domains):
            return domains
        return []

    def select(self, study: Study, **changes: Any) -> tuple[pd.DataFrame, Encoding]:
        """Rank a study's columns, and keep the useful ones.

        Parameters
        ----------
        study : Study
            The units to judge by. Leave out any on which the choice is to be tested.
        **changes
            Keys of the ``selection`` section, to set for this call alone.

        Returns
        -------
        ranking : pandas.DataFrame
            A row for each column.
        encoding : Encoding
            The columns that are kept.

        Examples
        --------
        >>> before_test = analysis.study.take(analysis.study.folds()[-1].fit)
        >>> ranking, encoding = analysis.select(before_test, most=1)
        >>> encoding.names
        ['Temp']
        """
        options = self.settings.selection.model_copy(update=changes)
        return rank_and_select(study, options, self.seed)

    def baselines(self) -> dict[str, Any]:
        """List the models without a network that suit the study.

        Returns
        -------
        dict
            Models that are not yet fitted, by name. Those that follow feedback are there only if
            the study has some.

        Examples
        --------
        >>> recipes = analysis.baselines()
        >>> "lightgbm" in recipes, "moving_average" in recipes
        (True, False)
        """
        return baselines(self.study, self.seed)

    def fit_forward(self, recipe: Any, folds: Sequence[Fold] = ()) -> list[Any]:
        """Fit a model once for each fold, on the units that come before it.

        Parameters
        ----------
        recipe : object
            One of fabnb's models, or a scikit-learn classifier or regressor. It is not changed.
        folds : sequence of Fold, optional
            In place of the study's own.

        Returns
        -------
        list
            A fitted model for each fold. The last is the one for the test.

        Examples
        --------
        >>> fitted = analysis.fit_forward(analysis.baselines()["linear"])
        >>> len(fitted) == len(analysis.study.folds())
        True
        """
        fitting = [self.study.take(fold.fit) for fold in folds or self.study.folds()]
        return as_model(recipe, self.seed).fit_many(fitting)

    def predict_forward(
        self, name: str, fitted: Sequence[Any], folds: Sequence[Fold] = (), domain: str = ""
    ) -> pd.DataFrame:
        """Let each fold's model predict the units that it holds out.

        A fold named ``test`` also predicts the units that no fold holds out.

        Parameters
        ----------
        name : str
            The model's name in the table.
        fitted : sequence
            A model for each fold, as from `fit_forward`.
        folds : sequence of Fold, optional
            In place of the study's own.
        domain : str, optional
            The one domain to predict, in place of the `target_domains`.

        Returns
        -------
        pandas.DataFrame
            The model's rows of the predictions table.

        Examples
        --------
        >>> fitted = analysis.fit_forward(analysis.baselines()["linear"])
        >>> analysis.predict_forward("linear", fitted)["target"].value_counts().to_dict()
        {'Thick': 240, 'Result': 240}
        """
        domains = [domain] if domain else self.target_domains()
        return predict_forward(name, fitted, self.study, folds or self.study.folds(), domains)

    def validation_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Keep the rows that a choice may rest on.

        Parameters
        ----------
        table : pandas.DataFrame
            Rows of the predictions table.

        Returns
        -------
        pandas.DataFrame
            Those that were held out of their model's fit, and whose results had arrived before the
            test began.

        Examples
        --------
        >>> analysis.validation_rows(predictions)["split"].unique().tolist()
        ['validation']
        """
        return validation_rows(table, self.study.folds())

    def calibrate(self, table: pd.DataFrame) -> pd.DataFrame:
        """Calibrate each model's chances of failing on its validation rows, by Platt scaling.

        Parameters
        ----------
        table : pandas.DataFrame
            Rows of the predictions table, among them the validation rows.

        Returns
        -------
        pandas.DataFrame
            A copy. Each model still ranks units as it did, and measurements are unchanged.

        Examples
        --------
        >>> fitted = analysis.fit_forward(analysis.baselines()["linear"])
        >>> table = analysis.predict_forward("linear", fitted)
        >>> changed = analysis.calibrate(table)["predicted"] != table["predicted"]
        >>> table["target"][changed].unique().tolist()
        ['Result']
        """
        return calibrate(table, fit_calibrations(self.validation_rows(table), self.study.layout))

    def compare_with_shuffling(self, recipe: Any, validation: pd.DataFrame) -> ShuffledSplit | None:
        """Find out what a split that ignores time would claim of a model.

        The units before the test are dealt into four folds at random, so this costs four more fits.

        Parameters
        ----------
        recipe : object
            The model, as for `fit_forward`.
        validation : pandas.DataFrame
            Its `validation_rows` from the forward folds.

        Returns
        -------
        ShuffledSplit or None
            Both scores on the same units. There is none for a study without times, for one with
            over 20,000 units before the test, or where all those results are the same.

        Examples
        --------
        >>> rows = analysis.validation_rows(predictions.query("model == 'linear'"))
        >>> comparison = analysis.compare_with_shuffling(analysis.baselines()["linear"], rows)
        >>> sorted(comparison.board.index)
        ['Forward in time', 'Shuffled']
        """
        model = as_model(recipe, self.seed)
        domains = self.target_domains()
        return compare_with_shuffling(model, validation, self.study, domains, self.seed)

    def choose_champion(
        self, table: pd.DataFrame, candidates: dict[str, Any], folds: Sequence[Fold] = ()
    ) -> Choice:
        """Choose the mix of the candidates that has the least squared error on validation rows.

        Where the mix relies on feedback, its members are fitted and validated once more, with only
        what they will have in service: no result within its own batch of ``plan.batch_hours``, and
        the budget's share of the rest.

        Parameters
        ----------
        table : pandas.DataFrame
            The predictions table. It may also hold models that are only compared.
        candidates : dict
            The models that may be part of the champion, by name, as fitted for the test.
        folds : sequence of Fold, optional
            The folds that the table came from, if not the study's own.

        Returns
        -------
        Choice
            The ``champion``, and the calibrated ``table`` with its rows.

        Examples
        --------
        >>> fitted = analysis.fit_forward(analysis.baselines()["linear"])
        >>> table = analysis.predict_forward("linear", fitted)
        >>> choice = analysis.choose_champion(table, {"linear": fitted[-1]})
        >>> choice.table["model"].unique().tolist()
        ['linear', 'champion']
        """
        folds = folds or self.study.folds()
        return choose_champion(table, candidates, self.study, folds, self.seed, self.settings.plan)

    def start_refit(self, choice: Choice) -> Future[Blend]:
        """Start to fit the champion on every unit, so that it can go on during the trial.

        It runs in another thread. To leave that a core, this process does its linear algebra on
        one core from then on.

        Parameters
        ----------
        choice : Choice
            As from `choose_champion`.

        Returns
        -------
        concurrent.futures.Future
            Its ``result()`` waits for the fitted champion, which is what `Trial.refit` takes.

        Examples
        --------
        >>> refitting = analysis.start_refit(trial.choice)
        >>> model, refitted = trial.refit(refitting.result())
        >>> refitted
        True
        """
        return start_refit(choice.champion, self.study)

    def run_trial(self, choice: Choice, progress: Progress | None = None) -> Trial:
        """Judge the champion on the test units, and replay them as a line would score them.

        The replay scores one batch for every ``plan.batch_hours`` of the test, which is most of
        the cost. A model that skips units and relies on feedback is replayed three to eight times,
        with other audits.

        Parameters
        ----------
        choice : Choice
            As from `choose_champion`. Its table must have the model ``constant``.
        progress : callable, optional
            Is called with the number of batches that are done, and their total.

        Returns
        -------
        Trial
            The ``verdicts``, the ``replay``, the tested ``model`` and ``refit()``.

        Examples
        --------
        >>> analysis.run_trial(trial.choice).verdicts["Thick"].usable
        True
        """
        return run_trial(
            choice,
            self.study,
            self.intake,
            self.settings.plan,
            self.settings.evaluation,
            self.settings.advice,
            self._provenance(),
            progress,
        )

    def evaluate(self, models: Mapping[str, Any] | None = None) -> tuple[pd.DataFrame, Trial]:
        """Fit the baselines and any further models, choose a champion, and put it on trial.

        Parameters
        ----------
        models : mapping, optional
            Further candidates by name, each as for `fit_forward`.

        Returns
        -------
        predictions : pandas.DataFrame
            The predictions table, calibrated and with the champion's rows.
        trial : Trial
            As from `run_trial`.

        Examples
        --------
        >>> from sklearn.neighbors import KNeighborsRegressor
        >>> thickness = fabnb.analyse(wafers[["Temp", "Thick"]], targets={"Thick": {}})
        >>> predictions, trial = thickness.evaluate({"neighbours": KNeighborsRegressor()})
        >>> "neighbours" in set(predictions["model"]), trial.usable
        (True, True)
        """
        tables = []
        candidates = {}
        for name, recipe in (self.baselines() | dict(models or {})).items():
            fitted = self.fit_forward(recipe)
            tables.append(self.predict_forward(name, fitted))
            candidates[name] = fitted[-1]
        choice = self.choose_champion(pd.concat(tables, ignore_index=True), candidates)
        return choice.table, self.run_trial(choice)

    def learn_normal(self) -> tuple[pd.DataFrame, Scorer, Scorer]:
        """Learn what normal units look like, for a study with no target.

        Returns
        -------
        scores : pandas.DataFrame
            A row for each unit. Its ``predicted`` is its abnormality, as a multiple of the limit.
        tested : Scorer
            The model that gave those scores. It has not learnt from the test units.
        model : Scorer
            The model to save, which has learnt from every unit.

        Examples
        --------
        >>> readings = wafers[["Wafer", "Time", "Temp", "Pressure", "Flow"]].copy()
        >>> readings.loc[230, "Flow"] = 80
        >>> scores, tested, model = fabnb.analyse(readings, id="Wafer", time="Time").learn_normal()
        >>> scores.loc[230, "action"]
        'hold'
        """
        false_alarms = self.settings.evaluation.false_alarms
        return learn_normal(self.study, self.intake, false_alarms, self._provenance())

    def _provenance(self) -> dict[str, str]:
        return {"study": self.study_name, "backend": os.getenv("KERAS_BACKEND", "tensorflow")}


def _can_be_judged(study: Study, domains: list[str]) -> bool:
    """Whether these domains have results to choose a champion by, and enough lots to test it."""
    *validation_folds, test_fold = study.folds()
    in_domains = study.units["domain"].isin(domains)
    validated = np.any([fold.held for fold in validation_folds], axis=0) & test_fold.fit
    for rows in (validated, test_fold.held):
        results_by_target = study.targets[in_domains & rows].count()
        if not results_by_target.all():
            return False

    judged = test_fold.held | validated if study.judged_on_folds else test_fold.held
    return enough_to_judge(
        lots=study.units["lot"][in_domains & judged & study.has_result].nunique()
    )


def analyse(
    table: pd.DataFrame | None, samples: pd.DataFrame | None = None, **options: Any
) -> Analysis:
    """Read, split and screen a data frame of units, as the pipeline would an export.

    Nothing is written to disk, and no project is needed.

    Parameters
    ----------
    table : pandas.DataFrame or None
        A row for each unit. None reads the files that the option ``files`` names.
    samples : pandas.DataFrame, optional
        The units' trace samples.
    **options
        The keys of a study's ``data`` section in ``params.yaml``, the study's other sections, the
        ``seed``, and the ``log`` of a plan that chose which units were measured.

    Returns
    -------
    Analysis
        With its ``study`` ready for `Analysis.evaluate`.

    Examples
    --------
    >>> roles = {"id": "Wafer", "time": "Time", "lot": "Lot"}
    >>> analysis = fabnb.analyse(wafers, **roles, targets={"Result": {"fail": "Fail"}})
    >>> analysis.study.units["split"].value_counts().to_dict()
    {'train': 120, 'test': 72, 'validation': 48}
    """
    seed = options.pop("seed", 0)
    log = options.pop("log", None)
    data = {key: options.pop(key) for key in Data.model_fields if key in options}
    # Messages name a frame where they would name its file.
    data.setdefault("files", "the table")
    if samples is not None:
        data["traces"] = {"files": "the samples"} | data.get("traces", {})
    params = validate({"studies": {"study": {"data": data, **options}}}, "The call")

    analysis = Analysis("study", params.studies["study"], seed, Path.cwd())
    study, analysis.audit = analysis.read(table, samples, log=log)
    study, analysis.intake = analysis.screen(analysis.split(study), analysis.audit, log)
    analysis.study = analysis.with_feedback(study)
    return analysis

"""Decide whether a new build goes into service, by comparing it with the model that serves."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.evaluation import metrics
from fabnb.serving.scorer import Scorer, load
from fabnb.serving.versions import TESTED, Cause, Versions
from fabnb.study.history import with_history
from fabnb.study.scores import enough_to_judge, main_score, scores
from fabnb.study.study import Study

EXPERIMENT = "DVC_EXP_BASELINE_REV"  # `dvc exp run` sets it, in the workspace and outside.
LEAST_LOSS = 0.02  # Of a score. With many units, a loss that nobody would feel is still clear.
MOST_CHANGED = 0.5  # Beyond this share of known results, the target no longer means the same.
SCORE_NAMES = {"roc_auc": "ROC-AUC", "rmse": "RMSE"}


@dataclass(frozen=True)
class Ruling:
    serves: bool
    why: str


@dataclass(frozen=True)
class Comparison:
    """How a build does beside an earlier model on one target."""

    target: str
    bars: bool  # Whether the build must stay out of service.
    text: str


def offer(root: Path, study: str) -> str:
    """Put the newest build into service, unless it is an experiment or is ruled out.

    Returns what to tell the user, which is nothing for an experiment or an unchanged build.
    """
    versions = Versions(root, study)
    if EXPERIMENT in os.environ:
        if not versions.events:  # Or it would pass for the project's saved model.
            why = "It is an experiment."
            versions.add_event(versions.keep_build(), serves=False, by=Cause.EXPERIMENT, why=why)
        return ""
    version = versions.keep_build()
    builds = [event.version for event in versions.events if event.by is Cause.BUILD]
    if builds and builds[-1] == version:
        return ""
    ruling = _rule_on(version, versions)
    versions.add_event(version, serves=ruling.serves, by=Cause.BUILD, why=ruling.why)
    return versions.waiting() or f"{version} is now in service for {study}. {ruling.why}"


def _rule_on(version: str, versions: Versions) -> Ruling:
    if not versions.served:
        return Ruling(True, "It is the first build.")
    if versions.was_rolled_back(version):
        return Ruling(False, "It was taken out of service with `fabnb use`.")
    try:
        old = load(versions.in_service)
        new = load(versions.built)
    except InputError as error:
        return Ruling(False, f"It could not be compared with the model in service. {error}")

    usable_before = [name for name in old.layout.deciding if old.rules[name].usable]
    unusable_now = [name for name in new.layout.deciding if not new.rules[name].usable]
    lost = [name for name in unusable_now if name in usable_before or name not in old.rules]
    if usable_before and lost:
        return Ruling(False, f"It is not usable for {', '.join(lost)}.")

    comparisons = list(compare(versions.in_service, versions.built.parent))
    barred = any(each.bars and each.target in usable_before for each in comparisons)
    why = " ".join(f"{each.target}: {each.text}" for each in comparisons)
    if old.skipping and not new.skipping:
        why += " Unlike the model before it, it skips nothing. The book says why."
    return Ruling(not barred, why)


def compare(version: Path, results: Path) -> Iterator[Comparison]:
    """Compare the build in `results` with `version`, on test units that neither learnt from.

    For a unit of its own test, the old model's answer is the one that it gave then. It predicts
    later units afresh.
    """
    if not (results / "evaluate" / TESTED).exists():  # A study without a target.
        return
    old = load(version)
    study = Study.load(results / "prepare" / "study")
    rows = pd.read_parquet(results / "evaluate" / TESTED)
    rows = rows[rows["target"].isin(study.layout.watched)]
    old_rows = pd.read_parquet(version / TESTED) if (version / TESTED).exists() else rows[:0]

    rows = _with_old_answers(rows, old_rows, has_ids=bool(old.data.id))
    unseen = rows[(rows["split"] == "test") & rows["changed"].isna()]
    if len(unseen):
        rows.loc[unseen.index, "old"] = _predict_afresh(old, study, unseen)

    old_test = old_rows[old_rows["split"] == "test"]
    for target, target_rows in rows.groupby("target", sort=False):
        binary = study.layout.targets[target].binary
        yield _compare_target(target, binary, old, target_rows, old_test)


def _with_old_answers(rows: pd.DataFrame, old_rows: pd.DataFrame, has_ids: bool) -> pd.DataFrame:
    """Add the columns `changed` and `old`.

    `changed` is 1 if the old build had another result for the unit, 0 if it had the same, and NaN
    if it had none. `old` is the old model's answer, if the unit was in its test.
    """
    names = ["unit", "target"]
    unambiguous = old_rows.drop_duplicates(names, keep=False)
    before = rows[names].merge(unambiguous, "left").set_axis(rows.index)
    rounding = rows.groupby("target")["actual"].transform("std") / 10
    differs = (before["actual"] - rows["actual"]).abs() > rounding
    changed = differs.astype(float).where(before["actual"].notna())
    if not has_ids and changed.any():  # Row numbers mean other units in another file.
        changed = pd.Series(np.nan, rows.index)
    tested = (changed == 0) & (before["split"] == "test")
    return rows.assign(changed=changed, old=before["predicted"].where(tested))


def _predict_afresh(old: Scorer, study: Study, rows: pd.DataFrame) -> np.ndarray:
    """The old model's answers for units after its own data, if the study has all its sensors."""
    needed = {feature.sensor for feature in old.layout.features}
    if not needed <= set(study.columns["sensor"]):
        return np.full(len(rows), np.nan)
    timeline = _as_seen_by(old, study)
    units = timeline.take(rows["row"])
    columns = timeline.targets.columns.get_indexer(rows["target"])
    answers = old.champion.predict(units, timeline)[np.arange(len(rows)), columns]
    trained_until = old.period.trained_until if old.period else -np.inf
    learnt_from = units.units["time"] <= trained_until
    fair = units.units["domain"].isin(old.domains) & ~learnt_from
    return np.where(fair, answers, np.nan)


def _as_seen_by(model: Scorer, study: Study) -> Study:
    """The study in the model's layout, with the inputs that the model derives."""
    layout = model.layout
    table = study.frame().reindex(columns=layout.column_names).to_numpy(np.float32)
    rearranged = Study(
        study.units,
        study.context.reindex(columns=layout.context, fill_value=""),
        study.targets.reindex(columns=list(layout.targets)),
        table.reshape(len(study), len(layout.steps), -1),
        layout,
    )
    timeline = with_history(rearranged)
    return model.intake.earlier.added_to(timeline) if model.intake.earlier else timeline


def _compare_target(
    target: str, binary: bool, old: Scorer, rows: pd.DataFrame, old_test: pd.DataFrame
) -> Comparison:
    test = rows[rows["split"] == "test"]
    answered_by_both = test.dropna(subset="old")
    if target not in old.rules or old.layout.targets[target].binary != binary:
        found = Comparison(target, False, "the earlier model did not predict this.")
    elif _enough(answered_by_both, binary):
        found = _on_the_same_units(target, binary, answered_by_both)
    else:
        found = _on_different_units(target, binary, test, old_test[old_test["target"] == target])

    changed = rows["changed"]
    if not changed.any():
        return found
    note = f"{changed.sum():,.0f} of the {changed.count():,} results in both changed."
    return Comparison(target, found.bars or changed.mean() > MOST_CHANGED, f"{found.text} {note}")


def _enough(rows: pd.DataFrame, binary: bool) -> bool:
    failures = rows["actual"].sum() if binary else None
    return enough_to_judge(rows["lot"].nunique(), failures)


def _on_the_same_units(target: str, binary: bool, rows: pd.DataFrame) -> Comparison:
    old_rows = rows.assign(predicted=rows["old"])
    score = main_score(binary)
    new_score = scores(rows, binary)[score].item()
    old_score = scores(old_rows, binary)[score].item()
    gain = metrics.gain(rows, old_rows, binary, seed=0)
    worse = gain["high"] < 0 and -gain["value"] > LEAST_LOSS * old_score
    verdict = metrics.clearly(gain, "clearly better", "clearly worse", "no clear difference")
    text = (
        f"{verdict}, with {SCORE_NAMES[score]} {new_score:.3g} against {old_score:.3g} on the same "
        f"{len(rows):,} test units (95% interval of the gain: {gain['low']:.2g} to "
        f"{gain['high']:.2g})."
    )
    return Comparison(target, worse, text)


def _on_different_units(
    target: str, binary: bool, test: pd.DataFrame, old_test: pd.DataFrame
) -> Comparison:
    """Tests on different units can show only a gross loss, as when an export lacks a sensor."""
    text = "not compared, since too few test units are new to both and have the inputs of both."
    if not (_enough(test, binary) and _enough(old_test, binary)):
        return Comparison(target, False, text)
    new = metrics.with_intervals(test.assign(model="new"), binary, seed=0).iloc[0]
    old = metrics.with_intervals(old_test.assign(model="old"), binary, seed=0).iloc[0]
    worse = new["high"] < old["low"] if binary else new["low"] > old["high"]
    score_name = SCORE_NAMES[main_score(binary)]
    text += f" Each on its own units, {score_name} is {new['value']:.3g} against {old['value']:.3g}"
    text += ", which looks far worse." if worse else "."
    return Comparison(target, worse, text)

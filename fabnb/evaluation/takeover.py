"""Compare a build with an earlier model on the same units, and decide whether it takes over."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.evaluation import metrics
from fabnb.evaluation.verdict import LEAST_LOTS
from fabnb.serving.log import column_names
from fabnb.serving.scorer import Scorer
from fabnb.serving.versions import TESTED, Versions
from fabnb.study.history import with_history
from fabnb.study.study import EARLIER, Study

LEAST_LOSS = 0.02  # Of a score. With many units, a loss that nobody would feel is still clear.
MOST_CHANGED = 0.5  # Beyond this share of known results, the target no longer means the same.


class Comparison(NamedTuple):
    target: str
    bars: bool  # Whether the build must stay out of service.
    text: str


def ruling(versions: Versions) -> tuple[bool, str]:
    """Whether the newest build may replace the model in service, and why."""
    try:
        old, new = (Scorer.load(path) for path in (versions.in_service, versions.built))
    except InputError as error:
        return False, f"It could not be compared with the model in service. {error}"
    sound = [name for name in old.layout.deciding if old.rules[name].usable]
    lost = [name for name in new.layout.deciding if not new.rules[name].usable]
    lost = [name for name in lost if name in sound or name not in old.rules]
    if sound and lost:
        return False, f"It is not usable for {', '.join(lost)}."
    found = list(compare(versions.in_service, versions.built.parent))
    why = " ".join(f"{each.target}: {each.text}" for each in found)
    if old.skipping and not new.skipping:
        why += " Unlike the model before it, it skips nothing. The book says why."
    return not any(each.bars and each.target in sound for each in found), why


def compare(version: Path, results: Path) -> Iterator[Comparison]:
    """On those test units of the build in `results` that `version` did not learn from.

    For a unit of its own test, the old model's answer is the one that it gave then.
    """
    if not (results / "evaluate" / TESTED).exists():  # A study without a target.
        return
    old, study = Scorer.load(version), Study.load(results / "prepare" / "study")
    rows = pd.read_parquet(results / "evaluate" / TESTED)
    rows = rows[rows["target"].isin(study.layout.deciding)]
    then = pd.read_parquet(version / TESTED) if (version / TESTED).exists() else rows[:0]
    rows = _beside(rows, then, named=bool(old.data.id))
    if len(unseen := rows[(rows["split"] == "test") & rows["changed"].isna()]):
        rows.loc[unseen.index, "old"] = _afresh(old, study, unseen)
    for target, own in rows.groupby("target", sort=False):
        changed, binary = own["changed"].astype(float), study.layout.targets[target].binary
        test, old_test = own[own["split"] == "test"], then[then["split"] == "test"]
        if target not in old.rules or old.layout.targets[target].binary != binary:
            worse, text = False, "the earlier model did not predict this."
        elif _enough(both := test.dropna(subset="old"), binary):
            worse, text = _paired(both, binary)
        else:
            worse, text = _apart(test, old_test[old_test["target"] == target], binary)
        if changed.any():
            text += f" {changed.sum():,.0f} of the {changed.count():,} results in both changed."
        yield Comparison(target, worse or changed.mean() > MOST_CHANGED, text)


def _beside(rows: pd.DataFrame, then: pd.DataFrame, named: bool) -> pd.DataFrame:
    """Adds whether each result has `changed`, and the `old` model's answer in its own test."""
    names = ["unit", "target"]
    then = rows[names].merge(then.drop_duplicates(names, keep=False), "left").set_axis(rows.index)
    rounding = rows.groupby("target")["actual"].transform("std") / 10
    changed = ((then["actual"] - rows["actual"]).abs() > rounding).where(then["actual"].notna())
    if not named and changed.any():  # Row numbers mean other units in another file.
        changed = pd.Series(np.nan, rows.index)
    tested = (changed == 0) & (then["split"] == "test")
    return rows.assign(changed=changed, old=then["predicted"].where(tested))


def _afresh(old: Scorer, study: Study, rows: pd.DataFrame) -> np.ndarray:
    """Its answers for units after its own data, if the study still has all its sensors."""
    layout = old.layout
    if {feature.sensor for feature in layout.features} - set(study.columns["sensor"]):
        return np.full(len(rows), np.nan)
    values = study.frame().reindex(columns=column_names(layout)).to_numpy(np.float32)
    study = Study(
        study.units.filter(regex=f"^(?!{EARLIER})"),
        study.context.reindex(columns=layout.context, fill_value=""),
        study.targets.reindex(columns=list(layout.targets)),
        values.reshape(len(study), len(layout.steps), -1),
        layout,
    )
    study = with_history(study)
    study = old.intake.earlier.added_to(study) if old.intake.earlier else study
    own = study.take(rows["row"])
    cells = np.arange(len(rows)), study.targets.columns.get_indexer(rows["target"])
    learnt = own.units["time"] <= (old.shelf.until if old.shelf else -np.inf)
    fair = own.units["domain"].isin(old.domains) & ~learnt
    return np.where(fair, old.champion.predict(own, study)[cells], np.nan)


def _enough(rows: pd.DataFrame, binary: bool) -> bool:
    few_failures = binary and rows["actual"].sum() < metrics.LEAST_FAILURES
    return not few_failures and rows["lot"].nunique() >= LEAST_LOTS


def _paired(rows: pd.DataFrame, binary: bool) -> tuple[bool, str]:
    sides = rows, rows.assign(predicted=rows["old"])
    new, old = (metrics.scores(side, binary)[metrics.main_score(binary)].item() for side in sides)
    gain = metrics.gain(*sides, binary, seed=0)
    return gain["high"] < 0 and -gain["value"] > LEAST_LOSS * old, (
        f"{metrics.clearly(gain, 'clearly better', 'clearly worse', 'no clear difference')}, with "
        f"{'ROC-AUC' if binary else 'RMSE'} {new:.3g} against {old:.3g} on the same {len(rows):,} "
        f"test units (95% interval of the gain: {gain['low']:.2g} to {gain['high']:.2g})."
    )


def _apart(test: pd.DataFrame, old_test: pd.DataFrame, binary: bool) -> tuple[bool, str]:
    """Tests on different units can show only a gross loss, as when an export lacks a sensor."""
    text = "not compared, since too few test units are new to both and have the inputs of both."
    if not (_enough(test, binary) and _enough(old_test, binary)):
        return False, text
    sides = test.assign(model="new"), old_test.assign(model="old")
    new, old = (metrics.with_intervals(side, binary, seed=0).iloc[0] for side in sides)
    worse = new["high"] < old["low"] if binary else new["low"] > old["high"]
    return worse, (
        f"{text} Each on its own units, {'ROC-AUC' if binary else 'RMSE'} is {new['value']:.3g} "
        f"against {old['value']:.3g}{', which looks far worse' if worse else ''}."
    )

"""Compare a build with an earlier model on the same units, and decide whether it takes over."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.decisions import metrics
from fabnb.decisions.scorer import Scorer
from fabnb.decisions.verdict import LEAST_LOTS
from fabnb.decisions.versions import TESTED, Versions
from fabnb.errors import InputError
from fabnb.study.history import with_history
from fabnb.study.study import Study

LEAST_LOSS = 0.02  # Of a score. With many units, a loss that nobody would feel is still clear.


@dataclass(frozen=True)
class Comparison:
    """`changed` is the share of the units in both models' data whose result is not the same."""

    target: str
    changed: float
    worse: bool
    text: str


def compare(old: Scorer, old_rows: pd.DataFrame | None, results: Path) -> Iterator[Comparison]:
    """On those test units of the build in `results` that the old model did not learn from.

    For a unit of its own test, the old model's answer is the one that it gave then. It answers
    afresh for later units, if the study still has all its inputs.
    """
    if not (results / "evaluate" / TESTED).exists():  # A study without a target.
        return
    rows, names = pd.read_parquet(results / "evaluate" / TESTED), ["unit", "target"]
    study = Study.load(results / "prepare" / "study")
    old_rows = (rows[:0] if old_rows is None else old_rows).drop_duplicates(names, keep=False)
    earlier = rows[names].merge(old_rows, "left").set_axis(rows.index)
    same = np.isclose(earlier["actual"], rows["actual"])
    changed = earlier["actual"].notna() & ~same
    if not old.data.id and changed.any():  # Row numbers name other units in another export.
        earlier["actual"], same[:], changed[:] = np.nan, False, False
    answers = earlier["predicted"].where(same & (earlier["split"] == "test")).to_numpy(float, True)

    inputs = {*(feature.sensor for feature in old.layout.features), *old.layout.context}
    view = study.without(list({*study.columns["sensor"], *study.context} - inputs))
    parts = ("steps", "features", "context", "targets")
    if all(list(getattr(view.layout, part)) == list(getattr(old.layout, part)) for part in parts):
        units = study.units.loc[rows["row"]].set_axis(rows.index)
        later = (rows["split"] == "test") & earlier["actual"].isna()
        learnt = units["time"] <= (old.shelf.until if old.shelf else -np.inf)
        later &= units["domain"].isin(old.domains) & ~learnt
        if later.any():
            column = study.targets.columns.get_indexer(rows["target"][later])
            view = with_history(view)
            fresh = old.champion.predict(view.take(rows["row"][later]), view)
            answers[later] = fresh[np.arange(len(column)), column]
    for target, own in rows.assign(old=answers).groupby("target", sort=False):
        share = changed[own.index].sum() / max(earlier["actual"][own.index].count(), 1)
        own = own[(own["split"] == "test") & own["old"].notna()]
        yield Comparison(target, share, *_paired(own, study.layout.targets[target].binary))


def _paired(rows: pd.DataFrame, binary: bool) -> tuple[bool, str]:
    if rows["lot"].nunique() < LEAST_LOTS or (
        binary and rows["actual"].sum() < metrics.LEAST_FAILURES
    ):
        return False, f"too little to tell, since only {len(rows):,} test units are new to both"
    sides = rows, rows.assign(predicted=rows["old"])
    new, old = (metrics.scores(side, binary)[metrics.main_score(binary)].item() for side in sides)
    gain = metrics.gain(*sides, binary, seed=0)
    return gain["high"] < 0 and -gain["value"] > LEAST_LOSS * old, (
        f"{metrics.clearly(gain, 'better', 'worse', 'no clear difference')}, with "
        f"{'ROC-AUC' if binary else 'RMSE'} {new:.3g} against {old:.3g} on the same {len(rows):,} "
        f"test units (a gain of {gain['low']:.2g} to {gain['high']:.2g} at 95%)"
    )


def ruling(versions: Versions) -> tuple[bool, str]:
    """Whether the newest build may replace the model in service, and why."""
    new = Scorer.load(versions.built)
    try:
        old, tested = Scorer.load(versions.in_service), versions.in_service / TESTED
    except InputError as error:
        return False, f"The model in service could not be compared with it: {error}"
    usable = [name for name, rule in old.rules.items() if rule.usable]
    lost = [name for name, rule in new.rules.items() if not rule.usable]
    if usable and set(lost) - (set(old.rules) - set(usable)):  # Unless the old one is no better.
        return False, f"It is not usable for {', '.join(lost)}."
    found = list(
        compare(old, pd.read_parquet(tested) if tested.exists() else None, versions.built.parent)
    )
    for each in found:
        if each.changed > 0.5 and each.target in usable:
            return False, f"{each.changed:.0%} of the earlier results for {each.target} changed."
    why = " ".join(f"{each.target}: {each.text}." for each in found)
    return not any(each.worse and each.target in usable for each in found), why

"""The test period as a line would have run it, and whether the plan beat random sampling."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from fabnb.evaluation import metrics
from fabnb.evaluation.verdict import LEAST_LOTS
from fabnb.policy.policy import Policy
from fabnb.policy.uncertainty import failed
from fabnb.serving import charts, service
from fabnb.serving.log import Log
from fabnb.study.audit import Audit
from fabnb.study.splits import BLOCK_UNITS
from fabnb.study.study import Study

Proof = Literal["yes", "no", "too few"]


@dataclass(frozen=True)
class Replay:
    """`rows` are the scores of each target and test unit, with the truth: `actual` (NaN where
    unknown or set aside), `failed` (NaN where unknown) and `weight`."""

    rows: pd.DataFrame
    seed: int
    deciding: list[str]

    def known(self, target: str) -> pd.DataFrame:
        return self.rows[(self.rows["target"] == target) & self.rows["actual"].notna()]

    @cached_property
    def units(self) -> pd.DataFrame:
        """A row for each unit. Its `loss` is a failure or, where none can occur, its error, and
        `caught` is the share of the units that it stands for which the plan measured."""
        rows = self.rows[self.rows["target"].isin(self.deciding)]
        errors = (rows["actual"] - rows["predicted"]).abs()
        errors /= errors.groupby(rows["target"]).transform("mean")
        rows = rows.assign(loss=rows["failed"] if rows["risk"].notna().any() else errors)
        worst = {"failed": "max", "loss": "max", "trusted": "all"}
        same = ("action", "basis", "chance_measured", "priority", "lot", "period", "weight")
        units = rows.groupby("unit", sort=False).agg(worst | dict.fromkeys(same, "first"))
        measured = units["action"] != "skip"
        # This plan may audit the very unit that an earlier one did, but not all that it stands for.
        caught = units["chance_measured"].where(units["weight"] > 1, measured.astype(float))
        return units.assign(measured=measured, caught=caught)

    @cached_property
    def proof(self) -> Proof:
        """Whether the measured units held clearly more of the loss than their share."""
        units = self.units.dropna(subset="loss")
        losses, lots = (units["loss"] > 0).sum(), units["lot"].nunique()
        if losses < metrics.LEAST_FAILURES or lots < LEAST_LOTS:
            return "too few"
        measured, loss = units["caught"].to_numpy(), units["loss"].to_numpy()
        weights = metrics.lot_weights(units["lot"], self.seed) * units["weight"].to_numpy()
        share = weights @ measured / weights.sum(axis=1)
        excess = metrics.interval(pd.Series(weights @ (loss * measured) - share * (weights @ loss)))
        return "yes" if excess["low"] > 1e-9 else "no"

    def promise(self, target: str, binary: bool) -> dict[str, float]:
        """What `fabnb status` holds the model to."""
        rows, score = self.known(target).dropna(subset="raw"), metrics.main_score(binary)
        found = {"distrusted": 1 - self.units["trusted"].mean()}
        if len(rows):
            found[score] = metrics.scores(rows, binary)[score].item()
            found |= {} if binary else charts.promise(rows)
        return {name: float(value) for name, value in found.items() if np.isfinite(value)}


def replay(
    policy: Policy, study: Study, progress: Callable[[int, int], None] | None = None
) -> Replay:
    """Score the test units batch by batch, and record only the results that the plan asked for."""
    test = study.take((study.units["split"] == "test") & study.units["domain"].isin(policy.domains))
    test = _with_absent_units(test, policy.champion.seed)
    aside = {name: test.units.get(f"{name}: set aside", np.nan) for name in test.targets}
    typed = test.targets.fillna(aside)  # Gross results come back as they were typed.
    units = test.units[["unit", "lot", "domain", "chamber", "time", "arrival"]]
    blind = replace(test, units=units.assign(named=True, warning=""), targets=typed * np.nan)

    time = units["time"]
    batches = (time - time.min()) // (3600 * policy.plan.batch_hours)
    batches = batches.groupby(batches if time.notna().any() else time.index // BLOCK_UNITS).indices
    log, parts = Log(None), []
    for done, rows in enumerate(batches.values(), 1):
        batch = blind.take(rows)
        scores = service.score(policy, batch, log, Audit(), explain=False)
        parts.append(pd.DataFrame(scores | {"row": np.tile(rows, len(policy.rules))}))
        measured = scores["action"][: len(rows)] != "skip"
        results = replace(batch, targets=typed.iloc[rows].reset_index(drop=True))
        service.record(policy, results.take(measured), log, Audit())
        if progress:
            progress(done, len(batches))

    scores = pd.concat(parts, ignore_index=True)
    cells = scores["row"], test.targets.columns.get_indexer(scores["target"])
    fails = {n: failed(typed[n].to_numpy(), spec) for n, spec in test.layout.targets.items()}
    truth = test.units.loc[scores["row"], ["lot", "period", "weight", "time", "arrival"]]
    truth = truth.reset_index(drop=True).assign(
        actual=test.targets.to_numpy()[cells],
        failed=pd.DataFrame(fails, dtype=float).where(typed.notna()).to_numpy()[cells],
    )
    scores = scores.drop(columns=["actual", "scored_at", "model", "reasons", "advice", "row"])
    return Replay(pd.concat([scores, truth], axis=1), policy.champion.seed, policy.layout.deciding)


def _with_absent_units(test: Study, seed: int) -> Study:
    """An export may hold only the units that an earlier plan measured. Unmeasured copies of its
    audits then stand in for the skipped ones, so that the budget is spent on the whole line."""
    measured = test.targets.notna().any(axis=1).to_numpy()
    others = test.units["weight"].to_numpy() - 1
    absent = round(others.sum() - (~measured).sum())
    if absent < len(test) / 2:
        return test
    rng = np.random.default_rng(seed)
    copied = rng.choice(len(test), absent, p=others / others.sum())
    whole = test.take(np.concatenate([np.arange(len(test)), copied]))
    copies = whole.units.index[len(test) :]
    whole.targets.loc[copies] = np.nan
    whole.units.loc[copies, "unit"] += " copy " + copies.astype(str)
    whole.units.loc[copies, "time"] = test.units["time"].quantile(rng.random(absent)).to_numpy()
    return whole

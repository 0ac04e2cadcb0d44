"""The one function that decides units' fates, for `fabnb score` and for the book's replay."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fabnb.decisions.advice import in_words
from fabnb.decisions.plan import Ledger, actions, sample
from fabnb.decisions.plausible import gross
from fabnb.decisions.policy import Policy
from fabnb.decisions.recent import TEXT, TIMES
from fabnb.decisions.uncertainty import failed
from fabnb.study.history import known_at, streams, with_history
from fabnb.study.study import Study

UNUSABLE = "the model was not shown to beat a constant guess"
SHOWN_DOUBTS = 3


@dataclass
class Memory:
    """What has happened since the model was saved.

    `measured` holds the newest units with results. Beside it, as `[unit, target]`, are the
    champion's `raw` answers at the time and the `misses`, in the intervals' usual scale.
    """

    measured: Study
    raw: np.ndarray
    misses: np.ndarray
    earlier: Study | None = None  # The units just before this batch.
    ledger: Ledger = field(default_factory=Ledger)

    @classmethod
    def empty(cls, like: Study) -> "Memory":
        nothing = np.empty((0, len(like.layout.targets)))
        return cls(like.take(np.arange(0)), nothing, nothing)


@dataclass
class Decisions:
    units: pd.DataFrame  # The plan's side, a row for each unit.
    targets: dict[str, pd.DataFrame]  # The model's side, likewise.


def decide(policy: Policy, batch: Study, memory: Memory, explain: bool = True) -> Decisions:
    """Results in `batch` itself inform its later units, where the study says when they arrive.

    `batch.units` also has `warning`, a doubt from reading, and `sampled`, the basis of an
    earlier decision to measure.
    """
    known, raw, far_off = _known(policy, batch, memory)
    own = np.arange(len(known) - len(batch), len(known))
    since_saved = slice(len(known) - len(batch) - len(memory.measured), None)
    timeline = Study(
        known.units[since_saved].reset_index(drop=True),
        pd.concat([memory.measured.context, batch.context], ignore_index=True),
        known.targets[since_saved].reset_index(drop=True),
        np.concatenate([memory.measured.values, batch.values]) if memory.measured else batch.values,
        batch.layout,
    )
    study = replace(batch, units=known.units.iloc[own].reset_index(drop=True))
    doubts = policy.trust.doubts(study, memory.earlier)
    for row in np.flatnonzero(batch.units["warning"] != ""):
        doubts[row].insert(0, batch.units["warning"].iat[row])
    # The errors of units with broken inputs say nothing about the model.
    sound = np.array([not found for found in doubts], bool)
    answers = policy.champion.predict(study, timeline)
    raw[own] = np.where(sound[:, None], answers, np.nan)

    targets = {}
    for column, name in enumerate(policy.rules):
        results = known.units[["domain", "stream", "arrival"]].assign(
            raw=raw[:, column], actual=known.targets[name], far_off=far_off[:, column]
        )
        results = results[
            results["arrival"].notna() & (results["actual"].notna() | results["far_off"])
        ]
        estimate = _estimate(policy, name, study, answers[:, column], results, known, memory, sound)
        lapses = _lapses(policy, name, study.units, results)
        worded = [_few([*lapse, *found]) for lapse, found in zip(lapses, doubts, strict=True)]
        estimate |= {"raw": raw[own, column], "doubts": worded, "reasons": "", "advice": ""}
        estimate["set_aside"] = far_off[own, column]
        if explain:
            estimate["reasons"] = policy.reasons.describe(study, name)
            estimate["advice"] = _advice(policy, name, study, timeline, estimate)
        targets[name] = pd.DataFrame(estimate)
    return Decisions(_act(policy, batch, targets, memory.ledger), targets)


def _known(policy: Policy, batch: Study, memory: Memory) -> tuple[Study, np.ndarray, np.ndarray]:
    """The model's own results, the log's and the batch's, each unit with its history.

    Also the raw answers so far, and which results were set aside.
    """
    recent, names = policy.recent, list(policy.rules)
    later = pd.concat([part.units[TEXT + TIMES] for part in (memory.measured, batch)])
    labels = np.vstack([memory.measured.targets, batch.targets])
    # A unit that is sent again replaces its old record, so it never sees its own result.
    again = ~np.isnan(labels).all(axis=1) & later["arrival"].notna().to_numpy()
    again[len(memory.measured) :] |= batch.units["untimed"].to_numpy()
    identity = "unit" if policy.intake.data.id else "time"
    kept = ~recent.units[identity].isin(later[identity][again]).to_numpy()

    units = pd.concat([recent.units[kept], later], ignore_index=True)
    units = units.assign(arrival=known_at(units), stream=streams(units))
    labels = np.vstack([recent.targets[kept], labels])
    ranges = [policy.intake.ranges.get(name, {}) for name in names]
    far_off = np.column_stack([gross(units, *pair) for pair in zip(labels.T, ranges, strict=True)])
    far_off[: kept.sum()] = False
    believed = pd.DataFrame(np.where(far_off, np.nan, labels), columns=names)
    known = replace(batch, units=units, targets=believed)
    raw = np.vstack([recent.raw[kept], memory.raw, np.full(batch.targets.shape, np.nan)])
    return with_history(known) if policy.intake.data.has_feedback else known, raw, far_off


def _estimate(
    policy: Policy,
    name: str,
    study: Study,
    raw: np.ndarray,
    results: pd.DataFrame,
    known: Study,
    memory: Memory,
    sound: np.ndarray,
) -> dict[str, Any]:
    """One target's recalibrated prediction, with its interval and risk."""
    rule, units, predicted = policy.rules[name], study.units, raw
    shift = np.zeros(len(units))
    if rule.correction:
        shift = rule.correction.shifts(units, results.dropna(subset=["raw", "actual"]))
        predicted = rule.correction.apply(raw, shift)
    if rule.uncertainty is None:
        blank = dict.fromkeys(("low", "high", "scale"), np.nan)
        return blank | {"shift": shift, "predicted": predicted, "risk": predicted}

    since_saved = slice(len(known) - len(study) - len(memory.measured), None)
    actual, scale = known.targets[name].to_numpy()[since_saved], rule.uncertainty.usual_scale(units)
    own = np.where(sound, np.abs(actual[len(memory.measured) :] - predicted) / scale, np.nan)
    misses = np.append(memory.misses[:, list(policy.rules).index(name)], own)
    arrival = np.where(np.isnan(actual), np.nan, known.units["arrival"][since_saved])
    uncertainty = rule.uncertainty.informed(arrival, misses)
    half = uncertainty.half_width(units)
    risk = uncertainty.out_of_spec(units, predicted, policy.layout.targets[name])
    least, most = policy.champion.limits.get(name, (-np.inf, np.inf))
    # A result beyond a natural limit shows that it was none.
    least = -np.inf if (results["actual"] < least).any() else least
    most = np.inf if (results["actual"] > most).any() else most
    low, predicted, high = np.clip([predicted - half, predicted, predicted + half], least, most)
    return {"shift": shift, "predicted": predicted, "risk": risk} | {
        "low": low,
        "high": high,
        "scale": scale,
    }


def _lapses(
    policy: Policy, name: str, units: pd.DataFrame, results: pd.DataFrame
) -> list[list[str]]:
    """Doubts that rest on a target's results, or on the lack of them."""
    rule, time = policy.rules[name], units["time"].to_numpy()
    stream, newest = units["stream"].to_numpy(), np.full(len(units), np.nan)
    unsettled = np.zeros(len(units), bool)
    results = results.sort_values("arrival", kind="stable")
    theirs, arrival, far_off = (results[n].to_numpy() for n in ("stream", "arrival", "far_off"))
    for each in set(stream):
        rows, own = stream == each, theirs == each
        seen = np.searchsorted(arrival[own], time[rows])
        newest[rows] = np.append(np.nan, arrival[own])[seen]
        latest = np.append([False, False], far_off[own])
        unsettled[rows] = latest[seen] & latest[seen + 1]
    found = [
        np.full(len(units), "" if rule.usable else UNUSABLE),
        np.where(unsettled, "its chamber's latest results are far from all others", ""),
        np.where(
            units["domain"].isin(policy.domains) & ~units["domain"].isin(rule.domains),
            f"too few results to judge {name} here",
            "",
        ),
    ]
    if policy.shelf:
        found.append(policy.shelf.doubts(time, newest, policy.plan))
    return [[doubt for doubt in row if doubt] for row in np.transpose(found).tolist()]


def _few(doubts: list[str]) -> str:
    more = len(doubts) - SHOWN_DOUBTS
    return "; ".join(doubts[:SHOWN_DOUBTS]) + f"; and {more} more" * (more > 0)


def _advice(
    policy: Policy, name: str, study: Study, timeline: Study, estimate: dict[str, Any]
) -> np.ndarray:
    advice, aim = np.full(len(study), "", object), policy.rules[name].advise_above
    if policy.adviser is None or aim is None:
        return advice
    at_risk = (np.array(estimate["doubts"], object) == "") & (estimate["risk"] >= aim)
    if at_risk.any():
        shifted = replace(study, units=study.units.assign(**{f"{name}: shift": estimate["shift"]}))
        advised = policy.adviser.advise(
            shifted.take(at_risk), lambda trial: policy.risk(trial, name, timeline), aim
        )
        advice[at_risk] = in_words(advised, aim)
    return advice


def priority(risks: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """From `[target, unit]`: the chance that any target fails or, if none can, the uncertainty."""
    if np.isnan(risks).all():
        return widths.prod(axis=0) ** (1 / len(widths))
    return -np.expm1(np.nansum(np.log1p(-np.minimum(risks, 1 - 1e-12)), axis=0))


def _act(
    policy: Policy, batch: Study, targets: dict[str, pd.DataFrame], ledger: Ledger
) -> pd.DataFrame:
    """One action for the unit, whatever its targets. The first basis that fits decides."""
    plan, units = policy.plan, batch.units
    risks = np.array([rows["risk"] for rows in targets.values()])
    usable = np.array([rule.usable for rule in policy.rules.values()])
    highest = np.nan_to_num(risks[usable]).max(axis=0, initial=0)
    trusted = np.all([rows["doubts"] == "" for rows in targets.values()], axis=0)
    ranked = priority(risks, np.array([rows["high"] - rows["low"] for rows in targets.values()]))
    planned = plan.budget or plan.measure_cost
    forced = {
        "high risk": highest >= plan.hold_risk,
        "no usable model": np.full(len(units), not usable.all()),
        "not trusted": ~trusted,
        "skipping not proven" if planned else "no skipping planned": np.full(
            len(units), not policy.skipping
        ),
        "risk": (highest >= plan.skip_risk) | np.isin(units["sampled"], ["risk", "high risk"]),
        "random audit": (units["sampled"] == "random audit").to_numpy(),
    }
    resulted = batch.targets.notna().any(axis=1).to_numpy()
    candidates = pd.DataFrame(
        {
            "time": units["time"],
            "chamber": units["chamber"],
            "ticket": units["ticket"],
            "priority": np.where(trusted, ranked, np.nan),
            # A row that only brings a result asks for no measurement.
            "counts": policy.skipping & (trusted | ~resulted),
            "basis": np.select(list(forced.values()), list(forced), ""),
        }
    )
    ledger = replace(ledger, priorities=[*policy.priorities, *ledger.priorities])
    decided = sample(candidates, plan, ledger, policy.champion.seed)
    decided["chance_measured"][resulted] = 1
    decided["basis"] = with_failures(decided["basis"], batch)
    return pd.DataFrame(
        decided | {"action": actions(decided["basis"]), "priority": candidates["priority"]}
    )


def with_failures(basis: np.ndarray, batch: Study) -> np.ndarray:
    """A unit whose own result fails is held, whatever was predicted, and even if it is a typo."""
    specs = batch.layout.targets.items()
    fails = np.any([failed(batch.targets[name].to_numpy(), spec) for name, spec in specs], axis=0)
    return np.where(fails, "failed result", basis)

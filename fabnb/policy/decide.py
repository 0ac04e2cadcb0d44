"""The one function that decides units' fates, for `fabnb score` and for the book's replay.

It works on plain arrays, since a data frame's overhead would be most of the cost of a small batch.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fabnb.models.normal import SCORE, Normal
from fabnb.policy.advice import in_words
from fabnb.policy.plan import Ledger, act
from fabnb.policy.policy import Policy
from fabnb.policy.recent import TEXT, TIMES
from fabnb.study.history import history, known_at, streams
from fabnb.study.plausible import gross
from fabnb.study.study import Columns, Study, take

UNUSABLE = "the model was not shown to beat a constant guess"
UNSCORED = "the units that ran before it are not in the log"
SHOWN_DOUBTS = 3
SETTLING = 20  # Two gross results among this many may be a new way to fail.


@dataclass
class Memory:
    """What has happened since the model was saved."""

    measured: Study | None = None  # The newest units with results,
    results: Columns = field(default_factory=dict)  # and the same as in `Recent.results`.
    earlier: Study | None = None  # The units just before this batch.
    ledger: Ledger = field(default_factory=Ledger)


def decide(policy: Policy, batch: Study, units: Columns, memory: Memory, explain: bool) -> Columns:
    """A row for each target and unit. Results in `batch` itself inform its later units.

    Beside the study's own columns, `units` has `warning`, a doubt from reading, `sampled`, the
    basis of an earlier decision to measure, and the `ticket` for random draws.
    """
    batch = replace(batch, units=pd.DataFrame({name: units[name] for name in TEXT + TIMES}))
    doubts = policy.trust.doubts(batch, memory.earlier)
    for row in np.flatnonzero(units["warning"] != ""):
        doubts[row].insert(0, units["warning"][row])
    if policy.normal:
        rows = _watched(policy.normal, batch, memory.earlier, doubts)
        return rows | act(policy, batch, units, [rows], memory.ledger)
    known, own = _known(policy, batch, units, memory), slice(-len(batch), None)
    timeline = _timeline(policy, known, batch, memory.measured)
    if earlier := policy.intake.earlier:
        timeline = earlier.added_to(timeline, batch, memory.earlier)
        for row in np.flatnonzero(earlier.follow_a_gap(batch, memory.earlier)):
            doubts[row].append(UNSCORED)
    study = timeline.take(np.arange(-len(batch), 0)) if memory.measured else timeline
    answers, timeline = _answers(policy, study, timeline)
    # The errors of units with broken inputs say nothing about the model.
    known["raw"][own] = np.where([[not found] for found in doubts], answers, np.nan)

    targets = []
    for column, name in enumerate(policy.rules):
        results = {
            key: value[:, column] if value.ndim > 1 else value for key, value in known.items()
        }
        rows = _estimate(policy, name, study, answers[:, column], results)
        lapses = _lapses(policy, name, take(results, own), results)
        worded = [_few([*lapse, *found]) for lapse, found in zip(lapses, doubts, strict=True)]
        rows |= {"raw": results["raw"][own], "gross": results["gross"][own]}
        rows |= {"doubts": np.array(worded, object), "target": np.full(len(batch), name, object)}
        if explain:
            rows["reasons"] = np.array(policy.reasons.describe(study, name), object)
            rows["advice"] = _advice(policy, name, study, timeline, rows)
        targets.append(rows)
    by_name = dict(zip(policy.rules, targets, strict=True))
    for name, own_map in policy.layout.maps.items():
        if own_map.extremes:  # The mean's row gives the risk that any site is out of spec.
            by_name[name]["risk"] = np.fmin(sum(by_name[n]["risk"] for n in own_map.extremes), 1)
    shared = act(policy, batch, units, targets, memory.ledger)
    return _joined([rows | shared for rows in targets])


def _watched(normal: Normal, batch: Study, earlier: Study | None, doubts: list) -> Columns:
    """With no target there is no risk or interval, and `predicted` is the abnormality."""
    predicted, reasons = normal.judge(batch, earlier)
    blank = dict.fromkeys(["raw", "scale", "low", "high", "risk"], np.full(len(batch), np.nan))
    same = {"target": SCORE, "advice": "", "gross": False}
    rows = blank | {name: np.full(len(batch), value) for name, value in same.items()}
    rows["doubts"] = np.array([*map(_few, doubts)], object)
    return rows | {"predicted": predicted, "reasons": reasons}


def _joined(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[-1]}


def _known(policy: Policy, batch: Study, units: Columns, memory: Memory) -> Columns:
    """The model's own results, then the log's, then the batch's, with gross ones set aside."""
    blank = np.full(batch.targets.shape, np.nan)
    later = {name: units[name] for name in TEXT + TIMES}
    later |= {"actual": batch.targets.to_numpy(), "raw": blank, "miss": blank}
    later = _joined([memory.results, later] if memory.measured else [later])
    # A unit that is sent again replaces its old record, so it never sees its own result.
    again = ~np.isnan(later["actual"]).all(axis=1) & ~np.isnan(later["arrival"])
    again[-len(batch) :] |= units["untimed"]
    saved, identity = policy.recent.results, "unit" if policy.intake.data.id else "time"
    kept = ~pd.Index(saved[identity], object).isin(later[identity][again])

    known = _joined([take(saved, kept), later])
    known |= {"arrival": known_at(known), "stream": streams(known)}
    ranges = [policy.intake.ranges.get(name, {}) for name in policy.rules]
    wild = np.column_stack(
        [gross(known, *pair) for pair in zip(known["actual"].T, ranges, strict=True)]
    )
    wild[: kept.sum()] = False
    return known | {"actual": np.where(wild, np.nan, known["actual"]), "gross": wild}


def _timeline(policy: Policy, known: Columns, batch: Study, measured: Study | None) -> Study:
    """The log's measured units and then the batch, each with the feedback that it could see."""
    if measured:
        context = pd.concat([measured.context, batch.context], ignore_index=True)
        batch = replace(batch, context=context, values=np.vstack([measured.values, batch.values]))
    units = {name: known[name] for name in TEXT + TIMES}
    if policy.intake.data.has_feedback:
        units |= history(known, known["actual"], list(policy.rules))
    own = slice(-len(batch.values), None)
    targets = pd.DataFrame(known["actual"][own], columns=batch.targets.columns)
    return replace(batch, units=pd.DataFrame(take(units, own)), targets=targets)


def _answers(policy: Policy, study: Study, timeline: Study) -> tuple[np.ndarray, Study]:
    """The champion's answers, and the timeline that those for trusted units rest on.

    A new domain may run at another level, so its results inform no domain that the model knows.
    """
    timeline = (
        policy.trust.without_sentinels(timeline) if "feedback" in timeline.units else timeline
    )
    familiar = {*policy.domains, *policy.recent.results["domain"]}
    if (kept := timeline.units["domain"].isin(familiar)).all():
        return policy.champion.predict(study, timeline), timeline
    answers = policy.champion.predict(study, own := timeline.take(kept))
    if (new := ~study.units["domain"].isin(familiar).to_numpy()).any():
        answers[new] = policy.champion.predict(study.take(new), timeline)
    return answers, own


def _estimate(policy: Policy, name: str, study: Study, raw: np.ndarray, known: Columns) -> Columns:
    """One target's recalibrated prediction, with its interval and risk."""
    rule, own = policy.rules[name], slice(-len(study), None)
    shift, predicted, blank = np.zeros(len(study)), raw, np.full(len(study), np.nan)
    if rule.correction:
        shift = rule.correction.shifts(take(known, own), known)
        predicted = rule.correction.apply(raw, shift)
    rows = {"shift": shift, "predicted": predicted, "risk": predicted}
    if rule.uncertainty is None:
        return rows | {"low": blank, "high": blank, "scale": blank}

    scale = rule.uncertainty.usual_scale(study.units)
    known["miss"][own] = np.abs(known["actual"][own] - known["raw"][own] - shift) / scale
    arrival = np.where(np.isnan(known["actual"]), np.nan, known["arrival"])
    uncertainty = rule.uncertainty.informed(arrival, known["miss"])
    half = uncertainty.half_width(study.units)
    risk = uncertainty.out_of_spec(study.units, predicted, policy.layout.targets[name])
    least, most = policy.champion.limits.get(name, (-np.inf, np.inf))
    # A result beyond a natural limit shows that it was none.
    least = -np.inf if (known["actual"] < least).any() else least
    most = np.inf if (known["actual"] > most).any() else most
    low, predicted, high = np.clip([predicted - half, predicted, predicted + half], least, most)
    return rows | {"predicted": predicted, "risk": risk, "low": low, "high": high, "scale": scale}


def _lapses(policy: Policy, name: str, units: Columns, known: Columns) -> list[list[str]]:
    """Doubts that rest on a target's results, or on the lack of them."""
    rule, time = policy.rules[name], units["time"]
    arrived = ~np.isnan(known["arrival"]) & (~np.isnan(known["actual"]) | known["gross"])
    newest, unsettled = np.full(len(time), np.nan), np.zeros(len(time), bool)
    for stream in set(units["stream"]):
        rows, own = units["stream"] == stream, np.flatnonzero(arrived & (known["stream"] == stream))
        own = own[np.argsort(known["arrival"][own], kind="stable")]
        seen = np.searchsorted(known["arrival"][own], time[rows])
        newest[rows] = np.append(np.nan, known["arrival"][own])[seen]
        wild = np.append(0, known["gross"][own]).cumsum()
        unsettled[rows] = wild[seen] - wild[np.maximum(seen - SETTLING, 0)] >= 2
    unjudged = np.isin(units["domain"], list(set(policy.domains) - set(rule.domains)))
    found = [
        np.full(len(time), "" if rule.usable else UNUSABLE),
        np.where(unsettled, "some of its chamber's latest results are far from all others", ""),
        np.where(unjudged, f"too few results to judge {name} here", ""),
    ]
    if policy.shelf:
        found.append(policy.shelf.doubts(time, newest, policy.plan))
    return [[doubt for doubt in row if doubt] for row in np.transpose(found).tolist()]


def _few(doubts: list[str]) -> str:
    more = len(doubts) - SHOWN_DOUBTS
    return "; ".join(doubts[:SHOWN_DOUBTS]) + f"; and {more} more" * (more > 0)


def _advice(policy: Policy, name: str, study: Study, timeline: Study, rows: Columns) -> np.ndarray:
    advice, aim = np.full(len(study), "", object), policy.rules[name].advise_above
    if policy.adviser and aim and (at_risk := (rows["doubts"] == "") & (rows["risk"] >= aim)).any():
        shifted = replace(study, units=study.units.assign(**{f"{name}: shift": rows["shift"]}))
        advised = policy.adviser.advise(
            shifted.take(at_risk), lambda trial: policy.risk(trial, name, timeline), aim
        )
        advice[at_risk] = in_words(advised, aim)
    return advice

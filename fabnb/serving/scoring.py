"""Score units: recall what the log knows, call `decide`, and write its decisions down."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fabnb.policy.batch import Batch, History
from fabnb.policy.decide import decide
from fabnb.policy.decisions import Action, Basis, Decisions
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.policy import Policy
from fabnb.policy.units import Units
from fabnb.serving.log import Log
from fabnb.serving.recall import Recalled, recall_history, recall_units
from fabnb.serving.recording import keep_results, note_gross_results
from fabnb.serving.reopening import reopen_after_late_units
from fabnb.serving.scores import as_table
from fabnb.serving.submission import Submission
from fabnb.serving.versions import now
from fabnb.study.audit import Audit
from fabnb.study.scores import has_failed


def score(
    policy: Policy, submission: Submission, log: Log | None, audit: Audit, explain: bool = True
) -> pd.DataFrame:
    """The table of scores, in typed values. `explain` is as for `decide`.

    With a `log`, the units and any results that came with them are added to it, and a unit that
    this model has decided before keeps its decision.
    """
    if log is None:
        recalled = Recalled.as_sent(submission)
        batch = _as_batch(policy, recalled, _latest_time(policy, recalled.units, 0.0))
        decisions = decide(policy, batch, History(), explain=explain)
        _account_for(decisions, batch, audit)
        scores = as_table(decisions, policy.version, now())
    else:
        with log:
            recalled = recall_units(submission, policy, log)
            if policy.intake.earlier:
                recalled = reopen_after_late_units(recalled, submission.study, log)
            sent_results = submission.study.targets.notna().to_numpy()
            scores = _score_with_log(policy, recalled, sent_results, log, audit, explain)

    targets = len(policy.rules)
    return scores.assign(
        unit=np.tile(recalled.units.unit, targets),
        chamber=np.tile(recalled.units.chamber, targets),
        actual=recalled.study.targets.to_numpy().T.ravel(),
    )


def _score_with_log(
    policy: Policy,
    recalled: Recalled,
    sent_results: np.ndarray,
    log: Log,
    audit: Audit,
    explain: bool,
) -> pd.DataFrame:
    """The scores of the settled units from the log, and of the others from `decide`."""
    latest_time = _latest_time(policy, recalled.units, log.decisions.last_time())
    settled = recalled.settled
    parts = []
    if settled.any():  # These go first, so that results which came with them inform the others.
        scores = _repeat(recalled.take(settled), sent_results[settled], log, audit)
        parts.append(_numbered(scores, settled))
    if not settled.all():
        new = recalled.take(~settled)
        batch = _as_batch(policy, new, latest_time)
        scores = _decide_and_log(policy, batch, new, sent_results[~settled], log, audit, explain)
        parts.append(_numbered(scores, ~settled))
    return pd.concat(parts).sort_index().reset_index(drop=True)


def _numbered(scores: pd.DataFrame, units: np.ndarray) -> pd.DataFrame:
    """The scores of the units in a mask, indexed by their places in the scores of all units."""
    targets = len(scores) // units.sum()
    return scores.set_axis(np.flatnonzero(np.tile(units, targets)))


def _repeat(settled: Recalled, sent_results: np.ndarray, log: Log, audit: Audit) -> pd.DataFrame:
    """The logged scores. Only a failing result changes them, and the log keeps what was decided."""
    audit.count("units", "scored before, and left as decided", len(settled.units))
    keep_results(settled.study, settled.units, settled.results, sent_results, log, audit)

    targets = list(settled.study.layout.targets)
    scores = log.decisions.scores(settled.decision, targets)
    failed = np.tile(has_failed(settled.study), len(targets))
    scores.loc[failed, "basis"] = Basis.FAILED_RESULT
    scores.loc[failed, "action"] = Action.HOLD
    return scores


def _decide_and_log(
    policy: Policy,
    batch: Batch,
    recalled: Recalled,
    sent_results: np.ndarray,
    log: Log,
    audit: Audit,
    explain: bool,
) -> pd.DataFrame:
    log.decisions.supersede(recalled.decision)  # First, or the units would be their own history.
    history = recall_history(policy, batch, recalled.units.run, log)
    decisions = decide(policy, batch, history, explain=explain)
    _account_for(decisions, batch, audit)

    scored_at = now()
    units = replace(recalled.units, time=batch.units.time, arrival=batch.units.arrival)
    units = log.decisions.add(units, batch, decisions, policy.version, scored_at)
    keep_results(batch.study, units, recalled.results, sent_results, log, audit)
    return as_table(decisions, policy.version, scored_at)


def _latest_time(policy: Policy, units: Units, logged_time: float) -> float:
    """The nearest that can be told to "now" on the line's own clock."""
    recent = policy.recent
    times = [np.array([logged_time]), recent.time, recent.arrival, units.time, units.arrival]
    return np.nanmax(np.concatenate(times))


def _as_batch(policy: Policy, recalled: Recalled, latest_time: float) -> Batch:
    """Units without a time are taken to run now, a second apart, with their results to come."""
    untimed = recalled.untimed
    needs_time = np.isnan(recalled.units.time)  # The others keep the one that was made up before.
    units = replace(
        recalled.units,
        time=np.where(needs_time, latest_time + needs_time.cumsum(), recalled.units.time),
        arrival=np.where(untimed, np.nan, recalled.units.arrival),
    )
    warnings = recalled.warnings.copy()
    if policy.period:  # Otherwise the study never had times.
        warnings[untimed] = Doubt(DoubtKind.MISSING_TIME)
    return Batch(
        study=replace(recalled.study, units=units.frame()),
        untimed=untimed,
        warnings=warnings.tolist(),
        tickets=[f"{key}/{time}" for key, time in zip(units.key, units.time.tolist(), strict=True)],
        previous_bases=recalled.previous_basis.tolist(),
    )


def _account_for(decisions: Decisions, batch: Batch, audit: Audit) -> None:
    audit.count("units", "decided", len(batch))
    for target, predictions in decisions.predictions.items():
        results = batch.study.targets[target].to_numpy()
        note_gross_results(target, batch.units.unit, results, predictions.set_aside, audit)

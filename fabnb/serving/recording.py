"""Add results to the log, and account for each of them."""

from collections import Counter
from dataclasses import replace

import numpy as np

from fabnb.policy.policy import Policy
from fabnb.serving.log import Log
from fabnb.serving.log.keys import NOT_LOGGED, KeyedUnits
from fabnb.serving.partial_maps import adds_sites, with_earlier_sites
from fabnb.serving.submission import Submission
from fabnb.serving.versions import now
from fabnb.serving.wording import describe_set_aside
from fabnb.study.audit import Audit
from fabnb.study.scores import has_failed
from fabnb.study.study import Study


def record(policy: Policy, submission: Submission, log: Log, audit: Audit) -> None:
    """Give each result to its unit's run. One whose run has not been scored waits for it."""
    sent = KeyedUnits.of_study(submission.study, submission.named)
    with log:
        scored = _as_scored(sent, log)
        is_rework = _is_unscored_rework(submission.study, sent, scored, log)
        due = np.where(is_rework, np.nan, scored.arrival)
        units = replace(
            sent,
            run=np.where(is_rework, NOT_LOGGED, scored.run),
            time=np.where(is_rework, np.nan, scored.time),
            arrival=np.where(np.isnan(sent.arrival), due, sent.arrival),
        )
        study = with_earlier_sites(submission.study, units, log)
        keep_results(study, units, submission.study.targets.notna().to_numpy(), log, audit)

    for target, ranges in policy.intake.ranges.items():
        limits = [ranges.get(domain, (np.nan, np.nan)) for domain in scored.domain]
        low, high = np.reshape(limits, (-1, 2)).T
        results = study.targets[target].to_numpy()
        note_gross_results(target, units.unit, results, (results < low) | (results > high), audit)
    failing = units.unit[has_failed(study)]
    if len(failing):
        audit.note(f"Failing results: {len(failing):,}, such as {failing[0]}.")


def _as_scored(sent: KeyedUnits, log: Log) -> KeyedUnits:
    """The units with the log's run, domain, time and due arrival; blank if it has none."""
    numbers = log.decisions.find(sent, any_time=np.ones(len(sent), bool))
    is_logged = numbers != NOT_LOGGED
    logged = log.decisions.read(numbers[is_logged]).units

    def spread(values: np.ndarray, blank: float | None) -> np.ndarray:
        column = np.full(len(sent), blank)
        column[is_logged] = values
        return column

    return replace(
        sent,
        run=spread(logged.run, NOT_LOGGED),
        domain=spread(logged.domain, None),
        time=spread(logged.time, np.nan),
        arrival=spread(logged.arrival, np.nan),
    )


def _is_unscored_rework(study: Study, sent: KeyedUnits, scored: KeyedUnits, log: Log) -> np.ndarray:
    """A different result that comes with a later time for its unit is for another pass."""
    logged = log.results.current(scored, study.layout)
    differs = (np.abs(logged.actual - study.targets.to_numpy()) > 0).any(axis=1)
    return differs & (sent.time > scored.time) & ~adds_sites(study, scored, log)


def keep_results(study: Study, units: KeyedUnits, sent: np.ndarray, log: Log, audit: Audit) -> None:
    """Write those of the study's results that are new or changed, with its sites.

    `sent` is `[unit, target]`. It marks the results that the user has just given, which the audit
    accounts for. The others were recalled from the log.
    """
    actual = study.targets.to_numpy()
    logged = log.results.current(units, study.layout)
    has_run = (units.run != NOT_LOGGED)[:, None]
    was_logged = logged.number != NOT_LOGGED
    is_repeat = actual == logged.actual
    joins_its_run = logged.waiting & has_run  # It is written again, now with the run.
    to_write = ~np.isnan(actual) & (~is_repeat | joins_its_run)

    log.results.supersede(logged.number[to_write & was_logged])
    log.results.add(units, np.where(to_write, actual, np.nan), study.layout, now())
    sites = study.sites
    if not sites.empty:
        log.sites.add(sites, dict(zip(units.unit, units.key, strict=True)), now())

    fates = {
        "kept until their units are scored": ~has_run,
        "already in the log": is_repeat,
        "replaced an earlier value": was_logged,
    }
    first_fate = np.select(list(fates.values()), list(fates), default="added to the log")
    for fate, count in Counter(first_fate[sent].tolist()).items():
        audit.count("results", fate, count)


def note_gross_results(
    target: str, units: np.ndarray, results: np.ndarray, is_gross: np.ndarray, audit: Audit
) -> None:
    if is_gross.any():
        listing = describe_set_aside(target, units[is_gross], results[is_gross])
        audit.note(f"{listing} They count only if later results stay there.")

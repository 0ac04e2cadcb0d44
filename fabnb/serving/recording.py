"""Add results to the log, and account for each of them."""

from collections import Counter
from dataclasses import replace

import numpy as np

from fabnb.policy.policy import Policy
from fabnb.serving.log import Log
from fabnb.serving.log.keys import NOT_LOGGED, KeyedUnits
from fabnb.serving.log.results import LoggedResults
from fabnb.serving.partial_maps import adds_sites, with_earlier_sites
from fabnb.serving.submission import Submission
from fabnb.serving.versions import now
from fabnb.serving.wording import describe_set_aside
from fabnb.study.audit import Audit
from fabnb.study.plausible import Ranges
from fabnb.study.scores import has_failed
from fabnb.study.study import Study


def record(policy: Policy, submission: Submission, log: Log, audit: Audit) -> None:
    """Give each result to its unit's run. One whose run has not been scored waits for it."""
    study = submission.study
    sent = KeyedUnits.of_study(study, submission.named)
    with log:
        numbers = log.decisions.find(sent, any_time=np.ones(len(sent), bool))
        scored = _as_scored(sent, numbers, log)
        waits_apart = _is_for_an_unscored_pass(study, sent, scored, numbers, log)
        due = np.where(waits_apart, np.nan, scored.arrival)
        units = replace(
            sent,
            run=np.where(waits_apart, NOT_LOGGED, scored.run),
            time=np.where(waits_apart, sent.time, scored.time),
            arrival=np.where(np.isnan(sent.arrival), due, sent.arrival),
        )
        logged = log.results.current(units, study.layout)
        sent_results = study.targets.notna().to_numpy()
        study = with_earlier_sites(study, units, logged, log)
        keep_results(study, units, logged, sent_results, log, audit, stated_time=sent.time)

    for target, ranges in policy.intake.ranges.items():
        results = study.targets[target].to_numpy()
        is_far = _outside_trained_range(results, scored.domain, ranges)
        note_gross_results(target, units.unit, results, is_far, audit)
    failing = units.unit[has_failed(study)]
    if len(failing):
        audit.note(f"Failing results: {len(failing):,}, such as {failing[0]}.")


def _outside_trained_range(results: np.ndarray, domains: np.ndarray, ranges: Ranges) -> np.ndarray:
    """Only the first test of `plausible.gross`, which is enough to warn of a typo.

    Whether a chamber has really moved there is decided in scoring, which reads its other results.
    """
    limits = [ranges.get(domain, (np.nan, np.nan)) for domain in domains]
    low, high = np.reshape(limits, (-1, 2)).T
    return (results < low) | (results > high)


def _as_scored(sent: KeyedUnits, numbers: np.ndarray, log: Log) -> KeyedUnits:
    """The units with the log's run, domain, time and due arrival; blank if it has none."""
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


def _is_for_an_unscored_pass(
    study: Study, sent: KeyedUnits, scored: KeyedUnits, numbers: np.ndarray, log: Log
) -> np.ndarray:
    """Which results must wait under their own time: those of new units, and of unscored reworks.

    A file's time column may be the measurement's, so a time after the scored run's is not enough
    to show a rework. A result with no other sign of one is taken for the scored run's.
    """
    is_scored = numbers != NOT_LOGGED
    is_later = sent.time > scored.time
    has_other_readings = np.zeros(len(sent), bool)
    if is_later.any():
        logged_readings = log.decisions.inputs(numbers[is_later], study.layout).table
        has_other_readings[is_later] = (np.abs(study.table[is_later] - logged_readings) > 0).any(1)
        is_later[is_later] = ~log.decisions.read(numbers[is_later]).untimed

    logged = log.results.current(scored, study.layout)
    file_has_units_times = (sent.time == scored.time).sum() > is_scored.sum() / 2
    is_measured_anew = _is_another_measurement(study, sent.time, logged)
    is_rework = is_later & (file_has_units_times | has_other_readings | is_measured_anew)
    return (is_rework | ~is_scored) & ~adds_sites(study, scored, logged, log)


def _is_another_measurement(study: Study, time: np.ndarray, logged: LoggedResults) -> np.ndarray:
    """Whether a unit has a result already, of which this is neither a repeat nor a correction."""
    change = np.abs(study.targets.to_numpy() - logged.actual)
    # Two passes seldom give the same measurement, but they often give the same verdict.
    is_pass_fail = np.array([spec.binary for spec in study.layout.targets.values()])
    may_recur = (change == 0) & is_pass_fail & ~np.isnan(logged.stated_time)
    at_another_time = time[:, None] != logged.stated_time
    return (((change > 0) | may_recur) & at_another_time).any(axis=1)


def keep_results(
    study: Study,
    units: KeyedUnits,
    logged: LoggedResults,
    sent: np.ndarray,
    log: Log,
    audit: Audit,
    stated_time: np.ndarray | None = None,
) -> None:
    """Write those of the study's results that are not as `logged`, with its sites.

    `sent` is `[unit, target]`. It marks the results that the user has just given, which the audit
    accounts for. The others were recalled from the log. A file of results gives `stated_time`.
    """
    actual = study.targets.to_numpy()
    has_run = (units.run != NOT_LOGGED)[:, None]
    was_logged = logged.number != NOT_LOGGED
    is_repeat = actual == logged.actual
    joins_its_run = logged.waiting & has_run  # It is written again, now with the run.
    to_write = ~np.isnan(actual) & (~is_repeat | joins_its_run)

    times = logged.stated_time
    if stated_time is not None:
        times = np.fmax(times, stated_time[:, None])
    log.results.supersede(logged.number[to_write & was_logged])
    log.results.add(units, np.where(to_write, actual, np.nan), times, study.layout, now())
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

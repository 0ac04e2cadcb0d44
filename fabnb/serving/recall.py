"""What the log knows that bears on some units: their own past, and the history before them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fabnb.policy.batch import Batch, History
from fabnb.policy.policy import Policy
from fabnb.policy.recent import NEWEST
from fabnb.policy.stops import UNITS_RECALLED
from fabnb.policy.units import Units
from fabnb.policy.usual import LONGEST_STREAK
from fabnb.serving.log import Log
from fabnb.serving.log.decisions import LoggedDecisions
from fabnb.serving.log.keys import NOT_LOGGED, KeyedUnits
from fabnb.serving.log.results import LoggedResults
from fabnb.serving.partial_maps import with_earlier_sites
from fabnb.serving.submission import Submission
from fabnb.study.earlier import RECALLED
from fabnb.study.history import streams
from fabnb.study.study import Study


@dataclass(frozen=True)
class Recalled:
    """Submitted units, with what they left blank filled in from the log."""

    study: Study  # For readings, context and targets. Its `units` are still as they were sent.
    units: KeyedUnits
    untimed: np.ndarray  # Whether it has no time, or only one that an earlier scoring made up.
    results: LoggedResults  # Those of its run, or that have waited for it.
    warnings: np.ndarray  # A `Doubt` or None.
    decision: np.ndarray  # The number of the unit's current decision, or `NOT_LOGGED`.
    previous_basis: np.ndarray  # That decision's `Basis` if the same model made it, or else None.
    settled: np.ndarray  # Whether that decision stands, so that no new one is needed.

    @classmethod
    def as_sent(cls, submission: Submission) -> Self:
        """Units of which nothing is known but what was sent."""
        size = len(submission)
        return cls(
            study=submission.study,
            units=KeyedUnits.of_study(submission.study, submission.named),
            untimed=submission.study.units["time"].isna().to_numpy(),
            results=LoggedResults.none(*submission.study.targets.shape),
            warnings=submission.warnings,
            decision=np.full(size, NOT_LOGGED),
            previous_basis=np.full(size, None),
            settled=np.zeros(size, bool),
        )

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(
            study=self.study.take(rows),
            units=self.units[rows],
            untimed=self.untimed[rows],
            results=self.results[rows],
            warnings=self.warnings[rows],
            decision=self.decision[rows],
            previous_basis=self.previous_basis[rows],
            settled=self.settled[rows],
        )


def recall_units(submission: Submission, policy: Policy, log: Log) -> Recalled:
    """Find the units in the log, and add their earlier inputs and their results."""
    recalled = Recalled.as_sent(submission)
    study = submission.study
    brings_only_results = _has_no_readings(study) & study.has_result
    any_time = np.isnan(recalled.units.time) | brings_only_results
    numbers = log.decisions.find(recalled.units, any_time)
    if (numbers != NOT_LOGGED).any():
        recalled = _with_earlier_scoring(replace(recalled, decision=numbers), policy, log)
    return _with_logged_results(recalled, log)


def _with_earlier_scoring(sent: Recalled, policy: Policy, log: Log) -> Recalled:
    """Complete the units that have a `decision`, and say for which of them it stands.

    It stands if the unit comes again with no readings, or comes to the same model with nothing
    changed. A unit that was scored without a time is always decided again when its time comes.
    """
    rows = np.flatnonzero(sent.decision != NOT_LOGGED)
    logged = log.decisions.read(sent.decision[rows])
    gets_its_time = logged.untimed & ~np.isnan(sent.units.time[rows])
    logged = _with_true_times(logged, gets_its_time, sent.units.time[rows])
    logged_study = log.decisions.inputs(logged.number, sent.study.layout)

    study = _with_logged_inputs(sent.study, rows, logged_study)
    units = _with_logged_places(sent.units, rows, logged.units)
    warnings = _filled(sent.warnings, rows, logged.warning)
    unchanged = (
        _same_inputs(study.take(rows), logged_study)
        & _same_places(units[rows], logged.units)
        & (warnings[rows] == logged.warning)
    )
    same_model = logged.model == policy.version
    stands = (_has_no_readings(sent.study)[rows] | (unchanged & same_model)) & ~gets_its_time
    # A study that never had times gives no warning of a missing one.
    has_made_up_time = logged.untimed | (policy.period is None and sent.untimed[rows])
    return replace(
        sent,
        study=study,
        units=units,
        untimed=_replaced(sent.untimed, rows, has_made_up_time),
        warnings=warnings,
        previous_basis=_replaced(sent.previous_basis, rows[same_model], logged.basis[same_model]),
        settled=_replaced(sent.settled, rows, stands),
    )


def _with_true_times(
    logged: LoggedDecisions, rows: np.ndarray, time: np.ndarray
) -> LoggedDecisions:
    """Where `rows` is set, the made-up time and its warning give way to the true `time`."""
    units = replace(logged.units, time=np.where(rows, time, logged.units.time))
    warning = logged.warning.copy()
    warning[rows] = None
    return replace(logged, units=units, warning=warning)


def _with_logged_inputs(study: Study, rows: np.ndarray, logged: Study) -> Study:
    """A unit with a changed reading is a correction, and gets none of its old readings back."""
    sent = study.values[rows]
    corrected = (np.abs(sent - logged.values) > 0).any(axis=(1, 2), keepdims=True)
    readings = np.where(np.isnan(sent) & ~corrected, logged.values, sent)
    context = {
        name: _filled(column.to_numpy(object), rows, logged.context[name].to_numpy(object))
        for name, column in study.context.items()
    }
    return replace(
        study,
        values=_replaced(study.values, rows, readings),
        context=study.context.assign(**context),
    )


def _with_logged_places(units: KeyedUnits, rows: np.ndarray, logged: KeyedUnits) -> KeyedUnits:
    arrival = np.where(np.isnan(units.arrival[rows]), logged.arrival, units.arrival[rows])
    return replace(
        units,
        run=_replaced(units.run, rows, logged.run),
        lot=_filled(units.lot, rows, logged.lot),
        domain=_filled(units.domain, rows, logged.domain),
        chamber=_filled(units.chamber, rows, logged.chamber),
        time=_replaced(units.time, rows, logged.time),
        arrival=_replaced(units.arrival, rows, arrival),
    )


def _same_inputs(one: Study, other: Study) -> np.ndarray:
    readings = np.isclose(one.table, other.table, rtol=0, atol=0, equal_nan=True)
    context = one.context.to_numpy(object) == other.context[one.context.columns].to_numpy(object)
    return readings.all(axis=1) & context.all(axis=1)


def _same_places(one: Units, other: Units) -> np.ndarray:
    return (one.lot == other.lot) & (one.domain == other.domain) & (one.chamber == other.chamber)


def _with_logged_results(recalled: Recalled, log: Log) -> Recalled:
    """A target that was not sent takes its result from the log."""
    units = recalled.units
    logged = log.results.current(units, recalled.study.layout, starting=units.run == NOT_LOGGED)
    study = with_earlier_sites(recalled.study, units, logged, log)
    targets = study.targets.where(study.targets.notna(), logged.actual)

    # A result that waited for its unit must not be used before it was measured.
    waited_since = np.fmax.reduce(np.where(logged.waiting, logged.arrival, np.nan), axis=1)
    units = replace(units, arrival=np.fmax(units.arrival, waited_since))
    return replace(recalled, study=replace(study, targets=targets), units=units, results=logged)


def _has_no_readings(study: Study) -> np.ndarray:
    return np.isnan(study.table).all(axis=1)


def _replaced(array: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A copy of `array` with `values` at `rows`."""
    copy = np.array(array)
    copy[rows] = values
    return copy


def _filled(array: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The same as `_replaced`, but only where `array` has empty text or None."""
    is_blank = ~array[rows].astype(bool)
    return _replaced(array, rows[is_blank], values[is_blank])


def recall_history(policy: Policy, batch: Batch, runs: np.ndarray, log: Log) -> History:
    """What `decide` needs of the past. It is a bounded number of rows, however long the log is."""
    units = batch.units
    layout = batch.study.layout
    measured, results = log.results.newest(
        version=policy.version,
        before=float(units.time.max()),
        layout=layout,
        most=NEWEST * len(policy.rules),
    )
    preceding = _decisions_of_preceding_units(policy, units, results.units, log)
    return History(
        results=results if len(measured) else None,
        measured=log.decisions.inputs(measured, layout) if len(measured) else None,
        preceding_units=log.decisions.inputs(preceding, layout) if len(preceding) else None,
        ledger=log.decisions.ledger(policy.version, set(units.chamber), runs),
        logged_times=_logged_times(units, log),
    )


def _logged_times(units: Units, log: Log) -> dict[str, np.ndarray]:
    until = float(units.time.max())
    places = set(zip(streams(units), units.domain, units.chamber, strict=True))
    return {
        stream: log.decisions.times(domain, chamber, until, UNITS_RECALLED)
        for stream, domain, chamber in places
    }


def _decisions_of_preceding_units(
    policy: Policy, units: Units, measured: Units, log: Log
) -> np.ndarray:
    """The decisions on the units that ran before these, in their own chambers and in any."""
    looks_far_back = policy.intake.earlier or policy.normal
    most = RECALLED if looks_far_back else LONGEST_STREAK
    places = set(zip(units.domain, units.chamber, strict=True))
    if policy.intake.earlier:  # The measured units need their inputs from earlier ones too.
        places |= set(zip(measured.domain, measured.chamber, strict=True))

    numbers = set(log.decisions.newest(LONGEST_STREAK))
    for domain, chamber in places:
        times = units.time[(units.domain == domain) & (units.chamber == chamber)]
        # A unit that comes late may share its batch with the newest, and each needs its own past.
        ends = {times.min(), times.max()} if len(times) else {units.time.max()}
        for end in ends:
            numbers.update(log.decisions.before(domain, chamber, float(end), most))
    return np.array(sorted(numbers), int)

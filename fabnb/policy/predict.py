"""From the champion's answers to predictions: recalibrated, with intervals, risks and doubts."""

from dataclasses import dataclass, replace

import numpy as np

from fabnb.policy.batch import Batch, History
from fabnb.policy.correction import PastResults
from fabnb.policy.decisions import Predictions
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.explanations import Advice
from fabnb.policy.gaps import rest_on_a_gap
from fabnb.policy.known import Known, build_timeline, gather_results
from fabnb.policy.policy import Policy
from fabnb.policy.uncertainty import Uncertainty
from fabnb.study.study import Study

# This many gross results, among this many of a chamber's newest, may be a new way to fail.
ALARMING_GROSS_RESULTS = 2
NEWEST_RESULTS = 20


@dataclass(frozen=True)
class _Estimate:
    """The numbers of one target's `Predictions`, and the `shift` that recalibration gave them."""

    shift: np.ndarray
    predicted: np.ndarray
    risk: np.ndarray
    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray


def predict_targets(
    policy: Policy,
    batch: Batch,
    history: History,
    input_doubts: list[tuple[Doubt, ...]],
    explain: bool,
) -> dict[str, Predictions]:
    """Each target's predictions for the units of `batch`."""
    known = gather_results(policy, batch, history)
    timeline = build_timeline(policy, batch, history, known)
    study = timeline  # The batch alone, with its derived inputs.
    if history.measured:
        study = timeline.take(np.arange(len(history.measured), len(timeline)))
    if policy.intake.data.has_feedback:
        timeline = policy.trust.without_sentinels(timeline)
    answers, familiar_timeline = _ask_champion(policy, study, timeline)
    after_gaps = rest_on_a_gap(policy, batch, history, study, familiar_timeline, answers)
    input_doubts = [
        (*doubts, Doubt(DoubtKind.GAP_IN_THE_LOG)) if after_a_gap else doubts
        for doubts, after_a_gap in zip(input_doubts, after_gaps, strict=True)
    ]

    # The error of a unit with broken inputs says nothing about the model.
    sound_inputs = np.array([not doubts for doubts in input_doubts])
    known = known.with_answers(np.where(sound_inputs[:, None], answers, np.nan))

    level_unknown = _level_unknown(policy, history, known)
    predictions = {}
    for column, target in enumerate(policy.rules):
        estimate = _estimate(policy, target, study, answers[:, column], known)
        doubts = _all_doubts(policy, target, known, input_doubts, level_unknown)
        predictions[target] = _unexplained(estimate, doubts, known, column)
        if explain:
            predictions[target] = replace(
                predictions[target],
                reasons=policy.reasons.explain(study, target),
                advice=_advice(policy, target, study, familiar_timeline, estimate, doubts),
            )
    return _with_risks_of_maps(policy, predictions)


def _ask_champion(policy: Policy, study: Study, timeline: Study) -> tuple[np.ndarray, Study]:
    """The champion's answers as `[unit, target]`, and the timeline of the domains that it knows.

    A new domain may run at another level, so its results inform only its own units.
    """
    familiar = {*policy.domains, *policy.recent.units.domain}
    is_familiar = timeline.units["domain"].isin(familiar)
    if is_familiar.all():
        return policy.champion.predict(study, timeline), timeline

    familiar_timeline = timeline.take(is_familiar)
    answers = policy.champion.predict(study, familiar_timeline)
    is_new = ~study.units["domain"].isin(familiar).to_numpy()
    if is_new.any():
        answers[is_new] = policy.champion.predict(study.take(is_new), timeline)
    return answers, familiar_timeline


def _estimate(
    policy: Policy, target: str, study: Study, raw: np.ndarray, known: Known
) -> _Estimate:
    """Recalibrate the champion's `raw` answers for one target, and add intervals and risks."""
    rule = policy.rules[target]
    column = policy.column_of(target)
    shift = np.zeros(len(study))
    predicted = raw
    if rule.correction:
        time = known.results.units.time[known.batch_rows]
        stream = known.stream[known.batch_rows]
        shift = rule.correction.shifts_at(time, stream, _past_results(known, column))
        predicted = rule.correction.apply(raw, shift)
    if rule.uncertainty is None:  # The target is pass/fail, so the prediction is the risk.
        blank = np.full(len(study), np.nan)
        return _Estimate(shift, predicted, risk=predicted, low=blank, high=blank, scale=blank)

    scale = rule.uncertainty.usual_scale(study)
    uncertainty = _with_known_misses(rule.uncertainty, known, column, shift, scale)
    half_width = uncertainty.half_width(study)
    limits = _natural_limits(policy, target, known)
    return _Estimate(
        shift=shift,
        predicted=np.clip(predicted, *limits),
        risk=uncertainty.out_of_spec(study, predicted, policy.layout.targets[target]),
        low=np.clip(predicted - half_width, *limits),
        high=np.clip(predicted + half_width, *limits),
        scale=scale,
    )


def _past_results(known: Known, column: int) -> PastResults:
    return PastResults(
        arrival=known.results.units.arrival,
        stream=known.stream,
        domain=known.results.units.domain,
        raw=known.results.raw[:, column],
        actual=known.results.actual[:, column],
    )


def _with_known_misses(
    uncertainty: Uncertainty, known: Known, column: int, shift: np.ndarray, scale: np.ndarray
) -> Uncertainty:
    """Intervals widen and narrow with recent errors. Those of the batch are only known now."""
    actual = known.results.actual[:, column]
    raw = known.results.raw[:, column]
    rows = known.batch_rows
    misses = known.results.scaled_error[:, column].copy()
    misses[rows] = np.abs(actual[rows] - raw[rows] - shift) / scale
    arrival = np.where(np.isnan(actual), np.nan, known.results.units.arrival)
    return uncertainty.informed(arrival, misses, known.stream)


def _natural_limits(policy: Policy, target: str, known: Known) -> tuple[np.ndarray, np.ndarray]:
    """What each unit's prediction is kept within, such as 0 and 100.

    A result beyond a limit disproves it, for the units that begin after that result arrives.
    """
    least, most = policy.champion.limits.get(target, (-np.inf, np.inf))
    results = known.results.actual[:, policy.column_of(target)]
    arrival = known.results.units.arrival
    time = known.results.units.time[known.batch_rows]
    first_below = np.fmin.reduce(arrival[results < least], initial=np.inf)
    first_above = np.fmin.reduce(arrival[results > most], initial=np.inf)
    return np.where(time > first_below, -np.inf, least), np.where(time > first_above, np.inf, most)


def _level_unknown(policy: Policy, history: History, known: Known) -> np.ndarray:
    """Which units of the batch must be measured to show where their chamber now runs."""
    results = known.results
    units = results.units[known.batch_rows]
    if not policy.period or not policy.period.stops:
        return np.zeros(len(units), bool)
    has_arrived = ~np.isnan(results.actual).all(axis=1) & ~np.isnan(results.units.arrival)
    return policy.period.stops.level_unknown(
        units, results.units[has_arrived], history.logged_times, policy.plan.batch_hours
    )


def _all_doubts(
    policy: Policy,
    target: str,
    known: Known,
    input_doubts: list[tuple[Doubt, ...]],
    level_unknown: np.ndarray,
) -> list[tuple[Doubt, ...]]:
    """Each unit's doubts from this target's results, or their lack, and then from its inputs."""
    rule = policy.rules[target]
    units = known.results.units[known.batch_rows]
    newest_arrival, gross_lately = _newest_results(known, policy.column_of(target))
    unjudged_domains = set(policy.domains) - set(rule.domains)
    period_doubts: list[Doubt | None] = [None] * len(units)
    if policy.period:
        period_doubts = policy.period.find_doubts(units.time, newest_arrival, policy.plan)

    doubts = []
    for row, period_doubt in enumerate(period_doubts):
        found = []
        if not rule.usable:
            found.append(Doubt(DoubtKind.UNUSABLE_MODEL))
        if gross_lately[row] >= ALARMING_GROSS_RESULTS:
            found.append(Doubt(DoubtKind.GROSS_RESULTS))
        if units.domain[row] in unjudged_domains:
            found.append(Doubt(DoubtKind.TOO_FEW_RESULTS, target))
        if period_doubt:
            found.append(period_doubt)
        found += input_doubts[row]
        if level_unknown[row] and not found:  # Any other doubt has it measured, and says more.
            found.append(Doubt(DoubtKind.LEVEL_UNKNOWN))
        doubts.append(tuple(found))
    return doubts


def _newest_results(known: Known, column: int) -> tuple[np.ndarray, np.ndarray]:
    """As each unit of the batch began: when its chamber's newest result had arrived (NaN if none
    had), and how many of the `NEWEST_RESULTS` were gross."""
    arrival = known.results.units.arrival
    is_gross = known.gross[:, column]
    has_arrived = ~np.isnan(arrival) & (is_gross | ~np.isnan(known.results.actual[:, column]))
    time = known.results.units.time[known.batch_rows]

    newest_arrival = np.full(len(time), np.nan)
    gross_lately = np.zeros(len(time), int)
    for stream in set(known.stream[known.batch_rows]):
        results = np.flatnonzero(has_arrived & (known.stream == stream))
        results = results[np.argsort(arrival[results], kind="stable")]
        units = known.stream[known.batch_rows] == stream
        # Both tables below are looked up by how many results a unit has seen: none, one, two...
        seen = np.searchsorted(arrival[results], time[units])
        newest_arrival[units] = np.append(np.nan, arrival[results])[seen]
        running_gross = np.append(0, is_gross[results]).cumsum()
        gross_lately[units] = running_gross[seen] - running_gross[(seen - NEWEST_RESULTS).clip(0)]
    return newest_arrival, gross_lately


def _unexplained(
    estimate: _Estimate, doubts: list[tuple[Doubt, ...]], known: Known, column: int
) -> Predictions:
    return Predictions(
        raw=known.results.raw[known.batch_rows, column],
        predicted=estimate.predicted,
        low=estimate.low,
        high=estimate.high,
        scale=estimate.scale,
        risk=estimate.risk,
        doubts=doubts,
        reasons=[()] * len(doubts),
        advice=[None] * len(doubts),
        set_aside=known.gross[known.batch_rows, column],
    )


def _advice(
    policy: Policy,
    target: str,
    study: Study,
    timeline: Study,
    estimate: _Estimate,
    doubts: list[tuple[Doubt, ...]],
) -> list[Advice | None]:
    """A change of settings for each trusted unit that is at risk, and None for the others."""
    threshold = policy.rules[target].advise_above
    if not policy.adviser or not threshold:
        return [None] * len(study)
    trusted = np.array([not found for found in doubts])
    at_risk = np.flatnonzero(trusted & (estimate.risk >= threshold))
    shifts = estimate.shift[at_risk]

    def risk_of(copies: Study, originals: np.ndarray) -> np.ndarray:
        return policy.risk(copies, target, timeline, shift=shifts[originals])

    advice = policy.adviser.recommend(study.take(at_risk), risk_of, threshold)
    by_row = dict(zip(at_risk.tolist(), advice, strict=True))
    return [by_row.get(row) for row in range(len(study))]


def _with_risks_of_maps(
    policy: Policy, predictions: dict[str, Predictions]
) -> dict[str, Predictions]:
    """The row of a map's mean gives the risk that its lowest or its highest site is out of spec."""
    combined = dict(predictions)
    for target, site_map in policy.layout.maps.items():
        if site_map.extremes:
            either = sum(predictions[extreme].risk for extreme in site_map.extremes)
            combined[target] = replace(predictions[target], risk=np.fmin(either, 1))
    return combined

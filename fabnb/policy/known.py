"""Every result that a batch may learn from, gathered in one table."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fabnb.policy.batch import Batch, History
from fabnb.policy.policy import Policy
from fabnb.policy.units import Results
from fabnb.study.history import feedback_inputs, known_at, streams
from fabnb.study.plausible import gross
from fabnb.study.study import Study


@dataclass(frozen=True)
class Known:
    """The model's own results, then the history's, and last a row for each unit of the batch.

    The table may hold results that arrive after some of the batch's units. Whatever reads it must
    give a unit only those whose `arrival` is before its time.
    """

    results: Results  # Gross results, such as typos, are blanked.
    gross: np.ndarray  # `[unit, target]`: where they were.
    batch_rows: slice

    @cached_property
    def stream(self) -> np.ndarray:
        """Each row's domain and chamber as one name. Results are tracked for each apart."""
        return streams(self.results.units)

    def with_answers(self, raw: np.ndarray) -> Known:
        """A copy that also has the champion's answers for the batch."""
        all_raw = self.results.raw.copy()
        all_raw[self.batch_rows] = raw
        return replace(self, results=replace(self.results, raw=all_raw))


def gather_results(policy: Policy, batch: Batch, history: History) -> Known:
    """Join the three sources of results, and set the gross ones aside."""
    unanswered = np.full(batch.study.targets.shape, np.nan)
    in_batch = Results(batch.units, batch.study.targets.to_numpy(), unanswered, unanswered)
    in_service = Results.joined([history.results, in_batch]) if history.results else in_batch
    from_training = _not_sent_again(policy, in_service, batch)

    results = Results.joined([from_training, in_service])
    units = replace(results.units, arrival=known_at(results.units))  # Never before its unit ran.
    frame = units.frame()
    is_gross = np.zeros(results.actual.shape, bool)
    for column, target in enumerate(policy.rules):
        believable = policy.intake.ranges.get(target, {})
        is_gross[:, column] = gross(frame, results.actual[:, column], believable)
    is_gross[: len(from_training)] = False  # Training has screened these already.

    results = replace(results, units=units, actual=np.where(is_gross, np.nan, results.actual))
    return Known(results, is_gross, batch_rows=slice(len(results) - len(batch), None))


def _not_sent_again(policy: Policy, in_service: Results, batch: Batch) -> Results:
    """The results that the model remembers from training, less those that service repeats.

    A repeated result would count twice. And a training unit that is scored without a time is taken
    to be running now, so it would see its own result.
    """
    recent = policy.recent
    # Their errors are already part of the model's intervals.
    no_errors = np.full(recent.raw.shape, np.nan)
    remembered = Results(recent.units, recent.actual, recent.raw, no_errors)
    has_result = ~np.isnan(in_service.actual).all(axis=1)
    replaces = has_result & ~np.isnan(in_service.units.arrival)
    replaces[-len(batch) :] |= batch.untimed
    if policy.intake.data.id:
        repeated = pd.Index(recent.units.unit, object).isin(in_service.units.unit[replaces])
    else:
        repeated = np.isin(recent.time, in_service.units.time[replaces])
    return remembered[~repeated]


def build_timeline(policy: Policy, batch: Batch, history: History, known: Known) -> Study:
    """The history's measured units and then the batch's, with the inputs that a model derives.

    Those are the feedback that each unit could see, and what the units before it read.
    """
    context = batch.study.context
    values = batch.study.values
    if history.measured:
        context = pd.concat([history.measured.context, context], ignore_index=True)
        values = np.vstack([history.measured.values, values])

    results = known.results
    rows = slice(-len(values), None)  # Units from training have no readings here.
    targets = pd.DataFrame(results.actual[rows], columns=batch.study.targets.columns)
    timeline = Study(results.units[rows].frame(), context, targets, values, batch.study.layout)
    if policy.intake.data.has_feedback:
        feedback = feedback_inputs(results.units, results.actual, list(policy.rules))
        timeline = feedback.take(rows).added_to(timeline)
    if policy.intake.earlier:
        timeline = policy.intake.earlier.added_to(timeline, batch.study, history.preceding_units)
    return timeline

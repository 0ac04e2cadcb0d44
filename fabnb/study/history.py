"""Metrology feedback: what earlier measurements say about a unit.

Nothing here is fitted, and a unit sees only results that arrived strictly before its time.
A *stream* is the run of units through one chamber of one domain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pandas as pd

from fabnb.durations import HOUR
from fabnb.study.features import Derived, FeedbackSignal, Signal
from fabnb.study.study import Study

SMOOTHING = 0.3  # The usual run-to-run EWMA weight.
SURPRISE_SMOOTHING = 0.5
LONG_RUN = 30  # Results in the long average.


class Placed(Protocol):
    """Where units ran: `Study.units`, or a record of arrays."""

    @property
    def domain(self) -> np.ndarray: ...

    @property
    def chamber(self) -> np.ndarray: ...


class Timed(Protocol):
    """When units ran and their results arrived: `Study.units`, or a record of arrays."""

    @property
    def time(self) -> np.ndarray: ...

    @property
    def arrival(self) -> np.ndarray: ...


class PlacedAndTimed(Placed, Timed, Protocol):
    """Both where and when."""


def streams(units: Placed) -> np.ndarray:
    """The name of each unit's stream."""
    return np.asarray(units.domain, object) + "|" + np.asarray(units.chamber, object)


def known_at(units: Timed) -> np.ndarray:
    """When each result became usable. Never before its own unit began, whatever the file says."""
    return np.maximum(np.asarray(units.arrival, float), np.asarray(units.time, float))


def arrived_after(timeline: Study | None, since: float, until: float = np.inf) -> Study | None:
    """The units whose results were fed back between these times, in order of arrival."""
    if timeline is None or "feedback" not in timeline.units:
        return None
    arrived = known_at(timeline.units)
    rows = np.flatnonzero(timeline.units["feedback"] & (arrived > since) & (arrived < until))
    if not len(rows):
        return None
    return timeline.take(rows[np.argsort(arrived[rows], kind="stable")])


@dataclass(frozen=True)
class FeedbackInputs:
    """Which units' results are fed back, and what each unit could see of them."""

    in_use: np.ndarray
    signals: dict[Derived, np.ndarray]  # Empty if no result has a time of arrival.

    def take(self, rows: np.ndarray | slice) -> Self:
        signals = {signal: values[rows] for signal, values in self.signals.items()}
        return type(self)(self.in_use[rows], signals)

    def added_to(self, study: Study) -> Study:
        """The study with this feedback, in place of any that it had."""
        earlier_inputs = {record: study.derived[record] for record in study.earlier_inputs}
        units = study.units.assign(feedback=self.in_use)
        return replace(study, units=units, derived=self.signals | earlier_inputs)


def with_history(study: Study, every: int = 1) -> Study:
    """The study with the feedback of its own results, or of one in `every` of them."""
    labels = study.targets.to_numpy(float)
    return feedback_inputs(study.units, labels, list(study.targets), every).added_to(study)


def feedback_inputs(
    units: PlacedAndTimed, labels: np.ndarray, targets: Sequence[str], every: int = 1
) -> FeedbackInputs:
    """The feedback of `labels`, which is `[unit, target]` with NaN where unmeasured."""
    arrived = known_at(units)
    time = np.asarray(units.time, float)
    usable = np.flatnonzero(~np.isnan(labels).all(axis=1) & ~np.isnan(arrived))
    in_order = usable[np.argsort(time[usable], kind="stable")]
    in_use = np.zeros(len(labels), bool)
    in_use[in_order[::every]] = True
    if not in_use.any():
        return FeedbackInputs(in_use, {})

    stream = pd.factorize(streams(units))[0]
    time = np.nan_to_num(time, nan=-np.inf)  # A unit with no time has seen nothing.
    signals: dict[Derived, np.ndarray] = {}
    for target, results in zip(targets, labels.T, strict=True):
        found = _signals(np.where(in_use, results, np.nan), time, arrived, stream)
        signals |= {FeedbackSignal(target, signal): values for signal, values in found.items()}
    return FeedbackInputs(in_use, signals)


def moving_average(units: PlacedAndTimed, results: np.ndarray) -> np.ndarray:
    """The moving average of one target's results that each unit met; NaN before the first."""
    signals = feedback_inputs(units, results[:, None], [""]).signals
    return signals.get(FeedbackSignal("", Signal.MOVING_AVERAGE), np.full(len(results), np.nan))


def _signals(
    results: np.ndarray, time: np.ndarray, arrived: np.ndarray, stream: np.ndarray
) -> dict[Signal, np.ndarray]:
    """One target's signals, as they stood at each unit's time."""
    signals = {signal: np.full(len(results), np.nan) for signal in Signal}
    known = np.flatnonzero(~np.isnan(results))
    known = known[np.argsort(arrived[known], kind="stable")]
    if not len(known):
        return signals

    surprises = np.zeros(len(results))
    for code in np.unique(stream[known]):
        measured = known[stream[known] == code]
        summaries = _after_each_result(results[measured])
        surprises[measured[1:]] = results[measured[1:]] - summaries[Signal.MOVING_AVERAGE][:-1]

        rows = np.flatnonzero((stream == code) & (time > arrived[measured[0]]))
        newest = np.searchsorted(arrived[measured], time[rows]) - 1
        for signal, values in summaries.items():
            signals[signal][rows] = values[newest]
        signals[Signal.HOURS_SINCE][rows] = np.log1p(
            (time[rows] - arrived[measured][newest]) / HOUR
        )

    # Streams share consumables and metrology, so a surprise in one is news for the others.
    tool_wide = _smoothed(surprises[known], SURPRISE_SMOOTHING)
    rows = np.flatnonzero(time > arrived[known[0]])
    newest = np.searchsorted(arrived[known], time[rows]) - 1
    signals[Signal.TOOL_WIDE_SURPRISE][rows] = tool_wide[newest]
    return signals


def _after_each_result(results: np.ndarray) -> dict[Signal, np.ndarray]:
    """The signals that rest on one stream's results alone, which are in order of arrival."""
    level = _smoothed(results, SMOOTHING)
    long_average = pd.Series(results).rolling(LONG_RUN, min_periods=1).mean().to_numpy()
    return {
        Signal.MOVING_AVERAGE: level,
        Signal.LATEST: results - level,
        Signal.LONG_AVERAGE: long_average - level,
        Signal.LATEST_CHANGE: np.diff(results, prepend=results[0]),
    }


def _smoothed(values: np.ndarray, weight: float) -> np.ndarray:
    return pd.Series(values).ewm(alpha=weight, adjust=False).mean().to_numpy()

"""Metrology feedback: what earlier measurements say about a unit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fabnb.study.study import Columns, Study

SMOOTHING = 0.3  # The usual run-to-run EWMA weight.
LONG_RUN = 30
OWN_SIGNALS = ("moving average", "latest", "long average", "hours since", "latest change")
SIGNALS = (*OWN_SIGNALS, "tool-wide surprise")


def history_name(target: str, signal: str) -> str:
    return f"{target}: {signal}"


def history_names(study: Study) -> list[str]:
    """The columns that `with_history` added to `units`; none without feedback."""
    names = [history_name(target, signal) for target in study.targets for signal in SIGNALS]
    return names if names and names[0] in study.units else []


def known_at(units: pd.DataFrame | Columns) -> np.ndarray:
    """When each label became usable. Never before its own unit began, whatever the file says."""
    return np.maximum(np.asarray(units["arrival"], float), np.asarray(units["time"], float))


def streams(units: pd.DataFrame | Columns) -> np.ndarray:
    """Measurements are tracked per domain and chamber."""
    return np.asarray(units["domain"], object) + "|" + np.asarray(units["chamber"], object)


def arrived_after(timeline: Study | None, since: float, until: float = np.inf) -> Study | None:
    """The units whose results were fed back between these times, in order of arrival."""
    if timeline is None or "feedback" not in timeline.units:
        return None
    arrived = known_at(timeline.units)
    rows = np.flatnonzero(timeline.units["feedback"] & (arrived > since) & (arrived < until))
    return timeline.take(rows[np.argsort(arrived[rows], kind="stable")]) if len(rows) else None


def with_history(study: Study, every: int = 1) -> Study:
    added = history(study.units, study.targets.to_numpy(float), list(study.targets), every)
    return replace(study, units=study.units.assign(**added))


def history(
    units: pd.DataFrame | Columns, labels: np.ndarray, targets: list[str], every: int = 1
) -> Columns:
    """A `feedback` flag on the labels in use, and each unit's view of them.

    Nothing here is fitted, and a unit sees only labels that arrived strictly before its time.
    """
    arrived, time = known_at(units), np.asarray(units["time"], float)
    usable = np.flatnonzero(~np.isnan(labels).all(axis=1) & ~np.isnan(arrived))
    feedback = np.zeros(len(labels), bool)
    feedback[usable[np.argsort(time[usable], kind="stable")][::every]] = True
    added = {"feedback": feedback}
    if len(usable):
        stream, time = pd.factorize(streams(units))[0], np.nan_to_num(time, nan=-np.inf)
        for target, column in zip(targets, labels.T, strict=True):
            signals = _signals(np.where(feedback, column, np.nan), time, arrived, stream)
            added |= {history_name(target, s): signals[:, i] for i, s in enumerate(SIGNALS)}
    return added


def _signals(
    labels: np.ndarray, time: np.ndarray, arrived: np.ndarray, stream: np.ndarray
) -> np.ndarray:
    signals = np.full((len(labels), len(SIGNALS)), np.nan)
    known = np.flatnonzero(~np.isnan(labels))
    known = known[np.argsort(arrived[known], kind="stable")]
    surprise = np.zeros(len(labels))
    for code in np.unique(stream[known]):
        own = known[stream[known] == code]
        results, series = labels[own], pd.Series(labels[own])
        level = series.ewm(alpha=SMOOTHING, adjust=False).mean().to_numpy()
        long_run = series.rolling(LONG_RUN, min_periods=1).mean().to_numpy()
        surprise[own[1:]] = results[1:] - level[:-1]
        rows = np.flatnonzero((stream == code) & (time > arrived[own[0]]))
        last = np.searchsorted(arrived[own], time[rows]) - 1
        signals[rows, :3] = np.column_stack([level, results - level, long_run - level])[last]
        signals[rows, 3] = np.log1p((time[rows] - arrived[own][last]) / 3600)
        signals[rows, 4] = np.diff(results, prepend=results[0])[last]
    if len(known):
        # Streams share consumables and metrology, so a surprise in one is news for the others.
        shared = pd.Series(surprise[known]).ewm(alpha=0.5, adjust=False).mean().to_numpy()
        rows = np.flatnonzero(time > arrived[known[0]])
        signals[rows, 5] = shared[np.searchsorted(arrived[known], time[rows]) - 1]
    return signals

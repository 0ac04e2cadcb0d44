"""Metrology feedback: what earlier measurements say about a unit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fabnb.study.study import Study

SMOOTHING = 0.3  # The usual run-to-run EWMA weight.
LONG_RUN = 30
SIGNALS = ("moving average", "latest", "long average", "hours since", "tool-wide surprise")


def history_name(target: str, signal: str) -> str:
    return f"{target}: {signal}"


def history_names(study: Study) -> list[str]:
    """The columns that `with_history` added to `units`; none without feedback."""
    names = [history_name(target, signal) for target in study.targets for signal in SIGNALS]
    return names if names[0] in study.units else []


def known_at(units: pd.DataFrame) -> np.ndarray:
    """When each label became usable. Never before its own unit began, whatever the file says."""
    return np.maximum(units["arrival"].to_numpy(float), units["time"].to_numpy(float))


def streams(units: pd.DataFrame) -> pd.Series:
    """Measurements are tracked per domain and chamber."""
    return units["domain"] + "|" + units["chamber"]


def with_history(study: Study, every: int = 1) -> Study:
    """Add to `units` a `feedback` flag on the labels in use, and each unit's view of them.

    Nothing here is fitted, and a unit sees only labels that arrived strictly before its time.
    """
    arrived = known_at(study.units)
    time = study.units["time"].to_numpy(float)
    usable = np.flatnonzero(study.targets.notna().any(axis=1).to_numpy() & ~np.isnan(arrived))
    feedback = np.zeros(len(study), bool)
    feedback[usable[np.argsort(time[usable], kind="stable")][::every]] = True
    added = {"feedback": feedback}
    if len(usable):
        stream = pd.factorize(streams(study.units))[0]
        for target, column in study.targets.items():
            labels = np.where(feedback, column.to_numpy(float), np.nan)
            signals = _signals(labels, np.nan_to_num(time, nan=-np.inf), arrived, stream)
            added |= {history_name(target, s): signals[:, i] for i, s in enumerate(SIGNALS)}
    return replace(study, units=study.units.assign(**added))


def _signals(
    labels: np.ndarray, time: np.ndarray, arrived: np.ndarray, stream: np.ndarray
) -> np.ndarray:
    signals = np.full((len(labels), len(SIGNALS)), np.nan)
    known = np.flatnonzero(~np.isnan(labels))
    known = known[np.argsort(arrived[known], kind="stable")]
    surprise = np.zeros(len(labels))
    for code in np.unique(stream[known]):
        own = known[stream[known] == code]
        series = pd.Series(labels[own])
        level = series.ewm(alpha=SMOOTHING, adjust=False).mean()
        long_run = series.rolling(LONG_RUN, min_periods=1).mean()
        surprise[own] = (series - level.shift()).fillna(0)
        rows = np.flatnonzero((stream == code) & (time > arrived[own[0]]))
        last = np.searchsorted(arrived[own], time[rows]) - 1
        signals[rows, :3] = np.column_stack([level, series - level, long_run - level])[last]
        signals[rows, 3] = np.log1p((time[rows] - arrived[own][last]) / 3600)
    if len(known):
        # Streams share consumables and metrology, so a surprise in one is news for the others.
        shared = pd.Series(surprise[known]).ewm(alpha=0.5, adjust=False).mean().to_numpy()
        rows = np.flatnonzero(time > arrived[known[0]])
        signals[rows, 4] = shared[np.searchsorted(arrived[known], time[rows]) - 1]
    return signals

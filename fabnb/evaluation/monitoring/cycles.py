"""Traces that repeat one cycle many times, as a Bosch etch's do."""

import numpy as np
import pandas as pd

LEAST_CYCLES = 12
LEAST_SAMPLES = 8 * LEAST_CYCLES
END_CYCLES = 2  # At either end. They hold the start and the stop, and so are not typical.


def period_of(trace: np.ndarray) -> int | None:
    """The samples in a cycle, or None for a trace that does not repeat.

    It is the first strong peak in the autocorrelation of the middle half of the trace.
    """
    from scipy.signal import correlate, find_peaks

    if len(trace) < LEAST_SAMPLES:
        return None
    longest = len(trace) // LEAST_CYCLES
    middle = pd.Series(trace[len(trace) // 4 : 3 * len(trace) // 4 + 1])
    trend = middle.rolling(longest + 1, min_periods=1, center=True).mean()
    detrended = (middle - trend).to_numpy()
    if not detrended.std() > 0:
        return None

    by_lag = correlate(detrended, detrended)[len(detrended) - 1 :] / (detrended @ detrended)
    peaks, _ = find_peaks(by_lag[:longest], height=0.5, prominence=0.4)
    if not len(peaks):
        return None
    # Multiples of the period peak about as high as the period does.
    strong = peaks[by_lag[peaks] > 0.9 * by_lag[peaks].max()]
    return int(strong[0])


def one_cycle(trace: np.ndarray, period: int) -> np.ndarray:
    """A cycle from the middle of the trace, which starts at its steepest rise."""
    later_half = trace[len(trace) // 2 :]
    start = np.diff(later_half[: period + 1]).argmax()
    return later_half[start : start + period]


def cycles_of(trace: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """`[cycle, sample]`, or one row of NaN if the trace has too few.

    Each cycle starts where the trace best matches `shape`, which undoes jitter.
    """
    from scipy.signal import correlate, find_peaks

    none = np.full((1, len(shape)), np.nan)
    if len(trace) < 3 * len(shape):
        return none
    match = correlate(trace - trace.mean(), shape - shape.mean(), "valid")
    least_match = 0.3 * np.quantile(match, 0.98)
    least_apart = max(0.7 * len(shape), 1)
    starts, _ = find_peaks(match, height=least_match, distance=least_apart)
    starts = starts[END_CYCLES:-END_CYCLES]
    if not len(starts):
        return none
    return trace[starts[:, None] + np.arange(len(shape))]

"""Columns that tell which units failed."""

from dataclasses import dataclass, replace
from math import lgamma
from typing import Self

import numpy as np
import pandas as pd

from fabnb.study.leaks.kinds import ColumnKind, Leak, Suspect

MOST_CODES = 64  # A column with more distinct values is a reading.
RETESTED_SHARE = 0.02  # Of the rarer outcome. Retests leave a few mismatches.
LOG_WAYS_TO_SET_LIMITS = 3
LEAST_SEPARATED = 20  # Fails, and passes. A good sensor can separate fewer by luck.
MOST_ROW_GAP = 2  # The usual step between the numbers of the rows that were measured.


@dataclass(frozen=True)
class Failures:
    """Which units failed, and how unlikely an agreement with that must be to count."""

    failed: np.ndarray
    lots: np.ndarray  # Numbered from zero, with no number unused.
    most_log_chance: float

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, failed=self.failed[rows], lots=pd.factorize(self.lots[rows])[0])

    @property
    def rarer_count(self) -> int:
        return min(self.failed.sum(), (~self.failed).sum())

    def nearly_equal(self, marked: np.ndarray) -> bool:
        return (marked != self.failed).sum() <= int(RETESTED_SHARE * self.rarer_count)

    def beyond_luck(self, marked: np.ndarray, log_tries: float = 0) -> bool:
        """Whether `marked` holds more failures than the best of so many tries would by chance."""
        failed = self.failed
        marked_by_lot = np.bincount(self.lots, marked)
        if (marked_by_lot % np.bincount(self.lots) == 0).all() and self.lots.any():
            # Whole lots are marked, and lots fail together, so each is one piece of evidence.
            marked = marked_by_lot > 0
            failed = np.bincount(self.lots, failed) > 0
        both = int((marked & failed).sum())
        # A bound on the hypergeometric tail.
        log_chance = (
            _log_ways(marked.sum(), both)
            + _log_ways(failed.sum(), both)
            - _log_ways(len(failed), both)
        )
        return log_chance + log_tries < self.most_log_chance


def _log_ways(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)


def tells_failures(suspect: Suspect, failures: Failures) -> Leak | None:
    filled = suspect.filled
    if filled.any() and failures.failed[filled].all() and failures.beyond_luck(filled):
        return Leak.FILLED_FOR_FAILS
    if failures.nearly_equal(~filled) and failures.beyond_luck(~filled):
        return Leak.BLANK_FOR_FAILS

    known = ~np.isnan(suspect.values)
    values = suspect.values[known]
    failures = failures.take(known)
    if not failures.rarer_count:
        return None
    is_text = suspect.kind is ColumnKind.TEXT
    if _is_bin_code(values, is_text, failures):
        return Leak.BIN_CODE
    return None if is_text else _separates_by_limits(values, failures)


def _is_bin_code(values: np.ndarray, is_text: bool, failures: Failures) -> bool:
    """Whether the column has a few codes, of which some mean a fail and the rest a pass."""
    levels, codes = np.unique(values, return_inverse=True)
    few_whole_numbers = (levels % 1 == 0).all() and len(levels) <= MOST_CODES
    if not (is_text or len(levels) <= 2 or few_whole_numbers):
        return False
    means_fail = np.bincount(codes, failures.failed) > np.bincount(codes) / 2
    marked = means_fail[codes]
    log_tries = _log_ways(len(levels), int(means_fail.sum()))
    return failures.nearly_equal(marked) and failures.beyond_luck(marked, log_tries)


def _separates_by_limits(values: np.ndarray, failures: Failures) -> Leak | None:
    """Whether every fail lies outside the range of the passes, and what that makes the column."""
    passes = values[~failures.failed]
    outside = (values < passes.min()) | (values > passes.max())
    if (outside != failures.failed).any():
        return None
    if not failures.beyond_luck(outside, LOG_WAYS_TO_SET_LIMITS):
        return None
    levels = np.unique(values)
    all_different_and_whole = len(levels) == len(values) and (levels % 1 == 0).all()
    if all_different_and_whole and np.median(np.diff(levels)) <= MOST_ROW_GAP:
        return Leak.ROW_NUMBER
    return Leak.MEASUREMENT if failures.rarer_count >= LEAST_SEPARATED else None

"""Recalibration in service: remove a bias that the results fed back have made plain."""

from typing import Self

import numpy as np
import pandas as pd

from fabnb.models.base import logit, sigmoid
from fabnb.study.stored import Stored
from fabnb.study.study import Columns, take

WINDOWS = (5, 15, 45, 135)  # Newest results. A large shift shows in few, a small one in many.
FAIL_WINDOWS = (50, 150, 450)
STANDARD_ERRORS = 3.0
PRIOR_PRECISION = 4.0  # Log odds are expected to be off by about a half.


class Correction(Stored):
    """A measurement is not corrected until its bias is beyond chance.

    Tables of errors have `arrival`, `stream`, `raw` (the champion's answer) and `actual`.
    """

    binary: bool
    spreads: dict[str, float] = {}  # A measurement's mean absolute errors, by domain.
    wander: list[float] = [np.pi / 2 / size**0.5 for size in WINDOWS]  # Of medians, in spreads.
    follows: float = 0.0  # How far the champion follows feedback by itself, from 0 to 1.

    @classmethod
    def fit(cls, errors: pd.DataFrame, spreads: dict[str, float], follows: float) -> Self:
        """Errors of one lot are alike, so medians wander more than theory says."""
        scaled = (errors["actual"] - errors["raw"]) / errors["domain"].map(spreads)
        centred = scaled - scaled.groupby(errors["stream"]).transform("median")
        # A bias during validation is no noise, and must not hide the next one.
        noise = min(centred.abs().mean(), 1) or 1
        spreads = {domain: noise * spread for domain, spread in spreads.items()}
        fitted = cls(binary=False, spreads=spreads, follows=follows)
        by_stream = (centred / noise).groupby(errors["stream"])
        seen = [1.48 * by_stream.rolling(size).median().abs().median() for size in WINDOWS]
        fitted.wander = np.fmax(fitted.wander, seen).tolist()
        return fitted

    def shifts(self, units: Columns, known: Columns) -> np.ndarray:
        """For each unit, from the errors that arrived before it. In log odds for pass/fail."""
        usable = np.flatnonzero(~np.isnan(known["actual"] - known["raw"] + known["arrival"]))
        errors = take(known, usable[np.argsort(known["arrival"][usable], kind="stable")])
        if self.binary:
            return _odds(errors)[np.searchsorted(errors["arrival"], units["time"])]
        shifts = np.zeros(len(units["time"]))
        for name in set(units["stream"]) & set(errors["stream"]):
            own, rows = take(errors, errors["stream"] == name), units["stream"] == name
            shifts[rows] = self._levels(own)[np.searchsorted(own["arrival"], units["time"][rows])]
        return shifts

    def apply(self, raw: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        if not self.binary:
            return raw + shifts
        return np.where(shifts == 0, raw, sigmoid(logit(raw) + shifts))

    def _levels(self, errors: Columns) -> np.ndarray:
        """The bias after none, one, two... of the results, in medians that no typo can move."""
        error = pd.Series(errors["actual"] - errors["raw"])
        spread = self.spreads.get(errors["domain"][0], max(self.spreads.values()))
        bias = np.nan_to_num([error.rolling(size).median() for size in WINDOWS])
        evidence = np.abs(bias) / (spread * np.array(self.wander)[:, None])
        best = evidence.argmax(axis=0), np.arange(len(error))
        # Fading in avoids a jump at the threshold.
        fade = 1 - (STANDARD_ERRORS / np.maximum(evidence[best], STANDARD_ERRORS)) ** 4
        # What a champion catches up with by itself must not be corrected twice.
        return np.append(0, (1 - self.follows) * fade * bias[best])


def _odds(errors: Columns) -> np.ndarray:
    """The shift after none, one, two... of the results, shrunk by how little they say."""
    raw = errors["raw"]
    sums = np.cumsum(np.column_stack([errors["actual"], raw, raw * (1 - raw), raw**0]), axis=0)
    within = [sums - np.pad(sums, [(size, 0), (0, 0)])[: len(raw)] for size in FAIL_WINDOWS]
    seen, expected, variance, count = np.transpose(within, (2, 0, 1))
    rate = expected / count
    moved = rate + (seen - expected) / count * variance / (variance + PRIOR_PRECISION)
    # Units that are nearly certain hardly move, so the others must move further.
    stretch = count * rate * (1 - rate) / np.maximum(variance, 1e-9)
    return np.append(0, ((logit(moved) - logit(rate)) * stretch).mean(axis=0))

"""The smallest change of settings that brings a unit's risk under the threshold."""

from collections.abc import Callable
from itertools import combinations
from typing import Self

import numpy as np

from fabnb.errors import InputError
from fabnb.policy.explanations import Advice, Change
from fabnb.study.layout import UNIT_STEP
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

LEVELS = 13  # Values to try for each setting.
# Where no change reaches the threshold, one must come this near to the lowest risk on offer,
NEAR_LOWEST = 1.1
WORTHWHILE = 0.75  # and cut the unit's risk to this share.
CELLS_AT_ONCE = 10_000_000
CELLS_BESIDE_READINGS = 100  # Roughly what a unit's other columns take.

# Given altered copies of units, and the row of the study that each is a copy of, their risks.
type RiskOf = Callable[[Study, np.ndarray], np.ndarray]


class Adviser(Stored):
    """Tries other values for one or two of a unit's adjustable settings."""

    columns: dict[str, int]  # Each setting's position in `Study.table`.
    levels: Array  # [setting, level]: values that were really used, within the user's limits.
    spreads: Array  # A change is measured in these standard deviations.

    @classmethod
    def fit(cls, study: Study, adjustable: dict[str, tuple[float, float]]) -> Self:
        table_columns = study.columns[study.columns["step"] == UNIT_STEP]
        positions = dict(zip(table_columns["sensor"], table_columns.index.tolist(), strict=True))
        levels = []
        spreads = []
        for name, (low, high) in adjustable.items():
            values = study.table[:, positions[name]] if name in positions else np.empty(0)
            allowed = values[(values >= low) & (values <= high)]
            if not len(allowed):
                raise InputError(
                    f"`advice.adjustable` names {name!r}, but the table of units has no such "
                    f"numeric column with values from {low:g} to {high:g}."
                )
            levels.append(np.quantile(allowed, np.linspace(0.02, 0.98, LEVELS), method="nearest"))
            spreads.append(np.nanstd(values.astype(float)) or 1.0)
        columns = {name: positions[name] for name in adjustable}
        return cls(columns=columns, levels=np.array(levels), spreads=np.array(spreads))

    def recommend(self, study: Study, risk_of: RiskOf, threshold: float) -> list[Advice]:
        """Each unit's advice. Where nothing reaches the threshold, it aims at the lowest risk."""
        trials = self._trials()
        cells_per_unit = len(trials) * (study.table.shape[1] + CELLS_BESIDE_READINGS)
        units_at_once = max(CELLS_AT_ONCE // cells_per_unit, 1)
        advice = []
        for first in range(0, len(study), units_at_once):
            rows = np.arange(first, min(first + units_at_once, len(study)))
            risks = self._risks(study, rows, trials, risk_of)
            settings = study.table[rows][:, list(self.columns.values())]
            for unit_settings, unit_risks in zip(settings, risks, strict=True):
                advice.append(self._choose(unit_settings, trials, unit_risks, threshold))
        return advice

    def _trials(self) -> np.ndarray:
        """`[trial, setting]`, with NaN for a setting left alone. The first changes nothing."""
        count = len(self.columns)
        trials = [np.full((1, count), np.nan, np.float32)]
        for changed in (*combinations(range(count), 1), *combinations(range(count), 2)):
            grid = np.meshgrid(*(np.unique(self.levels[setting]) for setting in changed))
            block = np.full((grid[0].size, count), np.nan, np.float32)
            block[:, changed] = np.column_stack([axis.ravel() for axis in grid])
            trials.append(block)
        return np.vstack(trials)

    def _risks(
        self, study: Study, rows: np.ndarray, trials: np.ndarray, risk_of: RiskOf
    ) -> np.ndarray:
        """`[unit, trial]`"""
        originals = rows.repeat(len(trials))
        copies = study.take(originals)
        tried = np.tile(trials, (len(rows), 1))
        columns = list(self.columns.values())
        table = np.array(copies.table)
        table[:, columns] = np.where(np.isnan(tried), table[:, columns], tried)
        return risk_of(copies.with_table(table), originals).reshape(len(rows), len(trials))

    def _choose(
        self, settings: np.ndarray, trials: np.ndarray, risks: np.ndarray, threshold: float
    ) -> Advice:
        """The smallest of one unit's trials that lowers its risk enough."""
        aim = threshold
        if not risks.min() < threshold:
            aim = min(NEAR_LOWEST * risks.min(), WORTHWHILE * risks[0])
        enough = np.flatnonzero(risks < aim)
        if not len(enough):
            return Advice(threshold)
        sizes = np.nansum(np.abs(trials[enough] - settings) / self.spreads, axis=1)
        best = enough[sizes.argmin()]
        changes = tuple(
            Change(name, float(new))
            for name, old, new in zip(self.columns, settings, trials[best], strict=True)
            if not np.isnan(new) and new != old
        )
        return Advice(threshold, changes, risk_after=float(risks[best]))

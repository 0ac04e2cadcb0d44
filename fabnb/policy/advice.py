"""The smallest change of settings that brings a unit's risk under the threshold."""

from collections.abc import Callable
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.study.stored import Array, Stored
from fabnb.study.study import UNIT_STEP, Study

LEVELS = 13
WORTH = 0.75  # Short of the threshold, a change must cut the risk to this share.
CELLS_AT_ONCE = 10_000_000


class Adviser(Stored):
    columns: dict[str, int]  # Each setting's position in `Study.table`.
    levels: Array  # [setting, level]: values that were really used, within the user's limits.
    spreads: Array

    @classmethod
    def fit(cls, study: Study, adjustable: dict[str, tuple[float, float]]) -> Self:
        own = study.columns[study.columns["step"] == UNIT_STEP]
        positions = dict(zip(own["sensor"], own.index.tolist(), strict=True))
        levels, spreads = [], []
        for name, (low, high) in adjustable.items():
            values = study.table[:, positions[name]] if name in positions else np.empty(0)
            seen = values[(values >= low) & (values <= high)]
            if not len(seen):
                raise InputError(
                    f"`advice.adjustable` names {name!r}, but the table of units has no such "
                    f"numeric column with values from {low:g} to {high:g}."
                )
            levels.append(np.quantile(seen, np.linspace(0.02, 0.98, LEVELS), method="nearest"))
            spreads.append(np.nanstd(values.astype(float)) or 1.0)
        columns = {name: positions[name] for name in adjustable}
        return cls(columns=columns, levels=np.array(levels), spreads=np.array(spreads))

    def advise(
        self, study: Study, risk_of: Callable[[Study], np.ndarray], threshold: float
    ) -> pd.DataFrame:
        """For each unit, its new settings (NaN where unchanged) and the `risk after` them.

        One or two settings change. Where nothing reaches the threshold, the aim becomes the
        lowest risk on offer; a unit that no change helps much is all NaN.
        """
        trials, columns = self._trials(), list(self.columns.values())
        advised = np.full((len(study), len(columns) + 1), np.nan)
        batch = max(CELLS_AT_ONCE // (len(trials) * (study.table.shape[1] + 100)), 1)
        for first in range(0, len(study), batch):
            rows = np.arange(first, min(first + batch, len(study)))
            copies = study.take(rows.repeat(len(trials)))
            table, tried = np.array(copies.table), np.tile(trials, (len(rows), 1))
            now = table[:, columns]
            table[:, columns] = np.where(np.isnan(tried), now, tried)
            risk = risk_of(copies.with_table(table))
            size = np.nansum(np.abs(tried - now) / self.spreads, axis=1)
            by_unit = risk.reshape(len(rows), -1)
            lowest, unchanged = by_unit.min(axis=1), by_unit[:, 0]
            aim = np.where(
                lowest < threshold, threshold, np.minimum(1.1 * lowest, WORTH * unchanged)
            )
            size = np.where(by_unit < aim[:, None], size.reshape(by_unit.shape), np.inf)
            best = size.argmin(axis=1) + np.arange(len(rows)) * len(trials)
            found = np.column_stack([np.where(tried == now, np.nan, tried), risk])[best]
            advised[rows] = np.where(np.isfinite(size.min(axis=1))[:, None], found, np.nan)
        return pd.DataFrame(advised, columns=[*self.columns, "risk after"])

    def _trials(self) -> np.ndarray:
        count = len(self.columns)
        trials = [np.full((1, count), np.nan, np.float32)]  # The first changes nothing.
        for changed in (*combinations(range(count), 1), *combinations(range(count), 2)):
            grid = np.meshgrid(*(np.unique(self.levels[setting]) for setting in changed))
            block = np.full((grid[0].size, count), np.nan, np.float32)
            block[:, changed] = np.column_stack([axis.ravel() for axis in grid])
            trials.append(block)
        return np.vstack(trials)


def in_words(advised: pd.DataFrame, threshold: float) -> list[str]:
    def sentence(*settings: float, after: float) -> str:
        short = f"No allowed change brings the risk under {threshold:.1%}. " * (
            not after < threshold
        )
        if np.isnan(after):
            return short.strip()
        pairs = zip(advised.columns, settings, strict=False)
        changes = " and ".join(f"{name} to {value:g}" for name, value in pairs if value == value)
        return f"{short}What-if, needs a trial: set {changes} (risk {after:.1%})."

    return [sentence(*row[:-1], after=row[-1]) for row in advised.to_numpy().tolist()]

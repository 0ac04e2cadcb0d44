"""Whether a unit is like those that the model learnt from, and if not, why."""

import warnings
from typing import Self

import numpy as np
import pandas as pd

from fabnb.data.study import Study
from fabnb.data.values import key
from fabnb.features.encoding import SAMPLE_ROWS
from fabnb.features.stored import Array, Stored

ALWAYS = 0.995  # What held for this share of training units is expected of every unit.
STUCK_RUN = 10  # Equal readings in a row that mark a table's sensor as dead.


class Usual(Stored):
    """One domain's training data, per column of `Study.table`."""

    present: Array
    varying: Array  # Share of units whose value is not zero (a trace's spread) or not a repeat.
    low: Array
    high: Array
    centre: Array
    spread: Array
    distance: float

    @classmethod
    def fit(cls, study: Study) -> Self:
        values = np.asarray(study.table[:: len(study) // SAMPLE_ROWS + 1], float)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty columns.
            low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
            centre, spread = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        spreads = _statistics(study) == "std"
        repeats = np.vstack([np.zeros_like(spreads), values[1:] == values[:-1]])
        usual = cls(
            present=np.mean(~np.isnan(values), axis=0),
            varying=1 - np.where(spreads, values == 0, repeats).mean(axis=0),
            low=low - (high - low) / 2,
            high=high + (high - low) / 2,
            centre=centre,
            spread=np.where(spread > 0, spread, np.nan),
            distance=0.0,
        )
        usual.distance = 1.5 * float(np.quantile(usual.squares(values).mean(axis=1), ALWAYS))
        return usual

    def squares(self, values: np.ndarray) -> np.ndarray:
        """Squared z-scores, capped so that one wild column does not speak for the whole unit."""
        return np.nan_to_num(np.minimum(((values - self.centre) / self.spread) ** 2, 25))


class Trust(Stored):
    domains: dict[str, Usual]
    categories: dict[str, list[str]]
    chambers: list[str]
    relied_on: list[str]  # Sensors that the model leans on get the stricter checks.

    @classmethod
    def fit(cls, study: Study, relied_on: list[str]) -> Self:
        groups = study.units.groupby("domain").indices
        return cls(
            domains={name: Usual.fit(study.take(rows)) for name, rows in groups.items()},
            categories={
                name: sorted(column.unique())
                for name, column in study.context.items()
                if _recurs(column)
            },
            chambers=sorted(study.units["chamber"].unique()),
            relied_on=relied_on,
        )

    def respell(self, study: Study) -> Study:
        """Names that differ from the trained ones only in case or spacing take their spelling."""
        known = [(study.context, name, seen) for name, seen in self.categories.items()]
        known += [
            (study.units, "domain", list(self.domains)),
            (study.units, "chamber", self.chambers),
        ]
        for frame, name, seen in known:
            if unknown := set(frame[name].tolist()) - set(seen):
                spelling = {key(value): value for value in seen}
                frame[name] = frame[name].replace({v: spelling.get(key(v), v) for v in unknown})
        return study

    def doubts(self, study: Study) -> list[str]:
        """Each unit's reasons for distrust; empty for a trusted unit."""
        found: list[dict[str, None]] = [{} for _ in range(len(study))]
        for name, seen in self.categories.items():
            known = set(seen)
            for row, value in enumerate(study.context[name].tolist()):
                if value not in known:
                    found[row][f"unseen {name}: {value}" if value else f"missing {name}"] = None
        chambers = set(self.chambers)
        for row, chamber in enumerate(study.units["chamber"].tolist()):
            if chamber not in chambers and not found[row]:
                found[row][f"unseen chamber: {chamber}"] = None
        domain = study.units["domain"].to_numpy()
        in_time = np.argsort(study.units["time"].to_numpy(), kind="stable")
        for name in set(domain):
            rows = in_time[domain[in_time] == name]
            if name not in self.domains:
                for row in rows.tolist():
                    found[row][f"not evaluated on domain {name}"] = None
                continue
            for doubt, flags in self._flags(study, rows, self.domains[name]).items():
                for row, column in np.argwhere(flags).tolist():
                    sensor = study.layout.features[column % len(study.layout.features)].sensor
                    found[rows[row]][f"{doubt} {sensor}"] = None
        return [_few(list(doubts)) for doubts in found]

    def _flags(self, study: Study, rows: np.ndarray, usual: Usual) -> dict[str, np.ndarray]:
        values = study.table[rows]
        if not values.shape[1]:
            return {}
        sensors = [feature.sensor for feature in study.layout.features] * len(study.layout.steps)
        relied = np.array([sensor in self.relied_on for sensor in sensors])
        statistic, blank = _statistics(study), np.isnan(values)
        usually_there = usual.present > 0.5
        expected = (usual.present >= ALWAYS) | (usually_there & (relied | blank.all(axis=0)))
        dead = np.where(statistic == "", _stuck(values), (statistic == "std") & (values == 0))
        # A setting that never moved taught the model nothing about moving it.
        fixed = (usual.low == usual.high) & usually_there
        far = (relied | fixed) & ((values < usual.low) | (values > usual.high))
        squares = usual.squares(values)
        distant = np.flatnonzero(squares.mean(axis=1) > usual.distance)
        far[distant, squares[distant].argmax(axis=1)] = True
        return {
            "missing sensor": blank & expected,
            "dead sensor": dead & (usual.varying >= np.where(statistic == "", 0.8, ALWAYS)),
            "far from the training data in": far,
        }


def _stuck(values: np.ndarray) -> np.ndarray:
    """Which readings belong to a long run of equal ones, down each column."""
    changed = np.vstack([np.ones(values.shape[1], bool), values[1:] != values[:-1]])
    runs = np.cumsum(changed.ravel(order="F"))
    return (np.bincount(runs)[runs] >= STUCK_RUN).reshape(values.shape, order="F")


def _statistics(study: Study) -> np.ndarray:
    return np.array([f.statistic for f in study.layout.features] * len(study.layout.steps), str)


def _recurs(column: pd.Series) -> bool:
    """False for a column such as a batch number, where a new value is nothing unusual."""
    cut = 3 * len(column) // 4
    return column[cut:].isin(column[:cut]).mean() > 0.5


def _few(doubts: list[str]) -> str:
    return "; ".join(doubts[:3]) + (f"; and {len(doubts) - 3} more" if len(doubts) > 3 else "")

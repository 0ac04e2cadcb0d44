"""Whether a unit is like those that the model learnt from, and if not, why."""

import warnings
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from fabnb.models.pca import Pca
from fabnb.spelling import key
from fabnb.study.encoding import SAMPLE_ROWS
from fabnb.study.plausible import bulk
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

ALWAYS = 0.995  # What held for this share of training units is expected of every unit.
LONGEST_RUN = 10  # Equal or blank readings in a row that mark any table's sensor as dead.
FALSE_RUNS = 1e-7  # A sensor that seldom repeats is dead after a run this unlikely.
FEW_UNITS = 100
SENSOR_GAP = 5.0  # Wider than for results, since sensors have long tails.
SENTINEL = 50.0  # Ranges beyond its training data where a reading is no longer drift.
LEAST_REACH = 3.0  # Ranges beyond its training data that even an unused sensor may not go.


class Usual(Pca):
    """One domain's training data, per column of `Study.table`.

    It keeps no components, since real sensors drift apart without harm to a prediction.
    """

    present: Array
    varying: Array  # Share of units whose value is not zero (a trace's spread) or not a repeat.
    low: Array  # Half a range beyond the readings, gross ones aside.
    high: Array
    islands: Array  # [below or above, from or to, column]: far readings that recur.
    centre: Array
    distance: float
    reach: float = LEAST_REACH  # Further where the sensors often spike.

    @classmethod
    def fit(cls, study: Study) -> Self:
        values = np.asarray(study.table[:: len(study) // SAMPLE_ROWS + 1], float)
        statistics = _statistics(study)
        usual, cut = cls._of(values, statistics), 2 * len(values) // 3
        if cut:  # How far healthy units go beyond the ones before them.
            extreme = (values == np.fmin.reduce(values)) | (values == np.fmax.reduce(values))
            far = extreme & (usual.beyond(values) > 0) & (statistics == "")
            values = np.where(far & (far.sum(axis=0) > 2), np.nan, values)  # Sentinels.
            earlier = cls._of(values[:cut], statistics)
            beyond = earlier.beyond(values[cut:])[:, earlier.high > earlier.low]
            furthest = np.quantile(beyond.max(axis=1, initial=0), ALWAYS, method="higher")
            distances = earlier.squares(values[cut:]).mean(axis=1)
            usual.distance = max(usual.distance, float(np.quantile(distances, 0.99)))
            usual.reach = max(float(furthest), LEAST_REACH)
        return usual

    @classmethod
    def _of(cls, values: np.ndarray, statistics: np.ndarray) -> Self:
        low, high = bulk(values, core=0.8, gap=SENSOR_GAP)
        sides = [values < low, values > high]
        far = np.sort(np.where(sides, values, np.nan), axis=1)
        islands = np.array([_widened(*bulk(side, core=1)) for side in far])
        # In a table, what repeats exactly is a sentinel. In a trace it is a set point.
        real = (np.sum(np.diff(far, axis=1) > 0, axis=1) >= 2) | (statistics != "")
        recurs = real & (np.sum(sides, axis=1) >= max(3, (1 - ALWAYS) * len(values)))
        islands = np.where(recurs[:, None], islands, np.nan)
        sound = np.where(np.any(sides & ~recurs[:, None], axis=0), np.nan, values)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Empty columns.
            centre, spread = np.nanmean(sound, axis=0), np.nanstd(sound, axis=0)
        repeats = (
            np.where(statistics == "std", values, np.diff(values, axis=0, prepend=np.nan)) == 0
        )
        filled = np.sum(~np.isnan(values), axis=0)
        low, high = _widened(low, high)
        usual = cls(
            present=filled / len(values),
            varying=np.where(filled >= LONGEST_RUN, 1 - repeats.sum(axis=0) / filled.clip(1), 0),
            low=low,
            high=high,
            islands=islands,
            centre=centre,
            spread=np.where(spread > 0, spread, np.nan),
            distance=0.0,
        )
        usual.distance = 1.5 * float(np.quantile(usual.squares(sound).mean(axis=1), ALWAYS))
        return usual

    def lent(self, pooled: Usual) -> Self:
        """A few units have not shown all that is normal, so they borrow the study's variety."""
        margin = np.nan_to_num((pooled.high - pooled.low) - (self.high - self.low)).clip(0) / 4
        wider = {"low": self.low - margin, "high": self.high + margin}
        wider["spread"] = np.fmax(self.spread, pooled.spread)
        wider["varying"] = np.minimum(self.varying, pooled.varying)
        return self.model_copy(update=wider | {"present": np.minimum(self.present, pooled.present)})

    def squares(self, values: np.ndarray) -> np.ndarray:
        """Contributions to Q, capped so that one wild column does not speak for the whole unit."""
        return self.contributions(values - self.centre)[1].clip(max=25)

    def beyond(self, values: np.ndarray) -> np.ndarray:
        """How far each reading lies outside `low` and `high`, in training ranges."""
        excess = np.maximum(self.low - values, values - self.high)
        for start, end in self.islands:
            excess[(values >= start) & (values <= end)] = 0
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(excess > 0, 2 * excess / (self.high - self.low), 0)


def _widened(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return low - (high - low) / 2, high + (high - low) / 2


class Trust(Stored):
    domains: dict[str, Usual]
    categories: dict[str, list[str]]
    chambers: list[str]
    relied_on: list[str]  # Sensors that the model leans on get the stricter checks.

    @classmethod
    def fit(cls, study: Study, relied_on: list[str]) -> Self:
        groups = study.units.groupby("domain").indices
        domains = {name: Usual.fit(study.take(rows)) for name, rows in groups.items()}
        if small := [name for name, rows in groups.items() if len(rows) < FEW_UNITS]:
            pooled = Usual.fit(study)
            domains |= {name: domains[name].lent(pooled) for name in small}
        return cls(
            domains=domains,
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

    def retire(self, study: Study) -> None:
        """The verdict was earned without the sensors that were blank all through the test."""
        study = study.take(study.units["split"] == "test")
        for name, rows in study.units.groupby("domain").indices.items():
            if name in self.domains and len(rows) >= LONGEST_RUN:
                usual, blank = self.domains[name], np.isnan(study.table[rows]).all(axis=0)
                usual.present = np.where(blank, 0, usual.present)

    def without_sentinels(self, study: Study) -> Study:
        """Blank the readings, such as -9999, that would mislead a model learning from them."""
        table = np.array(study.table)
        for name, rows in study.units.groupby("domain").indices.items():
            if usual := self.domains.get(name):
                wild = (usual.beyond(table[rows]) > SENTINEL) & (usual.low < usual.high)
                table[rows] = np.where(wild, np.nan, table[rows])
        return replace(study, values=table.reshape(study.values.shape))

    def doubts(self, study: Study, earlier: Study | None = None) -> list[list[str]]:
        """Each unit's reasons for distrust. A sensor may have stuck among the `earlier` units."""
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
        parts = [study, earlier] if earlier else [study]
        domain, chamber, time = (
            np.concatenate([part.units[name].to_numpy() for part in parts])
            for name in ("domain", "chamber", "time")
        )
        table = np.concatenate([part.table for part in parts]) if earlier else study.table
        in_time = np.argsort(time, kind="stable")
        for name in set(domain[: len(study)]):
            rows = in_time[domain[in_time] == name]
            if name not in self.domains:
                for row in rows[rows < len(study)].tolist():
                    found[row][f"not evaluated on domain {name}"] = None
                continue
            flags = self._flags(study, table[rows], chamber[rows], self.domains[name])
            for doubt, cells in flags.items():
                for row, column in np.argwhere(cells & (rows < len(study))[:, None]).tolist():
                    sensor = study.layout.features[column % len(study.layout.features)].sensor
                    found[rows[row]][f"{doubt} {sensor}"] = None
        return [list(doubts) for doubts in found]

    def _flags(
        self, study: Study, values: np.ndarray, chamber: np.ndarray, usual: Usual
    ) -> dict[str, np.ndarray]:
        if not values.shape[1]:
            return {}
        sensors = [feature.sensor for feature in study.layout.features] * len(study.layout.steps)
        relied = np.array([sensor in self.relied_on for sensor in sensors])
        statistic, blank = _statistics(study), np.isnan(values)
        runs = _runs(values)
        for name in set(chamber) if len(set(chamber)) > 1 else ():  # A chamber has its own gauges.
            runs[chamber == name] = np.maximum(
                runs[chamber == name], _runs(values[chamber == name])
            )
        repeats = np.clip(1 - usual.varying, 0.002, 0.5)
        unlikely = np.minimum(1 + np.log(FALSE_RUNS) / np.log(repeats), LONGEST_RUN)
        stuck = runs >= np.where(relied, unlikely, LONGEST_RUN)
        dead = np.where(statistic == "", stuck & ~blank, (statistic == "std") & (values == 0))
        usually_there = usual.present > 0.5
        # A model has learnt what to do with gaps that are common, but not with a lasting one.
        lasting = runs >= LONGEST_RUN
        lost = np.where(usual.present > 0.9, relied | lasting, relied & lasting)
        # A setting that never moved taught the model nothing about moving it.
        watched = (usual.low < usual.high) | usually_there
        far = watched & (usual.beyond(values) > np.where(relied, 0, usual.reach))
        squares = usual.squares(values)
        distant = np.flatnonzero(squares.mean(axis=1) > usual.distance)
        far[distant, squares[distant].argmax(axis=1)] = True
        return {
            "missing sensor": blank & ((usual.present >= ALWAYS) | usually_there & lost),
            "dead sensor": dead & (usual.varying >= np.where(statistic == "", 0.8, ALWAYS)),
            "far from the training data in": far,
        }


def _runs(values: np.ndarray) -> np.ndarray:
    """The length of the run of equal or blank readings that each is in, down each column."""
    values = np.nan_to_num(values, nan=np.inf)
    changed = np.vstack([np.ones(values.shape[1], bool), values[1:] != values[:-1]])
    runs = np.cumsum(changed.ravel(order="F"))
    return np.bincount(runs)[runs].reshape(values.shape, order="F")


def _statistics(study: Study) -> np.ndarray:
    return np.array([f.statistic for f in study.layout.features] * len(study.layout.steps), str)


def _recurs(column: pd.Series) -> bool:
    """False for a column such as a batch number, where a new value is nothing unusual."""
    cut = 3 * len(column) // 4
    return column[cut:].isin(column[:cut].unique()).mean() > 0.5

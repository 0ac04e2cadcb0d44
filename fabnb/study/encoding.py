"""Turn a study into the numbers that a model reads and the numbers that it learns."""

import re
from typing import Self

import numpy as np
import pandas as pd

from fabnb.study.history import history_name, history_names
from fabnb.study.stored import Array, Stored
from fabnb.study.study import EARLIER, Study

MOST_CATEGORIES = 40
LEAST_PER_CATEGORY = 3
SAMPLE_ROWS = 20_000  # Enough to place a quantile.
TAIL = 0.005
FROM_A_SENSOR = rf"^{EARLIER}(.+)(?: above their median|, \d+ to \d+ back)$"


class Encoding(Stored):
    """Sensor columns, then categories as 0/1, then history, with their ranges when fitted."""

    sensors: list[int] = []  # Positions in `Study.table`.
    categories: list[tuple[str, str]] = []
    history: list[str] = []
    names: list[str] = []
    ranges: Array = np.empty((5, 0))  # Rows: low, median, high, mean, spread.

    @classmethod
    def fit(cls, study: Study) -> Self:
        """Keep every column that varies among these units."""
        categories = [
            (name, str(value))
            for name, column in study.context.items()
            for value, count in column[column != ""].value_counts().head(MOST_CATEGORIES).items()
            if count >= LEAST_PER_CATEGORY
        ]
        history = history_names(study) + [name for name in study.units if name.startswith(EARLIER)]
        names = [*study.columns["name"], *(f"{name} = {v}" for name, v in categories), *history]
        sensors = list(range(len(study.columns)))
        everything = cls(sensors=sensors, categories=categories, history=history, names=names)
        everything.ranges = _ranges(everything.raw(study.sample(SAMPLE_ROWS)).astype(float))
        return everything.keep(np.flatnonzero(everything.ranges[4] > 0))

    def keep(self, positions: np.ndarray) -> Self:
        kept = np.isin(np.arange(len(self.names)), positions)
        ends = np.cumsum([len(self.sensors), len(self.categories)])
        sensors, categories, history = (np.flatnonzero(part) for part in np.split(kept, ends))
        return type(self)(
            sensors=[self.sensors[i] for i in sensors],
            categories=[self.categories[i] for i in categories],
            history=[self.history[i] for i in history],
            names=[self.names[i] for i in np.flatnonzero(kept)],
            ranges=self.ranges[:, kept],
        )

    def raw(self, study: Study) -> np.ndarray:
        """`[unit, column]` in the user's units, NaN when missing."""
        sensors = len(self.sensors)
        values = np.zeros((len(study), len(self.names)), np.float32)
        values[:, :sensors] = study.table[:, self.sensors]
        places: dict[str, dict[str, int]] = {}
        for place, (name, value) in enumerate(self.categories, sensors):
            places.setdefault(name, {})[value] = place
        for name, known in places.items():
            found = np.array([known.get(value, -1) for value in study.context[name].tolist()], int)
            values[found >= 0, found[found >= 0]] = 1
        for place, name in enumerate(self.history, sensors + len(self.categories)):
            values[:, place] = study.units.get(name, np.nan)
        return values

    def filled(self, study: Study, beyond: float = 0) -> np.ndarray:
        """Gaps take the median. Values stay in the fitted range, so counters never extrapolate,
        or go at most `beyond` times its width outside it."""
        low, median, high = self.ranges[:3].astype(np.float32)
        values = self.raw(study)
        np.copyto(values, median, where=np.isnan(values))
        return np.clip(
            values, low - beyond * (high - low), high + beyond * (high - low), out=values
        )

    def standard(self, study: Study, beyond: float = 0) -> np.ndarray:
        mean, spread = self.ranges[3:].astype(np.float32)
        return (self.filled(study, beyond) - mean) / spread

    @property
    def magnitudes(self) -> np.ndarray:
        """A power of two near each spread, to divide by without rounding. scikit-learn's trees
        cannot tell apart values within 1e-7, as a pressure in torr or a leakage current may be."""
        return np.exp2(np.log2(self.ranges[4]).round()).astype(np.float32)

    def credited(self, study: Study, amounts: np.ndarray) -> pd.Series:
        """From an amount for each of `names` to one for each column of `Study.table`. An input
        from earlier units counts for the sensor that it is made of."""
        places = {name: place for place, name in study.columns["name"].items()}
        made_of = [re.sub(FROM_A_SENSOR, r"\1", name) for name in self.names]
        return pd.Series(amounts).groupby(pd.Series(made_of).map(places)).sum().rename(int)

    def min_max(self, study: Study) -> np.ndarray:
        low, _, high = self.ranges[:3].astype(np.float32)
        return (self.filled(study) - low) / (high - low)


def _ranges(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values, axis=0)  # NaN sorts last.
    last = np.sum(~np.isnan(values), axis=0) - 1
    places = np.outer([0, TAIL, 0.5, 1 - TAIL, 1], last).round().astype(int)
    least, low, median, high, most = np.take_along_axis(ordered, places, axis=0)
    rare = low == high  # Trimming the tails would erase a flag that is seldom set.
    low, high = np.where(rare, least, low), np.where(rare, most, high)
    filled = np.clip(np.where(np.isnan(values), median, values), low, high)
    spread = np.where(high > low, filled.std(axis=0), 0)
    return np.array([low, median, high, filled.mean(axis=0), spread])


class Outcome(Stored):
    """What a model learns for a target: a fail flag, or a measurement's standardised distance
    from where its domain's mean and recent measurements put it."""

    target: str
    binary: bool
    mean: float = 0.0
    domain_means: dict[str, float] = {}
    tracking: float = 0.0  # How far to follow the moving average, from 0 to 1.
    scale: float = 1.0

    @classmethod
    def fit_all(cls, study: Study, *, track: bool = True) -> list[Self]:
        return [cls.fit(study, target, track=track) for target in study.targets]

    @classmethod
    def fit(cls, study: Study, target: str, *, track: bool = True) -> Self:
        labels = study.targets[target].dropna()
        if study.layout.targets[target].binary or labels.empty:
            return cls(target=target, binary=study.layout.targets[target].binary)
        means = labels.groupby(study.units["domain"]).mean().to_dict()
        outcome = cls(target=target, binary=False, mean=labels.mean(), domain_means=means)
        drift = outcome._drift(study, outcome.offset(study))[labels.index]
        if track and drift.any():
            slope = outcome.learnt(study)[labels.index] @ drift / (drift @ drift)
            outcome.tracking = float(np.clip(slope, 0, 1))
        outcome.scale = float(np.nanstd(outcome.learnt(study))) or 1.0
        return outcome

    def offset(self, study: Study) -> np.ndarray:
        if self.binary:
            return np.zeros(len(study))
        means = np.array(
            [self.domain_means.get(d, self.mean) for d in study.units["domain"].tolist()]
        )
        return means + self.tracking * self._drift(study, means)

    def _drift(self, study: Study, means: np.ndarray) -> np.ndarray:
        level = study.units.get(history_name(self.target, "moving average"), means)
        return np.nan_to_num(np.asarray(level) - means)

    def learnt(self, study: Study) -> np.ndarray:
        return (study.targets[self.target].to_numpy(float) - self.offset(study)) / self.scale

    def restore(self, study: Study, output: np.ndarray) -> np.ndarray:
        return self.offset(study) + self.scale * output

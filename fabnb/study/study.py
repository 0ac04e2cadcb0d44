"""The one data shape that every stage and model takes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.study.maps import SiteMap
from fabnb.study.schema import Schema

UNIT_STEP = "unit"  # The step that holds a table's own columns.
EARLIER = "Earlier units: "  # Begins the names of the inputs that `Earlier` adds to `units`.
DEPARTURE = EARLIER + "{} above their median"  # One of those, which rests on the unit's reading.
MOST_VALUES = 10**9
Columns = dict[str, np.ndarray]  # A table without a data frame's overhead.
NO_SITES = pd.DataFrame(columns=["unit", "target", "site", "x", "y", "value"])


def take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def check_size(units: int, steps: int, features: int) -> None:
    if units * steps * features > MOST_VALUES:
        raise InputError(
            f"{units:,} units by {steps} steps by {features:,} features is over the limit of "
            f"{MOST_VALUES:,} values. Use fewer files, columns (`ignore`) or steps (`derive`)."
        )


class Feature(BaseModel, frozen=True):
    sensor: str  # The user's column name.
    statistic: str = ""  # How a trace was summarised; empty for a table column.

    @property
    def name(self) -> str:
        return f"{self.sensor} ({self.statistic})" if self.statistic else self.sensor


class Layout(BaseModel):
    """What the axes of a study mean. A saved model keeps it, to read new units alike."""

    steps: list[str]
    features: list[Feature]
    context: list[str]
    targets: dict[str, Target]
    dated: bool = False  # Times are seconds since 1970, not a tool's own clock.
    schemas: dict[str, Schema] = {}  # Of the `table` and the `traces`.
    maps: dict[str, SiteMap] = {}  # For each measurement that is taken at several sites.

    @property
    def deciding(self) -> list[str]:
        """The targets that decide a unit's fate: of a map's, those with limits or else its mean."""
        aside = set()
        for name, own in self.maps.items():
            limited = [n for n in own.derived if self.targets[n].has_limits]
            aside |= {name, *own.derived} - set(limited or [name])
        return [name for name in self.targets if name not in aside]

    def column(self, step: int, feature: int) -> str:
        name = self.features[feature].name
        return name if self.steps[step] == UNIT_STEP else f"{name} @ {self.steps[step]}"


@dataclass(frozen=True)
class Study:
    """Units with their features and targets. All frames share one RangeIndex.

    `units` has `unit`, `lot`, `domain` and `chamber` as text (empty when the study has none),
    and `time` and `arrival` as seconds (NaN when unknown). Splitting adds `split`, `period`
    and `fold`. `context` is text, empty when missing. `targets` is NaN when unmeasured, and 1
    for a fail. `values` is float32 `[unit, step, feature]`, NaN when missing.
    """

    units: pd.DataFrame
    context: pd.DataFrame
    targets: pd.DataFrame
    values: np.ndarray
    layout: Layout
    _sites: pd.DataFrame = field(default_factory=lambda: NO_SITES)  # Shared with its subsets.

    def __len__(self) -> int:
        return len(self.units)

    @property
    def sites(self) -> pd.DataFrame:
        """A row for each measured site of each unit and target."""
        sites = self._sites
        return sites if sites.empty else sites[sites["unit"].isin(self.units["unit"])]

    def with_sites(self, sites: pd.DataFrame) -> Study:
        """A unit that has sites takes their mean, and fails if any of them does."""
        targets = self.targets.copy()
        for name, own in sites.groupby("target"):
            mean = own["value"].groupby(own["unit"]).mean().reindex(self.units["unit"]).to_numpy()
            if self.layout.targets[name].binary:
                mean = np.fmax(np.ceil(mean), targets[name])
            targets[name] = np.where(np.isnan(mean), targets[name], mean)
        return replace(self, targets=targets, _sites=sites)

    def with_maps(self, maps: dict[str, SiteMap]) -> Study:
        """The study with the targets that these maps derive from its sites."""
        targets, specs = self.targets.copy(), dict(self.layout.targets)
        for own in maps.values():
            for name, values in own.summarised(self._sites).items():
                found = values.reindex(self.units["unit"]).to_numpy(float)
                # Units from a scoring log have these targets already, and no sites.
                targets[name] = np.where(np.isnan(found), targets.get(name, np.nan), found)
                spec, mean = specs.setdefault(name, Target()), targets[own.target]
                if name in own.extremes:
                    # A mean that came without its sites shows a failure, but never a pass.
                    beyond = mean.where(mean.clip(spec.lower, spec.upper) != mean)
                    targets[name] = targets[name].fillna(beyond)
        layout = self.layout.model_copy(update={"targets": specs, "maps": maps})
        return replace(self, targets=targets, layout=layout)

    def with_patterns(self, fit: np.ndarray) -> Study:
        """The study with a target for each spatial pattern that the units in `fit` show."""
        sites = self.take(fit).sites if self.layout.maps else NO_SITES
        maps = {name: own.fit(sites) for name, own in self.layout.maps.items()}
        return self.with_maps(maps) if maps else self

    @property
    def mask(self) -> np.ndarray:
        """`[unit, step]`: whether the unit went through the step."""
        return ~np.isnan(self.values).all(axis=2)

    @property
    def table(self) -> np.ndarray:
        """`[unit, step * feature]`, described by `columns`."""
        return self.values.reshape(len(self), self.values.shape[1] * self.values.shape[2])

    @cached_property
    def columns(self) -> pd.DataFrame:
        """One row per column of `table`: `name`, `sensor`, `statistic` and `step`."""
        rows = [
            (self.layout.column(s, f), feature.sensor, feature.statistic, step)
            for s, step in enumerate(self.layout.steps)
            for f, feature in enumerate(self.layout.features)
        ]
        return pd.DataFrame(rows, columns=["name", "sensor", "statistic", "step"])

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.table, columns=self.columns["name"].tolist(), copy=False)

    def take(self, rows: np.ndarray | pd.Series) -> Study:
        """The units picked by a boolean mask or by positions."""
        rows = np.asarray(rows)
        units, context, targets = (
            frame.iloc[rows].reset_index(drop=True)
            for frame in (self.units, self.context, self.targets)
        )
        return Study(units, context, targets, self.values[rows], self.layout, self._sites)

    def with_table(self, table: np.ndarray) -> Study:
        """The same units, as if they had these readings."""
        units = self.units.copy(deep=False)
        for column, name in enumerate(self.columns["name"]):
            if (departure := DEPARTURE.format(name)) in units:
                units[departure] = units[departure] + (table[:, column] - self.table[:, column])
        return replace(self, units=units, values=table.reshape(self.values.shape))

    def sample(self, most: int) -> Study:
        """At most this many units, spread evenly."""
        return self.take(np.arange(0, len(self), len(self) // most + 1))

    def measured(self) -> Study:
        """The units with at least one label."""
        labelled = self.targets.notna().any(axis=1)
        return self if labelled.all() else self.take(labelled)

    def folds(self) -> list:
        from fabnb.study.splits import folds

        return folds(self)

    def without_history(self) -> Study:
        from fabnb.study.history import history_names

        units = self.units.drop(columns=history_names(self))
        return replace(self, units=units.assign(feedback=False))

    def without(self, names: list[str]) -> Study:
        """The study less some of the user's columns."""
        if not names:
            return self
        kept = [i for i, f in enumerate(self.layout.features) if f.sensor not in names]
        context = [name for name in self.layout.context if name not in names]
        layout = self.layout.model_copy(
            update={"features": [self.layout.features[i] for i in kept], "context": context}
        )
        return replace(
            self, values=self.values.take(kept, 2), context=self.context[context], layout=layout
        )

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("units", "context", "targets"):
            getattr(self, name).to_parquet(folder / f"{name}.parquet")
        self.sites.to_parquet(folder / "sites.parquet", index=False)
        np.save(folder / "values.npy", self.values)
        (folder / "layout.json").write_text(self.layout.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, *, mapped: bool = True) -> Study:
        values = np.load(folder / "values.npy", mmap_mode="r" if mapped else None)
        units, context, targets = (
            pd.read_parquet(folder / f"{name}.parquet").reindex(pd.RangeIndex(len(values)))
            for name in ("units", "context", "targets")
        )
        layout = Layout.model_validate_json((folder / "layout.json").read_bytes())
        return cls(
            units, context, targets, values, layout, pd.read_parquet(folder / "sites.parquet")
        )

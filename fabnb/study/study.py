"""The one data shape that every stage and model takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.study.features import Derived, EarlierInput, FeedbackSignal, InputKind, Signal
from fabnb.study.folds import Fold, Judging, make_folds
from fabnb.study.layout import Layout
from fabnb.study.maps import SiteMap
from fabnb.study.stored import Stored

NO_SITES = pd.DataFrame(columns=["unit", "target", "site", "x", "y", "value"])


class _Contents(Stored):
    """What a saved study holds beside its arrays and its layout."""

    judging: Judging
    derived: list[Derived]  # The columns of `derived.parquet`.


@dataclass(frozen=True, repr=False)
class Study:
    """Units with their features and targets.

    A unit is a wafer, run or touchdown. Every stage and model takes this shape, and a plain table
    is the case with one step. Get a study from `fabnb.analyse` or a stage. It never changes: each
    method returns a new one, which shares whatever is the same. All frames share one RangeIndex.

    Attributes
    ----------
    units : DataFrame
        A row for each unit. `unit`, `lot`, `domain` and `chamber` are text, and empty when the
        study has none. `time` and `arrival` are seconds, and NaN when unknown. Splitting adds
        `split`, `period`, `fold`, and `stand_in_lot`, which marks a lot that it made up.
    context : DataFrame
        The text columns, empty where missing.
    targets : DataFrame
        The results, with 1 for a fail and NaN when unmeasured.
    has_result : ndarray of bool
        Whether each unit has a result for at least one target.
    set_aside : DataFrame
        Like `targets`, with only the results that were set aside as far from all others.
    values : ndarray of float32
        `[unit, step, feature]`, NaN when missing.
    mask : ndarray of bool
        `[unit, step]`: whether the unit went through the step.
    layout : Layout
        The names of steps, features and targets.
    table : ndarray of float32
        `values` as `[unit, column]`.
    columns : DataFrame
        A row for each column of `table`: `name`, `sensor`, `statistic` and `step`.
    sites : DataFrame
        A row for each measured site and target: `unit`, `target`, `site`, `x`, `y` and `value`,
        and where known `test_site`, `bin`, `retests`, `failed` and `failed_first`.
    real_lots : ndarray of str
        Each unit's lot as the data gave it, so empty where `units` has a stand-in.
    judging : str
        The units that a verdict rests on: `test_lots` or, with few lots, `forward_roll`,
        `lots_in_turn` or `leave_one_lot_out`.
    judged_on_folds : bool
        Whether the verdict rests on every fold, because the test lots are too few.
    has_feedback : bool
        Whether models see the feedback of earlier measurements.

    Methods
    -------
    frame()
    folds()
    take(rows)
    sample(most)
    measured()
    signal(target, signal)
    moving_average(target)
    with_table(table)
    with_patterns(fit)
    without(names)
    without_history()
    save(folder)
    load(folder)

    Examples
    --------
    >>> study = analysis.study
    >>> study
    Study(units=240, steps=1, features=3, targets=['Thick', 'Result'])
    >>> study.units["split"].unique().tolist()
    ['train', 'validation', 'test']
    """

    units: pd.DataFrame
    context: pd.DataFrame
    targets: pd.DataFrame
    values: np.ndarray
    layout: Layout
    # Subsets share these rows rather than filter them, so they may name other units too.
    site_rows: pd.DataFrame = field(default_factory=lambda: NO_SITES)
    # Inputs that come from other units' results and readings, with a value for each unit.
    derived: Mapping[Derived, np.ndarray] = field(default_factory=dict)
    gross_results: Mapping[str, np.ndarray] = field(default_factory=dict)  # See `set_aside`.
    judging: Judging = Judging.TEST_LOTS

    def __post_init__(self) -> None:
        if any(len(values) != len(self) for values in self.derived.values()):
            raise ValueError("A study's derived inputs must have one value for each of its units.")

    def __len__(self) -> int:
        return len(self.units)

    def __repr__(self) -> str:
        _, steps, features = self.values.shape
        return f"Study(units={len(self)}, {steps=}, {features=}, targets={list(self.targets)})"

    # Readings.

    @property
    def mask(self) -> np.ndarray:
        return ~np.isnan(self.values).all(axis=2)

    @property
    def table(self) -> np.ndarray:
        _, steps, features = self.values.shape
        return self.values.reshape(len(self), steps * features)

    @cached_property
    def columns(self) -> pd.DataFrame:
        places = [(step, feature) for step in self.layout.steps for feature in self.layout.features]
        rows = [
            (name, feature.sensor, feature.statistic, step)
            for name, (step, feature) in zip(self.layout.column_names, places, strict=True)
        ]
        return pd.DataFrame(rows, columns=["name", "sensor", "statistic", "step"])

    def frame(self) -> pd.DataFrame:
        """The readings as a data frame.

        Returns
        -------
        DataFrame
            `table`, under the names in `columns`.

        Examples
        --------
        >>> analysis.study.frame().columns.tolist()
        ['Temp', 'Pressure', 'Flow']
        """
        return pd.DataFrame(self.table, columns=self.columns["name"].tolist(), copy=False)

    def with_table(self, table: np.ndarray) -> Study:
        """The same units as if they had these readings, for what-if questions.

        The units that ran before each one keep the readings that they had.

        Parameters
        ----------
        table : ndarray
            `[unit, column]`, like `table`.

        Returns
        -------
        Study

        Examples
        --------
        >>> hotter = analysis.study.with_table(analysis.study.table + [10, 0, 0])
        >>> round(hotter.frame()["Temp"].mean() - analysis.study.frame()["Temp"].mean())
        10
        """
        departures: dict[Derived, np.ndarray] = {}
        for record in self.earlier_inputs:
            if record.kind is InputKind.DEPARTURE and record.sensor in self.column_positions:
                column = self.column_positions[record.sensor]
                change = table[:, column] - self.table[:, column]
                departures[record] = self.derived[record] + change
        changed = replace(self, values=table.reshape(self.values.shape))
        return changed.with_derived(departures)

    @cached_property
    def column_positions(self) -> dict[str, int]:
        """The position in `table` of each column, by name."""
        return {name: position for position, name in enumerate(self.layout.column_names)}

    def without(self, names: list[str]) -> Study:
        """The study less some of the user's columns.

        Parameters
        ----------
        names : list of str
            Text columns or sensors. A sensor goes with all its statistics and steps.

        Returns
        -------
        Study

        Examples
        --------
        >>> analysis.study.without(["Flow"]).columns["name"].tolist()
        ['Temp', 'Pressure']
        """
        if not names:
            return self
        features = self.layout.features
        kept = [place for place, feature in enumerate(features) if feature.sensor not in names]
        context = [name for name in self.layout.context if name not in names]
        layout = self.layout.model_copy(
            update={"features": [features[place] for place in kept], "context": context}
        )
        return replace(
            self, values=self.values.take(kept, 2), context=self.context[context], layout=layout
        )

    # Units.

    def take(self, rows: np.ndarray | pd.Series) -> Study:
        """A study of some of the units.

        Parameters
        ----------
        rows : array-like
            A boolean mask, or positions, which may repeat.

        Returns
        -------
        Study

        Examples
        --------
        >>> study = analysis.study
        >>> study.take(study.units["lot"] == "L000").units["unit"].tolist()[-2:]
        ['W0006', 'W0007']
        """
        rows = np.asarray(rows)
        return replace(
            self,
            units=self.units.iloc[rows].reset_index(drop=True),
            context=self.context.iloc[rows].reset_index(drop=True),
            targets=self.targets.iloc[rows].reset_index(drop=True),
            values=self.values[rows],
            derived={record: values[rows] for record, values in self.derived.items()},
            gross_results={target: values[rows] for target, values in self.gross_results.items()},
        )

    def sample(self, most: int) -> Study:
        """A study of units that are spread evenly through this one.

        Parameters
        ----------
        most : int
            The most units to keep.

        Returns
        -------
        Study

        Examples
        --------
        >>> len(analysis.study.sample(100))
        80
        """
        return self.take(np.arange(0, len(self), len(self) // most + 1))

    def measured(self) -> Study:
        """A study of the units that have a result for at least one target.

        Returns
        -------
        Study
        """
        has_result = self.has_result
        return self if has_result.all() else self.take(has_result)

    @property
    def has_result(self) -> np.ndarray:
        return ~np.isnan(self.targets.to_numpy(float)).all(axis=1)

    @property
    def real_lots(self) -> np.ndarray:
        lots = self.units["lot"].to_numpy(object)
        if "stand_in_lot" not in self.units:  # Only splitting makes lots up.
            return lots
        return np.where(self.units["stand_in_lot"], "", lots)

    @property
    def judged_on_folds(self) -> bool:
        return self.judging is not Judging.TEST_LOTS

    def folds(self) -> list[Fold]:
        """The forward validation folds, and last the fold of the test.

        A fold is fitted only on results that had arrived when its held-out units began. The test's
        fold is fitted on both train and validation units.

        Returns
        -------
        list of Fold

        Examples
        --------
        >>> [fold.name for fold in analysis.study.folds()]
        ['fold 1', 'test']
        """
        return make_folds(self.units, self.targets, self.table, self.judging)

    # Results that were set aside.

    @property
    def set_aside(self) -> pd.DataFrame:
        return pd.DataFrame(
            dict(self.gross_results), self.targets.index, self.targets.columns, dtype=float
        )

    def with_results_set_aside(self, target: str, rows: np.ndarray) -> Study:
        """The study with the results in a mask moved from `targets` to `set_aside`."""
        moved = np.where(rows, self.targets[target], self.set_aside[target])
        targets = self.targets.copy()
        targets.loc[rows, target] = np.nan
        return replace(self, targets=targets, gross_results={**self.gross_results, target: moved})

    # Inputs from other units.

    @property
    def feedback_signals(self) -> list[FeedbackSignal]:
        """The inputs that it has from its targets' earlier results."""
        possible = (FeedbackSignal(target, signal) for target in self.targets for signal in Signal)
        return [signal for signal in possible if signal in self.derived]

    @property
    def earlier_inputs(self) -> list[EarlierInput]:
        """The inputs that it has from the units that ran before."""
        return [record for record in self.derived if isinstance(record, EarlierInput)]

    @property
    def idle_times(self) -> dict[EarlierInput, np.ndarray]:
        """Those of `earlier_inputs` that say how long the chamber had waited, with their values."""
        return {
            record: self.derived[record]
            for record in self.earlier_inputs
            if record.kind is InputKind.IDLE_TIME
        }

    @property
    def has_feedback(self) -> bool:
        return bool(self.feedback_signals)

    def signal(self, target: str, signal: Signal | str) -> np.ndarray | None:
        """What each unit could see of the results that had arrived from its chamber.

        Parameters
        ----------
        target : str
        signal : str
            `moving_average`; `latest` or `long_average`, each less the moving average;
            `latest_change`; `hours_since`, as log(1 + hours); or `tool_wide_surprise`.

        Returns
        -------
        ndarray or None
            NaN until a first result had arrived. None for a study without feedback.
        """
        return self.derived.get(FeedbackSignal(target, Signal(signal)))

    def moving_average(self, target: str) -> np.ndarray | None:
        """The moving average of its chamber's results that each unit met.

        Parameters
        ----------
        target : str

        Returns
        -------
        ndarray or None
            NaN until a chamber's first result had arrived. None for a study without feedback.

        Examples
        --------
        >>> roles = {"time": "Time", "targets": {"Thick": {}}}
        >>> study = fabnb.analyse(wafers, **roles, delay_hours=1).study
        >>> bool(study.moving_average("Thick")[1] == wafers["Thick"][0])
        True
        """
        return self.signal(target, Signal.MOVING_AVERAGE)

    def with_derived(self, inputs: Mapping[Derived, np.ndarray]) -> Study:
        """The study with these inputs added, or given new values."""
        return replace(self, derived={**self.derived, **inputs})

    def without_history(self) -> Study:
        """The study less the feedback of earlier measurements.

        Models that are fitted on it must predict from readings alone.

        Returns
        -------
        Study
        """
        kept: dict[Derived, np.ndarray] = {
            record: self.derived[record] for record in self.earlier_inputs
        }
        return replace(self, units=self.units.assign(feedback=False), derived=kept)

    def without_earlier_inputs(self) -> Study:
        kept: dict[Derived, np.ndarray] = {
            signal: self.derived[signal] for signal in self.feedback_signals
        }
        return replace(self, derived=kept)

    # Sites and maps.

    @property
    def sites(self) -> pd.DataFrame:
        rows = self.site_rows
        return rows if rows.empty else rows[rows["unit"].isin(self.units["unit"])]

    def with_sites(self, sites: pd.DataFrame) -> Study:
        """A unit that has sites takes their mean, and fails if any of them does."""
        targets = self.targets.copy()
        for name, rows in sites.groupby("target"):
            means = rows["value"].groupby(rows["unit"]).mean()
            from_sites = means.reindex(self.units["unit"]).to_numpy()
            if self.layout.targets[name].binary:
                from_sites = np.fmax(np.ceil(from_sites), targets[name])
            targets[name] = np.where(np.isnan(from_sites), targets[name], from_sites)
        return replace(self, targets=targets, site_rows=sites)

    def with_maps(self, maps: dict[str, SiteMap]) -> Study:
        """The study with the targets that these maps derive from its sites."""
        targets = self.targets.copy()
        specs = dict(self.layout.targets)
        for site_map in maps.values():
            for name, by_unit in site_map.summarised(self.site_rows).items():
                spec = specs.setdefault(name, Target())
                found = by_unit.reindex(self.units["unit"]).to_numpy(float)
                # Units from a scoring log have these targets already, and no sites.
                targets[name] = np.where(np.isnan(found), targets.get(name, np.nan), found)
                if name in site_map.extremes:
                    # A mean that came without its sites shows a failure, but never a pass.
                    mean = targets[site_map.target]
                    out_of_spec = mean.clip(spec.lower, spec.upper) != mean
                    targets[name] = targets[name].fillna(mean.where(out_of_spec))
        layout = self.layout.model_copy(update={"targets": specs, "maps": maps})
        return replace(self, targets=targets, layout=layout)

    def with_patterns(self, fit: np.ndarray) -> Study:
        """The study with a target for each spatial pattern that its maps show.

        Parameters
        ----------
        fit : ndarray of bool
            The units in which to look for patterns. Leave the test units out.

        Returns
        -------
        Study
            This very study, if it has no measurement at several sites.
        """
        if not self.layout.maps:
            return self
        sites = self.take(fit).sites
        return self.with_maps({name: each.fit(sites) for name, each in self.layout.maps.items()})

    # Files.

    def save(self, folder: Path) -> None:
        """Write the study as Parquet, NumPy and JSON files.

        Parameters
        ----------
        folder : Path
            It is made if need be.
        """
        folder.mkdir(parents=True, exist_ok=True)
        derived = {str(place): values for place, values in enumerate(self.derived.values())}
        frames = {
            "units": self.units,
            "context": self.context,
            "targets": self.targets,
            "derived": pd.DataFrame(derived),
            "set_aside": pd.DataFrame(dict(self.gross_results)),
        }
        for name, frame in frames.items():
            frame.to_parquet(folder / f"{name}.parquet")
        self.sites.to_parquet(folder / "sites.parquet", index=False)
        np.save(folder / "values.npy", self.values)
        contents = _Contents(judging=self.judging, derived=list(self.derived))
        (folder / "contents.json").write_text(contents.model_dump_json(), encoding="utf-8")
        (folder / "layout.json").write_text(self.layout.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, *, mapped: bool = True) -> Study:
        """Read a study that `save` wrote.

        Parameters
        ----------
        folder : Path
        mapped : bool, default True
            Whether to leave the readings on disk until they are used. On Windows, a mapped file
            cannot be replaced.

        Returns
        -------
        Study

        Examples
        --------
        >>> from pathlib import Path
        >>> analysis.study.save(Path("study"))
        >>> len(fabnb.Study.load(Path("study"), mapped=False))
        240
        """
        if not (folder / "contents.json").is_file():
            raise InputError(
                f"{folder} holds no study that this version of fabnb saved. Run `dvc repro`, or "
                "read the data again."
            )
        values = np.load(folder / "values.npy", mmap_mode="r" if mapped else None)

        def read_frame(name: str) -> pd.DataFrame:
            # A frame with no columns is read back with no rows.
            return pd.read_parquet(folder / f"{name}.parquet").reindex(pd.RangeIndex(len(values)))

        contents = _Contents.model_validate_json((folder / "contents.json").read_bytes())
        derived = [column.to_numpy() for _, column in read_frame("derived").items()]
        return cls(
            units=read_frame("units"),
            context=read_frame("context"),
            targets=read_frame("targets"),
            values=values,
            layout=Layout.model_validate_json((folder / "layout.json").read_bytes()),
            site_rows=pd.read_parquet(folder / "sites.parquet"),
            derived=dict(zip(contents.derived, derived, strict=True)),
            gross_results={
                target: column.to_numpy() for target, column in read_frame("set_aside").items()
            },
            judging=contents.judging,
        )

"""Turn a study into the numbers that a model reads and the numbers that it learns."""

from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from fabnb.study.features import Derived, EarlierInput, InputKind, Signal
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

MOST_CATEGORIES = 40  # For each text column.
LEAST_PER_CATEGORY = 3
SAMPLE_ROWS = 20_000  # Enough to place a quantile.
TAIL = 0.005  # The share of values at each end that lie outside a column's range.
FURTHEST = 4  # Spreads from its mean, within which the whole range of a derived input lies.
# A derived input is nearly constant if, without its few furthest units on each side, it keeps less
# than this share of its spread. Those units then do not count in its range.
FEW_UNITS = 10
NEARLY_CONSTANT = 1 / 3
LOW, MEDIAN, HIGH, MEAN, SPREAD = range(5)  # The rows of `Encoding.ranges`.


class Encoding(Stored):
    """A study's columns as a model reads them.

    First come the sensor columns, then each common value of a text column as 0 or 1, then the
    inputs from earlier results and earlier units. Fitting notes each column's range, so that later
    units are filled and scaled in the same way.

    Attributes
    ----------
    names : list of str
        Each column's name, for display. `describe` says what each one is.
    sensors : list of int
        The position in `Study.table` of each sensor column.
    low, median, high : ndarray
        Each column's range when fitted, less the outer 0.5% at each end, and its median.
    magnitudes : ndarray
        A power of two near each column's spread, to divide by without rounding. scikit-learn's
        trees cannot tell apart values within 1e-7, as a pressure in torr or a leakage may be.

    Methods
    -------
    fit(study)
    describe(study)
    filled(study)
    standard(study)
    credited(study, amounts)

    Examples
    --------
    >>> encoding = fabnb.Encoding.fit(analysis.study)
    >>> encoding.names[:3]
    ['Temp', 'Pressure', 'Flow']
    >>> encoding.median[:3].round().tolist()
    [400.0, 2.0, 50.0]
    """

    sensors: list[int] = []
    sensor_names: list[str] = []  # As in `Study.columns`.
    categories: list[tuple[str, str]] = []  # A text column, and one of its values.
    derived: list[Derived] = []
    ranges: Array = np.empty((5, 0))

    @classmethod
    def fit(cls, study: Study) -> Self:
        """Keep every column that varies among a study's units.

        Parameters
        ----------
        study : Study
            The units to learn from. Leave the test units out.

        Returns
        -------
        Encoding
        """
        # The age of the newest result tells how the line is scored. In an export it would stand in
        # for idle time, and a daily batch would then look as if the tool had stood still all day.
        feedback = [
            each for each in study.feedback_signals if each.signal is not Signal.HOURS_SINCE
        ]
        unscaled = cls(
            sensors=list(range(len(study.columns))),
            sensor_names=study.columns["name"].tolist(),
            categories=_common_categories(study.context),
            derived=[*feedback, *study.earlier_inputs],
        )
        values = unscaled.raw(study.sample(SAMPLE_ROWS)).astype(float)
        logged, derived = np.hsplit(values, [len(unscaled.names) - len(unscaled.derived)])
        ranges = np.hstack([_ranges(logged), _ranges_of_derived(derived)])
        scaled = unscaled.model_copy(update={"ranges": ranges})
        return scaled.keep(np.flatnonzero(ranges[SPREAD] > 0))

    def keep(self, positions: np.ndarray) -> Self:
        """An encoding of only these columns, in their present order."""
        kept = np.isin(np.arange(len(self.names)), positions)
        first_category = len(self.sensors)
        first_derived = first_category + len(self.categories)
        return type(self)(
            sensors=list(compress(self.sensors, kept)),
            sensor_names=list(compress(self.sensor_names, kept)),
            categories=list(compress(self.categories, kept[first_category:])),
            derived=list(compress(self.derived, kept[first_derived:])),
            ranges=self.ranges[:, kept],
        )

    @cached_property
    def names(self) -> list[str]:
        categories = [f"{column} = {value}" for column, value in self.categories]
        return [*self.sensor_names, *categories, *(record.label for record in self.derived)]

    @property
    def kinds(self) -> list[InputKind]:
        """What each column is."""
        derived = [
            record.kind if isinstance(record, EarlierInput) else InputKind.FEEDBACK
            for record in self.derived
        ]
        sensors = [InputKind.SENSOR] * len(self.sensors)
        return sensors + [InputKind.CATEGORY] * len(self.categories) + derived

    @property
    def low(self) -> np.ndarray:
        return self.ranges[LOW]

    @property
    def median(self) -> np.ndarray:
        return self.ranges[MEDIAN]

    @property
    def high(self) -> np.ndarray:
        return self.ranges[HIGH]

    @property
    def magnitudes(self) -> np.ndarray:
        return np.exp2(np.log2(self.ranges[SPREAD]).round()).astype(np.float32)

    def describe(self, study: Study) -> pd.DataFrame:
        """Say what each column is, and what it is made from.

        Parameters
        ----------
        study : Study
            Any units of the study that the encoding was fitted on.

        Returns
        -------
        DataFrame
            A row for each of `names`, with its `name` and `kind`. A unit's own columns are of the
            kinds `sensor` and `category`. Earlier results give `feedback`, and earlier units give
            `idle_time`, `place_in_lot`, `departure` and `earlier_level`. `sensor` and `step` say
            which readings a column is made from, and `target` whose results. They are empty where
            they do not apply.

        Examples
        --------
        >>> columns = fabnb.Encoding.fit(analysis.study).describe(analysis.study)
        >>> columns.query("kind == 'sensor'")["sensor"].tolist()
        ['Temp', 'Pressure', 'Flow']
        """
        sources = study.columns.reindex(self._source_columns(study), fill_value="")
        targets = [""] * (len(self.sensors) + len(self.categories))
        targets += ["" if isinstance(each, EarlierInput) else each.target for each in self.derived]
        return pd.DataFrame(
            {
                "name": self.names,
                "kind": [kind.value for kind in self.kinds],
                "sensor": sources["sensor"].tolist(),
                "step": sources["step"].tolist(),
                "target": targets,
            }
        )

    def credited(self, study: Study, amounts: np.ndarray) -> pd.Series:
        """Sum an amount for each of `names`, such as an importance, by sensor column.

        An input from earlier units counts for the sensor that it is made from. Categories and
        feedback count for none.

        Parameters
        ----------
        study : Study
            Any units of the study that the encoding was fitted on.
        amounts : ndarray
            One for each of `names`.

        Returns
        -------
        Series
            The sums, by position in `Study.table`.

        Examples
        --------
        >>> encoding = fabnb.Encoding.fit(analysis.study)
        >>> importance = np.zeros(len(encoding.names))
        >>> importance[encoding.names.index("Pressure")] = 0.7
        >>> encoding.credited(analysis.study, importance).to_dict()
        {0: 0.0, 1: 0.7, 2: 0.0}
        """
        sums = pd.Series(amounts).groupby(np.array(self._source_columns(study), int)).sum()
        return sums[sums.index >= 0]

    def _source_columns(self, study: Study) -> list[int]:
        """The position in `Study.table` of the readings behind each column; -1 for none."""
        sources = self.sensors + [-1] * len(self.categories)
        for record in self.derived:
            if isinstance(record, EarlierInput) and record.sensor:
                sources.append(study.column_positions.get(record.sensor, -1))
            else:
                sources.append(-1)
        return sources

    def raw(self, study: Study) -> np.ndarray:
        """`[unit, column]` in the user's units, NaN when missing."""
        first_category = len(self.sensors)
        first_derived = first_category + len(self.categories)
        values = np.zeros((len(study), len(self.names)), np.float32)
        values[:, :first_category] = study.table[:, self.sensors]
        values[:, first_category:first_derived] = self._category_flags(study.context)
        for column, record in enumerate(self.derived, first_derived):
            values[:, column] = study.derived.get(record, np.nan)
        return values

    def _category_flags(self, context: pd.DataFrame) -> np.ndarray:
        """`[unit, category]`: whether the unit has that value."""
        positions: dict[str, dict[str, int]] = {}
        for position, (column, value) in enumerate(self.categories):
            positions.setdefault(column, {})[value] = position
        flags = np.zeros((len(context), len(self.categories)), bool)
        for column, by_value in positions.items():
            found = np.array([by_value.get(value, -1) for value in context[column].tolist()], int)
            flags[found >= 0, found[found >= 0]] = True
        return flags

    def filled(self, study: Study, beyond: float = 0) -> np.ndarray:
        """The columns' values, with each gap filled by the median.

        Values stay in the fitted range, so that a model never extrapolates along a counter.

        Parameters
        ----------
        study : Study
        beyond : float, default 0
            How far a value may lie outside the range, as a share of its width.

        Returns
        -------
        ndarray of float32
            `[unit, column]`, in the user's units.

        Examples
        --------
        >>> encoding = fabnb.Encoding.fit(analysis.study)
        >>> blank = analysis.study.with_table(analysis.study.table * np.nan)
        >>> round(encoding.filled(blank)[0, 0])  # The usual Temp.
        400
        """
        low, median, high = self.ranges[[LOW, MEDIAN, HIGH]].astype(np.float32)
        values = self.raw(study)
        np.copyto(values, median, where=np.isnan(values))
        margin = beyond * (high - low)
        return np.clip(values, low - margin, high + margin, out=values)

    def standard(self, study: Study, beyond: float = 0) -> np.ndarray:
        """The values of `filled`, scaled so that the fitted units had mean 0 and spread 1.

        An input from earlier results or units that seldom varies gets a smaller spread, so that
        its range lies between -4 and 4.

        Parameters
        ----------
        study : Study
        beyond : float, default 0
            As for `filled`.

        Returns
        -------
        ndarray of float32
            `[unit, column]`.
        """
        mean, spread = self.ranges[[MEAN, SPREAD]].astype(np.float32)
        return (self.filled(study, beyond) - mean) / spread

    def min_max(self, study: Study) -> np.ndarray:
        """The values of `filled`, scaled to lie from 0 to 1."""
        low, high = self.ranges[[LOW, HIGH]].astype(np.float32)
        return (self.filled(study) - low) / (high - low)


def _common_categories(context: pd.DataFrame) -> list[tuple[str, str]]:
    categories = []
    for name, column in context.items():
        counts = column[column != ""].value_counts().head(MOST_CATEGORIES)
        categories += [(name, str(value)) for value in counts.index[counts >= LEAST_PER_CATEGORY]]
    return categories


def _ranges(values: np.ndarray) -> np.ndarray:
    """The rows of `Encoding.ranges`. A column that does not vary has a spread of zero."""
    ordered = np.sort(values, axis=0)  # NaN sorts last.
    last = np.sum(~np.isnan(values), axis=0) - 1
    ranks = np.outer([0, TAIL, 0.5, 1 - TAIL, 1], last).round().astype(int)
    least, low, median, high, most = np.take_along_axis(ordered, ranks, axis=0)

    seldom_changes = low == high  # Trimming the tails would erase a flag that is seldom set.
    low = np.where(seldom_changes, least, low)
    high = np.where(seldom_changes, most, high)
    filled = np.clip(np.where(np.isnan(values), median, values), low, high)
    spread = np.where(high > low, filled.std(axis=0), 0)
    return np.array([low, median, high, filled.mean(axis=0), spread])


def _ranges_of_derived(values: np.ndarray) -> np.ndarray:
    """The same, for inputs that depend on how the line is measured and scored.

    What was rare in the export, such as a pause on a regular line, may be the rule in service. So
    the weight that a few units teach a nearly constant input must not be multiplied.
    """
    ranges = _ranges(values)
    for column in np.flatnonzero(_reach(ranges) > FURTHEST * ranges[SPREAD]):
        known = np.sort(values[:, column][~np.isnan(values[:, column])])
        few = min(FEW_UNITS, (len(known) - 1) // 2)
        trimmed = _ranges(np.clip(values[:, [column]], known[few], known[-1 - few]))
        if trimmed[SPREAD, 0] < NEARLY_CONSTANT * ranges[SPREAD, column]:  # Not just long-tailed.
            ranges[:, [column]] = trimmed
    least_spread = np.where(ranges[SPREAD] > 0, _reach(ranges) / FURTHEST, 0)
    ranges[SPREAD] = np.maximum(ranges[SPREAD], least_spread)
    return ranges


def _reach(ranges: np.ndarray) -> np.ndarray:
    """How far from its mean each column's range extends."""
    return np.maximum(ranges[HIGH] - ranges[MEAN], ranges[MEAN] - ranges[LOW])


class Outcome(Stored):
    """A target as a model learns it.

    Pass/fail is learnt as it is. A measurement is learnt as its standardised distance from where
    its domain's mean and the moving average of earlier results put it, so that the sensors need
    explain neither the domain nor the drift.

    Attributes
    ----------
    target : str
    binary : bool
        Whether the target is pass/fail.
    domain_means : dict
        A measurement's mean in each domain.
    tracking : float
        How far to follow the moving average, from 0 to 1.
    scale : float
        The standard deviation of the distances.

    Methods
    -------
    fit(study, target)
    learnt(study)

    Examples
    --------
    >>> learnt = fabnb.Outcome.fit(analysis.study, "Thick").learnt(analysis.study)
    >>> float(learnt.std().round(6))
    1.0
    """

    target: str
    binary: bool
    mean: float = 0.0  # For a domain that was not fitted on.
    domain_means: dict[str, float] = {}
    tracking: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit_all(cls, study: Study, *, track: bool = True) -> list[Self]:
        return [cls.fit(study, target, track=track) for target in study.targets]

    @classmethod
    def fit(cls, study: Study, target: str, *, track: bool = True) -> Self:
        """Learn a target's level and scale.

        Parameters
        ----------
        study : Study
            The units to learn from. Leave the test units out.
        target : str
        track : bool, default True
            Whether the level may follow the moving average.

        Returns
        -------
        Outcome
        """
        binary = study.layout.targets[target].binary
        labels = study.targets[target].dropna()
        if binary or labels.empty:
            return cls(target=target, binary=binary)

        means = labels.groupby(study.units["domain"]).mean().to_dict()
        outcome = cls(target=target, binary=False, mean=labels.mean(), domain_means=means)
        drift = outcome._drift(study, outcome.offset(study))[labels.index]
        if track and drift.any():
            slope = outcome.learnt(study)[labels.index] @ drift / (drift @ drift)
            outcome.tracking = float(np.clip(slope, 0, 1))
        outcome.scale = float(np.nanstd(outcome.learnt(study))) or 1.0
        return outcome

    def learnt(self, study: Study) -> np.ndarray:
        """What a model is to learn for each unit.

        Parameters
        ----------
        study : Study

        Returns
        -------
        ndarray
            1 for a fail and 0 for a pass, or the standardised distance. NaN when unmeasured.
        """
        return (study.targets[self.target].to_numpy(float) - self.offset(study)) / self.scale

    def restore(self, study: Study, output: np.ndarray) -> np.ndarray:
        """From a model's output back to the user's units: the inverse of `learnt`."""
        return self.offset(study) + self.scale * output

    def offset(self, study: Study) -> np.ndarray:
        """Where each unit's result is expected to be, before its sensors are read."""
        if self.binary:
            return np.zeros(len(study))
        domains = study.units["domain"].tolist()
        means = np.array([self.domain_means.get(domain, self.mean) for domain in domains])
        return means + self.tracking * self._drift(study, means)

    def _drift(self, study: Study, means: np.ndarray) -> np.ndarray:
        """How far the moving average is from the domain's mean; zero where there is none."""
        level = study.moving_average(self.target)
        return np.zeros(len(study)) if level is None else np.nan_to_num(level - means)

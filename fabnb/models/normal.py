"""What normal units look like, learnt without labels, and how far a unit is from that."""

from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from fabnb.models.base import Model
from fabnb.models.control_chart import Chart
from fabnb.models.levels import Level
from fabnb.study.history import streams
from fabnb.study.study import Study

SCORE = "abnormality"  # What a study with no target predicts.
NEWEST = 5000  # Units of a domain that are learnt from.
LEAST_UNITS = 5  # For a domain or chamber to have its own level.
LEAST_UNITS_TO_RANK = 2  # For a ranking, even a rough level is better than another domain's.
FEW_UNITS = 100  # Smaller domains share one chart.
WATCHED = ("", "mean", "std")  # A trace's other statistics mostly repeat these, with more noise.
SHOWN = 3  # The most readings that are named for a unit,
LEAST_SHOWN = 1 / 4  # each with at least this share of the first one's contribution.
USUAL_SPREADS = 2  # Either side of the level.
UNCHECKED = 0.5  # The abnormality at which a unit with no reading is ranked.


class Inspection(NamedTuple):
    """How some units compare with normal ones. NaN means not checked.

    Attributes
    ----------
    usual, spread : ndarray
        `[unit, column]`: the level that each unit met, and normal units' spread around it.
    shares : ndarray
        `[T² or Q, unit, column]`: each column's contribution, as a share of that statistic's limit.
    abnormality : ndarray
        For each unit, the larger of T² and Q as a multiple of its limit.
    """

    usual: np.ndarray
    spread: np.ndarray
    shares: np.ndarray

    @property
    def abnormality(self) -> np.ndarray:
        return self.shares.sum(axis=2).max(axis=0)


class UnusualReading(NamedTuple):
    """A reading that put a unit over the limit, with the range that is usual for it."""

    name: str  # As in `Study.columns`.
    value: float
    low: float
    high: float


class Normal(Model):
    """A multivariate control chart: how far each unit's readings are from normal.

    Each chamber has its own level, and each large domain its own principal components of the
    deviations from it. A unit's abnormality is the larger of Hotelling's T² and the residual Q, as
    a multiple of its limit. No result is needed, but units that failed are left out.

    Attributes
    ----------
    false_alarms : float
        The share of normal units that should be over the limit.
    follows : bool
        Whether levels follow drift.

    Methods
    -------
    inspect(study, earlier=None)

    Examples
    --------
    >>> unlabelled = fabnb.analyse(wafers[["Time", "Temp", "Pressure", "Flow"]], time="Time")
    >>> normal = unlabelled.learn_normal()[1].normal
    >>> last = unlabelled.study.take([239])
    >>> hot = last.with_table(last.table + [40, 0, 0])
    >>> [bool(normal.inspect(unit).abnormality[0] > 1) for unit in (last, hot)]
    [False, True]
    """

    kind: Literal["normal"] = "normal"
    false_alarms: float = 0.01
    follows: bool = False
    levels: dict[str, Level] = {}  # By stream, and for a new chamber by domain.
    charts: list[Chart] = []
    domains: dict[str, int] = {}  # Each one's place in `charts`.

    def fit(self, study: Study) -> Self:
        study = self._units_to_learn_from(study)
        readings = np.where(study.columns["statistic"].isin(WATCHED), study.table, np.nan)
        levels, deviations = self._fit_levels(study.units, readings)

        domain = study.units["domain"]
        is_small = domain.map(domain.value_counts()) < FEW_UNITS
        chart_of_unit, groups = pd.factorize(domain.mask(is_small), use_na_sentinel=False)
        charts = []
        for number in range(len(groups)):
            rows = chart_of_unit == number
            if rows.sum() < FEW_UNITS / 2:  # Too few even together, so they borrow every unit.
                rows = np.ones(len(study), bool)
            charts.append(Chart.fit(readings[rows], deviations[rows], self.false_alarms))
        domains = dict(zip(domain, chart_of_unit.tolist(), strict=True))
        return self.model_copy(update={"levels": levels, "charts": charts, "domains": domains})

    def _units_to_learn_from(self, study: Study) -> Study:
        """The newest units that did not fail, of the domains that have enough."""
        study = study.take(~(study.targets == 1).any(axis=1))
        if self.follows:
            study = study.take(study.units["time"].notna())
        only_ranks = study.targets.notna().any(axis=None)
        least = LEAST_UNITS_TO_RANK if only_ranks else LEAST_UNITS
        by_domain = study.units.groupby("domain")["time"]
        is_new = by_domain.cumcount(ascending=False) < NEWEST
        return study.take((by_domain.transform("size") >= least) & is_new)

    def _fit_levels(
        self, units: pd.DataFrame, readings: np.ndarray
    ) -> tuple[dict[str, Level], np.ndarray]:
        """The levels, and each unit's deviations: from its chamber's, or else its domain's."""
        by_domain = units.groupby("domain").indices
        by_stream = units.groupby(streams(units)).indices
        large_streams = {name: rows for name, rows in by_stream.items() if len(rows) >= LEAST_UNITS}

        time = units["time"].to_numpy()
        levels = {}
        deviations = np.full(readings.shape, np.nan)
        for name, rows in [*by_domain.items(), *large_streams.items()]:
            levels[name], met = Level.fit(readings[rows], time[rows], self.follows)
            deviations[rows] = readings[rows] - met
        return levels, deviations

    def inspect(self, study: Study, earlier: Study | None = None) -> Inspection:
        """Compare units with normal ones, column by column.

        Parameters
        ----------
        study : Study
        earlier : Study, optional
            Units from the scoring log, which move the levels.

        Returns
        -------
        Inspection
            A unit of a new domain, or with no reading, is not checked.
        """
        usual = np.full(study.table.shape, np.nan)
        spread = np.full(study.table.shape, np.nan)
        shares = np.full((2, *study.table.shape), np.nan)
        groups = study.units.groupby(["domain", streams(study.units)]).indices
        for (domain, stream), rows in groups.items():
            if domain not in self.domains:
                continue
            chart = self.charts[self.domains[domain]]
            level = self.levels.get(stream, self.levels[domain])
            if self.follows:
                usual[rows] = level.followed(study.take(rows), earlier, chart)
            else:
                usual[rows] = level.path[-1]
            spread[rows] = chart.spread
            shares[:, rows] = chart.shares(study.table[rows] - usual[rows])
        shares[:, np.isnan(study.table - usual).all(axis=1)] = np.nan
        return Inspection(usual, spread, shares)

    def assess(
        self, study: Study, earlier: Study | None
    ) -> tuple[np.ndarray, list[list[UnusualReading]]]:
        """Each unit's abnormality and, if it is over the limit, the readings that put it there."""
        inspection = self.inspect(study, earlier)
        abnormality = inspection.abnormality
        readings = [
            _unusual_readings(study, inspection, row) if is_over else []
            for row, is_over in enumerate(abnormality > 1)
        ]
        return abnormality, readings

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        """As a chance of failing, for calibration to refine: a half at the limit."""
        # A new domain's units are ranked against the newest one's.
        newest = next(reversed(self.domains), "")
        domain = study.units["domain"]
        domain = domain.where(domain.isin(self.domains), newest)
        study = replace(study, units=study.units.assign(domain=domain))

        odds = np.nan_to_num(self.inspect(study).abnormality, nan=UNCHECKED) ** 3
        chance = odds / (1 + odds)
        return np.tile(chance[:, None], study.targets.shape[1])


def _unusual_readings(study: Study, inspection: Inspection, row: int) -> list[UnusualReading]:
    """The largest contributions to whichever of T² and Q is further over its limit."""
    by_statistic = inspection.shares[:, row]
    shares = by_statistic[by_statistic.sum(axis=1).argmax()]
    largest = np.argsort(-shares, kind="stable")[:SHOWN]
    margin = USUAL_SPREADS * inspection.spread[row]
    return [
        UnusualReading(
            name=study.columns["name"][column],
            value=float(study.table[row, column]),
            low=float(inspection.usual[row, column] - margin[column]),
            high=float(inspection.usual[row, column] + margin[column]),
        )
        for column in largest
        if shares[column] >= LEAST_SHOWN * shares.max()
    ]

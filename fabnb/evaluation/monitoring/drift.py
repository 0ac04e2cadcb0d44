"""Whether a sensor's level has moved since the model was fitted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabnb.policy.policy import Policy
from fabnb.study.study import Study

LEAST_SHIFT = 0.5  # Standard deviations. A significance test alone would alarm on any large sample.
STANDARD_ERRORS = 3
LEAST_LOTS = 3  # Before the test.
MOST_UNITS = 50_000  # Of a domain. More are thinned.
LEVELS = ["", "mean"]  # The statistics that give a level: a table's own column, or a trace's mean.


@dataclass(frozen=True)
class Drift:
    """The shifts in the domains that a model serves, as `sensor_drift` returns them.

    Attributes
    ----------
    shifts : pandas.DataFrame
        Rows of `level_shifts`, the largest first. It is empty if lots are too few to judge.
    alarms : pandas.DataFrame
        The largest alarm of each sensor and domain, with whether the model has `relied_on` it.
    drifted : list of str
        The sensors with an alarm.
    relied_on : list of str
        Those of them that the model leans on.
    unjudged : list of str
        The domains with too few lots to judge.

    Methods
    -------
    by_period
    """

    shifts: pd.DataFrame
    alarms: pd.DataFrame
    unjudged: list[str]

    @property
    def drifted(self) -> list[str]:
        return self.alarms["sensor"].unique().tolist()

    @property
    def relied_on(self) -> list[str]:
        return self.alarms.loc[self.alarms["relied_on"], "sensor"].unique().tolist()

    def by_period(self) -> pd.DataFrame:
        """Give each sensor's largest shift in each test period, over all steps and domains.

        Returns
        -------
        pandas.DataFrame
            A row for each sensor, with those that drifted first, and a column for each period.
        """
        largest = self.shifts.drop_duplicates(["sensor", "period"])
        grid = largest.pivot(index="sensor", columns="period", values="shift")
        return grid.loc[list(dict.fromkeys([*self.drifted, *self.shifts["sensor"]]))]


class _Level(NamedTuple):
    """Each column's mean, and the variance of that mean with lots as the evidence."""

    mean: pd.Series
    variance: pd.Series


def level_shifts(study: Study) -> pd.DataFrame:
    """Compare each sensor's level in each test period with its level before the test.

    A shift raises an alarm if it still exceeds half a standard deviation after three standard
    errors are taken off. The errors are counted in lots, since a lot's units move together.

    Parameters
    ----------
    study : Study
        A study that has been split.

    Returns
    -------
    pandas.DataFrame
        A row for each domain, test period and column that varies: the column's `name`, `sensor`,
        `statistic` and `step`; the `domain` and `period`; the `shift` in standard deviations; and
        `alarm`. A domain with under three lots before the test has no rows.

    Examples
    --------
    A gauge is replaced near the end, and reads three standard deviations high.

    >>> wafers.loc[216:, "Flow"] += 6
    >>> study = fabnb.analyse(wafers[["Lot", "Time", "Temp", "Flow"]], lot="Lot", time="Time").study
    >>> shifts = fabnb.monitoring.level_shifts(study)
    >>> set(shifts.loc[shifts["alarm"], "sensor"])
    {'Flow'}
    """
    columns = study.columns[study.columns["statistic"].isin(LEVELS)]
    # An empty frame first gives the result its columns, even if nothing can be judged.
    frames = [columns[:0].assign(domain="", period=0, shift=0.0, alarm=False)]
    for domain, all_units in study.units.groupby("domain"):
        units = all_units.iloc[:: len(all_units) // MOST_UNITS + 1]
        cells = study.table[np.ix_(units.index, columns.index)]
        readings = pd.DataFrame(cells, units.index, columns.index, dtype=float)
        for period, shifts in _shifts_by_period(readings, units).items():
            frames.append(columns.assign(domain=domain, period=period).join(shifts))
    return pd.concat(frames, ignore_index=True).dropna(subset="shift")


def sensor_drift(model: Policy, study: Study) -> Drift:
    """Find the sensors that drifted in a model's domains, and whether it leans on them.

    Parameters
    ----------
    model : saved model
        The model that was tested on the study.
    study : Study
        A study that has been split.

    Returns
    -------
    Drift

    Examples
    --------
    These wafers come from a steady line.

    >>> drift = fabnb.monitoring.sensor_drift(model, analysis.study)
    >>> drift.drifted, drift.unjudged
    ([], [])
    """
    shifts = level_shifts(study)
    shifts = shifts[shifts["domain"].isin(model.domains)]
    shifts = shifts.sort_values("shift", key=np.abs, ascending=False, kind="stable")
    alarms = shifts[shifts["alarm"]].drop_duplicates(["sensor", "domain"])
    return Drift(
        shifts=shifts,
        alarms=alarms.assign(relied_on=alarms["sensor"].isin(model.trust.relied_on)),
        unjudged=sorted(set(model.domains) - set(shifts["domain"])),
    )


def _shifts_by_period(readings: pd.DataFrame, units: pd.DataFrame) -> dict[int, pd.DataFrame]:
    """For each test period of one domain, each column's `shift` and `alarm`."""
    is_before = units["period"] == 0
    lots_before = units.loc[is_before, "lot"].nunique()
    if lots_before < LEAST_LOTS:
        return {}
    spread = readings[is_before].std().replace(0, np.nan)
    before = _level(readings[is_before], units["lot"])

    by_period = {}
    for period, period_units in units[~is_before].groupby("period"):
        level = _level(readings.loc[period_units.index], units["lot"])
        # A few lots can agree by luck, so their variance is at least what earlier lots imply.
        least_variance = before.variance * lots_before / period_units["lot"].nunique()
        error = np.sqrt(np.maximum(level.variance, least_variance) + before.variance) / spread
        shift = (level.mean - before.mean) / spread
        by_period[period] = pd.DataFrame(
            {"shift": shift, "alarm": shift.abs() - STANDARD_ERRORS * error > LEAST_SHIFT}
        )
    return by_period


def _level(readings: pd.DataFrame, lots: pd.Series) -> _Level:
    mean = readings.mean()
    by_lot = (readings - mean).groupby(lots).sum()
    return _Level(mean, variance=(by_lot**2).sum() / readings.count() ** 2)

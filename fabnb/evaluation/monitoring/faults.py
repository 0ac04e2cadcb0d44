"""In a study with no target: which sensor leads the held units, and whether it keeps doing so."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.evaluation.places import Column, Place
from fabnb.models.normal import Inspection, Normal
from fabnb.policy.decisions import Action
from fabnb.policy.policy import Policy
from fabnb.study.study import Study

FALSE_CLAIMS = 0.01
LIMIT = 1  # A unit is held when its abnormality is over this.
NEWEST_UNITS = 3000  # Of a chamber, in a band.
BAND = 2  # Standard deviations either side of the usual reading.
LASTING = 10  # Held units in a row that are a change in the tool, and no false alarm.


@dataclass(frozen=True)
class Fault:
    """A sensor and step that leads some held units, as `find_faults` returns it.

    Attributes
    ----------
    label : str
        Such as ``"Pressure @ Purge"``.
    sensor, step : str
        The two parts of that.
    units, lots : int
        The held units that it leads, and the lots that they are in.
    highest : float
        The highest abnormality among them.
    by_chance : float
        How many it would lead through false alarms alone.
    claimed : bool
        Whether it leads in more lots than false alarms can explain.
    """

    label: str
    sensor: str
    step: str
    units: int
    lots: int
    highest: float
    by_chance: float
    claimed: bool
    column: Column  # The statistic of the sensor that leads most often.
    domain: str  # With `chamber`, where that column leads the most held units.
    chamber: str


@dataclass(frozen=True)
class Band:
    """One reading over time in one chamber, as `fault_band` returns it.

    Attributes
    ----------
    name : str
        The reading's column.
    domain, chamber : str
        Where it is from.
    units : pandas.DataFrame
        Indexed by row of the study: each unit's `reading`, the `low` and `high` that the model
        expected of it, and whether it was `held_for_it`.
    """

    column: Column
    domain: str
    chamber: str
    units: pd.DataFrame

    @property
    def name(self) -> str:
        return self.column.name


@dataclass(frozen=True)
class LastingChange:
    """The longest run of held test units in a chamber.

    Attributes
    ----------
    domain, chamber : str
        Where it happened.
    first_unit : str
        The unit that it began with.
    units : int
        Its length.
    """

    domain: str
    chamber: str
    first_unit: str
    units: int


def find_faults(model: Policy, units: Study) -> list[Fault]:
    """Find the sensor and step that leads each held unit, and test whether it recurs.

    A unit's abnormality is shared out among its readings, and the largest share leads. A fault is
    claimed when it leads in more lots than false alarms can explain, in a Poisson test with
    Bonferroni's correction for the number of places.

    Parameters
    ----------
    model : saved model
        The tested model of a study with no target.
    units : Study
        Units that it did not learn from.

    Returns
    -------
    list of Fault
        Those that are claimed first, and then by the units that they lead.

    Examples
    --------
    >>> wafers.loc[200::8, "Flow"] += 20
    >>> readings = wafers[["Lot", "Time", "Temp", "Flow"]]
    >>> unlabelled = fabnb.analyse(readings, lot="Lot", time="Time")
    >>> scores, tested, _ = unlabelled.learn_normal()
    >>> test = unlabelled.study.take(scores["split"] == "test")
    >>> fault = fabnb.monitoring.find_faults(tested, test)[0]
    >>> fault.label, fault.claimed
    ('Flow', True)
    """
    from scipy.stats import poisson

    normal = _normal_of(model)
    leaders = _leaders(normal.inspect(units), units).dropna(subset="abnormality")
    held = leaders[leaders["abnormality"] > LIMIT]
    times_leading = leaders.groupby(["sensor", "step"]).size()

    faults = []
    for (sensor, step), led in held.groupby(["sensor", "step"]):
        # False alarms would fall on a place about as often as it leads any unit.
        alarm_rate = max((len(held) - len(led)) / len(leaders), normal.false_alarms)
        by_chance = alarm_rate * times_leading[sensor, step]
        chance = poisson.sf(led["lot"].nunique() - 1, by_chance)
        claimed = bool(chance * len(times_leading) <= FALSE_CLAIMS)
        faults.append(_fault(Place(sensor, step), led, units, by_chance, claimed))
    return sorted(faults, key=attrgetter("claimed", "units", "highest"), reverse=True)


def fault_table(faults: list[Fault]) -> pd.DataFrame:
    """Set out faults as the rows of `causes.csv`.

    Parameters
    ----------
    faults : list of Fault
        From `find_faults`.

    Returns
    -------
    pandas.DataFrame
        Indexed by label. It has its columns even if there is no fault.

    Examples
    --------
    >>> fabnb.monitoring.fault_table([]).columns.tolist()
    ['feature', 'step', 'units', 'lots', 'highest', 'by chance', 'claimed']
    """
    rows = [
        (each.sensor, each.step, each.units, each.lots, each.highest, each.by_chance, each.claimed)
        for each in faults
    ]
    columns = ["feature", "step", "units", "lots", "highest", "by chance", "claimed"]
    return pd.DataFrame(rows, index=[fault.label for fault in faults], columns=columns)


def fault_band(model: Policy, study: Study, fault: Fault) -> Band:
    """Follow a fault's leading reading through the chamber where it held the most units.

    Parameters
    ----------
    model : saved model
        The tested model of a study with no target.
    study : Study
        The whole study, with the units that the model learnt from.
    fault : Fault
        From `find_faults`.

    Returns
    -------
    Band
        For the chamber's newest 3,000 units.

    Examples
    --------
    >>> wafers.loc[200::8, "Flow"] += 20
    >>> readings = wafers[["Lot", "Time", "Temp", "Flow"]]
    >>> unlabelled = fabnb.analyse(readings, lot="Lot", time="Time")
    >>> scores, tested, _ = unlabelled.learn_normal()
    >>> test = unlabelled.study.take(scores["split"] == "test")
    >>> fault = fabnb.monitoring.find_faults(tested, test)[0]
    >>> band = fabnb.monitoring.fault_band(tested, unlabelled.study, fault)
    >>> bool(band.units["held_for_it"][200::8].all())
    True
    """
    units = study.units
    in_chamber = (units["domain"] == fault.domain) & (units["chamber"] == fault.chamber)
    rows = np.flatnonzero(in_chamber)[-NEWEST_UNITS:]
    is_test = (units["split"] == "test").to_numpy()[rows]
    # The test is judged apart, since it starts from the level that the model saved.
    parts = [
        _expected(_normal_of(model), study, part, fault.column)
        for part in (rows[~is_test], rows[is_test])
        if len(part)
    ]
    return Band(fault.column, fault.domain, fault.chamber, pd.concat(parts).sort_index())


def lasting_changes(scores: pd.DataFrame, study: Study) -> list[LastingChange]:
    """Find the chambers in which ten or more test units in a row were held.

    Parameters
    ----------
    scores : pandas.DataFrame
        Every unit's scores, from `learn_normal`.
    study : Study
        The study that they are for.

    Returns
    -------
    list of LastingChange
        At most one for each chamber. A study without times has none, since it has no order.

    Examples
    --------
    >>> wafers.loc[225:, "Flow"] += 20
    >>> readings = wafers[["Wafer", "Time", "Temp", "Flow"]]
    >>> unlabelled = fabnb.analyse(readings, id="Wafer", time="Time")
    >>> scores = unlabelled.learn_normal()[0]
    >>> fabnb.monitoring.lasting_changes(scores, unlabelled.study)
    [LastingChange(domain='', chamber='', first_unit='W0225', units=15)]
    """
    if study.units["time"].isna().all():
        return []
    changes = []
    test = scores[scores["split"] == "test"]
    for (domain, chamber), units in test.groupby(["domain", "chamber"]):
        is_held = units["action"] == Action.HOLD
        passed_so_far = (~is_held).cumsum()  # The same all through a run of held units.
        runs = [run for _, run in units.loc[is_held, "unit"].groupby(passed_so_far)]
        longest = max(runs, key=len, default=pd.Series())
        if len(longest) >= LASTING:
            changes.append(LastingChange(domain, chamber, longest.iloc[0], len(longest)))
    return changes


def _normal_of(model: Policy) -> Normal:
    if model.normal is None:
        raise InputError("This model has a target. Faults are for a study with none.")
    return model.normal


def _leaders(inspection: Inspection, units: Study) -> pd.DataFrame:
    """Each unit with its `abnormality`, and the `column` that has the largest share of it."""
    larger_statistic = inspection.shares.sum(axis=2).argmax(axis=0)  # T² or Q.
    positions = inspection.shares[larger_statistic, np.arange(len(units))].argmax(axis=1)
    return units.units[["lot", "domain", "chamber"]].assign(
        abnormality=inspection.abnormality,
        column=positions,
        sensor=units.columns["sensor"].to_numpy()[positions],
        step=units.columns["step"].to_numpy()[positions],
    )


def _fault(place: Place, led: pd.DataFrame, units: Study, by_chance: float, claimed: bool) -> Fault:
    """`led` has the rows of `_leaders` for the held units that this place leads."""
    position = led["column"].mode()[0]
    by_chamber = led.loc[led["column"] == position, ["domain", "chamber"]].value_counts()
    domain, chamber = by_chamber.index[0]
    return Fault(
        label=place.label,
        sensor=place.sensor,
        step=place.step,
        units=len(led),
        lots=led["lot"].nunique(),
        highest=led["abnormality"].max(),
        by_chance=by_chance,
        claimed=claimed,
        column=Column.at(units, position),
        domain=domain,
        chamber=chamber,
    )


def _expected(normal: Normal, study: Study, rows: np.ndarray, column: Column) -> pd.DataFrame:
    """The rows of a `Band` for some units of the study."""
    units = study.take(rows)
    inspection = normal.inspect(units)
    leaders = _leaders(inspection, units)
    usual = inspection.usual[:, column.position]
    reach = BAND * inspection.spread[:, column.position]
    return pd.DataFrame(
        {
            "reading": units.table[:, column.position],
            "low": usual - reach,
            "high": usual + reach,
            "held_for_it": (leaders["abnormality"] > LIMIT)
            & (leaders["column"] == column.position),
        }
    ).set_axis(rows)

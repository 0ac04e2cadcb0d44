"""A study's results at its sites, ready to be mapped."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

import pandas as pd

from fabnb.evaluation.maps.places import by_place, on_the_wafer
from fabnb.study.maps import SiteMap
from fabnb.study.study import Study

PERCENT = "%"


class QuantityKind(StrEnum):
    MEASUREMENT = auto()  # A yield is one too.
    FAILURE_RATE = auto()  # Of a pass/fail target.
    FIRST_PASS_FAILURES = auto()


@dataclass(frozen=True)
class Quantity:
    """What the values at the sites are. Sentences and axis labels are worded from it."""

    name: str
    kind: QuantityKind
    unit: str

    @property
    def is_percentage(self) -> bool:
        return self.unit == PERCENT


@dataclass(frozen=True)
class OutOfSpec:
    """How often a measurement's sites are outside its limits.

    Attributes
    ----------
    wafers : int
        The measured wafers.
    with_a_site_out, with_the_mean_out : int
        How many of them have any site outside the limits, and how many their mean.
    by_place : pandas.Series
        The map of the percentage of wafers that are out at each place.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> out = cd.out_of_spec()
    >>> out.with_a_site_out > out.with_the_mean_out
    True
    """

    wafers: int
    with_a_site_out: int
    with_the_mean_out: int
    by_place: pd.Series


@dataclass(frozen=True)
class SiteResults:
    """One target's results at the sites of every unit. `site_results` makes them.

    Attributes
    ----------
    name : str
        The target.
    quantity : object
        What the values are, with their unit, to hand to a sentence.
    rows : pandas.DataFrame
        The target's measured rows of ``study.sites``, with each unit's ``lot``, ``domain``,
        ``chamber`` and ``split``. A site's place on a wafer of radius 1 is ``u`` and ``v``, at
        the radius ``r``. A failed site of a pass/fail target has the ``value`` 100.
    wafers : int
        How many units are measured.
    has_map : bool
        Whether any unit has several sites.
    has_places : bool
        Whether the sites have places on the wafer, and not only names.

    Methods
    -------
    typical_map()
        The mean at each place.
    out_of_spec()
        How often, and where, sites are outside the limits.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> cd.wafers, len(cd.typical_map())
    (120, 29)
    """

    quantity: Quantity
    rows: pd.DataFrame = field(repr=False)
    site_map: SiteMap | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.quantity.name

    @property
    def wafers(self) -> int:
        return self.rows["unit"].nunique()

    @property
    def has_map(self) -> bool:
        return bool(self.rows["unit"].duplicated().any())

    @property
    def has_places(self) -> bool:
        return bool(self.rows["u"].notna().any())

    def typical_map(self) -> pd.Series:
        """The mean at each place. Sites that differ between wafers are pooled on a coarse grid.

        Returns
        -------
        pandas.Series
            Indexed by ``u`` and ``v``, or by ``site`` if the sites have no places.
        """
        return by_place(self.rows)

    def out_of_spec(self) -> OutOfSpec | None:
        """How often, and where, sites are outside the limits.

        Returns
        -------
        OutOfSpec or None
            None unless the target has limits that apply to every site.
        """
        if self.site_map is None or not self.site_map.extremes:
            return None
        limits = self.site_map.lower, self.site_map.upper
        values = self.rows["value"]
        is_out = values.clip(*limits) != values
        means = values.groupby(self.rows["unit"]).mean()
        return OutOfSpec(
            wafers=len(means),
            with_a_site_out=int(is_out.groupby(self.rows["unit"]).any().sum()),
            with_the_mean_out=int((means.clip(*limits) != means).sum()),
            by_place=by_place(self.rows.assign(value=100.0 * is_out)),
        )


def site_results(study: Study, units: Mapping[str, str] | None = None) -> list[SiteResults]:
    """Each target's results at its sites, placed on a wafer of radius 1.

    Every analysis of maps starts here. Each domain is scaled by itself, so that products with
    different die grids can share a map. Sites with names like ``Top`` and ``Centre`` and no
    coordinates take their places from their names.

    Parameters
    ----------
    study : Study
        A study whose data has sites.
    units : mapping of str to str, optional
        The unit of each measurement, such as ``{"CD": "nm"}``.

    Returns
    -------
    list of SiteResults
        One for each target that has sites.

    Examples
    --------
    >>> [results.name for results in fabnb.maps.site_results(die_study)]
    ['CD', 'Yield']
    """
    results = []
    for name, sites in study.sites.groupby("target", sort=False):
        rows = placed_sites(sites, study).dropna(subset="value")
        if study.layout.targets[name].binary:
            quantity = Quantity(name, QuantityKind.FAILURE_RATE, PERCENT)
            rows = rows.assign(value=100 * rows["value"])
        else:
            is_yield = set(sites["value"].unique()) == {0, 100}  # Or the share of a bin.
            unit = PERCENT if is_yield else (units or {}).get(name, "")
            quantity = Quantity(name, QuantityKind.MEASUREMENT, unit)
        results.append(SiteResults(quantity, rows, study.layout.maps.get(name)))
    return results


def placed_sites(sites: pd.DataFrame, study: Study) -> pd.DataFrame:
    """One target's rows of `study.sites`, with their places and what is known of their units."""
    units = study.units.set_index("unit")[["lot", "domain", "chamber", "split"]]
    return on_the_wafer(sites.join(units, on="unit"))

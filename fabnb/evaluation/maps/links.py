"""Which sensor goes with which pattern on the wafer."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fabnb.evaluation.maps.edge import edge_less_centre
from fabnb.evaluation.maps.effects import Effect, Finding, effect_over_lots, overall_finding
from fabnb.evaluation.maps.places import as_map
from fabnb.evaluation.maps.results import SiteResults
from fabnb.study.study import Study

LEAST_CORRELATION = 0.1
LEAST_SPREAD = 1e-6  # Of ranks; with less, a column is constant once drift is taken out.


@dataclass(frozen=True)
class Link:
    """How a column goes with a pattern.

    Attributes
    ----------
    column : str
        A sensor's column.
    pattern : int or None
        The pattern's number, from 1. None stands for the edge less the centre.
    effect : Effect
        Their rank correlation.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> link = fabnb.maps.link_sensors(cd, die_study).strongest[0]
    >>> link.column, link.effect.value > 0.9
    ('Flow', True)
    """

    column: str
    pattern: int | None
    effect: Effect


@dataclass(frozen=True)
class SensorLinks:
    """Every column's link to every pattern of a target.

    Attributes
    ----------
    links : list of Link
        All of them.
    clear : list of Link
        Those that can be claimed, the strongest first.
    strongest : list of Link
        Of those, the first for each pattern.
    finding : Finding
        Whether there is any.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> print(fabnb.maps.link_sensors(cd, die_study).finding)
    yes
    """

    links: list[Link] = field(repr=False)

    @property
    def clear(self) -> list[Link]:
        found = [link for link in self.links if link.effect.finding is Finding.YES]
        return sorted(found, key=lambda link: abs(link.effect.value), reverse=True)

    @property
    def strongest(self) -> list[Link]:
        by_pattern: dict[int | None, Link] = {}
        for link in self.clear:
            by_pattern.setdefault(link.pattern, link)
        return list(by_pattern.values())

    @property
    def finding(self) -> Finding:
        return overall_finding(link.effect for link in self.links)


def pattern_maps(results: SiteResults, study: Study) -> list[pd.Series]:
    """The map of one standard deviation of each of a measurement's patterns.

    Parameters
    ----------
    results : SiteResults
        One target's results.
    study : Study
        The study that they are from.

    Returns
    -------
    list of pandas.Series
        In the measurement's own unit. There is none if no pattern stands clear of the noise.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> [rim] = fabnb.maps.pattern_maps(cd, die_study)
    >>> bool(rim[1.0, 0.0] > 0 > rim[0.0, 0.0])
    True
    """
    site_map = results.site_map
    if site_map is None:
        return []
    return [
        as_map(pd.Series(pattern, site_map.place_index()) * study.targets[amount].std())
        for pattern, amount in zip(site_map.patterns, site_map.amounts, strict=True)
    ]


def link_sensors(results: SiteResults, study: Study) -> SensorLinks | None:
    """Look for the sensors that go with each pattern, and with the edge less the centre.

    A link is a rank correlation within domains and chambers, after a steady drift over time is
    taken out of both sides. A claim needs a t-test over lots, corrected for the number of links
    tried, and a correlation of 0.1. It is a lead for a trial, and does not prove a cause.

    Parameters
    ----------
    results : SiteResults
        One target's results.
    study : Study
        The study that they are from.

    Returns
    -------
    SensorLinks or None
        None if the target has no pattern, and no edge to compare with a centre.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> {link.column for link in fabnb.maps.link_sensors(cd, die_study).clear}
    {'Flow'}
    """
    amounts = _amounts_by_pattern(results, study)
    if not amounts:
        return None
    amount_table = pd.DataFrame(dict(enumerate(amounts.values()))).dropna(how="all")
    units = study.units.set_index("unit").loc[amount_table.index]
    sensors = study.frame().set_axis(study.units["unit"]).loc[amount_table.index]
    sensor_ranks = _standard_ranks(sensors.loc[:, sensors.nunique() > 1], units)
    amount_ranks = _standard_ranks(amount_table, units)
    tries = sensor_ranks.shape[1] * len(amounts)
    links = []
    for position, pattern in enumerate(amounts):
        # The mean product of two standardised columns is their correlation.
        for column, products in sensor_ranks.mul(amount_ranks[position], axis=0).items():
            effect = effect_over_lots(products, units["lot"], LEAST_CORRELATION, tries)
            links.append(Link(column, pattern, effect))
    return SensorLinks(links)


def _amounts_by_pattern(results: SiteResults, study: Study) -> dict[int | None, pd.Series]:
    """Each unit's amount of each pattern that any unit has, keyed as `Link.pattern` is."""
    targets = study.targets.set_axis(study.units["unit"])
    names = results.site_map.amounts if results.site_map else []
    amounts: dict[int | None, pd.Series] = {
        number: targets[name] for number, name in enumerate(names, start=1)
    }
    amounts[None] = edge_less_centre(results).reindex(targets.index)
    return {pattern: values for pattern, values in amounts.items() if values.notna().any()}


def _standard_ranks(columns: pd.DataFrame, units: pd.DataFrame) -> pd.DataFrame:
    """Ranks less their chamber's mean and their drift over time, with a spread of 1."""
    time = _centred_ranks(units[["time"]], units).to_numpy()
    ranks = _centred_ranks(columns, units)
    slopes = np.linalg.lstsq(time, ranks)[0]
    without_drift = ranks - time @ slopes
    return without_drift / without_drift.std(ddof=0).clip(lower=LEAST_SPREAD)


def _centred_ranks(columns: pd.DataFrame, units: pd.DataFrame) -> pd.DataFrame:
    ranks = columns.rank(pct=True)
    chamber_means = ranks.groupby([units["domain"], units["chamber"]]).transform("mean")
    return (ranks - chamber_means).fillna(0)

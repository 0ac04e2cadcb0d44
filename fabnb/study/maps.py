"""A measurement at many sites, as a few numbers for each unit that any model can learn."""

from enum import StrEnum, auto
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fabnb.study.patterns import find_patterns, pattern_amounts

PLACE = ["site", "x", "y"]  # The columns of `Study.sites` that say where a site is.
PLACES_PER_SITE = 3  # With more places than this for each site of a unit, sites do not repeat.
MOST_POOLED_PLACES = 200

type Place = tuple[str, float, float]


class SiteStatistic(StrEnum):
    """A number that sums up the sites of a unit, and is a target beside their mean."""

    SPREAD = auto()
    LOWEST = auto()
    HIGHEST = auto()

    def target_name(self, measurement: str) -> str:
        """The name that a new study gives this target, such as `CD (spread)`."""
        return f"{measurement} ({STATISTIC_LABELS[self]})"


STATISTIC_LABELS = {
    SiteStatistic.SPREAD: "spread",
    SiteStatistic.LOWEST: "lowest site",
    SiteStatistic.HIGHEST: "highest site",
}
AGGREGATIONS = {
    SiteStatistic.SPREAD: "std",
    SiteStatistic.LOWEST: "min",
    SiteStatistic.HIGHEST: "max",
}


class SiteMap(BaseModel, ser_json_inf_nan="constants"):
    """How a measurement varies over a unit, and the targets through which models learn that.

    A unit's map is its mean, plus the typical shape, plus an amount of each pattern. A study has
    one for each measurement that is taken at several sites, under ``study.layout.maps``.

    Attributes
    ----------
    target : str
        The user's column, and the target that holds its mean.
    lower, upper : float or None
        The spec limits for every site.
    places : list of tuple
        The ``site``, ``x`` and ``y`` of each place on the map.
    typical : list of float
        How far each place usually lies from the unit's mean.
    patterns : list of list of float
        The ways in which shapes differ, each with a value for every place and a root mean square
        of 1.
    amounts : list of str
        For each pattern, the target that says how much of it a unit has.
    extremes : list of str
        The targets that bear the limits for every site.
    derived : list of str
        All the targets that come from the sites, but for the mean.

    Methods
    -------
    measured(sites)
        The measured map of each unit.
    predicted(targets)
        The map that predicted targets stand for.

    Examples
    --------
    >>> site_map = die_study.layout.maps["CD"]
    >>> site_map.derived
    ['CD (spread)', 'CD (highest site)', 'CD (pattern 1)']
    >>> site_map.measured(die_study.sites).shape
    (120, 29)
    """

    target: str
    statistic_targets: dict[SiteStatistic, str] = {}
    amounts: list[str] = []
    lower: float | None = None
    upper: float | None = None
    whole: float | None = None  # Of a yield or another share: 1 or 100.
    places: list[Place] = []
    typical: list[float] = []
    patterns: list[list[float]] = []

    @property
    def extremes(self) -> list[str]:
        return [
            name
            for statistic, name in self.statistic_targets.items()
            if statistic is not SiteStatistic.SPREAD
        ]

    @property
    def derived(self) -> list[str]:
        return [*self.statistic_targets.values(), *self.amounts]

    def fit(self, sites: pd.DataFrame) -> Self:
        """A copy with the places, the typical shape and the patterns of these sites."""
        placed = self.model_copy(update={"places": _places(self._measured_sites(sites))})
        typical, patterns = find_patterns(placed.measured(sites).to_numpy())
        amounts = [f"{self.target} (pattern {number})" for number in range(1, len(patterns) + 1)]
        return placed.model_copy(
            update={"typical": typical.tolist(), "patterns": patterns.tolist(), "amounts": amounts}
        )

    def measured(self, sites: pd.DataFrame) -> pd.DataFrame:
        """The measured map of each unit.

        A site counts for the nearest place, or for the place of its name if the places have no
        coordinates.

        Parameters
        ----------
        sites : pandas.DataFrame
            Rows of ``study.sites``.

        Returns
        -------
        pandas.DataFrame
            A row for each unit and a column for each place, with NaN where nothing was measured.
        """
        sites = self._measured_sites(sites)
        places = self.place_index()
        values = sites["value"].groupby([sites["unit"], _place_numbers(sites, places)]).mean()
        by_place = values.unstack().reindex(columns=range(len(places)))
        return by_place.set_axis(places, axis=1).dropna(how="all")

    def predicted(self, targets: pd.DataFrame) -> pd.DataFrame:
        """The map that predicted targets stand for.

        Parameters
        ----------
        targets : pandas.DataFrame
            Predictions, with a row for each unit and a column for each target.

        Returns
        -------
        pandas.DataFrame
            The same rows, with a column for each place.
        """
        shapes = np.array([np.ones(len(self.places)), *self.patterns])
        values = targets[[self.target, *self.amounts]].to_numpy() @ shapes + self.typical
        if self.whole:
            values = values.clip(0, self.whole)
        return pd.DataFrame(values, targets.index, self.place_index())

    def summarised(self, sites: pd.DataFrame) -> pd.DataFrame:
        """The derived targets of each unit that has rows in `sites`."""
        if sites.empty:
            return pd.DataFrame(columns=self.derived)
        by_unit = self._measured_sites(sites).groupby("unit")["value"]
        columns = {
            name: by_unit.agg(AGGREGATIONS[statistic])
            for statistic, name in self.statistic_targets.items()
        }
        if self.patterns:
            columns |= self._amounts_of_patterns(sites)
        return pd.DataFrame(columns).reindex(columns=self.derived)

    def place_index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_tuples(self.places, names=PLACE)

    def _amounts_of_patterns(self, sites: pd.DataFrame) -> dict[str, pd.Series]:
        departures = self.measured(sites) - self.typical
        if len(departures) == 0:
            return {}
        amounts = pattern_amounts(departures.to_numpy(), np.array(self.patterns))
        return dict(pd.DataFrame(amounts, departures.index, self.amounts))

    def _measured_sites(self, sites: pd.DataFrame) -> pd.DataFrame:
        return sites[(sites["target"] == self.target) & sites["value"].notna()]


def _places(sites: pd.DataFrame) -> list[Place]:
    """Where sites lie. Those that differ from unit to unit are pooled with their neighbours."""
    located = sites.dropna(subset=["x", "y"])
    if len(located) < len(sites) / 2:
        return [(name, np.nan, np.nan) for name in sites["site"].unique()]
    distinct = located.drop_duplicates(["x", "y"])
    sites_per_unit = located["unit"].value_counts().max()
    if len(distinct) <= PLACES_PER_SITE * sites_per_unit:
        return list(distinct[PLACE].itertuples(index=False, name=None))
    from sklearn.cluster import KMeans

    clusters = KMeans(min(sites_per_unit, MOST_POOLED_PLACES), random_state=0)
    clusters.fit(distinct[["x", "y"]])
    return [("", x, y) for x, y in clusters.cluster_centers_.tolist()]


def _place_numbers(sites: pd.DataFrame, places: pd.MultiIndex) -> np.ndarray:
    """Each site's position in `places`, or -1 if it has none."""
    from scipy.spatial import KDTree

    coordinates = places.to_frame()[["x", "y"]].to_numpy(float)
    if np.isnan(coordinates).any():
        return places.get_level_values("site").get_indexer(sites["site"])
    points = sites[["x", "y"]].to_numpy()
    _, nearest = KDTree(coordinates).query(np.nan_to_num(points))
    return np.where(np.isnan(points).any(axis=1), -1, nearest)

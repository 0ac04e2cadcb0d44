"""The maps of chambers, and of periods, beside the typical map."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from fabnb.durations import DAY
from fabnb.evaluation.maps.places import by_place, on_a_grid
from fabnb.evaluation.maps.results import SiteResults
from fabnb.study.study import Study

MOST_VALUES_OF_A_STAND_IN = 8  # For a text column to stand in for the chamber.
MOST_GROUPS = 12
PERIODS = 4
MOST_SINGLE_DIES = 100  # With more places, a percentage is pooled in blocks.
BLOCKS_PER_RADIUS = 4


@dataclass(frozen=True)
class Gap:
    """How far the maps of two groups lie apart.

    Attributes
    ----------
    first, second : str
        The groups.
    size : float
        The root mean square of the difference, over the places.
    by_chance : float
        The size that the scatter between wafers would give by itself.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> gap = fabnb.maps.compare_groups(cd, fabnb.maps.tool_groups(die_study)).widest_gap
    >>> gap.first, gap.second, gap.size < 3 * gap.by_chance
    ('A', 'B', True)
    """

    first: str
    second: str
    size: float
    by_chance: float


@dataclass(frozen=True)
class GroupMaps:
    """How the maps of some groups of wafers differ.

    Attributes
    ----------
    shifts : dict of str to pandas.Series
        Each group's mean map less the typical map.
    widest_gap : Gap or None
        The two groups that differ most, if any two share a place.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> len(fabnb.maps.compare_groups(cd, fabnb.maps.periods(die_study)).shifts)
    4
    """

    shifts: dict[str, pd.Series]
    widest_gap: Gap | None


def tool_groups(study: Study) -> pd.Series | None:
    """The chamber that each unit ran in, or what stands in for it.

    Without chambers, that is the first text column with a few values, such as the probe card.

    Parameters
    ----------
    study : Study
        Any study.

    Returns
    -------
    pandas.Series or None
        Indexed by unit, and named ``chamber`` or for the column. None if there is no such column.

    Examples
    --------
    >>> sorted(fabnb.maps.tool_groups(die_study).unique())
    ['A', 'B']
    """
    if study.units["chamber"].nunique() > 1:
        return study.units.set_index("unit")["chamber"]
    for _, column in study.context.items():
        if 1 < column.nunique() <= MOST_VALUES_OF_A_STAND_IN:
            return column.set_axis(study.units["unit"])
    return None


def periods(study: Study) -> pd.Series | None:
    """Four periods with as many units in each, named for when they start.

    Parameters
    ----------
    study : Study
        Any study.

    Returns
    -------
    pandas.Series or None
        Indexed by unit, and named ``period``. None if the study has no times.

    Examples
    --------
    >>> fabnb.maps.periods(die_study).iloc[0]
    'From 2026-01-01'
    """
    seconds = study.units.set_index("unit")["time"].rename("period")
    if seconds.isna().all():
        return None
    number = (seconds.rank(method="first") - 1) * PERIODS // len(seconds)
    start = seconds.groupby(number).transform("min")
    if study.layout.dated:
        return pd.to_datetime(start, unit="s").dt.strftime("From %Y-%m-%d")
    return ((start - seconds.min()) / DAY).map("From day {:03.0f}".format)


def compare_groups(results: SiteResults, groups: pd.Series) -> GroupMaps:
    """Each group's mean map less the typical map, for the twelve largest groups.

    This describes, and claims nothing. A percentage at many dies is first pooled in blocks, since
    single dies are mostly noise.

    Parameters
    ----------
    results : SiteResults
        One target's results.
    groups : pandas.Series
        Each unit's group, indexed by unit, as from `tool_groups` or `periods`.

    Returns
    -------
    GroupMaps
        The maps, and the two that differ most.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> list(fabnb.maps.compare_groups(cd, fabnb.maps.tool_groups(die_study)).shifts)
    ['A', 'B']
    """
    rows = results.rows
    if results.quantity.is_percentage and len(results.typical_map()) > MOST_SINGLE_DIES:
        rows = _in_blocks(rows)
    group_of_row = rows["unit"].map(groups)
    largest = group_of_row.value_counts().index[:MOST_GROUPS]
    rows_by_group = dict(list(rows[group_of_row.isin(largest)].groupby(group_of_row)))
    typical = by_place(rows)
    shifts = {name: (by_place(part) - typical).dropna() for name, part in rows_by_group.items()}
    return GroupMaps(shifts, _widest_gap(shifts, rows_by_group))


def _in_blocks(rows: pd.DataFrame) -> pd.DataFrame:
    blocks = on_a_grid(rows[["u", "v"]], BLOCKS_PER_RADIUS)
    return rows.groupby(["unit", blocks["u"], blocks["v"]])["value"].mean().reset_index()


def _widest_gap(shifts: dict[str, pd.Series], rows_by_group: dict[str, pd.DataFrame]) -> Gap | None:
    sizes = {}
    for first, second in combinations(shifts, 2):
        differences = (shifts[first] - shifts[second]).dropna()
        if len(differences):
            sizes[first, second] = float(np.sqrt((differences**2).mean()))
    if not sizes:
        return None
    pair = max(sizes, key=lambda pair: sizes[pair])
    variances = [(by_place(rows_by_group[name], "sem") ** 2).mean() for name in pair]
    return Gap(*pair, size=sizes[pair], by_chance=float(np.sqrt(sum(variances))))

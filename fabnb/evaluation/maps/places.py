"""Put sites on a wafer of radius 1, so that products with different die grids share a map.

A map is a series of values, indexed by the coordinates `u` and `v`. Where sites have only names,
it is indexed by `site`.
"""

import numpy as np
import pandas as pd

from fabnb.study.maps import PLACES_PER_SITE

COMPASS = {
    "top": (0, 1),
    "bottom": (0, -1),
    "left": (-1, 0),
    "right": (1, 0),
    "centre": (0, 0),
    "center": (0, 0),
    "middle": (0, 0),
}
POOLED_CELLS_PER_RADIUS = 6


def on_the_wafer(sites: pd.DataFrame) -> pd.DataFrame:
    """The rows with `u`, `v` and the radius `r`, which are NaN where sites have no place."""
    points = _coordinates(sites)
    by_domain = points.groupby(sites.get("domain", np.zeros(len(sites))))
    low = by_domain.transform("min")
    high = by_domain.transform("max")
    in_a_square = (2 * points - low - high) / (high - low).replace(0, 1)
    u, v = in_a_square.to_numpy().T
    radius = np.hypot(u, v)
    outermost = np.fmax.reduce(radius) or 1
    return sites.assign(u=u / outermost, v=v / outermost, r=radius / outermost)


def by_place(sites: pd.DataFrame, statistic: str = "mean") -> pd.Series:
    """The map of `value`. Sites that differ between wafers are pooled on a coarse grid."""
    if sites["u"].isna().all():
        return sites.groupby("site", sort=False)["value"].agg(statistic)
    places = sites[["u", "v"]].round(4)
    sites_per_unit = sites["unit"].value_counts().max()
    if len(places.drop_duplicates()) > PLACES_PER_SITE * sites_per_unit:
        places = on_a_grid(places, POOLED_CELLS_PER_RADIUS)
    return sites["value"].groupby([places["u"], places["v"]]).agg(statistic)


def on_a_grid(places: pd.DataFrame, cells_per_radius: int) -> pd.DataFrame:
    return (places * cells_per_radius).round() / cells_per_radius


def as_map(values: pd.Series) -> pd.Series:
    """The map of one wafer's values, which are indexed by `site`, `x` and `y`."""
    sites = on_the_wafer(values.rename("value").reset_index())
    return by_place(sites.assign(unit="").dropna(subset="value"))


def _coordinates(sites: pd.DataFrame) -> pd.DataFrame:
    """`x` and `y` as given, or from the sites' names if all are like `CD_Top` and `CD_Centre`."""
    given = sites[["x", "y"]].astype(float)
    if given["x"].notna().any():
        return given
    directions = sites["site"].str.lower().str.extract(f"({'|'.join(COMPASS)})$")[0]
    if directions.isna().any() or directions.nunique() != sites["site"].nunique():
        return given
    return pd.DataFrame(COMPASS, ["x", "y"]).T.loc[directions].set_axis(sites.index)

"""A measurement at many sites, as a few numbers for each unit that any model can learn."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

STATISTICS = {"spread": "std", "lowest site": "min", "highest site": "max"}
MOST_PATTERNS = 3
LEAST_SHARE = 0.05  # Of the variation in shape; a fainter pattern is not worth a model.
PLACE = ["site", "x", "y"]


class SiteMap(BaseModel, ser_json_inf_nan="constants"):
    """A unit's map is its mean, plus the `typical` shape, plus an amount of each pattern.

    The methods take rows of `Study.sites`.
    """

    target: str  # The user's column, and the target that holds its mean.
    statistics: list[str] = []
    lower: float | None = None  # The limits for every site.
    upper: float | None = None
    whole: float | None = None  # Of a yield or another share: 1 or 100.
    places: list[tuple[str, float, float]] = []
    typical: list[float] = []
    patterns: list[list[float]] = []  # Each has a root mean square of 1.

    @property
    def amounts(self) -> list[str]:
        """The targets that say how much of each pattern a unit has."""
        return [f"{self.target} (pattern {i + 1})" for i in range(len(self.patterns))]

    @property
    def extremes(self) -> list[str]:
        """The targets that bear the limits for every site."""
        return [f"{self.target} ({name})" for name in self.statistics if name != "spread"]

    @property
    def derived(self) -> list[str]:
        return [f"{self.target} ({statistic})" for statistic in self.statistics] + self.amounts

    def fit(self, sites: pd.DataFrame) -> Self:
        """Principal components of the units' shapes, with gaps filled from the components."""
        fitted = self.model_copy(update={"places": _places(self._own(sites))})
        values = fitted.measured(sites).to_numpy()
        values = values[:: len(values) // 1000 + 1]
        gaps, shapes = np.isnan(values), values - np.nanmean(values, axis=1, keepdims=True)
        usual = pd.DataFrame(shapes).median().fillna(0).to_numpy()
        reach = 3 * np.nanquantile(np.abs(shapes - usual), 0.99)  # A typo is no pattern.
        shapes = shapes.clip(usual - reach, usual + reach)
        estimate = usual
        for _ in range(8 if gaps.any() else 1):
            filled = np.where(gaps, estimate, shapes)
            level = filled.mean(axis=1, keepdims=True)
            typical = (filled - level).mean(axis=0)
            units, sizes, patterns = np.linalg.svd(filled - level - typical, full_matrices=False)
            # Gavish and Donoho's threshold for components that stand clear of the noise.
            noise = np.polyval([0.56, -0.95, 1.82, 1.43], min(gaps.shape) / max(gaps.shape))
            clear = (sizes > noise * np.median(sizes)) & (sizes**2 > LEAST_SHARE * sizes @ sizes)
            count = min(int((clear & (sizes > 1e-9 * np.nanstd(values))).sum()), MOST_PATTERNS)
            estimate = level + typical + (units * sizes)[:, :count] @ patterns[:count]
        signs = np.where(patterns[:count] @ typical < 0, -1, 1)[:, None]  # More of the usual shape.
        fitted.typical = typical.tolist()
        fitted.patterns = (patterns[:count] * signs * np.sqrt(len(typical))).tolist()
        return fitted

    def measured(self, sites: pd.DataFrame) -> pd.DataFrame:
        """`[unit, place]`. A site counts for the place of its name, or else for the nearest."""
        from scipy.spatial import KDTree

        sites, places = self._own(sites), self._index()
        known, points = places.to_frame()[["x", "y"]].to_numpy(float), sites[["x", "y"]].to_numpy()
        if np.isnan(known).any():
            place = places.get_level_values("site").get_indexer(sites["site"])
        else:
            place = KDTree(known).query(np.nan_to_num(points))[1]
            place[np.isnan(points).any(axis=1)] = -1
        values = sites["value"].groupby([sites["unit"], place]).mean().unstack()
        return values.reindex(columns=range(len(places))).set_axis(places, axis=1).dropna(how="all")

    def predicted(self, targets: pd.DataFrame) -> pd.DataFrame:
        """`[unit, place]`, from a frame of predictions with a column for each target."""
        shapes = np.reshape([np.ones(len(self.places)), *self.patterns], (-1, len(self.places)))
        values = targets[[self.target, *self.amounts]].to_numpy() @ shapes + self.typical
        values = values.clip(0, self.whole) if self.whole else values
        return pd.DataFrame(values, targets.index, self._index())

    def summarised(self, sites: pd.DataFrame) -> pd.DataFrame:
        """The derived targets of each unit that has sites."""
        if sites.empty:
            return pd.DataFrame(columns=self.derived)
        own = self._own(sites).groupby("unit")["value"]
        found = {f"{self.target} ({name})": own.agg(STATISTICS[name]) for name in self.statistics}
        if self.patterns and len(values := self.measured(sites) - self.typical):
            shapes, seen = np.array([np.ones(len(self.places)), *self.patterns]), values.notna()
            # The small ridge keeps an amount near zero where the sites that show it are missing.
            normal = np.einsum("up,ip,jp->uij", seen, shapes, shapes, optimize=True)
            normal += np.diag([0, *[0.05] * len(self.patterns)])
            amounts = np.linalg.solve(normal, (values.fillna(0).to_numpy() @ shapes.T)[..., None])
            found |= dict(pd.DataFrame(amounts[:, 1:, 0], values.index, self.amounts))
        return pd.DataFrame(found).reindex(columns=self.derived)

    def _own(self, sites: pd.DataFrame) -> pd.DataFrame:
        return sites[(sites["target"] == self.target) & sites["value"].notna()]

    def _index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_tuples(self.places, names=PLACE)


def _places(sites: pd.DataFrame) -> list[tuple[str, float, float]]:
    """Where sites lie. Those that differ from unit to unit are pooled with their neighbours."""
    placed = sites.dropna(subset=["x", "y"])
    if 2 * len(placed) < len(sites):
        return [(name, np.nan, np.nan) for name in sites["site"].unique()]
    spots, most = placed.drop_duplicates(["x", "y"]), placed["unit"].value_counts().max()
    if len(spots) <= 3 * most:
        return list(spots[PLACE].itertuples(index=False, name=None))
    from sklearn.cluster import KMeans

    pooled = KMeans(min(most, 200), random_state=0).fit(spots[["x", "y"]])
    return [("", x, y) for x, y in pooled.cluster_centers_.tolist()]

"""Dies that pass or fail: their bins, and what retests recovered."""

from dataclasses import dataclass, field

import pandas as pd

from fabnb.evaluation.maps.results import placed_sites
from fabnb.study.study import Study


@dataclass(frozen=True)
class Dies:
    """The tested dies of a study. `dies_of` makes them.

    Attributes
    ----------
    rows : pandas.DataFrame
        As in `SiteResults`, with ``failed`` and ``failed_first`` as 1 or 0.
    retests : int
        The tests beyond each die's first.
    first_pass_yield, final_yield : float
        The percentage of dies that pass at their first test, and in the end.
    has_places : bool
        Whether the dies have places on the wafer.

    Methods
    -------
    pareto()
        The dies lost to each bin.

    Examples
    --------
    >>> dies = fabnb.maps.dies_of(die_study)
    >>> round(dies.first_pass_yield), round(dies.final_yield)
    (91, 95)
    """

    rows: pd.DataFrame = field(repr=False)

    @property
    def retests(self) -> int:
        return int(self.rows["retests"].sum())

    @property
    def first_pass_yield(self) -> float:
        return float(100 - 100 * self.rows["failed_first"].mean())

    @property
    def final_yield(self) -> float:
        return float(100 - 100 * self.rows["failed"].mean())

    @property
    def has_places(self) -> bool:
        return bool(self.rows["u"].notna().any())

    def pareto(self) -> pd.DataFrame:
        """The dies lost to each bin, the largest loss first.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``bin``, with ``dies``, ``of all dies (%)`` and ``of failures, running (%)``.
            It is empty if the dies have no bins, or none failed.
        """
        failed = self.rows[self.rows["failed"] == 1]
        losses = failed.get("bin", pd.Series()).value_counts().rename_axis("bin")
        return pd.DataFrame(
            {
                "dies": losses,
                "of all dies (%)": 100 * losses / len(self.rows),
                "of failures, running (%)": 100 * losses.cumsum() / losses.sum(),
            }
        )


def dies_of(study: Study) -> Dies | None:
    """A study's dies, if they pass or fail.

    Every target of a tester file has the same dies, so the first one that says which failed serves.

    Parameters
    ----------
    study : Study
        A study whose data has sites.

    Returns
    -------
    Dies or None
        None if the sites only have measurements.

    Examples
    --------
    >>> fabnb.maps.dies_of(die_study).pareto().index.tolist()
    ['Leak']
    """
    for name, sites in study.sites.groupby("target", sort=False):
        is_yield = name in study.layout.maps and sites["value"].nunique() == 2
        if is_yield and "first" in sites:
            sites = _with_failures_from_values(sites)
        if "failed" in sites and sites["failed"].notna().any():
            return Dies(placed_sites(sites, study))
    return None


def _with_failures_from_values(sites: pd.DataFrame) -> pd.DataFrame:
    """Most dies pass, so the commoner of a yield's two values is the pass."""
    passing = sites["value"].mode()[0]
    return sites.assign(
        failed=(sites["value"] != passing).astype(float),
        failed_first=(sites["first"] != passing).astype(float),
    )

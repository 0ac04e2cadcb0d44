"""A unit's sites may arrive in several files, so the log keeps them and each file adds its own."""

import numpy as np
import pandas as pd

from fabnb.serving.log import Log
from fabnb.serving.log.keys import KeyedUnits
from fabnb.serving.log.results import LoggedResults
from fabnb.study.study import Study

SAME_SITE = ["unit", "target", "site", "x", "y"]
FIRST_PASS_YIELD = "first_pass_yield"  # The name of that result in an STDF file's table.


def with_earlier_sites(study: Study, units: KeyedUnits, logged: LoggedResults, log: Log) -> Study:
    """The study with its results worked out over the logged sites as well as the sent ones.

    A site that is sent again replaces its earlier value.
    """
    earlier = _earlier_sites(study, units, logged, log)
    if earlier.empty:
        return study
    sites = _joined(earlier, study.sites)
    # A retest of a die leaves its first pass as it was, so there the earlier value goes last.
    # Nothing but its name marks that target, so a table's column of this name is treated alike.
    is_first_pass = sites["target"].str.lower() == FIRST_PASS_YIELD
    sites = pd.concat([sites[~is_first_pass], sites[is_first_pass][::-1]])
    sites = sites.drop_duplicates(SAME_SITE, keep="last")
    return study.with_sites(sites).with_maps(study.layout.maps)


def adds_sites(study: Study, units: KeyedUnits, logged: LoggedResults, log: Log) -> np.ndarray:
    """Which units come with a further part of their map, and so repeat under half of its sites."""
    earlier = _earlier_sites(study, units, logged, log)
    if earlier.empty:
        return np.zeros(len(study), bool)
    is_repeated = _joined(earlier, study.sites).duplicated(SAME_SITE, keep="last")[: len(earlier)]
    share_repeated = is_repeated.groupby(earlier["unit"]).mean()
    return (study.units["unit"].map(share_repeated) < 0.5).to_numpy()


def _joined(earlier: pd.DataFrame, sent: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([earlier, sent], ignore_index=True).astype({"x": float, "y": float})


def _earlier_sites(
    study: Study, units: KeyedUnits, logged: LoggedResults, log: Log
) -> pd.DataFrame:
    """The logged sites of those units that now come with sites, and have results already."""
    sent = study.sites
    if sent.empty:
        return pd.DataFrame()
    actual = logged.actual
    comes_again = study.units["unit"].isin(sent["unit"]) & ~np.isnan(actual).all(axis=1)

    found = [pd.DataFrame()]
    for row in np.flatnonzero(comes_again):
        for sites in log.sites.newest_first(units.key[row]):
            current = _sites_behind(actual[row], sites, study)
            if not current.empty:
                found.append(current.assign(unit=units.unit[row]))
                break
    return pd.concat(found, ignore_index=True)


def _sites_behind(results: np.ndarray, sites: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Those of the `sites` whose mean, for their target, is the unit's current result.

    The log keeps a map under its unit's key and does not say which run it is from, so this is a
    guess. Another run's map passes if it has the same mean or, for pass/fail, the same verdict.
    """
    is_pass_fail = [spec.binary for spec in study.layout.targets.values()]
    means = sites.groupby("target")["value"].mean().reindex(study.targets.columns)
    implied = means.mask(is_pass_fail, np.ceil)  # A unit fails if any of its sites does.
    agreeing_targets = implied.index[np.isclose(implied, results, atol=0)]
    return sites[sites["target"].isin(agreeing_targets)]

"""A unit's sites may arrive in several files, so the log keeps them and each file adds its own."""

import json

import numpy as np
import pandas as pd

from fabnb.serving.log import Log
from fabnb.serving.versions import now
from fabnb.study.study import Columns, Study

SITE = ["unit", "target", "site", "x", "y"]
NEWEST = "SELECT measured FROM sites WHERE key = ?1 ORDER BY rowid DESC"


def keep_sites(batch: Study, units: Columns, log: Log) -> None:
    if (sites := batch.sites).empty:
        return
    keys = dict(zip(batch.units["unit"], units["key"], strict=True))
    records = sites.astype(object).to_dict("records")
    for unit, rows in sites.groupby("unit").indices.items():
        query = f"INSERT INTO sites SELECT ?1, ?2, ?3 WHERE ?3 IS NOT ({NEWEST} LIMIT 1)"
        log.run(query, keys[unit], now(), json.dumps([records[row] for row in rows]))


def with_earlier_sites(batch: Study, units: Columns, log: Log) -> tuple[Study, np.ndarray]:
    """The results over all of each unit's sites, and which units' files hold only a part.

    A site that is sent again replaces its earlier value. A part repeats under half of the sites.
    """
    sent, names = batch.sites, batch.units["unit"]
    if sent.empty or (earlier := _logged(batch, units, log)).empty:
        return batch, np.zeros(len(batch), bool)
    sites = pd.concat([earlier, sent], ignore_index=True).astype({"x": float, "y": float})
    repeated = sites.duplicated(SITE, keep="last")[: len(earlier)].groupby(earlier["unit"]).mean()
    # A retest of a die leaves its first pass as it was.
    is_first = sites["target"].str.lower() == "first_pass_yield"
    sites = pd.concat([sites[~is_first], sites[is_first][::-1]]).drop_duplicates(SITE, keep="last")
    whole = batch.with_sites(sites).with_maps(batch.layout.maps)
    return whole, (names.map(repeated) < 0.5).to_numpy()


def _logged(batch: Study, units: Columns, log: Log) -> pd.DataFrame:
    """The sites that give each unit's current result. Others are another run's, or replaced."""
    actual, found = log.results(units, batch)["actual"], [pd.DataFrame()]
    binary = [spec.binary for spec in batch.layout.targets.values()]
    again = batch.units["unit"].isin(batch.sites["unit"]) & ~np.isnan(actual).all(axis=1)
    for row in np.flatnonzero(again):
        for (measured,) in log.run(NEWEST, units["key"][row]):
            own = pd.DataFrame(json.loads(measured)).assign(unit=batch.units["unit"][row])
            means = own.groupby("target")["value"].mean().reindex(batch.targets.columns)
            if (fits := np.isclose(means.mask(binary, np.ceil), actual[row], atol=0)).any():
                found.append(own[own["target"].isin(means.index[fits])])
                break
    return pd.concat(found, ignore_index=True)

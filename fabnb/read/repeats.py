"""Make one row of a unit's sites and repeats, and keep the sites beside it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.read.assembly import Part
from fabnb.read.columns import ID_JOIN, ColumnReader
from fabnb.read.sites import site_labels, site_rows
from fabnb.read.units import PASS_MARK

SITE, UNIT = [0, 1], 0  # Levels of the rows' index.


def one_per_unit(rows: Part, columns: ColumnReader, passes: bool = False) -> Part:
    """At each site the latest value counts. The unit has the sites' mean, and fails if any does."""
    data, audit, named = columns.data, columns.audit, rows.ids != ""
    wide = {name: rows.schema.sites[name] for name in rows.targets if name in rows.schema.sites}
    about = site_labels(rows, data)
    has_sites = bool(wide or about and rows.targets) and rows.sites is None
    if named.all() and len(set(rows.ids)) == len(rows.ids) and not has_sites:
        audit.count("table", "became a unit", len(rows.ids))
        return rows
    places = pd.DataFrame({"unit": rows.ids, "site": "", "x": np.nan, "y": np.nan} | about)
    # Among sites, rows that name none are not repeats of one. Alone, they give the unit's mean.
    unplaced = (places["site"] == "") & places["x"].isna()
    unplaced &= bool(data.site or data.x) and not wide
    is_mean = unplaced.groupby(rows.ids).transform("all")
    places["site"] = places["site"].mask(unplaced & ~is_mean, "row " + places.index.astype(str))
    site = places.groupby(["site", "x", "y"], dropna=False).ngroup()
    if passes:
        later = pd.Series(rows.facts["time"]).groupby([rows.ids, site]).rank(method="dense") - 1
        places["unit"] += later.fillna(0).astype(int).map(PASS_MARK.__mul__)
    unit, ids = pd.factorize(np.where(named, places["unit"], np.nan))
    index = pd.MultiIndex.from_arrays([unit, site])
    order = np.lexsort([np.nan_to_num(rows.facts[t], nan=-np.inf) for t in ("time", "arrival")])
    texts, targets, times, values, places = (
        pd.DataFrame(cells, range(len(unit))).set_axis(index).iloc[order[named[order]]]
        for cells in (rows.labels, rows.targets, rows.facts, rows.values[:, 0], places)
    )
    texts = texts.astype(object).replace("", None)
    if data.lot and (lots := texts[data.lot].groupby(level=UNIT).nunique()).max() > 1:
        raise InputError(
            f"The id '{ids[lots.idxmax()].replace(ID_JOIN, '/')}' is in several lots, so it "
            f"names several units. Add '{data.lot}' to `id` (--id)."
        )
    readings = pd.util.hash_pandas_object(values)  # With the index, so also of unit and site.
    is_copy = pd.concat([texts, targets, times, readings], axis=1).duplicated().to_numpy()
    sites = len(index[named].unique())
    replaced = (~is_copy).sum() - sites
    audit.count("table", "became a unit", len(ids))
    audit.count("table", "dropped: no id", (~named).sum())
    audit.count("table", "dropped: exact duplicate", is_copy.sum())
    audit.count("table", "replaced by a later row of the unit", replaced)
    audit.count("table", "merged: a further site", sites - len(ids))
    if replaced > sites / 2:
        if data.has_sites and rows.targets and (is_mean.all() or not has_sites):
            raise InputError("Units have several results, but no site. Add the sites' columns.")
        audit.note(
            "Many ids have several rows, and only the latest counts. If the rows are sites, set "
            "`site` (--site); if they are different units, add a column to `id` (--id)."
        )

    times["arrival"] = times["arrival"].where(targets.notna().any(axis=1))
    runs = pd.DataFrame({"time": times["time"], "readings": readings})[values.notna().any(axis=1)]
    texts, latest, times, values = (
        frame.groupby(level=SITE).last().groupby(level=UNIT)
        for frame in (texts, targets, times, values)
    )
    facts = times.agg({"time": "min", "arrival": "max"})
    facts["runs"] = runs.groupby(level=SITE).nunique().min(axis=1).groupby(level=UNIT).max()
    results = {
        name: latest[name].agg("max" if data.targets[name].binary else "mean").to_numpy()
        for name in targets.columns.difference(list(wide))
    }
    if has_sites:
        kept = ~is_copy & ~is_mean.to_numpy()[order[named[order]]]
        rows.sites = site_rows(places[kept], targets[kept], data, wide)
        for name in set(wide.values()):
            own = latest[[column for column in wide if wide[column] == name]].mean()
            if (
                own.mean(axis=1) - results.get(name, np.nan)
            ).abs().median() > own.stack().std() / 2:
                raise InputError(
                    f"'{name}' is not the mean of its sites. Give the target a new name."
                )
            results.setdefault(name, own.mean(axis=1).to_numpy())
        varying = [rows.features[i][0] for i in np.flatnonzero(values.std().median() > 0)]
        if varying:
            audit.note(
                f"These differ from site to site: {', '.join(varying[:8])}. Their means are "
                "sensors, so leave out (--ignore) any that is measured along with the result."
            )
    return replace(
        rows,
        ids=ids,
        labels={name: c.to_numpy(object) for name, c in texts.first().fillna("").items()},
        targets=results,
        facts={name: column.to_numpy() for name, column in facts.items()},
        values=values.mean().to_numpy(np.float32)[:, None],
    )

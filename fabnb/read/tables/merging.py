"""Make one unit of the rows that share an id: its sites, its retests and its duplicates.

At each site the latest value counts. The unit then has the mean of its sites, and fails if any of
them does. A table without sites has one site for each unit, so there the latest row counts.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.read.columns import ColumnReader
from fabnb.read.contribution import FeatureName, TableContribution, shown_id
from fabnb.read.tables.rows import Rows
from fabnb.read.tables.site_summaries import without_site_summaries
from fabnb.read.tables.sites import UNIT, UNIT_AND_SITE, site_details, site_rows
from fabnb.study.audit import Audit
from fabnb.study.layout import UNIT_STEP
from fabnb.study.schema import FileKind

MOST_LISTED = 8


@dataclass(frozen=True)
class _Places:
    """Where on its unit each row was measured."""

    details: pd.DataFrame  # `site`, `x` and `y`, and any `test_site` and `bin`.
    site: np.ndarray  # A number for each distinct place.
    is_unit_mean: np.ndarray  # The study has sites, but none of this unit's rows names one.


@dataclass(frozen=True)
class _Grouped:
    """The rows that have an id, in time order. Every frame is indexed by unit and site."""

    ids: np.ndarray  # Of each unit.
    rows: np.ndarray  # Where each row is in its table.
    unit_of_row: np.ndarray  # For all the table's rows. It is -1 for a row with no id.
    labels: pd.DataFrame
    results: pd.DataFrame
    times: pd.DataFrame
    readings: pd.DataFrame
    fingerprints: pd.Series  # A hash of each row's unit, site and readings.


def merge_rows(rows: Rows, columns: ColumnReader) -> TableContribution:
    """One unit for each id, in the order of first appearance."""
    return _merge(without_site_summaries(rows, columns), columns)


def _merge(rows: Rows, columns: ColumnReader) -> TableContribution:
    has_ids = bool((rows.ids != "").all())
    if has_ids and len(set(rows.ids)) == len(rows.ids) and not _has_sites(rows, columns.data):
        columns.audit.count(FileKind.TABLE, "became a unit", len(rows.ids))
        return _row_for_row(rows)
    places = _places(rows, columns.data)
    grouped = _grouped(rows, places, rework=np.zeros(len(rows.ids), int))
    return _merged(rows, places, grouped, columns)


def merge_rows_by_pass(rows: Rows, columns: ColumnReader) -> list[TableContribution]:
    """One for each pass through the tool. An id's rows at a later time are of a later pass."""
    rows = without_site_summaries(rows, columns)
    places = _places(rows, columns.data)
    rank = pd.Series(rows.time).groupby([rows.ids, places.site]).rank(method="dense")
    rework = (rank - 1).fillna(0).to_numpy(int)
    if not rework.any():
        return [_merge(rows, columns)]
    grouped = _grouped(rows, places, rework)
    contribution = _merged(rows, places, grouped, columns)
    rework_of_unit = pd.Series(rework[grouped.rows], grouped.times.index).groupby(level=UNIT).max()
    return [
        _take(contribution, rework_of_unit.to_numpy() == count) for count in range(rework.max() + 1)
    ]


def _row_for_row(rows: Rows) -> TableContribution:
    return TableContribution(
        schema=rows.schema,
        ids=rows.ids,
        labels=rows.labels,
        results=rows.results,
        steps=[UNIT_STEP],
        features=[FeatureName(sensor) for sensor in rows.sensors],
        values=rows.readings[:, None],
        time=rows.time,
        arrival=rows.arrival,
        conflicting_rows=np.ones(len(rows.ids)),
        sites=rows.dies,
    )


def _take(contribution: TableContribution, chosen: np.ndarray) -> TableContribution:
    sites = contribution.sites
    if sites is not None:
        sites = sites[chosen[sites["unit"]]]
        new_position = np.cumsum(chosen) - 1
        sites = sites.assign(unit=new_position[sites["unit"]])
    return replace(
        contribution,
        ids=contribution.ids[chosen],
        labels={name: cells[chosen] for name, cells in contribution.labels.items()},
        results={name: values[chosen] for name, values in contribution.results.items()},
        values=contribution.values[chosen],
        time=contribution.time[chosen],
        arrival=contribution.arrival[chosen],
        conflicting_rows=contribution.conflicting_rows[chosen],
        sites=sites,
    )


def _site_columns(rows: Rows) -> dict[str, str]:
    """Those of the study's site columns that this table has, each with its target."""
    return {name: rows.schema.sites[name] for name in rows.results if name in rows.schema.sites}


def _has_sites(rows: Rows, data: Data) -> bool:
    """Whether the table's own rows or columns give results site by site."""
    if rows.dies is not None:
        return False
    return bool(_site_columns(rows) or (rows.results and site_details(rows, data)))


def _places(rows: Rows, data: Data) -> _Places:
    nowhere = {"site": "", "x": np.nan, "y": np.nan}
    details = pd.DataFrame(nowhere | site_details(rows, data), range(len(rows.ids)))
    expects_site_rows = bool(data.site or data.x) and not _site_columns(rows)
    is_unplaced = (details["site"] == "") & details["x"].isna() & expects_site_rows
    is_unit_mean = is_unplaced.groupby(rows.ids).transform("all")
    # Among a unit's sites, rows that name none are further sites, and not repeats of one site.
    row_names = "row " + details.index.astype(str)
    details["site"] = details["site"].mask(is_unplaced & ~is_unit_mean, row_names)
    site = details.groupby(["site", "x", "y"], dropna=False).ngroup()
    return _Places(details, site.to_numpy(), is_unit_mean.to_numpy(bool))


def _grouped(rows: Rows, places: _Places, rework: np.ndarray) -> _Grouped:
    """Rows with the same id and the same `rework` count are one unit's."""
    has_id = rows.ids != ""
    identities = pd.DataFrame({"id": rows.ids, "rework": rework})[has_id]
    unit_of_row = np.full(len(rows.ids), -1)
    unit_of_row[has_id] = identities.groupby(["id", "rework"], sort=False).ngroup()
    first_rows = identities.drop_duplicates().index

    # By when they were measured, and then by when they were processed. Unknown times come first.
    order = np.lexsort([np.nan_to_num(time, nan=-np.inf) for time in (rows.time, rows.arrival)])
    order = order[has_id[order]]
    index = pd.MultiIndex.from_arrays([unit_of_row[order], places.site[order]])

    def arranged(cells: dict[str, np.ndarray] | np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(cells, range(len(rows.ids))).iloc[order].set_axis(index)

    readings = arranged(rows.readings)
    return _Grouped(
        ids=rows.ids[first_rows],
        rows=order,
        unit_of_row=unit_of_row,
        labels=arranged(rows.labels).astype(object).replace("", None),
        results=arranged(rows.results),
        times=arranged({"time": rows.time, "arrival": rows.arrival}),
        readings=readings,
        fingerprints=pd.util.hash_pandas_object(readings),
    )


def _merged(
    rows: Rows, places: _Places, grouped: _Grouped, columns: ColumnReader
) -> TableContribution:
    data = columns.data
    _refuse_id_in_several_lots(grouped, data)
    whole_rows = [grouped.labels, grouped.results, grouped.times, grouped.fingerprints]
    is_copy = pd.concat(whole_rows, axis=1).duplicated().to_numpy()
    _account_for_rows(rows, places, grouped, is_copy, columns)

    readings = _latest_at_each_site(grouped.readings)
    results = _results(grouped, _site_columns(rows), data, from_sites=_has_sites(rows, data))
    sites = None
    if rows.dies is not None:
        sites = rows.dies.assign(unit=grouped.unit_of_row[rows.dies["unit"]])
    elif _has_sites(rows, data):
        sites = _sites(rows, places, grouped, is_copy, data)
        _note_varying_sensors(rows.sensors, readings, columns.audit)

    labels = _latest_at_each_site(grouped.labels).first().fillna("")
    times = _times(grouped)
    return replace(
        _row_for_row(rows),
        ids=grouped.ids,
        labels={name: cells.to_numpy(object) for name, cells in labels.items()},
        results=results,
        values=readings.mean().to_numpy(np.float32)[:, None],
        time=times["time"].to_numpy(),
        arrival=times["arrival"].to_numpy(),
        conflicting_rows=_conflicting_rows(grouped),
        sites=sites,
    )


def _latest_at_each_site(frame: pd.DataFrame) -> DataFrameGroupBy:
    """Each site's last value in each column that is not missing, grouped by unit."""
    return frame.groupby(level=UNIT_AND_SITE).last().groupby(level=UNIT)


def _refuse_id_in_several_lots(grouped: _Grouped, data: Data) -> None:
    if not data.lot:
        return
    lots = grouped.labels[data.lot].groupby(level=UNIT).nunique()
    if lots.max() > 1:
        raise InputError(
            f"The id '{shown_id(grouped.ids[lots.idxmax()])}' is in several lots, so it "
            f"names several units. Add '{data.lot}' to `id` (--id)."
        )


def _account_for_rows(
    rows: Rows, places: _Places, grouped: _Grouped, is_copy: np.ndarray, columns: ColumnReader
) -> None:
    """Count what became of each row. If many were replaced, they may not be repeats at all."""
    audit = columns.audit
    units = len(grouped.ids)
    sites = len(grouped.times.index.unique())
    replaced = (~is_copy).sum() - sites
    audit.count(FileKind.TABLE, "became a unit", units)
    audit.dropped(FileKind.TABLE, "no id", len(rows.ids) - len(grouped.rows))
    audit.dropped(FileKind.TABLE, "exact duplicate", is_copy.sum())
    audit.count(FileKind.TABLE, "replaced by a later row of the unit", replaced)
    audit.count(FileKind.TABLE, "merged: a further site", sites - units)
    if replaced <= sites / 2:
        return
    names_no_site = places.is_unit_mean.all() or not _has_sites(rows, columns.data)
    if columns.data.has_sites and rows.results and names_no_site:
        raise InputError("Units have several results, but no site. Add the sites' columns.")
    audit.note(
        "Many ids have several rows, and only the latest counts. If the rows are sites, set "
        "`site` (--site); if they are different units, add a column to `id` (--id)."
    )


def _times(grouped: _Grouped) -> pd.DataFrame:
    """A unit ran when its first site did, and its result arrived with that of its last."""
    has_result = grouped.results.notna().any(axis=1)
    times = grouped.times.assign(arrival=grouped.times["arrival"].where(has_result))
    return _latest_at_each_site(times).agg({"time": "min", "arrival": "max"})


def _conflicting_rows(grouped: _Grouped) -> np.ndarray:
    """The most rows at one of a unit's sites that differ both in time and in their readings."""
    runs = pd.DataFrame({"time": grouped.times["time"], "readings": grouped.fingerprints})
    runs = runs[grouped.readings.notna().any(axis=1)]
    at_each_site = runs.groupby(level=UNIT_AND_SITE).nunique().min(axis=1)
    return at_each_site.groupby(level=UNIT).max().reindex(range(len(grouped.ids))).to_numpy(float)


def _results(
    grouped: _Grouped, site_columns: dict[str, str], data: Data, *, from_sites: bool
) -> dict[str, np.ndarray]:
    """Each target's result for each unit."""
    latest = _latest_at_each_site(grouped.results)
    results = {
        name: latest[name].agg("max" if data.targets[name].binary else "mean").to_numpy()
        for name in grouped.results.columns.difference(list(site_columns))
    }
    if not from_sites:
        return results
    for target in dict.fromkeys(site_columns.values()):
        sites = latest[[name for name in site_columns if site_columns[name] == target]].mean()
        mean = sites.mean(axis=1)
        if target not in results:
            results[target] = mean.to_numpy()
        elif (mean - results[target]).abs().median() > sites.stack().std() / 2:
            raise InputError(
                f"'{target}' is not the mean of its sites. Give the target a new name."
            )
    return results


def _sites(
    rows: Rows, places: _Places, grouped: _Grouped, is_copy: np.ndarray, data: Data
) -> pd.DataFrame:
    details = places.details.iloc[grouped.rows].set_axis(grouped.results.index)
    details.insert(0, "unit", grouped.unit_of_row[grouped.rows])
    is_site = ~is_copy & ~places.is_unit_mean[grouped.rows]
    return site_rows(details[is_site], grouped.results[is_site], _site_columns(rows), data)


def _note_varying_sensors(sensors: list[str], readings: DataFrameGroupBy, audit: Audit) -> None:
    varying = [sensors[column] for column in np.flatnonzero(readings.std().median() > 0)]
    if varying:
        audit.note(
            f"These differ from site to site: {', '.join(varying[:MOST_LISTED])}. Their means are "
            "sensors, so leave out (--ignore) any that is measured along with the result."
        )

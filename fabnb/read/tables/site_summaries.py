"""Drop the rows in which a metrology tool sums up a unit's sites, with the site left blank."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fabnb.read.columns import ColumnReader
from fabnb.read.contribution import shown_id
from fabnb.read.statistics import last_digits
from fabnb.read.tables.rows import Rows
from fabnb.read.tables.sites import site_details
from fabnb.study.schema import FileKind

MOST_TOLERANCE = 0.25  # In standard deviations of the unit's sites, however few digits are given.


def without_site_summaries(rows: Rows, columns: ColumnReader) -> Rows:
    """If most units with rows that name no site have a statistic among them, all such rows go.

    Otherwise those rows are further sites, and the audit says so.
    """
    details = site_details(rows, columns.data)
    if rows.dies is not None or rows.schema.sites or not details.keys() & {"site", "x"}:
        return rows
    places = pd.DataFrame({"site": "", "x": np.nan} | details)
    is_placed = (places["site"] != "") | places["x"].notna()
    is_extra = (~is_placed & is_placed.groupby(rows.ids).transform("any")).to_numpy() & (
        rows.ids != ""
    )
    if not is_extra.any():
        return rows

    is_statistic = np.zeros(len(rows.ids), bool)
    for name, values in rows.results.items():
        if not columns.data.targets[name].binary:
            is_statistic |= _is_statistic(values, is_placed, rows.ids)
    of_units = pd.Series(is_statistic[is_extra]).groupby(rows.ids[is_extra]).any()
    if of_units.mean() > 0.5:
        columns.audit.dropped(FileKind.TABLE, "summary of a unit's sites", is_extra.sum())
        return _take(rows, ~is_extra)
    columns.audit.note(
        f"Rows that name no site, and count as further sites of their units: {is_extra.sum():,}, "
        f"such as one of '{shown_id(rows.ids[is_extra][0])}'."
    )
    return rows


def _is_statistic(values: np.ndarray, is_placed: pd.Series, ids: np.ndarray) -> np.ndarray:
    """Which values are the mean, the range or the deviation of their unit's sites."""
    sites = pd.Series(values).where(is_placed).groupby(ids)
    deviation = sites.transform("std")
    statistics = [
        sites.transform("mean"),
        sites.transform("max") - sites.transform("min"),
        deviation,
        3 * deviation,
        sites.transform("std", ddof=0),
    ]
    tolerance = np.minimum(1.01 * last_digits(values), MOST_TOLERANCE * deviation.to_numpy())
    return (np.abs(np.array(statistics) - values) <= tolerance).any(axis=0)


def _take(rows: Rows, chosen: np.ndarray) -> Rows:
    def of_each(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: cells[chosen] for name, cells in columns.items()}

    return replace(
        rows,
        ids=rows.ids[chosen],
        labels=of_each(rows.labels),
        results=of_each(rows.results),
        time=rows.time[chosen],
        arrival=rows.arrival[chosen],
        coordinates=of_each(rows.coordinates),
        readings=rows.readings[chosen],
    )

"""Sites: places on a unit at which a result is measured.

An export has either a row for each site, or a column for each. Both become rows of `Study.sites`.
"""

import re
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.config.roles import Role
from fabnb.errors import InputError
from fabnb.read.columns import ColumnReader
from fabnb.read.tables.rows import Rows
from fabnb.spelling import key

# The levels of the index by which a table's rows are merged.
UNIT = 0
UNIT_AND_SITE = [0, 1]


def find_site_columns(columns: ColumnReader, *, required: bool) -> dict[str, str]:
    """The columns seen so far that are sites, each with the target that it measures."""
    data = columns.data
    has_a_row_for_each_site = len(data.site) == 1 and key(data.site[0]) in columns.seen
    if has_a_row_for_each_site:
        return {}
    sites = {}
    for pattern in map(key, data.site):
        found = _matching_columns(pattern, columns)
        if required and not found:
            columns.require([pattern], ", ".join(data.files), columns.seen)
            found = [pattern]  # It has another role as well.
        for column_key in found:
            name = columns.seen[column_key]
            sites[name] = _target_of(name, data)
    return sites


def _matching_columns(pattern: str, columns: ColumnReader) -> list[str]:
    """By a name or a glob. Failing that, `CD` stands for `CD1` and `CD_2`."""
    free = [name for name in columns.seen if columns.roles.get(name, Role.SITE) is Role.SITE]
    named = [name for name in free if name == pattern or fnmatchcase(name, pattern)]
    numbered = re.compile(rf"{re.escape(pattern)}[\W_]*\d+")
    return named or [name for name in free if numbered.fullmatch(name)]


def _target_of(column: str, data: Data) -> str:
    """The only measured target, or else the one with the longest name that the column's holds."""
    measured = [name for name, target in data.targets.items() if not target.binary]
    if len(measured) == 1:
        return measured[0]
    owners = [name for name in measured if key(name) in key(column)]
    if not owners:
        raise InputError(
            f"Which measurement is the site column '{column}' of? Sites in columns need "
            "one measured target, or else their target's name as part of their own."
        )
    return sorted(owners, key=len)[-1]


def site_details(rows: Rows, data: Data) -> dict[str, np.ndarray]:
    """What the table says of each row's site, under the names that `Study.sites` uses."""
    if rows.schema.sites:
        return rows.coordinates
    sources = {"site": next(iter(data.site), None), "test_site": data.test_site, "bin": data.bin}
    labels = {detail: rows.labels[name] for detail, name in sources.items() if name}
    return {detail: cells for detail, cells in labels.items() if cells.any()} | rows.coordinates


def site_rows(
    places: pd.DataFrame, results: pd.DataFrame, site_columns: dict[str, str], data: Data
) -> pd.DataFrame:
    """A row for each unit, site and target, with its latest `value` and its `first`.

    `places` and `results` are a table's rows in time order, indexed by unit and site.
    """
    tests = places.groupby(level=UNIT_AND_SITE)
    about = tests.last().assign(retests=tests.size() - 1)
    if "test_site" in places:  # A retest often moves to another, and the first is to blame.
        about["test_site"] = tests["test_site"].first()

    by_site = results.groupby(level=UNIT_AND_SITE)
    frames = []
    for name in results.columns.difference(list(site_columns.values()), sort=False):
        frame = about.assign(
            target=site_columns.get(name, name),
            value=by_site[name].last(),
            first=by_site[name].first(),
        )
        if name in site_columns:
            frame = frame.assign(site=name)
        elif data.targets[name].binary:
            frame = frame.assign(failed=frame["value"], failed_first=frame["first"])
        frames.append(frame.dropna(subset="value"))
    return _with_given_positions(pd.concat(frames, ignore_index=True), data)


def _with_given_positions(sites: pd.DataFrame, data: Data) -> pd.DataFrame:
    if not data.positions:
        return sites
    given = pd.DataFrame(data.positions, ["x", "y"]).T.rename(index=key)
    return sites.fillna(given.reindex(sites["site"].map(key)).set_axis(sites.index))

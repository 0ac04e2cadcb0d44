"""Columns that are a measurement in another form, or the sites that it sums up."""

import re

import numpy as np
import pandas as pd

from fabnb.spelling import key
from fabnb.study.layout import UNIT_STEP
from fabnb.study.leaks.kinds import ColumnKind, Leak, Suspect
from fabnb.study.study import Study

LEAST_UNITS = 20
COPY_CORRELATION = 0.9995  # Of ranks.
UNITS_PER_GRADE = 5  # At least, on average.
NEIGHBOURS = 5  # Results on each side of a cut, which show how dense they are there.
NEAR = 10  # Standard deviations of the target, within which a site lies from it.
UNITS_PER_SITE = 3  # At least, for a regression on the sites.
AGREEING_SHARE = 0.8  # Of the units, in which a statistic of the sites must give the target.
# What tells the sites of one measurement apart, in names such as Site1 or CD Top.
SITE_NAME = re.compile(
    r"\d+|top|bottom|left|right|cent(er|re)|mid(dle)?|edge|north|south|east|west|notch|flat"
    r"|(?<![a-z])[tblrc](?![a-z])|[\W_]"
)


def copies_measurement(suspect: Suspect, actual: np.ndarray) -> Leak | None:
    known = ~np.isnan(suspect.values)
    order = np.argsort(actual[known], kind="stable")
    values = suspect.values[known][order]
    actual = actual[known][order]
    if len(values) < LEAST_UNITS or len(np.unique(values)) < 2 or actual[0] == actual[-1]:
        return None
    if suspect.kind is not ColumnKind.TEXT:
        correlation = pd.Series(values).rank().corr(pd.Series(actual).rank())
        if abs(correlation) > COPY_CORRELATION:
            return Leak.COPY
    if suspect.kind is not ColumnKind.SIGNAL and _is_grade(values, actual):
        return Leak.GRADE
    return None


def _is_grade(values: np.ndarray, actual: np.ndarray) -> bool:
    """Whether a column cuts the results, which are ascending, into bands where they are dense.

    A recipe or a tool can separate them as cleanly, but at the gap between two clusters.
    """
    grades = len(np.unique(values))
    cuts = np.flatnonzero(values[1:] != values[:-1])  # The last unit of each band.
    if grades > len(values) / UNITS_PER_GRADE or len(cuts) > grades:
        return False
    if (actual[cuts] == actual[cuts + 1]).any():  # One result would have two grades.
        return False

    below = cuts[(cuts >= NEIGHBOURS) & (cuts + 1 + NEIGHBOURS < len(values))]
    if not len(below):
        return False
    above = below + 1
    gaps = actual[above] - actual[below]
    spans_below = actual[below] - actual[below - NEIGHBOURS]
    spans_above = actual[above + NEIGHBOURS] - actual[above]
    return (gaps < np.maximum(spans_below, spans_above)).mean() > 0.5


def sites_of_measurement(study: Study, target: str) -> list[str]:
    """Columns of which the target is a statistic, and any other statistics of them."""
    actual = study.targets[target].to_numpy()
    table = study.frame().loc[:, study.columns["step"].to_numpy() == UNIT_STEP].astype(float)
    distances = table.sub(actual, axis=0).abs().fillna(np.inf).median()
    nearest = distances[distances < NEAR * actual.std()].nsmallest(len(actual) // UNITS_PER_SITE)
    near = table[nearest.index]

    stems = np.array([SITE_NAME.sub("", key(name)) for name in table])
    groups = [*table.columns.groupby(stems).values(), _evenly_weighted(near, actual)]
    for names in groups:
        sites = table[names]
        if len(names) > 1 and _is_statistic_of(actual, sites):
            statistics = [name for name in near if _is_statistic_of(near[name], sites)]
            return [name for name in table if name in names or name in statistics]
    return []


def _evenly_weighted(columns: pd.DataFrame, actual: np.ndarray) -> pd.Index:
    """Whatever sites are called, a regression of their mean on them gives them equal weights."""
    complete = columns.notna().all(axis=1).to_numpy()
    weights = np.linalg.lstsq(columns[complete].to_numpy(), actual[complete])[0]
    return columns.columns[weights > weights.max(initial=0) / 2]


def _is_statistic_of(values: np.ndarray, sites: pd.DataFrame) -> bool:
    """Whether a statistic of the sites gives the values, and far better than any one site does."""

    def least_error(candidates: pd.DataFrame) -> float:
        return candidates.sub(values, axis=0).abs().quantile(AGREEING_SHARE).min()

    error = least_error(_statistics(sites))
    return error < min(np.nanstd(values) / 4, least_error(sites) / 3)


def _statistics(sites: pd.DataFrame) -> pd.DataFrame:
    """The usual ways in which metrology sums up a unit's sites."""
    lowest = sites.min(axis=1)
    highest = sites.max(axis=1)
    mean = sites.mean(axis=1)
    deviation = sites.std(axis=1)
    return pd.DataFrame(
        {
            "mean": mean,
            "median": sites.median(axis=1),
            "sum": sites.sum(axis=1),
            "lowest": lowest,
            "highest": highest,
            "range": highest - lowest,
            "sample deviation": deviation,
            "population deviation": sites.std(axis=1, ddof=0),
            "three sigma": 3 * deviation,
            "half-range non-uniformity (%)": 50 * (highest - lowest) / mean,
            "one-sigma non-uniformity (%)": 100 * deviation / mean,
        }
    )

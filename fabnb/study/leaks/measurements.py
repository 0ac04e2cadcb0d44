"""Columns that are a measurement in another form, or the sites that it sums up."""

import re
from collections.abc import Iterator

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
SCALE_SHARE = 0.1  # Sites whose levels differ by under this share are on one scale in any case.
MOST_SEARCHED = 40  # Columns on one scale, among which the sites are searched for,
MOST_SEARCHED_UNITS = 200  # in so many units.
# The error of a statistic, in standard deviations of the target. A search must come nearer.
MOST_ERROR = 0.25
MOST_ERROR_OF_A_SEARCH = 0.1
MOST_ERROR_OF_A_SUM = 0.02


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

    found: set[str] = set()
    for names, most_error in _possible_sites(table, near, actual):
        sites = table[names].to_numpy()
        if len(names) > 1 and _is_statistic_of(actual, sites, most_error):
            found.update(names)
            found.update(name for name in near if _is_statistic_of(near[name].to_numpy(), sites))
    return [name for name in table if name in found]


def _possible_sites(
    table: pd.DataFrame, near: pd.DataFrame, actual: np.ndarray
) -> Iterator[tuple[pd.Index, float]]:
    """Groups of columns, each with the error that its statistic may have."""
    stems = np.array([re.sub(r"[\d\W_]", "", key(name)) for name in table])
    for numbered in table.columns.groupby(stems).values():
        yield numbered, MOST_ERROR
    yield _evenly_weighted(near, actual), MOST_ERROR
    rows = np.linspace(0, len(actual) - 1, min(len(actual), MOST_SEARCHED_UNITS)).astype(int)
    for names in _on_one_scale(table):
        chosen = _search(table[names].to_numpy()[rows], actual[rows])
        yield names[chosen], MOST_ERROR_OF_A_SEARCH
    yield _summands(table, actual), MOST_ERROR_OF_A_SUM


def _on_one_scale(table: pd.DataFrame) -> list[pd.Index]:
    """The sites of a measurement lie near one another, whatever they are called."""
    spreads = table.std()
    levels = table.loc[:, spreads > 0].median().sort_values()
    reach = np.maximum(NEAR * spreads[levels.index], SCALE_SHARE * levels.abs())
    scale = (levels.diff() > np.minimum(reach, reach.shift())).cumsum()
    groups = levels.groupby(scale).groups.values()
    return [table.columns[table.columns.isin(names)] for names in groups if len(names) > 1]


def _search(columns: np.ndarray, actual: np.ndarray) -> list[int]:
    """Leave out one column after another, while a statistic of the rest comes nearer the target."""
    unknown = actual.std()  # The error for a unit that has none of the columns.

    def error(chosen: list[int]) -> float:
        errors = np.abs(_statistics(columns[:, chosen]) - actual)
        return np.nan_to_num(errors, nan=unknown).mean(axis=1).min()

    best = list(range(columns.shape[1]))
    while 2 < len(best) <= MOST_SEARCHED:
        fewer = min(([kept for kept in best if kept != gone] for gone in best), key=error)
        if error(fewer) >= error(best):
            break
        best = fewer
    return best


def _summands(table: pd.DataFrame, actual: np.ndarray) -> pd.Index:
    """A regression of a total on all columns gives its parts a weight of one, at any scale."""
    columns = table.loc[:, table.notna().mean() > AGREEING_SHARE].dropna()
    if not 0 < columns.shape[1] <= len(columns) / UNITS_PER_SITE:
        return table.columns[:0]
    totals = actual[table.index.get_indexer(columns.index)]
    weights = np.linalg.lstsq(columns.to_numpy(), totals)[0]
    return columns.columns[np.abs(weights - 1) < 0.1]


def _evenly_weighted(columns: pd.DataFrame, actual: np.ndarray) -> pd.Index:
    """Whatever sites are called, a regression of their mean on them gives them equal weights."""
    complete = columns.notna().all(axis=1).to_numpy()
    weights = np.linalg.lstsq(columns[complete].to_numpy(), actual[complete])[0]
    return columns.columns[weights > weights.max(initial=0) / 2]


def _is_statistic_of(values: np.ndarray, sites: np.ndarray, most_error: float = MOST_ERROR) -> bool:
    """Whether a statistic of the sites gives the values, and far better than any one site does."""
    error = _least_error(values, _statistics(sites))
    return error < min(most_error * np.nanstd(values), _least_error(values, sites.T) / 3)


def _least_error(values: np.ndarray, candidates: np.ndarray) -> float:
    """The error within which the best of the `[candidate, unit]` gives most of the values."""
    errors = np.sort(np.abs(candidates - values), axis=1)  # NaN sorts last.
    counts = np.isfinite(errors).sum(axis=1)
    typical = errors[np.arange(len(errors)), (AGREEING_SHARE * (counts - 1)).astype(int)]
    return np.min(typical, where=counts > 0, initial=np.inf)


@np.errstate(invalid="ignore", divide="ignore")
def _statistics(sites: np.ndarray) -> np.ndarray:
    """`[statistic, unit]`: the usual ways in which metrology sums up a unit's sites."""
    ordered = np.sort(sites, axis=1)  # NaN sorts last.
    counts = np.count_nonzero(~np.isnan(sites), axis=1)
    units = np.arange(len(sites))
    lowest = ordered[:, 0]
    highest = ordered[units, counts - 1]
    median = (ordered[units, (counts - 1) // 2] + ordered[units, counts // 2]) / 2
    total = np.nansum(sites, axis=1)
    mean = total / counts
    squares = np.where(counts, np.nansum((sites - mean[:, None]) ** 2, axis=1), np.nan)
    deviation = np.sqrt(squares / (counts - 1))
    spreads = [highest - lowest, deviation, np.sqrt(squares / counts), 3 * deviation]
    non_uniformities = [50 * (highest - lowest) / mean, 100 * deviation / mean]
    return np.array([mean, median, total, lowest, highest, *spreads, *non_uniformities])

"""Find columns that give the answer away.

Only near-exact agreement counts, and only where chance cannot explain it: a sensor that
predicts well is what a study hopes for.
"""

import re
from collections.abc import Iterator
from math import lgamma, log

import numpy as np
import pandas as pd

from fabnb.spelling import key
from fabnb.study.study import UNIT_STEP, Study

MOST_CODES = 64  # A column with more distinct values is a reading.
MOST_ROWS = 20_000
FALSE_ALARMS = 1e-4  # The chance allowed, over all columns, that luck looks like a leak.
SITE_NAME = re.compile(
    r"\d+|top|bottom|left|right|cent(er|re)|mid(dle)?|edge|north|south|east|west|notch|flat"
    r"|(?<![a-z])[tblrc](?![a-z])|[\W_]"
)


def find_leaks(study: Study, keep: list[str]) -> dict[str, str]:
    """The reason for each suspect column that is not in `keep`."""
    leaks: dict[str, str] = {}
    kept = set(map(key, keep))
    bar = log(FALSE_ALARMS / (study.table.shape[1] + study.context.shape[1] + 1))
    for name, target in study.layout.targets.items():
        rows = np.flatnonzero(study.targets[name].notna())
        if len(rows) > MOST_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
        part = study.take(rows)
        actual = part.targets[name].to_numpy()
        low = -np.inf if target.lower is None else target.lower
        high = np.inf if target.upper is None else target.upper
        failed = actual == 1 if target.binary else (actual < low) | (actual > high)
        # Where whole domains fail, whatever tells domains apart would look like a leak.
        mixed = (pd.Series(failed).groupby(part.units["domain"]).nunique() > 1).any()
        lots = pd.factorize(part.units["lot"])[0]
        for column, values, filled, kind in _candidates(part):
            reason = None if target.binary else _follows(values, actual, kind)
            if mixed and not reason and kind != "signal":
                reason = _tells_failures(values, filled, kind == "text", failed, lots, bar)
            if reason:
                leaks.setdefault(column, reason.format(f"'{name}'"))
        reason = f"a site of the measurement that '{name}' sums up, or a statistic of those sites"
        leaks |= dict.fromkeys([] if target.binary else _sites(part, actual), reason)
    return {column: reason for column, reason in leaks.items() if key(column) not in kept}


def _candidates(study: Study) -> Iterator[tuple[str, np.ndarray, np.ndarray, str]]:
    """Each column's name, values (NaN when blank), filled rows and kind.

    A `signal` moves within a trace, so it was recorded during processing. If it tells failures
    apart, that is the fault that the study looks for.
    """
    for name in study.layout.context:
        codes = pd.factorize(study.context[name].replace("", None))[0]
        yield name, np.where(codes < 0, np.nan, codes), codes >= 0, "text"
    position = {(f.sensor, f.statistic): i for i, f in enumerate(study.layout.features)}
    for (sensor, statistic), i in position.items():
        if statistic in ("", "mean"):
            by_step = np.array(study.values[:, :, i].T, float)
            filled = ~np.isnan(by_step).all(axis=0)
            low, high = (study.values[:, :, position.get((sensor, s), i)] for s in ("min", "max"))
            moves = np.fmin.reduce(low, axis=1) < np.fmax.reduce(high, axis=1)
            kind = "signal" if statistic and moves.sum() > 0.02 * filled.sum() else "number"
            for step, values in zip(study.layout.steps, by_step, strict=True):
                own_duration = (sensor, statistic) == ("duration", "") and step != UNIT_STEP
                # A step that only some units take says nothing against the sensor.
                if not own_duration and 2 * np.count_nonzero(~np.isnan(values)) > filled.sum():
                    yield sensor, values, filled, kind


def _sites(study: Study, actual: np.ndarray) -> list[str]:
    """Columns such as Site1 to Site5, or Top and Centre, of which `actual` is a statistic."""
    table = study.frame().loc[:, study.columns["step"].to_numpy() == UNIT_STEP].astype(float)
    numbered = table.columns.groupby(np.array([SITE_NAME.sub("", key(n)) for n in table]))
    # Sites with other names lie near their mean, and a regression gives them equal weights.
    distance = table.sub(actual, axis=0).abs().fillna(np.inf).median()
    near = table[distance[distance < 10 * actual.std()].nsmallest(len(actual) // 3).index]
    whole = near.notna().all(axis=1).to_numpy()
    weights = np.linalg.lstsq(near[whole].to_numpy(), actual[whole])[0]
    for names in [*numbered.values(), near.columns[weights > weights.max(initial=0) / 2]]:
        if len(names) > 1 and _sums_up(actual, table[names]):
            return [
                n for n in table if n in names or (n in near and _sums_up(table[n], table[names]))
            ]
    return []


def _sums_up(values: np.ndarray, sites: pd.DataFrame) -> bool:
    """Whether a statistic of the sites gives the values, and far better than any one site does."""
    low, high, mean, std = (sites.agg(how, axis=1) for how in ("min", "max", "mean", "std"))
    statistics = [mean, sites.median(axis=1), sites.sum(axis=1), low, high, high - low, std]
    statistics += [sites.std(axis=1, ddof=0), 3 * std, 50 * (high - low) / mean, 100 * std / mean]
    error, alone = (
        frame.sub(values, axis=0).abs().quantile(0.8).min()
        for frame in (pd.concat(statistics, axis=1), sites)
    )
    return error < min(np.nanstd(values) / 4, alone / 3)


def _ways(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)


def _luck(marked: np.ndarray, failed: np.ndarray, lots: np.ndarray) -> float:
    """The log of a bound on the chance that `marked` holds this many failures."""
    if (np.bincount(lots, marked) % np.bincount(lots) == 0).all() and lots.any():
        # Whole lots are marked, and lots fail together, so each is one piece of evidence.
        marked, failed = np.bincount(lots, marked) > 0, np.bincount(lots, failed) > 0
    both = int((marked & failed).sum())
    return _ways(marked.sum(), both) + _ways(failed.sum(), both) - _ways(len(failed), both)


def _tells_failures(
    values: np.ndarray,
    filled: np.ndarray,
    is_text: bool,
    failed: np.ndarray,
    lots: np.ndarray,
    bar: float,
) -> str | None:
    if filled.any() and failed[filled].all() and _luck(filled, failed, lots) < bar:
        return "filled only for units that fail {}"
    slack = int(0.02 * min(failed.sum(), (~failed).sum()))  # Retests leave a few mismatches.
    if (filled == failed).sum() <= slack and _luck(~filled, failed, lots) < bar:
        return "blank exactly for the units that fail {}"
    known = ~np.isnan(values)
    values, failed, lots = values[known], failed[known], pd.factorize(lots[known])[0]
    if failed.all() or not failed.any():
        return None
    levels, codes = np.unique(values, return_inverse=True)
    whole = (levels % 1 == 0).all()
    if is_text or len(levels) <= 2 or (whole and len(levels) <= MOST_CODES):
        failing = np.bincount(codes, failed) > np.bincount(codes) / 2
        exact = (failing[codes] != failed).sum() <= int(0.02 * min(failed.sum(), (~failed).sum()))
        choices = _ways(len(levels), failing.sum())
        if exact and _luck(failing[codes], failed, lots) + choices < bar:
            return "its values spell out pass or fail for {}, as a bin code does"
    passes = values[~failed]
    outside = (values < passes.min()) | (values > passes.max())
    if not is_text and (outside == failed).all() and _luck(outside, failed, lots) + 3 < bar:
        if whole and len(levels) == len(values) and np.median(np.diff(levels)) <= 2:
            return "a running number in a file sorted by {}"
        if min(failed.sum(), len(passes)) >= 20:  # A good sensor can separate a few by luck.
            return "limits on it reproduce {} exactly, so it is probably the measurement"
    return None


def _follows(values: np.ndarray, actual: np.ndarray, kind: str) -> str | None:
    known = ~np.isnan(values)
    order = np.argsort(actual[known], kind="stable")
    values, actual = values[known][order], actual[known][order]
    levels = len(np.unique(values))
    if len(values) < 20 or levels < 2 or actual[0] == actual[-1]:
        return None
    if kind != "text" and abs(pd.Series(values).rank().corr(pd.Series(actual).rank())) > 0.9995:
        return "a copy of {}, or a running number in a file sorted by it"
    # A grade or a rounded copy cuts the sorted target where it is dense. A recipe or a tool
    # can separate it as cleanly, but at the gap between two clusters.
    cuts = np.flatnonzero(values[1:] != values[:-1])
    ties = np.count_nonzero(actual[cuts] == actual[cuts + 1])
    inner = cuts[(cuts >= 5) & (cuts < len(values) - 6)]
    if (
        kind != "signal"
        and levels <= len(values) / 5
        and len(cuts) <= levels
        and not ties
        and len(inner)
    ):
        around = np.maximum(
            actual[inner] - actual[inner - 5], actual[inner + 6] - actual[inner + 1]
        )
        if (actual[inner + 1] - actual[inner] < around).mean() > 0.5:
            return "a grade or a rounded copy of {}"
    return None

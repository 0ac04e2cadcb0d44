"""Split a study forward in time with lots kept whole."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.config.settings import NEAREST, Split
from fabnb.errors import InputError
from fabnb.study.study import Study

TEST_PERIODS = 4
BLOCK_UNITS = 25  # A cassette's worth of consecutive units stands in for a lot.
STAND_IN_LOTS = ("block ", "unit ")  # How the names of such lots begin.
FEW_FAILURES, FEW_MEASUREMENTS = 100, 500  # Below these, one validation set is too noisy.
LEAST_TO_FIT = 5
LEAST_LOTS = 5  # That a verdict needs.
MOST_ROLLS, MOST_LEFT_OUT = 10, 40  # Folds, each of which fits every model.
# Ways to judge a study on more than its test lots.
ROLL, IN_TURN, LEAVE_OUT = "forward roll", "lots in turn", "leave one lot out"
EARLIEST_FOLD = 0.35  # The first fold still fits on this share of the rows.


@dataclass(frozen=True)
class Fold:
    """Boolean masks of the units to fit on and of the later ones to predict."""

    name: str
    fit: np.ndarray
    held: np.ndarray


def split(study: Study, options: Split, seed: int, targets: Collection[str] = ()) -> Study:
    """Add `split`, `period` (1-4 for test, else 0) and `fold` (the fold that holds a unit out).

    Where test lots are too few, every fold is judged, and `judged` names the method. `targets`
    are the domains that a transfer is for.
    """
    units = study.units.copy()
    measured = study.targets.notna().any(axis=1) | study.targets.empty  # Or no target at all.
    cutoff = _test_start(study, options)
    if units["time"].nunique() == 1:
        raise InputError("All units have the same time. Name another column, or leave `time` out.")
    units["lot"] = _lots(units, cutoff)
    start, train_share = _lot_starts(units, seed), 1 - options.validation_share
    own = measured & units["domain"].isin(targets)
    usual = _quantile(start[measured], train_share * (1 - options.test_share))
    if late := (start[own] < usual).sum() < LEAST_TO_FIT and start[own].nunique() >= LEAST_LOTS:
        measured = own  # A new tool starts late, so the calendar follows its own results.

    if options.leave_one_lot_out:
        start = start + units["lot"].rank(method="dense") * 1e-6  # Some may have begun together.
        # The test is the last lot, or as few more as give every target a result.
        latest = [start[measured & labels.notna()].max() for _, labels in study.targets.items()]
        cutoff = np.nanmin([start[measured].max(), *latest])
    if not (given := "split" in units):
        cutoff = _quantile(start[measured], 1 - options.test_share) if cutoff is None else cutoff
        units["split"] = np.where(start >= cutoff, "test", "train")
    test = units["split"] == "test"

    def from_share(share: float) -> pd.Series:
        """The train units that are left once this share of all earlier ones has gone by."""
        return (units["split"] == "train") & (start >= _quantile(start[measured & ~test], share))

    if not (units["split"] == "validation").any():
        units.loc[from_share(train_share), "split"] = "validation"
    _require_labels(study, units["split"], start)

    edges = [_quantile(start[test & measured], k / TEST_PERIODS) for k in range(1, TEST_PERIODS)]
    units["period"] = np.where(test, np.searchsorted(edges, start, side="right") + 1, 0)

    timed = units["time"].notna().any()
    few_lots = units["lot"][test & measured].nunique() < LEAST_LOTS and not options.folds
    starts = np.unique(start[measured & ~test])
    few_lots &= timed or len(starts) < MOST_LEFT_OUT
    if (options.leave_one_lot_out or few_lots) and not (given or study.targets.empty):
        method = LEAVE_OUT if options.leave_one_lot_out else ROLL if timed else IN_TURN
        if method != ROLL and len(starts) >= MOST_LEFT_OUT:
            raise InputError(
                f"Leaving one lot out is for studies of at most {MOST_LEFT_OUT} lots, and this has "
                f"{len(starts) + 1}. Name a `lot` column, or use the usual split."
            )
        if method == ROLL:  # Two lots are needed to learn from, unless other domains came first.
            starts = starts[0 if late else min(2, len(starts) - 1) :][-MOST_ROLLS:]
        folds = np.searchsorted(starts, start, side="right")
        return replace(study, units=units.assign(fold=np.where(test, 0, folds), judged=method))

    validation = units["split"] == "validation"
    arrived = validation & ~(units["arrival"] > units["time"][test].min())
    count = options.folds or ((3 if timed else 4) if _few_labels(study, arrived) else 1)
    units["fold"] = np.where(validation, count, 0)
    # Without an order in time to respect, every unit can take its turn at being held out.
    for fold, share in enumerate(
        np.linspace(EARLIEST_FOLD if timed else 0, train_share, count)[:-1], 1
    ):
        units.loc[from_share(share), "fold"] = fold
    return replace(study, units=units)


def judged(study: Study) -> str:
    """How a study with few lots is judged; empty for one that is judged on its test lots."""
    return study.units["judged"].iat[0] if "judged" in study.units else ""


def folds(study: Study) -> list[Fold]:
    """The forward validation folds, then `test`, which fits on train and validation."""
    units = study.units
    test = (units["split"] == "test").to_numpy()
    number = units["fold"].to_numpy()
    others = np.less if units["time"].notna().any() else np.not_equal
    sides = {
        f"fold {k}": (~test & others(number, k), number == k) for k in np.unique(number[number > 0])
    }
    sides["test"] = (~test, test)
    # A label that had not arrived when the held-out units began could not have been fitted on.
    known_at = units["arrival"].fillna(units["time"]).to_numpy()
    found = [
        Fold(name, earlier & ~(known_at > units["time"][held].min()), held)
        for name, (earlier, held) in sides.items()
    ]
    if judged(study) == LEAVE_OUT:
        found = [Fold(name, ~held, held) for name, (_, held) in sides.items()]
    some = slice(None, None, len(study) // 2000 + 1)

    def varies(rows: np.ndarray) -> bool:
        values = study.table[np.flatnonzero(rows)[some]]
        return len(values) > 1 and bool((np.fmax.reduce(values) > np.fmin.reduce(values)).any())

    kept = [fold for fold in found[:-1] if varies(fold.fit)]
    if not kept:
        raise InputError(
            "Before validation begins, no unit's result has arrived or no column varies. Add "
            "earlier data, or check `data.measured_at` and `data.delay_hours`."
        )
    for name, labels in study.targets.items():
        known = labels.notna().to_numpy()
        kept = [fold for fold in kept if known[fold.fit].sum() >= LEAST_TO_FIT]
        if not any((known & fold.held & found[-1].fit).any() for fold in kept):
            raise InputError(
                f"Too few results for {name!r} had arrived before the test to both fit and "
                f"validate ({known[found[-1].fit].sum()} of {known.sum()}). Check any delay."
            )
    return [*kept, found[-1]]


def _test_start(study: Study, options: Split) -> float | None:
    if options.test_start is None:
        return None
    if study.units["time"].isna().all():
        raise InputError("`split.test_start` needs a time column: set `data.time`.")
    text, dated = str(options.test_start).strip(), study.layout.dated
    with suppress(ValueError):
        if dated and re.match(r"\d{4}-\d\d-\d\d", text):
            return pd.to_datetime(text, format="ISO8601", utc=True).timestamp()
        if not dated or float(text) > 1e9:  # Seconds since 1970 are a date too.
            return float(text)
    wanted = "a date such as '2026-03-14 08:00'" if dated else "a number of seconds"
    raise InputError(f"`split.test_start` is '{text}', but this study's times need {wanted}.")


def _lots(units: pd.DataFrame, cutoff: float | None) -> pd.Series:
    if units["time"].isna().all():
        stand_in = "unit " + units["unit"]
    else:
        size = np.clip(len(units) // 40, 1, BLOCK_UNITS)
        block = (units["time"].rank(method="min", na_option="top") - 1) // size
        block = block + (units["time"] >= (np.inf if cutoff is None else cutoff))
        stand_in = "block " + block.astype(int).astype(str)
    return units["lot"].where(units["lot"] != "", stand_in)


def _lot_starts(units: pd.DataFrame, seed: int) -> pd.Series:
    """When each unit's lot began; without times, the lot's place in a seeded shuffle."""
    if units["time"].notna().any():
        return units.groupby("lot")["time"].transform("min").fillna(-np.inf)
    codes, names = pd.factorize(units["lot"], sort=True)
    return pd.Series(np.random.default_rng(seed).permutation(len(names))[codes], dtype=float)


def _quantile(values: pd.Series, share: float) -> float:
    return float(np.quantile(values, share, method="higher")) if len(values) else np.inf


def _few_labels(study: Study, rows: pd.Series) -> bool:
    labels = study.targets[rows]
    return any(
        labels[name].sum() < FEW_FAILURES
        if target.binary
        else labels[name].count() < FEW_MEASUREMENTS
        for name, target in study.layout.targets.items()
    )


def _require_labels(study: Study, splits: pd.Series, start: pd.Series) -> None:
    for name, labels in study.targets.items():
        if (starts := start[labels.notna()].nunique()) < 3:
            raise InputError(
                f"The lots measured for {name!r} begin at only {starts} different times. Lots stay "
                "whole, so at least three are needed: add data, or check `lot` and `time`."
            )
        counts = labels.groupby(splits).count().reindex(["train", "validation", "test"]).fillna(0)
        if not counts.all():
            spread = ", ".join(f"{count:.0f} in {part}" for part, count in counts.items())
            raise InputError(f"Each split needs units measured for {name!r}, but has {spread}.")
        if labels[splits != "test"].nunique() < 2:
            raise InputError(f"{name!r} has only one value before the test period.")


def sources_of(study: Study, named: dict[str, str]) -> dict[str, str]:
    """Each target domain's source. One left open is the well-measured domain whose sensors read
    most like the target's, before the test or else in the target's first lot."""
    units, domains = study.units, sorted(study.units["domain"].unique())
    for domain in {*named, *named.values()} - {*domains, NEAREST}:
        raise InputError(f"`domains` names {domain!r}; the data has {domains[:20]}.")
    first = folds(study)[0].fit & study.targets.notna().any(axis=1)
    results = units["domain"][first].value_counts().reindex(domains, fill_value=0)
    others = results.drop(list(named))
    offered = others.index[others >= max(others.max() / 4, LEAST_TO_FIT)]
    sources = {}
    for target, source in named.items():
        if source == NEAREST and len(offered):
            source = _nearest(study, target, list(offered))
        if results.get(source, 0) < LEAST_TO_FIT:
            raise InputError(
                f"The source of {target!r} ({source}) needs {LEAST_TO_FIT} measured units before "
                "validation begins. Name another under `domains.sources`, or add earlier data."
            )
        sources[target] = source
    return sources


def _nearest(study: Study, target: str, offered: list[str]) -> str:
    units = study.units
    first_lot = units["lot"][units["time"].fillna(0)[units["domain"] == target].idxmin()]
    early = study.take((units["split"] != "test") | (units["lot"] == first_lot))
    readings = pd.DataFrame(early.table)
    usual = readings.groupby(early.units["domain"]).median()
    distance = ((usual.loc[offered] - usual.loc[target]).abs() / readings.std()).clip(upper=2)
    unshared = usual.loc[offered].isna() != usual.loc[target].isna()
    return distance.mask(unshared, 2).mean(axis=1).fillna(0).idxmin()

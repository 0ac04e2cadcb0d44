"""Split a study forward in time with lots kept whole."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.config.settings import Split
from fabnb.errors import InputError
from fabnb.study.study import Study

TEST_PERIODS = 4
BLOCK_UNITS = 25  # A cassette's worth of consecutive units stands in for a lot.
FEW_FAILURES, FEW_MEASUREMENTS = 100, 500  # Below these, one validation set is too noisy.
LEAST_TO_FIT = 5
EARLIEST_FOLD = 0.35  # The first fold still fits on this share of the rows.


@dataclass(frozen=True)
class Fold:
    """Boolean masks of the units to fit on and of the later ones to predict."""

    name: str
    fit: np.ndarray
    held: np.ndarray


def split(study: Study, options: Split, seed: int) -> Study:
    """Add `split`, `period` (1-4 for test, else 0) and `fold` (the fold that holds a unit out)."""
    units = study.units.copy()
    measured = study.targets.notna().any(axis=1) | study.targets.empty  # Or no target at all.
    cutoff = _test_start(study, options)
    if units["time"].nunique() == 1:
        raise InputError("All units have the same time. Name another column, or leave `time` out.")
    units["lot"] = _lots(units, cutoff)
    start = _lot_starts(units, seed)

    if "split" not in units:
        if cutoff is None:
            cutoff = _quantile(start[measured], 1 - options.test_share)
        units["split"] = np.where(start >= cutoff, "test", "train")
    test = units["split"] == "test"

    def from_share(share: float) -> pd.Series:
        """The train units that are left once this share of all earlier ones has gone by."""
        return (units["split"] == "train") & (start >= _quantile(start[measured & ~test], share))

    train_share = 1 - options.validation_share
    if not (units["split"] == "validation").any():
        units.loc[from_share(train_share), "split"] = "validation"
    _require_labels(study, units["split"], start)

    edges = [_quantile(start[test & measured], k / TEST_PERIODS) for k in range(1, TEST_PERIODS)]
    units["period"] = np.where(test, np.searchsorted(edges, start, side="right") + 1, 0)

    validation, timed = units["split"] == "validation", units["time"].notna().any()
    arrived = validation & ~(units["arrival"] > units["time"][test].min())
    count = options.folds or ((3 if timed else 4) if _few_labels(study, arrived) else 1)
    units["fold"] = np.where(validation, count, 0)
    # Without an order in time to respect, every unit can take its turn at being held out.
    for fold, share in enumerate(
        np.linspace(EARLIEST_FOLD if timed else 0, train_share, count)[:-1], 1
    ):
        units.loc[from_share(share), "fold"] = fold
    return replace(study, units=units)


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


def transfer_domains(study: Study, sources: dict[str, str]) -> list[str]:
    """The targets and sources that `domains.sources` names, which the data must have."""
    domains, named = sorted(study.units["domain"].unique()), sorted({*sources, *sources.values()})
    for domain in set(named) - set(domains):
        raise InputError(f"`domains.sources` names {domain!r}; the data has {domains[:20]}.")
    return named

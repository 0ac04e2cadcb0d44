"""Split a study forward in time with lots kept whole."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.data.study import Study
from fabnb.errors import InputError
from fabnb.settings import Split

TEST_PERIODS = 4
BLOCK_UNITS = 25  # A cassette's worth of consecutive units stands in for a lot.
FEW_FAILURES, FEW_MEASUREMENTS = 40, 150  # Below these, one validation set is too noisy.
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
    measured = study.targets.notna().any(axis=1)
    cutoff = _test_start(study, options)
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
    _require_labels(study, units["split"])

    edges = [_quantile(start[test & measured], k / TEST_PERIODS) for k in range(1, TEST_PERIODS)]
    units["period"] = np.where(test, np.searchsorted(edges, start, side="right") + 1, 0)

    validation, timed = units["split"] == "validation", units["time"].notna().any()
    count = options.folds or ((3 if timed else 4) if _few_labels(study.take(validation)) else 1)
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
    labelled = study.targets.notna().to_numpy()
    usable = [fold for fold in found if labelled[fold.fit].sum(axis=0).min() >= 5]
    if len(usable) < 2:
        raise InputError(
            "Too few measurements had arrived before validation began. Add earlier data, "
            "or check `data.measured_at` and `data.delay_hours`."
        )
    return usable


def _test_start(study: Study, options: Split) -> float | None:
    if options.test_start is None:
        return None
    if study.units["time"].isna().all():
        raise InputError("`split.test_start` needs a time column: set `data.time`.")
    from fabnb.data.values import to_seconds

    return to_seconds(options.test_start, study.layout.dated)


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


def _few_labels(study: Study) -> bool:
    return any(
        study.targets[name].sum() < FEW_FAILURES
        if target.binary
        else study.targets[name].count() < FEW_MEASUREMENTS
        for name, target in study.layout.targets.items()
    )


def _require_labels(study: Study, splits: pd.Series) -> None:
    for name, labels in study.targets.items():
        for part in ("train", "validation", "test"):
            if not labels[splits == part].count():
                raise InputError(
                    f"No unit measured for {name!r} falls in the {part} split. Lots stay whole, so "
                    "at least three are needed: add data, or check `data.lot` and `split`."
                )
        if labels[splits != "test"].nunique() < 2:
            raise InputError(
                f"{name!r} has only one value before the test period, so there is nothing to "
                "learn from. Add earlier data, or lower `split.test_share`."
            )

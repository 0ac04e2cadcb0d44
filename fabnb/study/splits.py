"""Split a study forward in time with lots kept whole."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.config.settings import Split
from fabnb.errors import InputError
from fabnb.study.folds import LEAST_TO_FIT, Judging
from fabnb.study.scores import LEAST_LOTS
from fabnb.study.study import Study

TEST_PERIODS = 4
BLOCK_UNITS = 25  # A cassette's worth of consecutive units stands in for a lot,
LEAST_BLOCKS = 40  # or fewer, where that would make fewer blocks than this.
# With fewer results than these, one validation set is too noisy, so several folds are used.
FEW_FAILURES = 100
FEW_MEASUREMENTS = 500
TIMED_FOLDS = 3
UNTIMED_FOLDS = 4
EARLIEST_FOLD = 0.35  # The first fold still fits on this share of the rows.
# Every model is fitted once for each fold, so the folds of single lots are limited.
MOST_ROLLS = 10
MOST_LEFT_OUT = 40
LOTS_BEFORE_A_ROLL = 2
TIE_BREAK = 1e-6  # Seconds, to order lots that began together.
EARLIEST_TIMESTAMP = 1e9  # A larger number is taken for seconds since 1970.


@dataclass(frozen=True)
class _Calendar:
    """When lots began, and the units by which shares of the study are counted."""

    start: pd.Series  # Of each unit's lot. Without times, the lot's place in a seeded shuffle.
    counted: pd.Series  # The measured units, or only those of a new tool.
    follows_new_tool: bool

    def start_after(self, share: float, among: pd.Series | bool = True) -> float:
        """The first start of a lot once this share of the counted units has gone by."""
        starts = self.start[self.counted & among]
        return float(np.quantile(starts, share, method="higher")) if len(starts) else np.inf

    def training_units_after(self, share: float, splits: pd.Series) -> pd.Series:
        """The train units that are left once this share of all before the test has gone by."""
        return (splits == "train") & (self.start >= self.start_after(share, splits != "test"))

    def starts_before_test(self, splits: pd.Series) -> np.ndarray:
        return np.unique(self.start[self.counted & (splits != "test")])


def split(study: Study, options: Split, seed: int, target_domains: Collection[str] = ()) -> Study:
    """Add `split`, `period` (1-4 for test, else 0) and `fold` (the fold that holds a unit out).

    Units with no lot are given a stand-in. A `split` that the units already have is kept.
    `target_domains` are the domains that a transfer is for.
    """
    test_start = _named_test_start(study, options)
    if study.units["time"].nunique() == 1:
        raise InputError("All units have the same time. Name another column, or leave `time` out.")
    study = _with_stand_in_lots(study, test_start)
    calendar = _calendar(study, options, seed, target_domains)

    splits = _splits(study, calendar, options, test_start)
    _require_results(study, splits, calendar)
    judging = _judging(study, calendar, options, splits)
    if judging is Judging.TEST_LOTS:
        folds = _validation_folds(study, calendar, options, splits)
    else:
        folds = _fold_for_each_lot(calendar, judging, splits)
    units = study.units.assign(split=splits, period=_periods(calendar, splits), fold=folds)
    return replace(study, units=units, judging=judging)


def _named_test_start(study: Study, options: Split) -> float | None:
    """`split.test_start`, in the study's own seconds."""
    if options.test_start is None:
        return None
    if study.units["time"].isna().all():
        raise InputError("`split.test_start` needs a time column: set `data.time`.")
    text = str(options.test_start).strip()
    dated = study.layout.dated
    with suppress(ValueError):
        if dated and re.match(r"\d{4}-\d\d-\d\d", text):
            return pd.to_datetime(text, format="ISO8601", utc=True).timestamp()
        if not dated or float(text) > EARLIEST_TIMESTAMP:
            return float(text)
    wanted = "a date such as '2026-03-14 08:00'" if dated else "a number of seconds"
    raise InputError(f"`split.test_start` is '{text}', but this study's times need {wanted}.")


def _with_stand_in_lots(study: Study, test_start: float | None) -> Study:
    """A unit with no lot joins a block of time or, with no times, is a lot of its own."""
    units = study.units
    if units["time"].isna().all():
        stand_ins = "unit " + units["unit"]
    else:
        stand_ins = "block " + _blocks_of_time(units["time"], test_start).astype(str)
    # Lots are grouped by name, so a stand-in must not share a real lot's.
    while (taken := stand_ins.isin(units["lot"])).any():
        stand_ins = stand_ins.mask(taken, stand_ins + " (stand-in)")
    lots = units["lot"].where(units["lot"] != "", stand_ins)
    return replace(study, units=units.assign(lot=lots, stand_in_lot=study.real_lots == ""))


def _blocks_of_time(time: pd.Series, test_start: float | None) -> pd.Series:
    size = np.clip(len(time) // LEAST_BLOCKS, 1, BLOCK_UNITS)
    blocks = (time.rank(method="min", na_option="top") - 1) // size
    if test_start is not None:
        blocks = blocks + (time >= test_start)  # No block may lie across the start of the test.
    return blocks.astype(int)


def _calendar(
    study: Study, options: Split, seed: int, target_domains: Collection[str]
) -> _Calendar:
    units = study.units
    start = _lot_starts(units, seed)
    measured = pd.Series(study.has_result | study.targets.empty)  # Or no target at all.
    calendar = _Calendar(start, measured, follows_new_tool=False)

    # A new tool starts late. If it would have nothing to train on, its own results set the dates.
    of_new_tool = measured & units["domain"].isin(target_domains)
    train_share = (1 - options.validation_share) * (1 - options.test_share)
    results_to_train_on = (start[of_new_tool] < calendar.start_after(train_share)).sum()
    if results_to_train_on < LEAST_TO_FIT and start[of_new_tool].nunique() >= LEAST_LOTS:
        calendar = _Calendar(start, of_new_tool, follows_new_tool=True)

    if options.leave_one_lot_out:
        return replace(calendar, start=start + units["lot"].rank(method="dense") * TIE_BREAK)
    return calendar


def _lot_starts(units: pd.DataFrame, seed: int) -> pd.Series:
    if units["time"].notna().any():
        return units.groupby("lot")["time"].transform("min").fillna(-np.inf)
    codes, names = pd.factorize(units["lot"], sort=True)
    return pd.Series(np.random.default_rng(seed).permutation(len(names))[codes], dtype=float)


def _splits(
    study: Study, calendar: _Calendar, options: Split, test_start: float | None
) -> pd.Series:
    """Whether each unit is for `train`, `validation` or `test`."""
    if options.leave_one_lot_out:
        test_start = _last_start_with_every_target(study, calendar)
    elif test_start is None:
        test_start = calendar.start_after(1 - options.test_share)

    if "split" in study.units:
        splits = study.units["split"]
    else:
        splits = pd.Series(np.where(calendar.start >= test_start, "test", "train"))
    if (splits == "validation").any():
        return splits
    is_validation = calendar.training_units_after(1 - options.validation_share, splits)
    return splits.mask(is_validation, "validation")


def _last_start_with_every_target(study: Study, calendar: _Calendar) -> float:
    """The start of the last lot, or of as few more as give every target a result."""
    last_starts = [
        calendar.start[calendar.counted & labels.notna()].max()
        for _, labels in study.targets.items()
    ]
    return np.nanmin([calendar.start[calendar.counted].max(), *last_starts])


def _require_results(study: Study, splits: pd.Series, calendar: _Calendar) -> None:
    parts = ["train", "validation", "test"]
    for name, labels in study.targets.items():
        starts = calendar.start[labels.notna()].nunique()
        if starts < len(parts):
            raise InputError(
                f"The lots measured for {name!r} begin at only {starts} different times. Lots stay "
                "whole, so at least three are needed: add data, or check `lot` and `time`."
            )
        counts = labels.groupby(splits).count().reindex(parts).fillna(0)
        if not counts.all():
            spread = ", ".join(f"{count:.0f} in {part}" for part, count in counts.items())
            raise InputError(f"Each split needs units measured for {name!r}, but has {spread}.")
        if labels[splits != "test"].nunique() < 2:
            raise InputError(f"{name!r} has only one value before the test period.")


def _periods(calendar: _Calendar, splits: pd.Series) -> np.ndarray:
    is_test = splits == "test"
    edges = [calendar.start_after(k / TEST_PERIODS, is_test) for k in range(1, TEST_PERIODS)]
    return np.where(is_test, np.searchsorted(edges, calendar.start, side="right") + 1, 0)


def _judging(study: Study, calendar: _Calendar, options: Split, splits: pd.Series) -> Judging:
    """Where the test lots are too few for a verdict, every lot is held out once and judged."""
    if "split" in study.units or study.targets.empty:
        return Judging.TEST_LOTS
    earlier_lots = len(calendar.starts_before_test(splits))
    if options.leave_one_lot_out:
        if earlier_lots >= MOST_LEFT_OUT:
            raise InputError(
                f"Leaving one lot out is for studies of at most {MOST_LEFT_OUT} lots, and this has "
                f"{earlier_lots + 1}. Name a `lot` column, or use the usual split."
            )
        return Judging.LEAVE_ONE_LOT_OUT

    test_lots = study.units["lot"][calendar.counted & (splits == "test")].nunique()
    if test_lots >= LEAST_LOTS or options.folds:
        return Judging.TEST_LOTS
    if study.units["time"].notna().any():
        return Judging.FORWARD_ROLL
    return Judging.LOTS_IN_TURN if earlier_lots < MOST_LEFT_OUT else Judging.TEST_LOTS


def _fold_for_each_lot(calendar: _Calendar, judging: Judging, splits: pd.Series) -> np.ndarray:
    starts = calendar.starts_before_test(splits)
    if judging is Judging.FORWARD_ROLL:
        # The first lots are only learnt from, unless other domains came before them.
        if not calendar.follows_new_tool:
            starts = starts[min(LOTS_BEFORE_A_ROLL, len(starts) - 1) :]
        starts = starts[-MOST_ROLLS:]
    return np.where(splits == "test", 0, np.searchsorted(starts, calendar.start, side="right"))


def _validation_folds(
    study: Study, calendar: _Calendar, options: Split, splits: pd.Series
) -> np.ndarray:
    """The last fold holds out the validation units, and any before it share out the train units."""
    timed = study.units["time"].notna().any()
    if options.folds:
        count = options.folds
    elif _has_few_validation_results(study, splits):
        count = TIMED_FOLDS if timed else UNTIMED_FOLDS
    else:
        count = 1

    # Without an order in time to respect, every unit can take its turn at being held out.
    first_share = EARLIEST_FOLD if timed else 0
    shares = np.linspace(first_share, 1 - options.validation_share, count)[:-1]
    folds = np.where(splits == "validation", count, 0)
    for number, share in enumerate(shares, start=1):
        folds[calendar.training_units_after(share, splits)] = number
    return folds


def _has_few_validation_results(study: Study, splits: pd.Series) -> bool:
    late = study.units["arrival"] > study.units["time"][splits == "test"].min()
    results = study.targets[(splits == "validation") & ~late]
    for name, target in study.layout.targets.items():
        if target.binary and results[name].sum() < FEW_FAILURES:
            return True
        if not target.binary and results[name].count() < FEW_MEASUREMENTS:
            return True
    return False

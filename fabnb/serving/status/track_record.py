"""A target's logged predictions and results, beside what the model knew when it was saved."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.durations import HOUR
from fabnb.policy.policy import Policy
from fabnb.serving.charts import Charts, hold_charts, measurement_charts, pass_fail_charts
from fabnb.study.history import moving_average, streams
from fabnb.study.plausible import gross
from fabnb.study.scores import main_score

LEAST_RESULTS = 15  # Fewer are too little to tell.
LATELY = 30  # The newest results, which show the present level.
LATELY_PASS_FAIL = 100  # A rate of failures takes more results to show.
CLEAR_BIAS = 3  # In standard errors.


@dataclass(frozen=True)
class Promise:
    """How the model did on one target in its book's replay."""

    score: float  # RMSE or ROC-AUC. NaN if the replay had no trusted results.
    distrusted: float  # The share of units.
    spread: float | None  # These two are from `charts.promise`.
    dependence: float

    @classmethod
    def of(cls, policy: Policy, target: str) -> Promise:
        promised = policy.provenance.get("promised", {}).get(target, {})
        return cls(
            score=promised.get(main_score(policy.layout.targets[target].binary), np.nan),
            distrusted=promised.get("distrusted", 0),
            spread=promised.get("spread"),
            dependence=promised.get("dependence", 1),
        )


@dataclass(frozen=True)
class TrackRecord:
    """One target's units in time order, over all chambers or in one.

    `rows` has the log's columns. Its `raw` is NaN for a unit whose inputs were in doubt, or whose
    result the model learnt from. It also has:

    - `gross`: whether the result is a typo or the like
    - `sound`: whether the result may be used to score the model
    - `trained_level`: the mean of the chamber's results before service began
    - `known_bias`: the chamber's bias at the end of training, or 0 if none was clear
    - `moving_average`: what the chamber's moving average would have predicted
    """

    target: str
    chamber: str | None  # None for all chambers together.
    rows: pd.DataFrame
    promise: Promise
    charts: Charts


def track_records(policy: Policy, outcomes: pd.DataFrame, since: float) -> Iterator[TrackRecord]:
    """Each target's records, for a service that began at the time `since`."""
    for target, logged in outcomes.groupby("target", sort=False):
        promise = Promise.of(policy, target)
        rows = _beside_training(beside_levels(logged, policy, target, since), policy, target)
        rows["moving_average"] = _moving_average(rows, policy)
        for chamber, part in by_chamber(rows):
            charts = _charts(part, policy, target, promise)
            yield TrackRecord(target, chamber, part, promise, charts)


def by_chamber(rows: pd.DataFrame) -> Iterator[tuple[str | None, pd.DataFrame]]:
    """All the rows under None, followed by each chamber's if there are several."""
    yield None, rows
    if rows["chamber"].nunique() > 1:
        yield from rows.groupby("chamber")


def beside_levels(rows: pd.DataFrame, policy: Policy, target: str, since: float) -> pd.DataFrame:
    """The rows with `gross` and `trained_level`."""
    # A typo would swamp the figures. It stays in the charts, since a run of them is a fault.
    is_gross = gross(rows, rows["actual"].to_numpy(), policy.intake.ranges.get(target, {}))
    levels = policy.recent.levels_before(since, policy.column_of(target))
    return rows.assign(gross=is_gross, trained_level=levels.reindex(streams(rows)).to_numpy())


def _beside_training(rows: pd.DataFrame, policy: Policy, target: str) -> pd.DataFrame:
    trained = _remembered_results(policy, target)
    # A result that the model learnt from would flatter it.
    identity = ["unit" if policy.intake.data.id else "time", "actual"]
    learnt_from = rows.set_index(identity).index.isin(trained.set_index(identity).index)
    raw = rows["raw"].mask(learnt_from)
    biases = _known_biases(trained, policy.layout.targets[target].binary)
    return rows.assign(
        raw=raw,
        sound=raw.notna() & rows["actual"].notna() & ~rows["gross"],
        known_bias=biases.reindex(streams(rows), fill_value=0).to_numpy(),
    )


def _remembered_results(policy: Policy, target: str) -> pd.DataFrame:
    column = policy.column_of(target)
    recent = policy.recent
    units = recent.units.frame().assign(actual=recent.actual[:, column], raw=recent.raw[:, column])
    return units.dropna(subset="actual").sort_values("time", kind="stable")


def _known_biases(trained: pd.DataFrame, binary: bool) -> pd.Series:
    """By stream. A model that was retrained soon after a shift keeps some of it as a bias."""
    newest = trained.groupby(streams(trained)).tail(LATELY_PASS_FAIL if binary else LATELY)
    errors = (newest["actual"] - newest["raw"]).groupby(streams(newest))
    biases = errors.mean()
    return biases[biases.abs() > CLEAR_BIAS * errors.sem()]


def _moving_average(rows: pd.DataFrame, policy: Policy) -> np.ndarray:
    """Like the model, it learns of a result only after that unit's batch."""
    batch_length = HOUR * policy.plan.batch_hours if policy.period else 1
    end_of_batch = (rows["time"] // batch_length + 1) * batch_length - 1
    units = rows.assign(arrival=np.fmax(rows["arrival"], end_of_batch))
    return moving_average(units, rows["actual"].where(rows["sound"]).to_numpy())


def _charts(rows: pd.DataFrame, policy: Policy, target: str, promise: Promise) -> Charts:
    if policy.normal:
        return hold_charts(rows, policy.normal.false_alarms)
    results = rows.dropna(subset=["actual", "raw"])
    uncertainty = policy.rules[target].uncertainty
    if uncertainty is None:
        return pass_fail_charts(results)
    return measurement_charts(results, uncertainty, promise.spread, promise.dependence)

"""Read a version's decisions and results from the log, and sum them up."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fabnb.durations import DAY
from fabnb.policy.policy import Policy
from fabnb.serving.log import Log
from fabnb.serving.status import steps, wording
from fabnb.serving.status.alarms import Alarm, find_alarms
from fabnb.serving.status.drift import drifting_sensors
from fabnb.serving.status.figures import figures_of
from fabnb.serving.status.process import process_shifts
from fabnb.serving.status.steps import NEWEST_UNITS, NextStep, StepKind
from fabnb.serving.status.track_record import LEAST_RESULTS, TrackRecord, track_records

MOST_UNITS = 20_000


class State(StrEnum):
    """`fabnb status --json` prints these values for other programs, so they never change."""

    HEALTHY = "healthy"
    ALARM = "alarm"
    TOO_LITTLE_TO_TELL = "too little to tell"


@dataclass(frozen=True)
class Status:
    """How one version of a model has done in service, as ``model.status()`` returns it.

    It rests on the version's newest 20,000 units in the log. `fabnb status` prints the same.

    Attributes
    ----------
    model : str
        The version's name.
    state : str
        ``"alarm"``, ``"healthy"``, or ``"too little to tell"`` before 15 results.
    alarms : list
        A record for each alarm. ``summary["alarms"]`` has them in words.
    next_steps : list
        A record for each thing to do. ``summary["next"]`` has them in words.
    drifting_sensors : dict of str to float, or None
        The sensors whose typical lot is clearly over a standard deviation from its mean in
        training, with their shifts, the largest first. None if there are too few lots to tell.
    last_scored : str or None
        When this version last scored a unit, in UTC.
    model_age_days : float
        How much older the model's data is than the newest scored unit. NaN if that is unknown.
    newest_result_age_days : float
        The same for the newest unit that has a result.
    budget : float or None
        The share of units that the plan may measure.
    summary : dict
        All of the above, with alarms and steps in words, as ``fabnb status --json`` names them.
    figures : pandas.DataFrame
        A row for each ``target`` and ``chamber``, of which ``"all"`` comes first: counts, scores,
        bias, coverage and escapes.
    charts : pandas.DataFrame
        A row for each of their results, with its ``time``, and a column for each control chart.
        A chart signals at 1.

    Examples
    --------
    A month of later wafers comes out 2 thicker than its sensors would suggest:

    >>> log = getfixture("tmp_path") / "log.sqlite"
    >>> later = wafers.tail(60).assign(Wafer=range(60), Thick=wafers["Thick"] + 2)
    >>> _ = model.predict(later, log=log)
    >>> status = model.status(log=log)
    >>> print(status.state)
    alarm
    >>> status.summary["alarms"][0]
    'Thick in A, B: results run above the predictions'
    """

    model: str
    state: State
    alarms: list[Alarm]
    next_steps: list[NextStep]
    drifting_sensors: dict[str, float] | None
    last_scored: str | None
    model_age_days: float
    newest_result_age_days: float
    budget: float | None
    figures: pd.DataFrame
    charts: pd.DataFrame

    @cached_property
    def summary(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "state": self.state.value,
            "alarms": [wording.describe_alarm(alarm) for alarm in self.alarms],
            "drifting_sensors": self.drifting_sensors,
            "last_scored": self.last_scored,
            "model_age_days": self.model_age_days,
            "newest_result_age_days": self.newest_result_age_days,
            "budget": self.budget,
            "next": [wording.describe_step(step) for step in self.next_steps],
        }


def status(policy: Policy, log: Log) -> Status:
    with log:
        outcomes = _read_outcomes(policy, log, policy.version)
        of_every_version = _read_outcomes(policy, log, None)
        newest_units = outcomes.drop_duplicates("decision").tail(NEWEST_UNITS)
        inputs = log.decisions.inputs(newest_units["decision"].to_numpy(int), policy.layout)

    service_began = of_every_version["time"].min()
    records = list(track_records(policy, outcomes, service_began))
    alarms = find_alarms(records, policy)
    state = _state(records, alarms)
    figures = _figures_table(records, policy)
    drifting = drifting_sensors(policy.trust, inputs)

    next_steps = steps.answer_alarms(alarms)
    if state is State.TOO_LITTLE_TO_TELL:
        next_steps.append(NextStep(StepKind.SCORE_AND_RECORD))
    next_steps += steps.check_sensors(drifting)
    if not alarms:
        next_steps += steps.check_process(process_shifts(policy, of_every_version, service_began))
    next_steps += steps.check_budget(policy.plan.budget, figures, newest_units)

    return Status(
        model=policy.version,
        state=state,
        alarms=alarms,
        next_steps=next_steps or [NextStep(StepKind.CARRY_ON)],
        drifting_sensors=drifting,
        last_scored=max(outcomes["scored_at"], default=None),
        model_age_days=_age_in_days(policy, outcomes),
        newest_result_age_days=_newest_result_age_in_days(policy, outcomes),
        budget=policy.plan.budget,
        figures=figures,
        charts=_charts_table(records),
    )


def _read_outcomes(policy: Policy, log: Log, version: str | None) -> pd.DataFrame:
    """The rows of the targets that matter, in time order. A unit's targets run from Z to A."""
    outcomes = log.decisions.outcomes(version, MOST_UNITS * len(policy.rules))
    watched = outcomes[outcomes["target"].isin([*policy.layout.watched, *policy.layout.maps])]
    return watched.sort_values(["time", "decision", "target"], ascending=[True, True, False])


def _state(records: list[TrackRecord], alarms: list[Alarm]) -> State:
    if alarms:
        return State.ALARM
    charted_units: set[int] = set()
    for record in records:
        charted_units.update(record.charts.rows["decision"])
    return State.HEALTHY if len(charted_units) >= LEAST_RESULTS else State.TOO_LITTLE_TO_TELL


def _age_in_days(policy: Policy, outcomes: pd.DataFrame) -> float:
    """Of the model's data. Ages are counted back from the newest scored unit."""
    if policy.period is None:
        return np.nan
    return (outcomes["time"].max() - policy.period.trained_until) / DAY


def _newest_result_age_in_days(policy: Policy, outcomes: pd.DataFrame) -> float:
    if policy.period is None:
        return np.nan
    return (outcomes["time"].max() - outcomes.dropna(subset="actual")["time"].max()) / DAY


def _figures_table(records: list[TrackRecord], policy: Policy) -> pd.DataFrame:
    rows = [
        _labels(record) | figures_of(record, policy.layout.targets[record.target])
        for record in records
    ]
    return pd.DataFrame(rows)


def _charts_table(records: list[TrackRecord]) -> pd.DataFrame:
    tables = []
    for record in records:
        lines = {wording.FAULTS[fault]: sums for fault, sums in record.charts.sums.items()}
        tables.append(record.charts.rows[["time"]].assign(**_labels(record), **lines))
    return pd.concat(tables) if tables else pd.DataFrame()


def _labels(record: TrackRecord) -> dict[str, Any]:
    return {"target": record.target, "chamber": wording.describe_chamber(record.chamber)}

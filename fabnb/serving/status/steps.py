"""What the user should do next."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import pandas as pd

from fabnb.policy.decisions import Basis
from fabnb.serving.status.alarms import Alarm
from fabnb.serving.status.process import ProcessShift

NEWEST_UNITS = 200  # Those whose sensors and bases are looked at.
OVERSPENT = 1.1  # Times the budget.


class StepKind(StrEnum):
    """A comment says what a `NextStep` of that kind holds."""

    MEND_DISTRUST = auto()
    MEASURE_EVERYTHING = auto()
    SCORE_AND_RECORD = auto()
    CHECK_SENSOR = auto()  # subject: the sensor.
    CHECK_PROCESS = auto()  # subject: the target. chamber, and figure: its shift there.
    CHECK_BUDGET = auto()  # figure: the budget. basis: what most often forced a measurement.
    CARRY_ON = auto()


@dataclass(frozen=True)
class NextStep:
    kind: StepKind
    subject: str = ""
    chamber: str | None = None  # None for all chambers together.
    figure: float = 0.0
    basis: Basis | None = None


def answer_alarms(alarms: Sequence[Alarm]) -> list[NextStep]:
    steps = []
    if any(alarm.is_distrust for alarm in alarms):
        steps.append(NextStep(StepKind.MEND_DISTRUST))
    if any(not alarm.is_distrust for alarm in alarms):
        steps.append(NextStep(StepKind.MEASURE_EVERYTHING))
    return steps


def check_sensors(drifting: dict[str, float] | None) -> list[NextStep]:
    if not drifting:
        return []
    furthest = next(iter(drifting))
    return [NextStep(StepKind.CHECK_SENSOR, furthest)]


def check_process(shifts: Iterable[ProcessShift]) -> list[NextStep]:
    """Tell of each target's largest shift."""
    largest = {shift.target: shift for shift in sorted(shifts, key=lambda shift: abs(shift.size))}
    return [
        NextStep(StepKind.CHECK_PROCESS, shift.target, shift.chamber, shift.size)
        for shift in largest.values()
    ]


def check_budget(
    budget: float | None, figures: pd.DataFrame, newest_units: pd.DataFrame
) -> list[NextStep]:
    if not budget or len(newest_units) < NEWEST_UNITS:
        return []
    measured_overall = figures["measured"].iloc[0]
    if measured_overall <= OVERSPENT * budget:
        return []
    bases = newest_units["basis"]
    forced = bases[~bases.isin([Basis.RISK, Basis.RANDOM_AUDIT, Basis.LOW_RISK])]
    commonest = Basis(forced.mode()[0]) if len(forced) else None
    return [NextStep(StepKind.CHECK_BUDGET, figure=budget, basis=commonest)]

"""What the user should do next."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

import pandas as pd

from fabnb.policy.decisions import Basis
from fabnb.serving.status.alarms import Alarm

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
    chamber: str = ""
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


def check_levels(figures: pd.DataFrame) -> list[NextStep]:
    """Tell of the largest shift in level that is clearly more than the promised error."""
    levels = figures.reindex(columns=["level_shift", "level_noise", "rmse_promised"])
    sizes = levels["level_shift"].abs()
    clear = sizes - 2 * levels["level_noise"] > levels["rmse_promised"]
    if not clear.any():
        return []
    moved = figures.loc[sizes[clear].idxmax()]
    return [
        NextStep(StepKind.CHECK_PROCESS, moved["target"], moved["chamber"], moved["level_shift"])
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

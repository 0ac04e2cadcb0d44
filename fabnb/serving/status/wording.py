"""The words for charts, alarms and next steps. No code reads them back."""

from fabnb.policy.doubts import Doubt
from fabnb.serving.charts import Fault
from fabnb.serving.scores import BASIS_WORDS
from fabnb.serving.status.alarms import Alarm
from fabnb.serving.status.steps import NextStep, StepKind
from fabnb.serving.versions import now
from fabnb.serving.wording import describe_doubt

ALL_CHAMBERS = "all"

FAULTS = {
    Fault.SHIFT_UP: "results run above the predictions",
    Fault.SHIFT_DOWN: "results run below the predictions",
    Fault.LARGER_ERRORS: "errors are larger than promised",
    Fault.RUN_ABOVE: "a run of results is above the predictions",
    Fault.RUN_BELOW: "a run of results is below the predictions",
    Fault.RUN_OUTSIDE_INTERVALS: "a run of results is outside the intervals",
    Fault.MORE_FAILURES: "more units fail than predicted",
    Fault.FEWER_FAILURES: "fewer units fail than predicted",
    Fault.RISKS_SAY_NOTHING: "risks no longer tell which units fail",
    Fault.MORE_HOLDS: "far more units are held than usual",
}

STEPS = {
    StepKind.MEND_DISTRUST: (
        "Mend the cause of the distrust, or retrain. Untrusted units are all measured."
    ),
    StepKind.MEASURE_EVERYTHING: (
        "Measure every unit, and check the tool and the gauge. If this began with a new version, "
        "go back with `fabnb use`. If the change is here to stay, set `data.log_until` to "
        "'{now}', with the quotes, and run `dvc repro`."
    ),
    StepKind.SCORE_AND_RECORD: (
        "Score new units with `fabnb score`, then add results with `fabnb record`."
    ),
    StepKind.CHECK_SENSOR: "Find out why {step.subject} has moved.",
    StepKind.CHECK_PROCESS: (
        "{step.subject} now runs {step.figure:+.3g} from its level before service began "
        "(chamber: {chamber}). Check the process, even if the model still holds."
    ),
    StepKind.CHECK_BUDGET: "The budget of {step.figure:.0%} is overspent{because}.",
    StepKind.CARRY_ON: "Carry on scoring and recording.",
}


def describe_chamber(chamber: str | None) -> str:
    if chamber is None:
        return ALL_CHAMBERS
    return f"chamber {chamber}" if chamber == ALL_CHAMBERS else chamber


def describe_alarm(alarm: Alarm) -> str:
    place = alarm.target
    if alarm.chambers:
        place += f" in {', '.join(alarm.chambers)}"
    if isinstance(alarm.cause, Doubt):
        return f"{place}: most of the newest units are not trusted ({describe_doubt(alarm.cause)})"
    return f"{place}: {FAULTS[alarm.cause]}"


def describe_step(step: NextStep) -> str:
    because = f", most often for '{BASIS_WORDS[step.basis]}'" if step.basis else ""
    return STEPS[step.kind].format(
        step=step,
        chamber=describe_chamber(step.chamber),
        because=because,
        now=now().removesuffix("Z"),
    )

"""CUSUM charts of a model's errors.

Each sums the log likelihood ratio of one fault, so that one limit gives them all about the same
rate of false alarms.
"""

from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
import pandas as pd

from fabnb.policy.decisions import Action
from fabnb.policy.uncertainty import Uncertainty

LIMIT = 9.0
CEILING = 1.5  # In limits. A chart rises no further, so that it comes down once a fault is mended.

# The faults that the charts are tuned to.
SHIFT = 1.5  # In standard deviations of the promised errors.
WIDER = 2.0  # Times the promised errors.
ONE_SIDED = 0.95  # The share of results on one side of the predictions.
MORE_ODDS = 3  # Times the predicted odds of failing.
FEWER_ODDS = 1 / 5  # Too much caution is the lesser fault.

LARGEST = 3.0  # Standard deviations that one result may count for, so that a typo cannot signal.
LAGS = range(1, 8)  # Errors this many results apart may be alike.
# However alike the errors are, ten misses in a row of a 90% interval must signal.
MOST_DEPENDENCE_OF_MISSES = 1.7


class Fault(StrEnum):
    """What a chart looks for."""

    SHIFT_UP = auto()
    SHIFT_DOWN = auto()
    LARGER_ERRORS = auto()
    RUN_ABOVE = auto()
    RUN_BELOW = auto()
    RUN_OUTSIDE_INTERVALS = auto()
    MORE_FAILURES = auto()
    FEWER_FAILURES = auto()
    RISKS_SAY_NOTHING = auto()
    MORE_HOLDS = auto()


type Evidence = dict[Fault, np.ndarray]  # Each result's log likelihood ratio.


@dataclass(frozen=True)
class Charts:
    """A chart for each fault, with a point for each of `rows`."""

    rows: pd.DataFrame
    sums: dict[Fault, np.ndarray]  # In limits, so that 1 signals.

    @classmethod
    def of(cls, rows: pd.DataFrame, evidence: Evidence) -> Charts:
        steps = np.column_stack(list(evidence.values())).astype(float) / LIMIT
        sums = np.zeros((len(steps) + 1, len(evidence)))
        for row, step in enumerate(steps):
            sums[row + 1] = (sums[row] + step).clip(0, CEILING)
        return cls(rows, dict(zip(evidence, sums[1:].T, strict=True)))

    def signalled_within(self, newest: int) -> list[Fault]:
        return [fault for fault, sums in self.sums.items() if (sums[-newest:] >= 1).any()]


def promise(rows: pd.DataFrame) -> dict[str, float]:
    """What the charts hold a measurement to, from its trusted rows of the book's replay.

    `spread` is the size of its scaled errors. Errors of one lot or day are alike, and `dependence`
    says how many of them are worth one independent error.
    """
    errors = (rows["actual"] - rows["predicted"]) / rows["scale"]
    spread = np.sqrt((errors**2).mean())
    measured = (errors / spread).clip(-LARGEST, LARGEST)[rows["action"] != Action.SKIP]
    variance = (measured**2).mean()
    correlations = [(measured * measured.shift(lag)).mean() / variance for lag in LAGS]
    beyond_chance = np.nan_to_num(correlations) - 1 / max(len(measured), 1) ** 0.5
    return {"spread": spread, "dependence": 1 + 2 * beyond_chance.clip(0).sum()}


def measurement_charts(
    rows: pd.DataFrame, uncertainty: Uncertainty, spread: float | None, dependence: float
) -> Charts:
    """`spread` and `dependence` are the `promise`. Without one, the validation errors serve."""
    spread = spread or np.sqrt(np.mean(uncertainty.errors**2))

    def errors_from(centre: pd.Series) -> np.ndarray:
        errors = (rows["actual"] - centre) / rows["scale"] / spread
        return errors.clip(-LARGEST, LARGEST).to_numpy()

    lowest, highest = _before_recalibration(rows)
    errors = errors_from(rows["predicted"])
    if_independent = {
        Fault.SHIFT_UP: SHIFT * (errors_from(highest) - SHIFT / 2),
        Fault.SHIFT_DOWN: SHIFT * (-errors_from(lowest) - SHIFT / 2),
        Fault.LARGER_ERRORS: errors**2 * (1 - WIDER**-2) / 2 - np.log(WIDER),
        Fault.RUN_ABOVE: _event_evidence(errors > 0, usual=0.5, feared=ONE_SIDED),
        Fault.RUN_BELOW: _event_evidence(errors < 0, usual=0.5, feared=ONE_SIDED),
    }
    evidence = {fault: steps / dependence for fault, steps in if_independent.items()}

    missed = ~rows["actual"].between(rows["low"], rows["high"])
    coverage = uncertainty.coverage
    # Intervals may miss somewhat more often than they state: 15% of the time for 10%.
    misses = _event_evidence(missed, usual=1 - coverage**1.5, feared=1 - coverage / 3)
    evidence[Fault.RUN_OUTSIDE_INTERVALS] = misses / min(dependence, MOST_DEPENDENCE_OF_MISSES)
    return Charts.of(rows, evidence)


def pass_fail_charts(rows: pd.DataFrame) -> Charts:
    failed = rows["actual"]
    lowest, highest = _before_recalibration(rows)
    risk = rows["predicted"].clip(0.01, 0.99)
    average_risk = risk.expanding().mean()
    evidence = {
        Fault.MORE_FAILURES: _odds_evidence(failed, highest, MORE_ODDS),
        Fault.FEWER_FAILURES: _odds_evidence(failed, lowest, FEWER_ODDS),
        Fault.RISKS_SAY_NOTHING: _event_evidence(failed == 1, usual=risk, feared=average_risk),
    }
    return Charts.of(rows, evidence)


def hold_charts(rows: pd.DataFrame, false_alarms: float) -> Charts:
    """For a study with no target, whose model states a rate of `false_alarms`."""
    usual = 2 * false_alarms  # That rate is itself an estimate.
    held = _event_evidence(rows["action"] == Action.HOLD, usual, feared=(1 + usual) / 2)
    return Charts.of(rows, {Fault.MORE_HOLDS: held})


def _before_recalibration(rows: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The lowest and highest that the model expected, allowing for a bias known from training.

    Levels are judged against these, since recalibration would hide a shift.
    """
    bias = rows["known_bias"]
    return rows["raw"] + bias.clip(upper=0), rows["raw"] + bias.clip(lower=0)


def _odds_evidence(failed: pd.Series, risk: pd.Series, ratio: float) -> np.ndarray:
    """The evidence that the odds of failing are `ratio` times those of `risk`."""
    return (failed * np.log(ratio) - np.log1p((ratio - 1) * risk.clip(0, 1))).to_numpy()


def _event_evidence(
    happened: pd.Series | np.ndarray, usual: pd.Series | float, feared: pd.Series | float
) -> np.ndarray:
    """The evidence that an event has the `feared` chance rather than the `usual` one."""
    return np.log(np.where(happened, feared / usual, (1 - feared) / (1 - usual)))

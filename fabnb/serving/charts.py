"""CUSUM charts of a model's errors. Each sums the log likelihood ratio of one way to go wrong,
so that one limit gives them all about the same rate of false alarms."""

import numpy as np
import pandas as pd

from fabnb.policy.policy import Rule

LIMIT = 9.0
SHIFT, WIDER = 1.5, 2.0  # In standard deviations of the promised errors.
MORE_ODDS, FEWER_ODDS = 3, 1 / 5  # Of failing. Too much caution is the lesser fault.
LARGEST = 3.0  # Standard deviations that one result may count for, so that a typo cannot signal.
LAGS = 8


def promise(rows: pd.DataFrame) -> dict[str, float]:
    """What the charts hold a measurement to, from its trusted rows of the book's replay."""
    errors = (rows["actual"] - rows["predicted"]) / rows["scale"]
    spread = np.sqrt((errors**2).mean())
    errors = (errors / spread).clip(-LARGEST, LARGEST)[rows["action"] != "skip"]
    # Errors of one lot or day are alike, so each is less evidence than an independent one.
    alike = [(errors * errors.shift(lag)).mean() / (errors**2).mean() for lag in range(1, LAGS)]
    clear = np.nan_to_num(alike) - 1 / max(len(errors), 1) ** 0.5
    return {"spread": spread, "dependence": 1 + 2 * clear.clip(0).sum()}


def evidence(rows: pd.DataFrame, rule: Rule, promised: dict[str, float]) -> pd.DataFrame:
    """A column for each chart. Levels are judged before recalibration, which would hide a shift."""
    actual, raw, bias = rows["actual"], rows["raw"], rows["known_bias"]
    highest, lowest = raw + bias.clip(lower=0), raw + bias.clip(upper=0)
    if rule.uncertainty is None:
        risk = rows["predicted"].clip(0.01, 0.99)
        found = {
            "more units fail than predicted": _tilted(actual, highest, MORE_ODDS),
            "fewer units fail than predicted": _tilted(actual, lowest, FEWER_ODDS),
            "risks no longer tell which units fail": odds(
                actual == 1, risk, risk.expanding().mean()
            ),
        }
        return pd.DataFrame(found, rows.index)
    # An older model has no promise, but it has its validation errors.
    spread = promised.get("spread") or np.sqrt(np.mean(rule.uncertainty.errors**2))
    coverage = rule.uncertainty.coverage

    def errors_from(centre: pd.Series) -> pd.Series:
        return ((actual - centre) / rows["scale"] / spread).clip(-LARGEST, LARGEST)

    error, above, below = errors_from(rows["predicted"]), errors_from(highest), -errors_from(lowest)
    misses = odds(~actual.between(rows["low"], rows["high"]), 1 - coverage**1.5, 1 - coverage / 3)
    found = {
        "results run above the predictions": SHIFT * (above - SHIFT / 2),
        "results run below the predictions": SHIFT * (below - SHIFT / 2),
        "errors are larger than promised": error**2 * (1 - WIDER**-2) / 2 - np.log(WIDER),
        "a run of results is above the predictions": odds(error > 0, 0.5, 0.95),
        "a run of results is below the predictions": odds(error < 0, 0.5, 0.95),
    }
    dependence = promised.get("dependence", 1)
    # However alike the errors are, ten misses in a row of a 90% interval must signal.
    runs = {"a run of results is outside the intervals": misses / min(dependence, 1.7)}
    return (pd.DataFrame(found, rows.index) / dependence).assign(**runs)


def _tilted(failed: pd.Series, risk: pd.Series, ratio: float) -> pd.Series:
    """The evidence that the odds of failing are `ratio` times those of `risk`."""
    return failed * np.log(ratio) - np.log1p((ratio - 1) * risk.clip(0, 1))


def odds(happened: pd.Series, usual: pd.Series | float, feared: pd.Series | float) -> np.ndarray:
    return np.log(np.where(happened, feared / usual, (1 - feared) / (1 - usual)))


def cusum(steps: pd.DataFrame) -> pd.DataFrame:
    """In limits, so 1 signals. It stops at 1.5, so that it comes down once a fault is mended."""
    sums = np.zeros((len(steps) + 1, steps.shape[1]))
    for row, step in enumerate(steps.to_numpy(float) / LIMIT):
        sums[row + 1] = (sums[row] + step).clip(0, 1.5)
    return pd.DataFrame(sums[1:], steps.index, steps.columns)

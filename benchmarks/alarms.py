"""How soon `fabnb status` notices a shift, and how often it alarms on a stable line.

    python benchmarks/alarms.py [--seeds 20]

Each seed simulates a line with two chambers, and builds a model with the default baselines. It then
scores 24 units a day, records every result and asks for the status. After 1,008 results the
measurement shifts by two standard deviations of the model's errors, and 15 more results come in,
one at a time. For pass/fail, the odds of failing rise tenfold instead.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fabnb

TRAINED, STABLE, PER_DAY, LOT = 720, 1008, 24, 8
LINES = {  # The target, the share of the noise that a lot has in common, and the study's options.
    "Measurement": ("Thickness", 0.0, {}),
    "Measurement with feedback": ("Thickness", 0.0, {"delay_hours": 0}),
    "Measurement, lots share 15% of the noise": ("Thickness", 0.15, {}),
    "Pass/fail": ("Result", 0.0, {}),
}
TARGETS = {"Thickness": {"lower": 97, "upper": 103}, "Result": {"fail": "Fail"}}


def simulate(seed: int, shared: float) -> pd.DataFrame:
    rng, number = np.random.default_rng(seed), np.arange(TRAINED + STABLE + 10 * PER_DAY)
    line = pd.DataFrame(rng.normal(size=(len(number), 4)), columns=["Temp", "Flow", "Gap", "Bias"])
    by_lot = rng.normal(size=len(number))[number // LOT]
    noise = shared**0.5 * by_lot + (1 - shared) ** 0.5 * rng.normal(size=len(number))
    strain = line["Temp"] + 0.6 * line["Flow"]
    odds = 2 * strain - 3.5 + rng.logistic(size=len(number))
    return line.assign(
        Wafer=number,
        Lot=number // LOT,
        Time=pd.Timestamp("2026-01-01") + pd.to_timedelta(number, "h"),
        Chamber=rng.choice(["A", "B"], len(number)),
        Thickness=100 + strain + 0.4 * noise,
        Result=np.where(odds > 0, "Fail", "Pass"),
        Faulty=np.where(odds + np.log(10) > 0, "Fail", "Pass"),
    )


def one_line(seed: int, target: str, shared: float, options: dict, log: Path) -> tuple[int, float]:
    """The false alarms, and the results that the shift took to raise a true one."""
    line = simulate(seed, shared)
    inputs = line.columns.drop([*TARGETS, "Faulty"])
    roles = {"id": "Wafer", "time": "Time", "lot": "Lot", "chamber": "Chamber"}
    roles |= {"targets": {target: TARGETS[target]}, "split": {"folds": 1}}
    model = fabnb.analyse(line[[*inputs, target]][:TRAINED], **roles, **options).evaluate()[1]
    model = model.refit()[0]

    def serve(units: pd.DataFrame) -> tuple[bool, pd.DataFrame]:
        scores = model.predict(units[inputs], log=log).set_axis(units.index)
        model.record(units[["Wafer", target]], log=log)
        return model.status(log=log).summary["state"] == "alarm", scores

    stable, later = line[TRAINED : TRAINED + STABLE], line[TRAINED + STABLE :]
    alarms, scores = zip(
        *(serve(day) for _, day in stable.groupby(stable.index // PER_DAY)), strict=True
    )
    false_alarms = int((np.diff(alarms, prepend=0) > 0).sum())
    if target == "Result":
        later, size = later.assign(Result=later["Faulty"]), PER_DAY
    else:
        spread = (stable[target] - pd.concat(scores)["predicted"]).std()
        later, size = later.assign(Thickness=later[target] + (-1) ** seed * 2 * spread)[:15], 1
    for end in range(size, len(later) + 1, size):
        if serve(later[end - size : end])[0] and not alarms[-1]:
            return false_alarms, end
    return false_alarms, np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", choices=LINES)
    options = parser.parse_args()
    print("| Line | False alarms in 1,000 results | Shifts noticed | Median results to the alarm |")
    print("|---" * 4 + "|")
    for name in [options.only] if options.only else LINES:
        with tempfile.TemporaryDirectory() as folder:
            runs = [one_line(s, *LINES[name], Path(folder, str(s))) for s in range(options.seeds)]
        false_alarms, delays = (pd.Series(column) for column in zip(*runs, strict=True))
        rate, noticed = 1000 * false_alarms.mean() / STABLE, f"{delays.count()} of {len(delays)}"
        print(f"| {name} | {rate:.2f} | {noticed} | {delays.median():g} |", flush=True)


if __name__ == "__main__":
    main()

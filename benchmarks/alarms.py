"""How soon `fabnb status` notices a shift, and how often it alarms on a stable line.

    python benchmarks/alarms.py [--seeds 20]

Each seed simulates a line with two chambers, and builds a model with the default baselines. It then
scores 24 units a day, records every result and asks for the status. After 1,008 results the
measurement shifts by two standard deviations of the model's errors, and 15 more results come in,
one at a time. For pass/fail, the odds of failing rise tenfold instead.
"""

import argparse
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

import fabnb

TRAINED = 720
STABLE = 1008
PER_DAY = 24
PER_LOT = 8
SHIFTED_RESULTS = 15
FAULTY_DAYS = 10
SENSORS = ["Temp", "Flow", "Gap", "Bias"]
INPUTS = [*SENSORS, "Wafer", "Lot", "Time", "Chamber"]
ROLES = {"id": "Wafer", "time": "Time", "lot": "Lot", "chamber": "Chamber"}
TARGETS = {"Thickness": {"lower": 97, "upper": 103}, "Result": {"fail": "Fail"}}


@dataclass(frozen=True)
class Line:
    target: str
    lot_share: float = 0.0  # The share of the noise that a lot has in common.
    options: dict[str, float] = field(default_factory=dict)  # Of the study.


LINES = {
    "Measurement": Line("Thickness"),
    "Measurement with feedback": Line("Thickness", options={"delay_hours": 0}),
    "Measurement, lots share 15% of the noise": Line("Thickness", lot_share=0.15),
    "Pass/fail": Line("Result"),
}


class Service:
    """A model that is trained on some wafers, and then scores others into a log."""

    def __init__(self, wafers: pd.DataFrame, line: Line, log: Path) -> None:
        analysis = fabnb.analyse(
            wafers[[*INPUTS, line.target]],
            targets={line.target: TARGETS[line.target]},
            split={"folds": 1},
            **ROLES,
            **line.options,
        )
        _, trial = analysis.evaluate()
        self.model, _ = trial.refit()
        self.target = line.target
        self.log_file = log

    def run(self, wafers: pd.DataFrame) -> pd.Series:
        """Score the wafers, record their results, and return the predictions."""
        scores = self.model.predict(wafers[INPUTS], log=self.log_file)
        self.model.record(wafers[["Wafer", self.target]], log=self.log_file)
        return scores["predicted"].set_axis(wafers.index)

    def in_alarm(self) -> bool:
        return self.model.status(log=self.log_file).state == "alarm"


def simulate(seed: int, lot_share: float) -> pd.DataFrame:
    """`Faulty` is what `Result` would be at ten times the odds of failing."""
    rng = np.random.default_rng(seed)
    count = TRAINED + STABLE + FAULTY_DAYS * PER_DAY
    number = np.arange(count)
    sensors = pd.DataFrame(rng.normal(size=(count, len(SENSORS))), columns=SENSORS)
    lot_noise = rng.normal(size=count)[number // PER_LOT]
    noise = lot_share**0.5 * lot_noise + (1 - lot_share) ** 0.5 * rng.normal(size=count)
    strain = sensors["Temp"] + 0.6 * sensors["Flow"]
    log_odds = 2 * strain - 3.5 + rng.logistic(size=count)
    return sensors.assign(
        Wafer=number,
        Lot=number // PER_LOT,
        Time=pd.Timestamp("2026-01-01") + pd.to_timedelta(number, "h"),
        Chamber=rng.choice(["A", "B"], count),
        Thickness=100 + strain + 0.4 * noise,
        Result=np.where(log_odds > 0, "Fail", "Pass"),
        Faulty=np.where(log_odds + np.log(10) > 0, "Fail", "Pass"),
    )


def run_line(seed: int, line: Line, log: Path) -> tuple[int, float]:
    """The false alarms, and the results that the fault took to raise a true one."""
    wafers = simulate(seed, line.lot_share)
    service = Service(wafers[:TRAINED], line, log)
    stable = wafers[TRAINED : TRAINED + STABLE]
    later = wafers[TRAINED + STABLE :]

    predictions = []
    in_alarm = []
    for _, day in stable.groupby(stable.index // PER_DAY):
        predictions.append(service.run(day))
        in_alarm.append(service.in_alarm())
    false_alarms = int((np.diff(in_alarm, prepend=0) > 0).sum())
    if in_alarm[-1]:  # An alarm that already stands does not count as noticing the fault.
        return false_alarms, np.nan

    if line.target == "Result":
        faulty = later.assign(Result=later["Faulty"])
        return false_alarms, results_until_alarm(service, faulty, at_a_time=PER_DAY)
    error_spread = (stable["Thickness"] - pd.concat(predictions)).std()
    shifted = later.assign(Thickness=later["Thickness"] + (-1) ** seed * 2 * error_spread)
    return false_alarms, results_until_alarm(service, shifted[:SHIFTED_RESULTS], at_a_time=1)


def results_until_alarm(service: Service, wafers: pd.DataFrame, at_a_time: int) -> float:
    for end in range(at_a_time, len(wafers) + 1, at_a_time):
        service.run(wafers[end - at_a_time : end])
        if service.in_alarm():
            return end
    return np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--only", choices=LINES)
    options = parser.parse_args()
    print("| Line | False alarms in 1,000 results | Shifts noticed | Median results to the alarm |")
    print("|---|---|---|---|")
    for name in [options.only] if options.only else LINES:
        with tempfile.TemporaryDirectory() as folder:
            seeds = range(options.seeds)
            runs = [run_line(seed, LINES[name], Path(folder, str(seed))) for seed in seeds]
        table = pd.DataFrame(runs, columns=["false alarms", "delay"])
        rate = 1000 * table["false alarms"].mean() / STABLE
        noticed = f"{table['delay'].count()} of {len(table)}"
        print(f"| {name} | {rate:.2f} | {noticed} | {table['delay'].median():g} |", flush=True)


if __name__ == "__main__":
    main()

"""How often the chapters find what the simulator planted, and how often they cry wolf.

    python benchmarks/findings.py [SEEDS]

The champion is chosen among the baselines; the networks are left out to save time.
"""

import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import fabnb
from fabnb import causes, monitoring
from fabnb.simulate import deposition

DATA = {
    "id": "Wafer",
    "time": "Start Time",
    "lot": "Lot",
    "chamber": "Chamber",
    "measured_at": "Measured At",
    "targets": {"Result": {"fail": "Fail"}},
    "traces": {"time": "Sample Time", "step": "Step"},
}
SHIFT_DAY = 300
LAST_PERIOD = 4


class Findings(NamedTuple):
    sensors: causes.Ranking
    groups: causes.Commonality

    @property
    def anything_stands_out(self) -> bool:
        """Stricter than a claim, which also needs a model that was shown to be usable."""
        return any(cause.stands_out for cause in self.sensors.causes) or bool(self.groups.claimed)


def planted(sensor: str, step: str, bad_chamber: str) -> deposition.Cause:
    step_number = deposition.STEPS.index(step)
    sensor_number = list(deposition.SENSORS).index(sensor)

    def cause(state: np.ndarray, chamber: np.ndarray) -> np.ndarray:
        return 1.5 * state[:, step_number, sensor_number] + 1.8 * (chamber == bad_chamber)

    return cause


def nothing(state: np.ndarray, _chamber: np.ndarray) -> np.ndarray:
    return np.zeros(len(state))


def simulated(seed: int, shift_day: float | None = None, **options: Any) -> Any:
    """One line's analysis. From `shift_day` on, a new gauge reads Pressure three spreads high."""
    fab = deposition.simulate("one_line", seed, **options)
    traces = pd.concat(fab.traces.values())
    if shift_day:
        is_late = fab.wafers["Start Time"] >= deposition.START + pd.Timedelta(days=shift_day)
        is_shifted = traces["Wafer"].isin(fab.wafers["Wafer"][is_late])
        traces.loc[is_shifted, "Pressure"] += 3 * deposition.SENSORS["Pressure"].spread
    return fabnb.analyse(
        fab.wafers.drop(columns="ideal"),
        traces,
        **DATA,
        seed=seed,
        feedback={"earlier_units": False},
        plan={"batch_hours": 30 * 24},  # The replay is not under test, so it may be coarse.
    )


def find_causes(analysis: Any, models: list[str] | None = None) -> Findings:
    """What the chapter on causes finds, with a champion from `models` or else all baselines."""
    recipes = analysis.baselines()
    names = models or list(recipes)
    # A trial needs the constant guess as a rival, even where it may not become the champion.
    fitted = {
        name: analysis.fit_forward(recipes[name]) for name in dict.fromkeys(["constant", *names])
    }
    table = pd.concat([analysis.predict_forward(name, folds) for name, folds in fitted.items()])
    choice = analysis.choose_champion(table, {name: fitted[name][-1] for name in names})
    evidence = causes.gather(analysis.run_trial(choice).model, analysis.study)

    rng = np.random.default_rng(analysis.seed)
    suspects = causes.nominate(evidence, "Result")
    return Findings(
        sensors=causes.rank(evidence, "Result", suspects, rng),
        groups=causes.compare_groups(evidence, "Result", rng),
    )


def drift_alarms(analysis: Any) -> dict[int, set[str]]:
    """The sensors with an alarm in each test period."""
    by_period = monitoring.level_shifts(analysis.study).groupby("period")
    return {period: set(rows.loc[rows["alarm"], "sensor"]) for period, rows in by_period}


def trial(seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    sensor = str(rng.choice(list(deposition.SENSORS)))
    step = str(rng.choice(deposition.STEPS))
    chamber = f"F1-{rng.choice(list('ABCDEF'))}"

    found = find_causes(simulated(seed, cause=planted(sensor, step, chamber)))
    top_sensors = found.sensors.table().head(3)[["feature", "step"]].to_numpy().tolist()
    groups = found.groups.groups
    found_in_noise = find_causes(simulated(seed, cause=nothing))
    stable = drift_alarms(simulated(seed, stable=True))
    shifted = drift_alarms(simulated(seed, stable=True, shift_day=SHIFT_DAY))
    return {
        "Planted sensor and step in the top three": [sensor, step] in top_sensors,
        "Planted chamber in the top three": chamber in groups["value"].head(3).tolist(),
        "Planted chamber claimed": chamber in groups.loc[groups["claimed"], "value"].tolist(),
        "Any claim with nothing planted": found_in_noise.anything_stands_out,
        "Stable periods with a drift alarm": np.mean([bool(alarms) for alarms in stable.values()]),
        "Planted shift caught": "Pressure" in shifted[LAST_PERIOD],
    }


if __name__ == "__main__":
    seed_count = int(sys.argv[1]) if sys.argv[1:] else 20
    shares = pd.DataFrame(trial(seed) for seed in range(1, seed_count + 1)).mean()
    print(f"| Over {seed_count} simulated seeds | Share |\n|---|---|")
    for name, share in shares.items():
        print(f"| {name} | {share:.0%} |")

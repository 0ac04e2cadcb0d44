"""How often the notebooks find what the simulator planted, and how often they cry wolf.

    python benchmarks/findings.py [SEEDS]

The champion is chosen among the baselines; the networks are left out to save time.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fabnb import Study
from fabnb.config.options import Data
from fabnb.config.settings import Split
from fabnb.models.baselines import baselines
from fabnb.policy.reasons import Reasons
from fabnb.read.reading import read_study
from fabnb.simulate import deposition
from fabnb.study.history import with_history
from fabnb.study.splits import folds, split

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from studies import evaluate, notebook_methods

EXPLAIN, MONITOR = notebook_methods("explain"), notebook_methods("monitor")
DATA = Data(
    files="metrology.csv",
    id="Wafer",
    time="Start Time",
    lot="Lot",
    chamber="Chamber",
    measured_at="Measured At",
    targets={"Result": {"fail": "Fail"}},
    traces={"files": "traces_*.csv", "time": "Sample Time", "step": "Step"},
)


def planted(sensor: str, step: str, bad_chamber: str) -> deposition.Cause:
    place = deposition.STEPS.index(step), list(deposition.SENSORS).index(sensor)
    return lambda state, chamber: 1.5 * state[:, *place] + 1.8 * (chamber == bad_chamber)


def nothing(state: np.ndarray, _chamber: np.ndarray) -> np.ndarray:
    return np.zeros(len(state))


def simulated(seed: int, shift_day: float | None = None, **options: Any) -> Study:
    """From `shift_day` on, a replaced gauge reads Pressure three spreads high."""
    wafers, lines = deposition.simulate("one_line", seed, **options)
    traces = pd.concat(lines.values())
    if shift_day:
        late = wafers["Start Time"] >= deposition.START + pd.Timedelta(days=shift_day)
        shifted = traces["Wafer"].isin(wafers["Wafer"][late])
        traces.loc[shifted, "Pressure"] += 3 * deposition.SENSORS["Pressure"][1]
    study = read_study(DATA, Path(), wafers.drop(columns="ideal"), traces)[0]
    return with_history(split(study, Split(), seed))


def causes(study: Study, seed: int, models: list[str] | None = None) -> tuple[pd.DataFrame, ...]:
    recipes = {n: r for n, r in baselines(study, seed).items() if models is None or n in models}
    champion, test = evaluate(study, recipes)[0], folds(study)[-1]
    earlier, held = study.take(test.fit).measured(), study.take(test.held).measured()
    groups = EXPLAIN["nominate"](Reasons.fit(champion, earlier), earlier, "Result")
    rng, known = np.random.default_rng(seed), study.measured()
    return (
        EXPLAIN["rank_causes"](champion, groups, held, study, "Result", rng),
        EXPLAIN["commonality"](known, known.targets["Result"], rng),
    )


def drift_alarms(study: Study) -> dict[int, set[str]]:
    by_period = MONITOR["drift"](study).groupby("period")
    return {period: set(rows.loc[rows["alarm"], "sensor"]) for period, rows in by_period}


def trial(seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    place = (str(rng.choice(list(deposition.SENSORS))), str(rng.choice(deposition.STEPS)))
    chamber = f"F1-{rng.choice(list('ABCDEF'))}"
    sensors, shared = causes(simulated(seed, cause=planted(*place, chamber)), seed)
    leaders = list(zip(sensors["feature"], sensors["step"], strict=True))[:3]
    claims = [found["claimed"].any() for found in causes(simulated(seed, cause=nothing), seed)]
    stable, shifted = (drift_alarms(simulated(seed, stable=True, shift_day=d)) for d in (None, 300))
    return {
        "Planted sensor and step in the top three": place in leaders,
        "Planted chamber in the top three": chamber in shared["value"].head(3).tolist(),
        "Planted chamber claimed": chamber in shared.loc[shared["claimed"], "value"].tolist(),
        "Any claim with nothing planted": any(claims),
        "Stable periods with a drift alarm": np.mean([bool(found) for found in stable.values()]),
        "Planted shift caught": "Pressure" in shifted[4],
    }


if __name__ == "__main__":
    seeds = range(1, 1 + int(sys.argv[1]) if sys.argv[1:] else 21)
    print(f"| Over {len(seeds)} simulated seeds | Share |\n|---|---|")
    for name, share in pd.DataFrame(map(trial, seeds)).mean().items():
        print(f"| {name} | {share:.0%} |")

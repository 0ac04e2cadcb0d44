"""Whether each promise holds on each kind of untidy line, alone and mixed.

    python benchmarks/untidy.py [--seeds 20] [--kinds noisy_chamber typo+late_lots ...]

Each line comes from `fabnb.simulate.untidy`, as a measurement and as pass/fail. A model is built on
20 days with a budget of 20%. For 10 more days it scores each delivery into a log, is given the
results of the wafers that it did not skip, and is asked for its status. Settings are the defaults,
except that there is one validation fold, and that only the constant guess, the moving average, the
linear model, adaptive regression and LightGBM compete.

| Promise | Target |
|---|---|
| "Usable", where the replay does no better than the best simple guess | At most 1 of 20 |
| A 90% interval, in each chamber, among trusted wafers | 85-95% |
| Failures among skipped wafers, over the sum of their risks | At most 1.3 |
| Alarms on a line that has not changed since training | At most 1 in 1,000 results |

The first is tried on the same line with sensors that say nothing. The simple guesses are worked out
here, from the chamber, the recipe and the slot. Counts are summed over seeds, and with few seeds a
figure may miss by chance, so each stands beside its counts. Alarms are counted only for usable
models, since the status of any other rightly says that no wafer is trusted.
"""

import argparse
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fabnb

MODELS = ["constant", "moving_average", "linear", "adaptive", "lightgbm"]
MIXTURES = [
    "slow_wander+noisy_chamber+named_recipes+cards",
    "place_in_lot+warm_up+measured_only+late_lots",
    "fast_wander+numbered_recipes+blank_result+typo",
    "long_tail+noisy_chamber+late_lots+stop_and_shift",
    "warm_up+late_lots",
    "place_in_lot+measured_only",
]
LINES = ["tidy", *fabnb.simulate.UNTIDY_KINDS, *MIXTURES]
GROUPS = ["Chamber", "Recipe", "PPID", "slot"]

MOST_FALSELY_USABLE = 1 / 20
COVERAGE = (0.85, 0.95)
MOST_ESCAPES_OVER_RISK = 1.3
MOST_ALARMS = 1 / 1000


@dataclass(frozen=True)
class Service:
    """What happened in service."""

    wafers: pd.DataFrame  # Each one's scores, beside its truth.
    alarms: list[str]  # The words of each that began before the line changed.
    results: int  # That were recorded by then.


@dataclass(frozen=True)
class Promises:
    """One kind of line's counts, over every seed."""

    falsely_usable: int
    verdicts: int
    coverage: pd.Series  # By chamber. Empty for pass/fail, or if no wafer was trusted.
    trusted: float
    escapes: int
    skipped_risk: float
    alarms: list[str]
    results: int

    @property
    def missed(self) -> list[str]:
        kept = {
            "usable": self.falsely_usable <= MOST_FALSELY_USABLE * self.verdicts,
            "intervals": self.coverage.between(*COVERAGE).all(),
            "risks": self.escapes <= MOST_ESCAPES_OVER_RISK * self.skipped_risk,
            "alarms": len(self.alarms) <= MOST_ALARMS * self.results,
        }
        return [promise for promise, is_kept in kept.items() if not is_kept]

    def cells(self) -> list[str]:
        coverage = f"{self.coverage.min():.0%} to {self.coverage.max():.0%}"
        return [
            f"{self.falsely_usable} of {self.verdicts}",
            f"{self.trusted:.0%}",
            coverage if len(self.coverage) else "",
            f"{self.escapes} for {self.skipped_risk:.1f}",
            f"{len(self.alarms)} in {self.results}"
            + "".join(f"; {words}" for words in self.alarms),
            ", ".join(self.missed),
        ]


def put_on_trial(line: fabnb.simulate.UntidyLine, models: Sequence[str]) -> Any:
    """The trial of the champion among these baselines."""
    analysis = fabnb.analyse(line.export, **line.roles, plan={"budget": 0.2}, split={"folds": 1})
    recipes = analysis.baselines()
    fitted = {name: analysis.fit_forward(recipes[name]) for name in models}
    tables = [analysis.predict_forward(name, each) for name, each in fitted.items()]
    table = pd.concat(tables, ignore_index=True)
    choice = analysis.choose_champion(table, {name: each[-1] for name, each in fitted.items()})
    return analysis.run_trial(choice)


def simple_guesses(line: fabnb.simulate.UntidyLine, tested: pd.Series) -> list[np.ndarray]:
    """For the tested wafers: the mean, each group's mean, and the sum of all groups' effects."""
    truth = line.truth
    results = truth["failed"] if line.target == "Result" else truth[line.target]
    earlier = line.export["Wafer"][line.export["Time"] < truth["Time"][tested].min()]
    columns = [column for column in GROUPS if column in truth]
    guesses = []
    for chosen in [[], *([column] for column in columns), columns]:
        flags = pd.get_dummies(truth[chosen].astype(str).assign(everyone="yes"), dtype=float)
        effects, *_ = np.linalg.lstsq(flags.loc[earlier], results[earlier].astype(float))
        guesses.append((flags.loc[tested] @ effects).round(9).to_numpy())
    return guesses


def is_falsely_usable(line: fabnb.simulate.UntidyLine, models: Sequence[str]) -> bool:
    trial = put_on_trial(line, models)
    if not trial.verdicts[line.target].usable:
        return False
    rows = trial.replay.known(line.target)

    def merit(predicted: np.ndarray) -> float:
        if line.target != "Result":
            return -np.mean((rows["actual"] - predicted) ** 2)
        return fabnb.metrics.scores(rows.assign(predicted=predicted), True)["roc_auc"].item()

    return merit(rows["predicted"]) <= max(map(merit, simple_guesses(line, rows["unit"])))


def serve(line: fabnb.simulate.UntidyLine, models: Sequence[str]) -> Service:
    trial = put_on_trial(line, models)
    model, _ = trial.refit()
    scored = []
    standing = [[]]  # The alarms of each day.
    results = 0
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        for batches in line.days:
            day = pd.concat(model.predict(batch, log=log) for batch in batches).set_index("unit")
            measured = day.index[day["action"] != "skip"]
            if len(measured):
                model.record(line.results(measured), log=log)
            scored.append(day)
            if trial.usable and not line.truth["shifted"][day.index].any():
                standing.append(model.status(log=log).summary["alarms"])
                results += len(measured)
    wafers = pd.concat(scored)[["low", "high", "risk", "action", "trusted"]].join(line.truth)
    begun = [today[0] for yesterday, today in pairwise(standing) if today and not yesterday]
    return Service(wafers, begun, results)


def measure(
    name: str, seeds: Sequence[int], pass_fail: bool, models: Sequence[str] = MODELS
) -> Promises:
    """Try the promises on one line, whose `name` is "tidy" or its kinds joined by "+"."""
    kinds = [] if name == "tidy" else name.split("+")
    falsely_usable = 0
    services = []
    for seed in seeds:
        line = fabnb.simulate.untidy(*kinds, seed=seed, pass_fail=pass_fail)
        noise = fabnb.simulate.untidy(*kinds, seed=seed, pass_fail=pass_fail, signal=0)
        services.append(serve(line, models))
        falsely_usable += is_falsely_usable(noise, models)

    wafers = pd.concat(service.wafers for service in services)
    skipped = wafers[wafers["action"] == "skip"]
    coverage = pd.Series(dtype=float)
    if not pass_fail:
        trusted = wafers[wafers["trusted"]]
        is_inside = trusted[line.target].between(trusted["low"], trusted["high"])
        coverage = is_inside.groupby(trusted["Chamber"]).mean()
    return Promises(
        falsely_usable=falsely_usable,
        verdicts=len(seeds),
        coverage=coverage,
        trusted=wafers["trusted"].mean(),
        escapes=skipped["failed"].sum(),
        skipped_risk=skipped["risk"].sum(),
        alarms=[words for service in services for words in service.alarms],
        results=sum(service.results for service in services),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--kinds", dest="lines", nargs="+", default=LINES, help="join kinds with + to mix them"
    )
    parser.add_argument("--only", choices=["measurement", "pass/fail"])
    options = parser.parse_args()

    header = ["Line", "Target", "Falsely usable", "Trusted", "Coverage by chamber"]
    header += ["Escapes for the sum of risks", "Alarms in results", "Missed"]
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for name in options.lines:
        for target in [options.only] if options.only else ["measurement", "pass/fail"]:
            promises = measure(name, range(options.seeds), pass_fail=target == "pass/fail")
            print("|", " | ".join([name, target, *promises.cells()]), "|", flush=True)


if __name__ == "__main__":
    main()

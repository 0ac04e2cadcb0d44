"""CMP in service: the test runs, scored batch by batch through `predict` and `record`.

    python benchmarks/service.py DATA [--keep FOLDER]

DATA is a folder that `fabnb fetch --from` accepts. The limits are 65 to 160 and the budget is 20%.
Only the runs that the plan measured are fed back, after their batch. The book is built for each
batch interval, and the run fails if its replay gives other figures. `status` is asked after each
batch. Then, from up to 20 batches in turn, the results are shifted by two standard deviations of
the errors, to see whether it raises an alarm within 15 of them.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

import fabnb

TARGET = "AVG_REMOVAL_RATE"
LOWER = 65
UPPER = 160
BUDGET = 0.2
BATCH_HOURS = (24, 4)
SMOOTHING = 0.3  # Of the moving average that the model is compared with.
SHIFTS = 20  # How many are planted, each in a copy of the log.
NOTICED_WITHIN = 15  # Results.


def run(root: Path, *command: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *command], cwd=root, check=True, stdout=sys.stderr)


def build(root: Path, hours: float) -> dict:
    """The book's figures. Skipping is opted into, so that the plan runs whatever the verdict."""
    yaml = YAML()
    params = yaml.load(root / "params.yaml")
    params["run"] = ["cmp"]
    study = params["studies"]["cmp"]
    study["data"]["targets"] = {TARGET: {"lower": LOWER, "upper": UPPER}}
    study["plan"] = {"budget": BUDGET, "batch_hours": hours, "skip_unproven": True}
    yaml.dump(params, root / "params.yaml")
    run(root, "dvc", "repro", "evaluate@cmp")
    return json.loads((root / "results/cmp/metrics.json").read_bytes())[TARGET]


def exported(root: Path, pattern: str) -> pd.DataFrame:
    """The rows of CMP's own files, indexed by their run's id."""
    frame = pd.concat(map(pd.read_csv, sorted(root.glob(pattern)))).infer_objects()
    return frame.set_axis(frame["WAFER_ID"].astype(str) + "/" + frame["STAGE"])


def prepared_units(root: Path) -> pd.DataFrame:
    """The book's units by id. `actual` is blank where a gross result was set aside."""
    study = fabnb.Study.load(root / "results/cmp/prepare/study")
    return study.units.assign(actual=study.targets[TARGET]).set_index("unit")


class Line:
    """The test runs in batches, with the model as the book tested it."""

    def __init__(self, root: Path, units: pd.DataFrame, hours: float, logs: Path) -> None:
        self.model = fabnb.load(root / "results/cmp/evaluate/evaluated")
        self.units = units
        self.logs = logs
        self.results = exported(root, "data/cmp/*removalrate.csv")
        self.traces = exported(root, "data/cmp/*/CMP-*.csv")
        time = units.loc[units["split"] == "test", "time"]
        batch_number = (time - time.min()) // (3600 * hours)
        self.batches = [batch.index for _, batch in time.groupby(batch_number)]

    def step(
        self, number: int, log: Path, shift: float = 0, most_results: int | None = None
    ) -> pd.DataFrame:
        """Score a batch, record what the plan measured, and ask for the status."""
        table = self.results.loc[self.batches[number]]
        traces = self.traces.loc[table.index]
        scores = self.model.predict(table.drop(columns=TARGET), traces, log=log).set_index("unit")
        chosen = scores["action"] != "skip"
        measured = table.loc[scores.index[chosen][:most_results]]
        self.model.record(measured.assign(**{TARGET: measured[TARGET] + shift}), log=log)
        alarm = self.model.status(log=log).summary["state"] == "alarm"
        return scores.assign(batch=number, measured=chosen, alarm=alarm)

    def serve(self) -> pd.DataFrame:
        """Every batch's scores with the truth. A copy of the log is kept after each."""
        scored = []
        for number in range(len(self.batches)):
            scored.append(self.step(number, self.logs / "live"))
            shutil.copyfile(self.logs / "live", self.logs / f"after {number}")
        return pd.concat(scored).assign(
            as_typed=self.results[TARGET], actual=self.units["actual"], domain=self.units["domain"]
        )

    def notices(self, shift: float, after: int) -> bool:
        """Whether a shift that begins after a batch raises an alarm within its first results."""
        results_left = NOTICED_WITHIN
        for number in range(after + 1, len(self.batches)):
            scores = self.step(number, self.logs / f"after {after}", shift, results_left)
            if scores["alarm"].any():
                return True
            results_left -= scores["measured"].sum()
            if results_left <= 0:
                break
        return False


def alarm_figures(line: Line, scores: pd.DataFrame) -> dict[str, str]:
    """The alarms on the real results, and how many planted shifts raise one."""
    in_alarm = scores.groupby("batch")["alarm"].any()
    results = scores.groupby("batch")["measured"].sum()
    results_to_come = results.sum() - results.cumsum()
    quiet = in_alarm.index[~in_alarm & (results_to_come >= NOTICED_WITHIN)]
    starts = np.unique(quiet[np.linspace(0, len(quiet) - 1, SHIFTS).astype(int)])

    size = 2 * (scores["actual"] - scores["predicted"]).std()
    shifts = np.resize([size, -size], len(starts))
    noticed = sum(map(line.notices, shifts, starts, strict=True))
    raised = (np.diff(in_alarm, prepend=0) > 0).sum()
    return {
        "Alarms": f"{raised} in {results.sum()} results",
        "Shifts noticed": f"{noticed} of {len(starts)}",
    }


def moving_average(scores: pd.DataFrame, earlier: pd.DataFrame) -> pd.Series:
    """The peer: each domain's weighted mean of the same measurements, at the same times."""
    known = earlier.dropna(subset="actual")
    predicted = []
    for _, batch in scores.groupby("batch"):
        levels = known.groupby("domain")["actual"].agg(
            lambda results: results.ewm(alpha=SMOOTHING, adjust=False).mean().iloc[-1]
        )
        predicted.append(batch["domain"].map(levels))
        known = pd.concat([known, batch[batch["measured"]]])
    return pd.concat(predicted)


def plan_figures(scores: pd.DataFrame, units: pd.DataFrame, book: dict) -> dict[str, str]:
    """How the predictions and the plan did. It fails if the book's replay said otherwise."""
    measured_share = scores["measured"].mean()
    escapes = (~scores["as_typed"].between(LOWER, UPPER) & ~scores["measured"]).sum()

    # Gross rates are scored and fed back as they stand, but the protocol counts no error on them.
    sound = scores.dropna(subset="actual")
    mse = ((sound["predicted"] - sound["actual"]) ** 2).mean()
    peer = moving_average(sound, units[units["split"] != "test"])
    peer_mse = ((peer - sound["actual"]) ** 2).mean()
    coverage = sound["actual"].between(sound["low"], sound["high"]).mean()
    failing = sound[~sound["actual"].between(LOWER, UPPER)]

    np.testing.assert_allclose(
        [mse**0.5, coverage, measured_share, escapes],
        [book[name] for name in ("rmse_in_service", "coverage", "measured_share", "escapes")],
        rtol=1e-3,  # The book's file holds four digits.
    )
    return {
        "MSE": f"{mse:.1f}",
        "Moving average's MSE": f"{peer_mse:.1f}",
        "90% interval covers": f"{coverage:.1%}",
        "Measured": f"{measured_share:.1%}",
        "Caught": f"{failing['measured'].sum()} of {len(failing)}",
        "Caught, over draws of the audits": _over_draws(len(failing), book["escapes_over_draws"]),
        "Beats random": str(book["beats_random"]),
        "Not trusted": f"{1 - scores['trusted'].mean():.1%}",
    }


def _over_draws(failures: int, escapes: dict[str, float]) -> str:
    mean, least, most = (failures - escapes[name] for name in ("mean", "most", "least"))
    return f"{mean:.1f} ({least} to {most} in {escapes['draws']} draws)"


def table_row(root: Path, hours: float) -> dict[str, str]:
    book = build(root, hours)
    units = prepared_units(root)
    with tempfile.TemporaryDirectory() as logs:
        line = Line(root, units, hours, Path(logs))
        scores = line.serve()
        alarms = alarm_figures(line, scores)
    return {"Batch": f"{hours} h"} | plan_figures(scores, units, book) | alarms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, help="Build the project here, and keep it.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = (options.keep or Path(folder) / "project").resolve()
        if not root.exists():
            run(Path(folder), "fabnb", "init", root)
            run(root, "fabnb", "fetch", "cmp", "--from", options.data.resolve())
        rows = [table_row(root, hours) for hours in BATCH_HOURS]

    print(f"| {' | '.join(rows[0])} |")
    print("|---" * len(rows[0]) + "|")
    for row in rows:
        print(f"| {' | '.join(row.values())} |")


if __name__ == "__main__":
    main()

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

TARGET, LOWER, UPPER, BUDGET = "AVG_REMOVAL_RATE", 65, 160, 0.2
SMOOTHING = 0.3
SHIFTS, WITHIN = 20, 15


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
    frame = pd.concat(map(pd.read_csv, sorted(root.glob(pattern)))).infer_objects()
    return frame.set_axis(frame["WAFER_ID"].astype(str) + "/" + frame["STAGE"])


class Line:
    """The test runs in batches, with the model as the book tested it."""

    def __init__(self, root: Path, units: pd.DataFrame, hours: float) -> None:
        self.model, self.units = fabnb.load(root / "results/cmp/evaluate/evaluated"), units
        self.results = exported(root, "data/cmp/*removalrate.csv")
        self.traces = exported(root, "data/cmp/*/CMP-*.csv")
        time = units.loc[units["split"] == "test", "time"]
        self.batches = [own.index for _, own in time.groupby((time - time.min()) // (3600 * hours))]

    def step(
        self, number: int, log: Path, shift: float = 0, most: int | None = None
    ) -> pd.DataFrame:
        table = self.results.loc[self.batches[number]]
        scores = self.model.predict(
            table.drop(columns=TARGET), self.traces.loc[table.index], log=log
        )
        scores = scores.set_index("unit")
        measured = table.loc[scores.index[scores["action"] != "skip"][:most]]
        self.model.record(measured.assign(**{TARGET: measured[TARGET] + shift}), log=log)
        alarm = self.model.status(log=log).summary["state"] == "alarm"
        return scores.assign(batch=number, alarm=alarm)

    def serve(self, folder: Path) -> pd.DataFrame:
        """It leaves a copy of the log as it was after each batch."""
        scored = []
        for number in range(len(self.batches)):
            scored.append(self.step(number, folder / "log"))
            shutil.copyfile(folder / "log", folder / str(number))
        truth = {"actual": self.units["actual"], "domain": self.units["domain"]}
        return pd.concat(scored).assign(typed=self.results[TARGET], **truth)

    def notices(self, after: int, shift: float, folder: Path) -> bool:
        """Whether there is an alarm within the first results that are shifted."""
        left = WITHIN
        for number in range(after + 1, len(self.batches)):
            scores = self.step(number, folder / str(after), shift, left)
            left -= (scores["action"] != "skip").sum()
            if scores["alarm"].any() or left <= 0:
                return scores["alarm"].any()
        return False


def alarms(served: Line, scores: pd.DataFrame, folder: Path) -> str:
    """The alarms on the real results, and how many planted shifts raise one."""
    by_batch = scores.assign(measured=scores["action"] != "skip").groupby("batch")
    alarm, results = by_batch["alarm"].any(), by_batch["measured"].sum()
    quiet = alarm.index[~alarm & (results.sum() - results.cumsum() >= WITHIN)]
    starts = np.unique(quiet[np.linspace(0, len(quiet) - 1, SHIFTS).astype(int)])
    shift = 2 * (scores["actual"] - scores["predicted"]).std()
    noticed = sum(served.notices(s, shift * (-1) ** i, folder) for i, s in enumerate(starts))
    raised = (np.diff(alarm, prepend=0) > 0).sum()
    return f"{raised} in {results.sum()} results | {noticed} of {len(starts)}"


def moving_average(scores: pd.DataFrame, earlier: pd.DataFrame) -> pd.Series:
    """The peer: each domain's weighted mean of the same measurements, at the same times."""
    known, predicted = earlier.dropna(subset="actual"), []
    for _, batch in scores.groupby("batch"):
        by_domain = known.groupby("domain")["actual"]
        level = by_domain.agg(lambda own: own.ewm(alpha=SMOOTHING, adjust=False).mean().iloc[-1])
        predicted.append(batch["domain"].map(level))
        known = pd.concat([known, batch[batch["action"] != "skip"]])
    return pd.concat(predicted)


def line(root: Path, hours: float) -> str:
    book = build(root, hours)
    prepared = root / "results/cmp/prepare/study"
    units = pd.read_parquet(prepared / "units.parquet")
    units = units.assign(actual=pd.read_parquet(prepared / "targets.parquet")[TARGET])
    units = units.set_index("unit")
    with tempfile.TemporaryDirectory() as folder:
        served = Line(root, units, hours)
        scores = served.serve(Path(folder))
        alarmed = alarms(served, scores, Path(folder))
    measured = scores["action"] != "skip"
    escapes = (~scores["typed"].between(LOWER, UPPER) & ~measured).sum()
    share, distrusted = measured.mean(), 1 - scores["trusted"].mean()
    # Gross rates are scored and fed back as they stand, but the protocol counts no error on them.
    scores = scores.dropna(subset="actual")
    actual, failing = scores["actual"], ~scores["actual"].between(LOWER, UPPER)
    mse = ((scores["predicted"] - actual) ** 2).mean()
    peer = ((moving_average(scores, units[units["split"] != "test"]) - actual) ** 2).mean()
    coverage = actual.between(scores["low"], scores["high"]).mean()
    np.testing.assert_allclose(
        [mse**0.5, coverage, share, escapes],
        [book[name] for name in ("rmse_in_service", "coverage", "measured_share", "escapes")],
        rtol=1e-3,  # The book's file holds four digits.
    )
    return (
        f"| {hours} h | {mse:.1f} | {peer:.1f} | {coverage:.1%} | {share:.1%} | "
        f"{measured[actual.index[failing]].sum()} of {failing.sum()} | {book['beats_random']} | "
        f"{distrusted:.1%} | {alarmed} |"
    )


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
        lines = [line(root, hours) for hours in (24, 4)]
    print(
        "| Batch | MSE | Moving average's MSE | 90% interval covers | Measured | Caught "
        "| Beats random | Not trusted | Alarms | Shifts noticed |",
        "|---" * 10 + "|",
        *lines,
        sep="\n",
    )


if __name__ == "__main__":
    main()

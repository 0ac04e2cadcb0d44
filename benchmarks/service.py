"""CMP in service: the test runs, scored batch by batch through `predict` and `record`.

    python benchmarks/service.py DATA [--keep FOLDER]

DATA is a folder that `fabnb fetch --from` accepts. The limits are 65 to 160 and the budget is 20%.
Only the runs that the plan measured are fed back, after their batch. The book is built for each
batch interval, and the run fails if its replay gives other figures.
"""

import argparse
import json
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


def serve(root: Path, units: pd.DataFrame, hours: float) -> pd.DataFrame:
    model = fabnb.load(root / "results/cmp/evaluate/evaluated")
    results = exported(root, "data/cmp/*removalrate.csv")
    traces = exported(root, "data/cmp/*/CMP-*.csv")
    log, scored = root / f"every {hours} hours.sqlite", []
    log.unlink(missing_ok=True)
    test = units[units["split"] == "test"]
    for _, batch in test.groupby((test["time"] - test["time"].min()) // (3600 * hours)):
        table = results.loc[batch.index]
        scores = model.predict(table.drop(columns=TARGET), traces.loc[batch.index], log=log)
        scores = scores.set_index("unit")
        if (measured := scores["action"] != "skip").any():
            model.record(table.loc[scores.index[measured]], log=log)
        scored.append(scores.assign(batch=len(scored)))
    return pd.concat(scored).assign(
        typed=results[TARGET], actual=units["actual"], domain=units["domain"]
    )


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
    scores = serve(root, units, hours)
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
        f"{distrusted:.1%} |"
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
        "| Beats random | Not trusted |",
        "|---" * 8 + "|",
        *lines,
        sep="\n",
    )


if __name__ == "__main__":
    main()

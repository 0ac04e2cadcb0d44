"""Fault detection with no labels: on the LAM 9600 metal etch, and on faults planted in a simulator.

    python benchmarks/faults.py [--lam FOLDER] [--seeds 20]

FOLDER holds the etcher's `wafers.csv` (wafer, fault, experiment) and `traces.parquet`. Every third
good wafer of each experiment is held out with all the faults, and the others are learnt from.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import fabnb
from fabnb import monitoring
from fabnb.simulate import deposition

SHIFT = 8  # In the sensor's wafer-to-wafer spreads.
FAULTY_SHARE = 0.05  # Of the newest quarter of the wafers.
LAM_ROLES = {
    "id": "wafer",
    "domain": "experiment",
    "traces": {"time": "Time", "step": "Step Number"},
}
SIMULATED_ROLES = {"id": "Wafer", "lot": "Lot", "chamber": "Chamber", "time": "Start Time"}
SIMULATED_TRACES = {"time": "Sample Time", "step": "Step"}


def fabnb_scores(wafers: pd.DataFrame, traces: pd.DataFrame, false_alarms: float) -> pd.Series:
    table = wafers[["wafer", "experiment"]]
    training = table[wafers["learnt"]]
    training_traces = traces[traces["wafer"].isin(training["wafer"])]
    analysis = fabnb.analyse(
        training, training_traces, **LAM_ROLES, evaluation={"false_alarms": false_alarms}
    )
    _, _, model = analysis.learn_normal()
    return model.predict(table, traces)["predicted"]


def peer_scores(wafers: pd.DataFrame, traces: pd.DataFrame) -> dict[str, pd.Series]:
    """Scores from step means and deviations, centred on each experiment's training wafers."""
    by_step = traces.drop(columns="Time").groupby(["wafer", "Step Number"]).agg(["mean", "std"])
    summaries = pd.DataFrame(by_step.unstack().loc[wafers["wafer"]].to_numpy())
    learnt = wafers["learnt"].to_numpy()
    centres = summaries[learnt].groupby(wafers["experiment"][learnt]).mean()
    centred = summaries - centres.loc[wafers["experiment"]].to_numpy()
    spread = centred[learnt].std()
    scaled = (centred / spread).loc[:, spread > 0].fillna(0)

    pca = PCA(3).fit(scaled[learnt])
    residuals = scaled - pca.inverse_transform(pca.transform(scaled))
    forest = IsolationForest(random_state=0).fit(scaled[learnt])
    return {
        "PCA's Q, 3 components": (residuals**2).sum(axis=1),
        "Isolation forest": pd.Series(-forest.score_samples(scaled)),
    }


def detection(scores: pd.Series, limit: float, wafers: pd.DataFrame) -> dict[str, float]:
    """How a score and its limit do on the wafers that were held out."""
    held_out = scores[~wafers["learnt"]]
    is_faulty = wafers["fault"][~wafers["learnt"]] == 1
    faulty = held_out[is_faulty]
    good = held_out[~is_faulty]
    return {
        "AUC": round(roc_auc_score(is_faulty, held_out), 3),
        f"Caught of {len(faulty)}": (faulty > limit).sum(),
        f"False alarms of {len(good)}": (good > limit).sum(),
        "Caught at one false alarm, in hindsight": (faulty > good.nlargest(2).min()).sum(),
    }


def lam(folder: Path) -> pd.DataFrame:
    wafers = pd.read_csv(folder / "wafers.csv")
    traces = pd.read_parquet(folder / "traces.parquet")
    place = wafers[wafers["fault"] == 0].groupby("experiment").cumcount()
    wafers["learnt"] = (place % 3 != 2).reindex(wafers.index, fill_value=False)

    rows = {}
    for rate in (0.01, 0.05):
        scores = fabnb_scores(wafers, traces, rate)
        rows[f"fabnb, false_alarms {rate}"] = detection(scores, 1, wafers)
    for name, scores in peer_scores(wafers, traces).items():
        # A peer has no limit of its own, so it gets the highest score among the training wafers.
        rows[name] = detection(scores, scores[wafers["learnt"]].max(), wafers)
    return pd.DataFrame.from_dict(rows, "index")


def line_with_fault(
    seed: int, shift: float, scale: float
) -> tuple[pd.DataFrame, pd.DataFrame, tuple[str, str] | None]:
    """Wafers with a column `faulty`, their traces, and the sensor and step that reads high."""
    fab = deposition.simulate("one_line", seed, scale)
    # The simulator's arcs are real faults, so their sensor is left out.
    traces = fab.traces["F1_G1"].drop(columns="Reflected Power")
    if not shift:
        return fab.wafers.assign(faulty=False), traces, None

    rng = np.random.default_rng(seed)
    sensor = rng.choice(traces.columns[3:])
    step = rng.choice(deposition.STEPS)
    newest = fab.wafers["Wafer"][-len(fab.wafers) // 4 :]
    faulty = newest.sample(frac=FAULTY_SHARE, random_state=seed)
    is_shifted = traces["Wafer"].isin(faulty) & (traces["Step"] == step)
    traces.loc[is_shifted, sensor] += shift * deposition.SENSORS[sensor].spread
    return fab.wafers.assign(faulty=fab.wafers["Wafer"].isin(faulty)), traces, (sensor, step)


def planted(seed: int, shift: float, scale: float = 0.5) -> dict[str, float]:
    """A drifting line where one sensor reads high in one step, on a few of the newest wafers."""
    wafers, traces, place = line_with_fault(seed, shift, scale)
    analysis = fabnb.analyse(
        wafers[list(SIMULATED_ROLES.values())], traces, **SIMULATED_ROLES, traces=SIMULATED_TRACES
    )
    scores, tested, _ = analysis.learn_normal()

    is_test = scores["split"] == "test"
    faults = monitoring.find_faults(tested, analysis.study.take(is_test))
    claims = {(fault.sensor, fault.step) for fault in faults if fault.claimed}
    is_held = scores["action"] == "hold"
    is_faulty = scores["unit"].isin(wafers.loc[wafers["faulty"], "Wafer"])
    return {
        "Planted sensor and step claimed": place in claims,
        "Any other claim": bool(claims - {place}),
        "Faulty wafers held": is_held[is_faulty].mean(),
        "Good test wafers held": is_held[is_test & ~is_faulty].mean(),
    }


def print_shares(title: str, shift: float, seeds: int) -> None:
    shares = pd.DataFrame(planted(seed, shift) for seed in range(1, seeds + 1)).mean()
    print(f"\n{title}, over {seeds} simulated seeds")
    print(shares.dropna().round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lam", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    if arguments.lam:
        print(lam(arguments.lam).to_string())
    if arguments.seeds:
        print_shares("A planted fault", SHIFT, arguments.seeds)
        print_shares("Nothing planted", 0, arguments.seeds)

"""Fault detection with no labels: on the LAM 9600 metal etch, and on faults planted in a simulator.

    python benchmarks/faults.py [--lam FOLDER] [--seeds 20]

FOLDER holds the etcher's `wafers.csv` (wafer, fault, experiment) and `traces.parquet`. Every third
good wafer of each experiment is held out with all the faults, and the others are learnt from.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import fabnb
from fabnb.simulate import deposition

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from studies import notebook_methods

SHIFT, FAULTY = 8, 0.05  # In the sensor's wafer-to-wafer spreads, and the share of test wafers.


def peers(summaries: pd.DataFrame, wafers: pd.DataFrame) -> dict[str, pd.Series]:
    """Scores from step means and deviations, centred on each experiment's training wafers."""
    learnt = wafers["learnt"].to_numpy()
    centres = summaries[learnt].groupby(wafers["experiment"][learnt]).mean()
    centred = summaries - centres.loc[wafers["experiment"]].to_numpy()
    spread = centred[learnt].std()
    scaled = (centred / spread).loc[:, spread > 0].fillna(0)
    pca = PCA(3).fit(scaled[learnt])
    forest = IsolationForest(random_state=0).fit(scaled[learnt])
    return {
        "PCA's Q, 3 components": ((scaled - pca.inverse_transform(pca.transform(scaled))) ** 2).sum(
            axis=1
        ),
        "Isolation forest": pd.Series(-forest.score_samples(scaled)),
    }


def lam(folder: Path) -> pd.DataFrame:
    wafers, traces = pd.read_csv(folder / "wafers.csv"), pd.read_parquet(folder / "traces.parquet")
    place = wafers[wafers["fault"] == 0].groupby("experiment").cumcount()
    wafers["learnt"] = (place % 3 != 2).reindex(wafers.index, fill_value=False)
    learnt, table = wafers["learnt"], wafers[["wafer", "experiment"]]
    roles = {
        "id": "wafer",
        "domain": "experiment",
        "traces": {"time": "Time", "step": "Step Number"},
    }
    own = traces[traces["wafer"].isin(table["wafer"][learnt])]
    scores = {}
    for rate in (0.01, 0.05):
        analysis = fabnb.analyse(table[learnt], own, **roles, evaluation={"false_alarms": rate})
        model = analysis.learn_normal()[2]
        scores[f"fabnb, false_alarms {rate}"] = model.predict(table, traces)["predicted"]

    summaries = traces.drop(columns="Time").groupby(["wafer", "Step Number"]).agg(["mean", "std"])
    summaries = pd.DataFrame(summaries.unstack().loc[wafers["wafer"]].to_numpy())
    scores |= peers(summaries, wafers)
    fault, rows = wafers["fault"][~learnt] == 1, {}
    for name, score in scores.items():
        # A peer has no limit of its own, so it gets the highest score among the training wafers.
        limit, later = 1 if "fabnb" in name else score[learnt].max(), score[~learnt]
        rows[name] = {
            "AUC": round(roc_auc_score(fault, later), 3),
            f"Caught of {fault.sum()}": (later[fault] > limit).sum(),
            f"False alarms of {(~fault).sum()}": (later[~fault] > limit).sum(),
            "Caught at one false alarm, in hindsight": (
                later[fault] > later[~fault].nlargest(2).min()
            ).sum(),
        }
    return pd.DataFrame.from_dict(rows, "index")


def planted(seed: int, shift: float, scale: float = 0.5) -> dict[str, float]:
    """A drifting line where one sensor reads high in one step, on a few of the newest wafers."""
    rng, fab = np.random.default_rng(seed), deposition.simulate("one_line", seed, scale)
    # The simulator's arcs are real faults, so their sensor is left out.
    traces = fab.traces["F1_G1"].drop(columns="Reflected Power")
    sensor, step = rng.choice(traces.columns[3:]), rng.choice(deposition.STEPS)
    newest = fab.wafers["Wafer"][-len(fab.wafers) // 4 :]
    faulty = newest.sample(frac=FAULTY * bool(shift), random_state=seed)
    rows = traces["Wafer"].isin(faulty) & (traces["Step"] == step)
    traces.loc[rows, sensor] += shift * deposition.SENSORS[sensor][1]

    roles = {"id": "Wafer", "lot": "Lot", "chamber": "Chamber", "time": "Start Time"}
    options = {"time": "Sample Time", "step": "Step"}
    analysis = fabnb.analyse(fab.wafers[[*roles.values()]], traces, **roles, traces=options)
    scores, tested, _ = analysis.learn_normal()
    test = scores["split"] == "test"
    found = notebook_methods("held")["faults"](tested.normal, analysis.study.take(test))
    claims = found.loc[found["claimed"], ["feature", "step"]].to_numpy().tolist()
    held, bad = scores["action"] == "hold", scores["unit"].isin(faulty)
    return {
        "Planted sensor and step claimed": [sensor, step] in claims and bool(shift),
        "Any other claim": any(claim != [sensor, step] or not shift for claim in claims),
        "Faulty wafers held": held[bad].mean(),
        "Good test wafers held": held[test & ~bad].mean(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lam", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    given = parser.parse_args()
    if given.lam:
        print(lam(given.lam).to_string())
    for label, shift in (
        {"A planted fault": SHIFT, "Nothing planted": 0}.items() if given.seeds else ()
    ):
        shares = pd.DataFrame(planted(seed, shift) for seed in range(1, given.seeds + 1)).mean()
        print(
            f"\n{label}, over {given.seeds} simulated seeds\n{shares.dropna().round(3).to_string()}"
        )

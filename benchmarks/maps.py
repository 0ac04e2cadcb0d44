"""Wafer maps and tester files.

python benchmarks/maps.py bosch PROJECT   # After `fabnb fetch bosch_etch` in that project.
python benchmarks/maps.py findings [SEEDS]
python benchmarks/maps.py stdf FOLDER     # Writes 3.3 GB there, and reads it back.
"""

import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fabnb
from fabnb import maps

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import testers

IDS = ["lot_number", "wafer_number"]
ROLES = {"id": "Wafer", "lot": "Lot", "time": "Time"}
PEERS = {
    "The mean map": DummyRegressor(),
    "Ridge": make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13))),
    "Extra trees": ExtraTreesRegressor(300, random_state=0),
}


def bosch(project: str) -> None:
    """Leave one lot out, with no feedback."""
    sites = pd.read_csv(Path(project, "data/bosch_etch/sites.csv"))
    samples = pd.read_parquet(Path(project, "data/bosch_etch/traces.parquet"))
    actual = sites.pivot(index=IDS, columns=["X", "Y"], values="si_etch")
    scores = {
        name: _scores(actual, predicted, predicted.std(axis=1, ddof=1))
        for name, predicted in _maps_of_peers(actual, samples).items()
    }
    wafers = [f"{lot}/{wafer}" for lot, wafer in actual.index]
    for name, rows in _maps_of_fabnb(sites.drop(columns="time"), samples).groupby(level=0):
        rows = rows.droplevel(0).loc[wafers]
        predicted = rows[actual.columns].to_numpy()
        scores[f"fabnb: {name}"] = _scores(actual, predicted, rows["spread"].to_numpy())
    print(pd.DataFrame(scores).T.round(3))


def _scores(actual: pd.DataFrame, predicted: np.ndarray, spread: np.ndarray) -> dict[str, float]:
    actual_mean = actual.mean(axis=1)
    predicted_mean = predicted.mean(axis=1)
    return {
        "site RMSE": np.sqrt(np.mean((actual.to_numpy() - predicted) ** 2)),
        "R2 of mean": r2_score(actual_mean, predicted_mean),
        "R2 of std / mean": r2_score(actual.std(axis=1) / actual_mean, spread / predicted_mean),
    }


def _maps_of_peers(actual: pd.DataFrame, samples: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each peer's maps, from summaries of the whole run and from those of each step."""
    lots = actual.index.get_level_values("lot_number")
    place_in_lot = actual.index.get_level_values("wafer_number")
    signals = samples.drop(columns=["second", "step"])
    by_step = signals[samples["step"] != ""].groupby([*IDS, samples["step"]]).agg(["mean", "std"])
    summaries = {"": signals.groupby(IDS).agg(["mean", "std"]), ", by step": by_step.unstack()}
    predicted = {}
    for (name, peer), (kind, summary) in product(PEERS.items(), summaries.items()):
        inputs = np.column_stack([summary.loc[actual.index], place_in_lot])
        predicted[name + kind] = cross_val_predict(
            peer, inputs, actual, groups=lots, cv=LeaveOneGroupOut()
        )
    return predicted


def _maps_of_fabnb(table: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """Each model's maps and spreads. Only the other lots fit the patterns and pick the champion."""
    roles = {"id": IDS, "lot": IDS[0], "x": "X", "y": "Y", "targets": {"si_etch": {}}}
    analysis = fabnb.analyse(table, samples, traces={"time": "second", "step": "step"}, **roles)
    study, audit = analysis.read(table, samples)
    predicted = []
    for lot in study.units["lot"].unique():
        held = (study.units["lot"] == lot).to_numpy()
        screened, _ = analysis.screen(_with_test_lot(study, held), audit)
        analysis.study = screened.without_history()
        for name, model in _baselines_and_champion(analysis).items():
            predicted.append(pd.concat({name: _maps_and_spreads(model, analysis.study.take(held))}))
    return pd.concat(predicted)


def _with_test_lot(study: fabnb.Study, held: np.ndarray) -> fabnb.Study:
    """The study split so that one lot is the test, and each other lot a validation fold."""
    units = study.units.assign(
        split=np.where(held, "test", "validation"),
        fold=pd.factorize(study.units["lot"].mask(held))[0] + 1,
        period=held.astype(int),
    )
    return replace(study, units=units)


def _baselines_and_champion(analysis: Any) -> dict[str, Any]:
    fitted = {name: analysis.fit_forward(recipe) for name, recipe in analysis.baselines().items()}
    tables = [analysis.predict_forward(name, by_fold) for name, by_fold in fitted.items()]
    models = {name: by_fold[-1] for name, by_fold in fitted.items()}
    choice = analysis.choose_champion(pd.concat(tables, ignore_index=True), models)
    return models | {"champion": choice.champion}


def _maps_and_spreads(model: Any, wafers: fabnb.Study) -> pd.DataFrame:
    targets = pd.DataFrame(model.predict(wafers), wafers.units["unit"], wafers.targets.columns)
    predicted = wafers.layout.maps["si_etch"].predicted(targets).droplevel("site", axis=1)
    predicted["spread", ""] = targets["si_etch (spread)"]
    return predicted


def findings(seeds: str = "20") -> None:
    """How often the chapter claims each thing, on 100 made-up wafers in 10 lots."""
    die_faults = {"nothing": (0, 0), "edge loss": (0.08, 0), "bad test site": (0, 0.04)}
    site_faults = {"nothing": (0, 0), "raised edge": (0.3, 0), "gas": (0, 0.1)}
    claims = []
    for seed in range(int(seeds)):
        for planted, sizes in die_faults.items():
            claims.append({"planted": f"dies: {planted}"} | _claims_on_dies(seed, *sizes))
        for planted, sizes in site_faults.items():
            claims.append({"planted": f"49 sites: {planted}"} | _claims_on_sites(seed, *sizes))
    by_fault = pd.DataFrame(claims).set_index("planted").astype(float).groupby(level=0)
    print(f"Claims in {seeds} seeds")
    print(by_fault.sum(min_count=1).to_string(na_rep="", float_format="%.0f"))


def _claims_on_dies(seed: int, edge: float, bad_site: float) -> dict[str, bool]:
    log, dies = testers.sorted_dies(100, seed, edge, bad_site)
    table = log.merge(dies).assign(Lost=100.0 * (dies["bin"] > 1)).drop(columns=["bin", "Idd"])
    study = fabnb.analyse(
        table, targets={"Lost": {}}, x="x", y="y", test_site="site", **ROLES
    ).study
    [results] = maps.site_results(study)
    effects = maps.compare_test_sites(results).effects
    named = {each.test_site for each in effects if each.effect.finding is maps.Finding.YES}
    return {
        "edge": maps.edge_effect(results).finding is maps.Finding.YES,
        "test site 2": "2" in named,
        "another test site": bool(named - {"2"}),
    }


def _claims_on_sites(seed: int, edge: float, gas: float) -> dict[str, bool]:
    log, sites = testers.metrology(100, seed, edge, gas)
    table = log.merge(sites)
    study = fabnb.analyse(table, targets={"CD": {}}, x="X", y="Y", site="Site", **ROLES).study
    [results] = maps.site_results(study)
    named = {link.column for link in maps.link_sensors(results, study).clear}
    return {
        "edge": maps.edge_effect(results).finding is maps.Finding.YES,
        "Edge Gas": "Edge Gas" in named,
        "another sensor": bool(named - {"Edge Gas"}),
    }


def stdf(folder: str) -> None:
    """1,000 wafers of 2,000 dies and 100 tests, in a file for each lot of 25."""
    rng = np.random.default_rng(0)
    root = Path(folder)
    root.mkdir(parents=True, exist_ok=True)
    tests = b"".join(testers.result(0, number, 0) for number in range(100))
    parts = [testers.begin(0) + tests + testers.end(0, i % 50, i // 50) for i in range(2000)]
    dies = np.frombuffer(bytearray(b"".join(parts)), np.uint8).reshape(2000, -1)
    # A view of each test's value, the last four of its record's 16 bytes.
    results = dies[:, 6 : 6 + len(tests)].view("<f4")[:, 3::4]
    for lot in range(40):
        wafers = []
        for number in range(25 * lot, 25 * lot + 25):
            results[:] = rng.standard_normal(results.shape, np.float32)
            wafers.append(
                testers.wafer(f"W{number}", dies.tobytes(), 1_770_000_000 + 3600 * number)
            )
        (root / f"L{lot}.stdf").write_bytes(testers.lot(f"L{lot}", b"".join(wafers)))
    (root / "params.yaml").write_text(
        "studies: {sort: {data: {files: '*.stdf', id: [lot, wafer], lot: lot, time: time, "
        "targets: {'7': {upper: 4}}}}}"
    )
    # The whole of `fabnb check`, which reads the dies, maps one test and screens the study.
    subprocess.run([sys.executable, "-m", "fabnb", "check", "sort"], cwd=root, check=True)
    import resource

    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{used.ru_maxrss / 1e6:.2f} GB at most, {used.ru_utime + used.ru_stime:.0f} s of CPU")


if __name__ == "__main__":
    {"bosch": bosch, "findings": findings, "stdf": stdf}[sys.argv[1]](*sys.argv[2:])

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

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import testers
from studies import notebook_methods

IDS = ["lot_number", "wafer_number"]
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
    lots, order = (actual.index.get_level_values(name) for name in IDS)
    signals = samples.drop(columns=["second", "step"])
    by_step = signals[samples["step"] != ""].groupby([*IDS, samples["step"]]).agg(["mean", "std"])
    inputs = {"": signals.groupby(IDS).agg(["mean", "std"]), ", by step": by_step.unstack()}
    maps = {}
    for (name, peer), (kind, table) in product(PEERS.items(), inputs.items()):
        table = np.column_stack([table.loc[actual.index], order])
        maps[name + kind] = cross_val_predict(
            peer, table, actual, groups=lots, cv=LeaveOneGroupOut()
        )
    spreads = {name: found.std(axis=1, ddof=1) for name, found in maps.items()}
    ids = [f"{lot}/{wafer}" for lot, wafer in actual.index]
    for name, found in _left_out(sites.drop(columns="time"), samples).groupby(level=0):
        found, name = found.droplevel(0).loc[ids], f"fabnb: {name}"
        maps[name], spreads[name] = found[actual.columns].to_numpy(), found["spread"].to_numpy()
    mean = actual.mean(axis=1)
    scores = {
        name: {
            "site RMSE": np.sqrt(np.mean((actual.to_numpy() - found) ** 2)),
            "R2 of mean": r2_score(mean, found.mean(axis=1)),
            "R2 of std / mean": r2_score(actual.std(axis=1) / mean, spreads[name] / found.mean(1)),
        }
        for name, found in maps.items()
    }
    print(pd.DataFrame(scores).T.round(3))


def _left_out(table: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """Each model's maps and spreads. Only the other lots fit the patterns and pick the champion."""
    roles = {"id": IDS, "lot": IDS[0], "x": "X", "y": "Y", "targets": {"si_etch": {}}}
    analysis = fabnb.analyse(table, samples, traces={"time": "second", "step": "step"}, **roles)
    (study, audit), found = analysis.read(table, samples), []
    for lot in study.units["lot"].unique():
        held = (study.units["lot"] == lot).to_numpy()
        fold = pd.factorize(study.units["lot"].mask(held))[0] + 1
        parts = {"split": np.where(held, "test", "validation"), "fold": fold, "period": 1 * held}
        screened = analysis.screen(replace(study, units=study.units.assign(**parts)), audit)[0]
        analysis.study = screened.without_history()
        fitted = {name: analysis.fit_forward(r) for name, r in analysis.baselines().items()}
        rows = pd.concat(map(analysis.predict_forward, fitted, fitted.values()), ignore_index=True)
        models = {name: each[-1] for name, each in fitted.items()}
        models["champion"] = analysis.choose_champion(rows, models).champion
        for name, model in models.items():
            answers = model.predict(analysis.study.take(held))
            answers = pd.DataFrame(answers, study.units["unit"][held], screened.targets.columns)
            own = screened.layout.maps["si_etch"].predicted(answers).droplevel("site", axis=1)
            own["spread", ""] = answers["si_etch (spread)"]
            found.append(pd.concat({name: own}))
    return pd.concat(found)


def findings(seeds: str = "20") -> None:
    """How often the chapter claims each thing, on 100 made-up wafers in 10 lots."""
    chapter, claims = notebook_methods("maps"), []

    def rows_of(table: pd.DataFrame) -> pd.DataFrame:
        return chapter["on_the_wafer"](table.rename(columns={"Wafer": "unit", "Lot": "lot"}))

    for seed in range(int(seeds)):
        faults = {"nothing": (0, 0), "edge loss": (0.08, 0), "bad test site": (0, 0.04)}
        for planted, fault in faults.items():
            dies = testers.sorted_dies(100, seed, *fault)[1]
            rows = rows_of(dies.assign(value=100.0 * (dies["bin"] > 1), test_site=dies["site"]))
            named = chapter["test_site_findings"](rows).query("found == 'yes'").index
            edge = chapter["edge_finding"](rows)["found"] == "yes"
            sites = {"test site 2": 2 in named, "another test site": set(named) > set(named) & {2}}
            claims.append({"planted": f"dies: {planted}", "edge": edge, **sites})
        for planted, fault in {"nothing": (0, 0), "raised edge": (0.3, 0), "gas": (0, 0.1)}.items():
            log, sites = testers.metrology(100, seed, *fault)
            roles = {
                "id": "Wafer",
                "lot": "Lot",
                "time": "Time",
                "x": "X",
                "y": "Y",
                "site": "Site",
            }
            study = fabnb.analyse(log.merge(sites), targets={"CD": {}}, **roles).study
            rows = rows_of(study.sites.merge(study.units[["unit", "lot"]]))
            linked = chapter["links"](study, chapter["edge_less_centre"](rows).to_frame())
            named = linked.query("found == 'yes'").index.get_level_values(0)
            sensors = {"Edge Gas": "Edge Gas" in named, "another sensor": any(named != "Edge Gas")}
            edge = chapter["edge_finding"](rows)["found"] == "yes"
            claims.append({"planted": f"49 sites: {planted}", "edge": edge, **sensors})
    counts = (
        pd.DataFrame(claims).set_index("planted").astype(float).groupby(level=0).sum(min_count=1)
    )
    print(f"Claims in {seeds} seeds", counts.to_string(na_rep="", float_format="%.0f"), sep="\n")


def stdf(folder: str) -> None:
    """1,000 wafers of 2,000 dies and 100 tests, in a file for each lot of 25."""
    rng, root = np.random.default_rng(0), Path(folder)
    root.mkdir(parents=True, exist_ok=True)
    tests = b"".join(testers.result(0, number, 0) for number in range(100))
    parts = [testers.begin(0) + tests + testers.end(0, i % 50, i // 50) for i in range(2000)]
    dies = np.frombuffer(bytearray(b"".join(parts)), np.uint8).reshape(2000, -1)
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

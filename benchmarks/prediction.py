"""Accuracy on public data, by fixed protocols, through the product's own models.

    python benchmarks/prediction.py DATA [cmp] [secom] [wafer] [--validation] [--no-networks]

DATA is a folder that `fabnb fetch --from` accepts; `wafer` also needs `cmu_wafer/Wafer.mat` in it.
`--validation` scores validation rows and leaves the test rows unread, for development.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

from fabnb import ConFormerModel, HNSparseTransformerModel, Study, metrics
from fabnb._io.reading import read_study
from fabnb._project.commands.fetch import fetch
from fabnb.config.options import Data
from fabnb.config.params import read_params
from fabnb.config.settings import Conformer, HnTransformer, Selection, Split
from fabnb.decisions.champion import choose_champion
from fabnb.decisions.intake import screen
from fabnb.decisions.predictions import predict_forward
from fabnb.models.baselines import baselines
from fabnb.study.history import history_name, with_history
from fabnb.study.splits import Fold, folds, split

SEED = 0
Line = tuple[str, str, pd.Series]


def fetched(name: str, source: Path, root: Path) -> Study:
    (root / "params.yaml").write_text("run: []\nstudies: {}\n")
    fetch(root, name, source)
    settings = read_params(root).studies[name]
    study, audit = read_study(settings.data, root)
    return screen(split(study, settings.split, SEED), settings.data, audit)[0]


def compete(study: Study, forward: list[Fold], options: argparse.Namespace) -> pd.DataFrame:
    """A column of predictions for the champion and for each peer, beside `actual`."""
    recipes = baselines(study, SEED)
    if options.networks:
        recipes["hn_transformer"] = HNSparseTransformerModel(
            options=HnTransformer(), selection=Selection()
        )
        recipes["conformer"] = ConFormerModel(options=Conformer())
    fitting = [study.take(fold.fit) for fold in forward]
    fitted = {name: recipe.fit_many(fitting) for name, recipe in recipes.items()}
    table = pd.concat([predict_forward(n, models, study, forward) for n, models in fitted.items()])
    candidates = {name: models[-1] for name, models in fitted.items()}
    choice = choose_champion(table, candidates, study, forward, SEED)
    rows = choice.table.query("model == 'champion'").set_index("row")
    print("  champion:", choice.champion.shares, flush=True)

    (target, kind), *_ = study.layout.targets.items()
    scored = []
    for fold in forward[:-1] if options.validation else forward[-1:]:
        own = rows[fold.held[rows.index]].rename(columns={"predicted": "fabnb"})
        known = fold.fit & study.targets[target].notna().to_numpy()
        plain = lightgbm.LGBMClassifier if kind.binary else lightgbm.LGBMRegressor
        inputs = np.column_stack([study.table, study.units["domain"].factorize()[0]])
        peer = plain(verbosity=-1, n_jobs=1).fit(inputs[known], study.targets[target][known])
        own["LightGBM"] = peer.booster_.predict(inputs[own.index])
        if (average := history_name(target, "moving average")) in study.units:
            own["Moving average"] = study.units[average].fillna(study.targets[target][known].mean())
        scored.append(own.assign(rate=study.targets[target][known].mean()))
    return pd.concat(scored)


def each(rows: pd.DataFrame, score) -> pd.Series:  # noqa: ANN001
    models = rows.columns.intersection(["fabnb", "LightGBM", "Moving average"])
    return pd.Series({model: score(rows["actual"], rows[model]) for model in models})


def mse(actual: pd.Series, predicted: pd.Series) -> float:
    return ((actual - predicted) ** 2).mean()


def cmp(root: Path, options: argparse.Namespace) -> Iterator[Line]:
    study = fetched("cmp", options.data, root)
    study = study.take(study.targets.notna().all(axis=1))
    rows = compete(with_history(study), folds(study), options)
    yield f"CMP forward ({len(rows)} runs)", "MSE", each(rows, mse)

    sampled = with_history(study, every=10)
    rows = compete(sampled, folds(study), options)
    rows = rows[~sampled.units["feedback"][rows.index]]
    yield f"CMP sampled ({len(rows)} runs)", "MSE", each(rows, mse)

    def listed(pattern: str) -> np.ndarray:
        answers = pd.read_csv(next((root / "data" / "cmp").rglob(pattern)), dtype=str)
        return study.units["unit"].isin(answers["WAFER_ID"] + "/" + answers["STAGE"]).to_numpy()

    train, test = listed("*training-removalrate.csv"), listed("*test-removalrate.csv")
    hidden = with_history(replace(study, targets=study.targets.where(pd.Series(train), axis=0)))
    official = replace(hidden, targets=study.targets)
    positions = np.flatnonzero(train)
    shuffled = []
    for _, held in KFold(4, shuffle=True, random_state=SEED).split(positions):
        mask = np.isin(np.arange(len(study)), positions[held])
        shuffled.append(Fold("shuffled", train & ~mask, mask))
    rows = compete(official, [*shuffled, Fold("test", train, test)], options)
    yield f"CMP official ({len(rows)} runs)", "MSE", each(rows, mse)


def untimed(study: Study, test: np.ndarray) -> Study:
    units = study.units.assign(time=np.nan, lot="", split=np.where(test, "test", "train"))
    return with_history(split(replace(study, units=units), Split(), SEED))


def secom(root: Path, options: argparse.Namespace) -> Iterator[Line]:
    study = fetched("secom", options.data, root)
    rows = compete(with_history(study), folds(study), options)
    weights = metrics.lot_weights(rows["lot"], SEED)
    _, low, high = metrics.interval(
        metrics.scores(rows.assign(predicted=rows["fabnb"]), True, weights)["roc_auc"]
    )
    yield "SECOM forward", f"AUC (fabnb: {low:.2f} to {high:.2f})", each(rows, roc_auc_score)

    aucs, errors = [], []
    splitter = StratifiedKFold(10, shuffle=True, random_state=SEED)
    for _, held in list(splitter.split(study.table, study.targets))[
        : 1 if options.validation else 10
    ]:
        shuffled = untimed(study, np.isin(np.arange(len(study)), held))
        rows = compete(shuffled, folds(shuffled), options)
        aucs.append(each(rows, roc_auc_score))
        # For calibrated chances, the training failure rate is the cut of least balanced error.
        cut = rows["rate"]
        errors.append(each(rows, lambda y, p, cut=cut: 1 - balanced_accuracy_score(y, p >= cut)))
    yield "SECOM 10-fold", "AUC", pd.DataFrame(aucs).mean()
    yield "SECOM 10-fold", "Balanced error (%)", 100 * pd.DataFrame(errors).mean()


def wafer(root: Path, options: argparse.Namespace) -> Iterator[Line]:
    source = loadmat(options.data / "cmu_wafer" / "Wafer.mat", simplify_cells=True)["mts"]
    labels, traces = {}, []
    for part in ("train", "test"):
        for number, trace in enumerate(source[part]):
            labels[f"{part}{number}"] = source[f"{part}labels"][number]
            samples = pd.DataFrame(trace.T).add_prefix("sensor ")
            traces.append(samples.assign(wafer=f"{part}{number}"))
    pd.Series(labels, name="label").rename_axis("wafer").to_csv(root / "labels.csv")
    pd.concat(traces).to_csv(root / "traces.csv", index=False)
    data = Data(
        files="labels.csv",
        id="wafer",
        targets={"label": {"fail": 1}},
        traces={"files": "traces.csv", "segments": options.segments},
    )
    study = read_study(data, root)[0]
    study = untimed(study, study.units["unit"].str.startswith("test"))
    rows = compete(study, folds(study), options)
    accuracy = each(rows, lambda actual, predicted: 100 * ((predicted >= 0.5) == actual).mean())
    yield f"CMU Wafer ({len(rows)} wafers)", "Accuracy (%)", accuracy


def main() -> None:
    protocols = {"cmp": cmp, "secom": secom, "wafer": wafer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(protocols))
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--no-networks", dest="networks", action="store_false")
    parser.add_argument("--segments", type=int, default=16, help="For the CMU Wafer traces.")
    options = parser.parse_args()
    lines = []
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            lines += protocols[name](Path(folder), options)
    print("| Protocol | Score | fabnb | LightGBM | Moving average |\n|---|---|---|---|---|")
    for protocol, score, values in lines:
        cells = [f"{value:.4g}" for value in values] + [""] * (3 - len(values))
        print(f"| {protocol} | {score} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

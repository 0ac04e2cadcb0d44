"""Accuracy on public data, by fixed protocols, through the product's own models.

    python benchmarks/prediction.py DATA [NAME ...] [--validation] [--no-networks] [--set KEY=VALUE]

The names are cmp, secom, wafer, transfer, and those of the plant tables. DATA is a folder that
`fabnb fetch --from` accepts, with `cmu_wafer/Wafer.mat` and `plants/NAME.parquet` in it.
`--validation` scores validation rows and leaves the test rows unread, for development. `--set`
changes a study's setting for an ablation, as in `--set conformer.kalman_head=false`.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from scipy.io import loadmat
from sklearn import metrics
from sklearn.model_selection import KFold, StratifiedKFold

import fabnb
from fabnb import Fold, Study
from fabnb._project.commands.fetch import fetch
from fabnb.analysis import Analysis
from fabnb.config.params import read_params
from fabnb.evaluation.champion import choose_champion
from fabnb.study.history import with_history

SEED = 0
DELAYS = {"tablets": 108, "debutanizer": 0.75, "flotation": 1.5, "turbine": 5.5, "die_casting": 1}
OWN = {
    "champion": "fabnb",
    "hn_transformer": "HN Sparse Transformer",
    "conformer": "ConFormer",
    "lightgbm": "fabnb's LightGBM",
}
Line = tuple[str, str, pd.Series]


def fetched(name: str, source: Path, root: Path) -> Analysis:
    (root / "params.yaml").write_text("run: []\nstudies: {}\n")
    fetch(root, name, source)
    analysis = Analysis(name, read_params(root).studies[name], SEED, root)
    study, audit = analysis.read()
    analysis.study = with_history(analysis.screen(analysis.split(study), audit)[0])
    return analysis


def plant_table(name: str, options: argparse.Namespace) -> Analysis:
    table = pd.read_parquet(options.data / "plants" / f"{name}.parquet")
    roles = {"id": "unit", "time": "time", "domain": ["domain"] * ("domain" in table)}
    targets = {"y": {"fail": 1} if name == "die_casting" else {}}
    return fabnb.analyse(table, **roles, targets=targets, delay_hours=DELAYS[name], **options.set)


def compete(
    analysis: Analysis, options: argparse.Namespace, forward: list[Fold] | None = None
) -> pd.DataFrame:
    """A column of predictions for the champion, its networks and each peer, beside `actual`."""
    study, settings, recipes = analysis.study, analysis.settings, analysis.baselines()
    forward = forward or study.folds()
    if options.networks:
        own = {
            name: getattr(settings, name).model_copy(update=options.set.get(name, {}))
            for name in ("hn_transformer", "conformer")
        }
        recipes["hn_transformer"] = fabnb.HNSparseTransformerModel(
            options=own["hn_transformer"], selection=settings.selection
        )
        recipes["conformer"] = fabnb.ConFormerModel(options=own["conformer"])
    fitted = {name: analysis.fit_forward(recipe, forward) for name, recipe in recipes.items()}
    table = pd.concat(analysis.predict_forward(n, each, forward) for n, each in fitted.items())
    candidates = {name: models[-1] for name, models in fitted.items()}
    choice = choose_champion(table, candidates, study, forward, SEED)
    print("  champion:", choice.champion.shares, flush=True)

    wide = choice.table.pivot(index="row", columns="model", values="predicted")
    wide = wide[[name for name in OWN if name in wide]].rename(columns=OWN)
    labels, scored = study.targets.iloc[:, 0], []
    for fold in forward[:-1] if options.validation else forward[-1:]:
        held = fold.held & labels.notna().to_numpy()
        rows = wide.loc[np.flatnonzero(held)].assign(**peers.predictions(study, fold.fit, held))
        scored.append(rows.assign(actual=labels, rate=labels[fold.fit].mean()))
    return pd.concat(scored)


def each(rows: pd.DataFrame, score: Callable) -> pd.Series:
    models = rows.drop(columns=["actual", "rate"])
    return pd.Series({model: score(rows["actual"], rows[model]) for model in models})


def plant(name: str, root: Path, options: argparse.Namespace) -> Iterator[Line]:
    rows = compete(plant_table(name, options), options)
    if name == "die_casting":
        yield name, "PR-AUC", each(rows, metrics.average_precision_score)
    else:
        yield name, "RMSE", each(rows, metrics.root_mean_squared_error)


def cmp(name: str, root: Path, options: argparse.Namespace) -> Iterator[Line]:
    analysis, mse = fetched("cmp", options.data, root), metrics.mean_squared_error
    study = analysis.study = analysis.study.take(analysis.study.targets.notna().all(axis=1))
    rows = compete(analysis, options)
    yield f"CMP forward ({len(rows)} runs)", "MSE", each(rows, mse)

    sampled = analysis.study = with_history(study, every=10)
    rows = compete(analysis, options)
    rows = rows[~sampled.units["feedback"][rows.index]]
    yield f"CMP sampled ({len(rows)} runs)", "MSE", each(rows, mse)

    def listed(pattern: str) -> np.ndarray:
        answers = pd.read_csv(next((root / "data" / "cmp").rglob(pattern)), dtype=str)
        return study.units["unit"].isin(answers["WAFER_ID"] + "/" + answers["STAGE"]).to_numpy()

    train, test = listed("*training-removalrate.csv"), listed("*test-removalrate.csv")
    hidden = with_history(replace(study, targets=study.targets.where(pd.Series(train), axis=0)))
    analysis.study = replace(hidden, targets=study.targets)
    positions = np.flatnonzero(train)
    shuffled = []
    for _, held in KFold(4, shuffle=True, random_state=SEED).split(positions):
        mask = np.isin(np.arange(len(study)), positions[held])
        shuffled.append(Fold("shuffled", train & ~mask, mask))
    rows = compete(analysis, options, [*shuffled, Fold("test", train, test)])
    yield f"CMP official ({len(rows)} runs)", "MSE", each(rows, mse)


def untimed(analysis: Analysis, study: Study, test: np.ndarray) -> Analysis:
    units = study.units.assign(time=np.nan, lot="", split=np.where(test, "test", "train"))
    analysis.settings.split.test_start = None
    analysis.study = with_history(analysis.split(replace(study, units=units)))
    return analysis


def secom(name: str, root: Path, options: argparse.Namespace) -> Iterator[Line]:
    analysis = fetched("secom", options.data, root)
    study, rows = analysis.study, compete(analysis, options)
    weights = fabnb.metrics.lot_weights(study.units["lot"][rows.index], SEED)
    draws = fabnb.metrics.scores(rows.assign(predicted=rows["fabnb"]), True, weights)["roc_auc"]
    _, low, high = fabnb.metrics.interval(draws)
    label = f"AUC (fabnb: {low:.2f} to {high:.2f})"
    yield "SECOM forward", label, each(rows, metrics.roc_auc_score)

    aucs, errors = [], []
    tests = StratifiedKFold(10, shuffle=True, random_state=SEED).split(study.table, study.targets)
    for _, held in list(tests)[: 1 if options.validation else 10]:
        rows = compete(untimed(analysis, study, np.isin(np.arange(len(study)), held)), options)
        aucs.append(each(rows, metrics.roc_auc_score))
        # For calibrated chances, the training failure rate is the cut of least balanced error.
        alarms = rows.ge(rows["rate"], axis=0).assign(actual=rows["actual"])
        errors.append(1 - each(alarms, metrics.balanced_accuracy_score))
    yield "SECOM 10-fold", "AUC", pd.DataFrame(aucs).mean()
    yield "SECOM 10-fold", "Balanced error (%)", 100 * pd.DataFrame(errors).mean()


def wafer(name: str, root: Path, options: argparse.Namespace) -> Iterator[Line]:
    source = loadmat(options.data / "cmu_wafer" / "Wafer.mat", simplify_cells=True)["mts"]
    labels, traces = {}, []
    for part in ("train", "test"):
        for number, trace in enumerate(source[part]):
            labels[f"{part}{number}"] = source[f"{part}labels"][number]
            samples = pd.DataFrame(trace.T).add_prefix("sensor ")
            traces.append(samples.assign(wafer=f"{part}{number}"))
    table = pd.Series(labels, name="label").rename_axis("wafer").reset_index()
    roles = {"id": "wafer", "targets": {"label": {"fail": 1}}, "traces": {"segments": 16}}
    analysis = fabnb.analyse(table, pd.concat(traces, ignore_index=True), **roles)
    study = analysis.study
    rows = compete(untimed(analysis, study, study.units["unit"].str.startswith("test")), options)
    accuracy = each(rows, lambda actual, predicted: 100 * ((predicted >= 0.5) == actual).mean())
    yield f"CMU Wafer ({len(rows)} wafers)", "Accuracy (%)", accuracy


def moved(analysis: Analysis, domain: str, fit: np.ndarray, held: np.ndarray) -> pd.Series:
    """Each arm's score on one domain's `held` units, without feedback. The source is whichever
    other domains the `fit` units have."""
    study = analysis.study.without_history()
    names = study.units["domain"].where(study.units["domain"] == domain, "source")
    study = replace(study, units=study.units.assign(domain=names, chamber=names))
    fitting, tested = study.take(fit), study.take(held & (names == domain)).measured()
    settings = {"conformer": analysis.settings.conformer, "options": analysis.settings.transfer}
    arms = {"prior": "Regression from the source", "transfer": "ConFormer, transferred"}
    arms |= {"linear": "Local regression", "trees": "Local trees", "mean": "Local mean"}
    recipes = {
        label: fabnb.Transferred(arm=arm, sources={domain: "source"}, **settings)
        for arm, label in arms.items()
    } | {"Pooled trees": analysis.baselines()["lightgbm"]}
    ((target, kind),) = study.layout.targets.items()
    score = metrics.average_precision_score if kind.binary else metrics.mean_squared_error
    answers = {label: recipe.fit(fitting).predict(tested) for label, recipe in recipes.items()}
    return pd.Series({n: score(tested.targets[target], answer) for n, answer in answers.items()})


def transfer(name: str, root: Path, options: argparse.Namespace) -> Iterator[Line]:
    analysis, rng = fetched("cmp", options.data, root), np.random.default_rng(SEED)
    units, fold = analysis.study.units, analysis.study.folds()[-2 if options.validation else -1]
    measured = fold.fit & analysis.study.targets.notna().all(axis=1)
    for domain in ("4-6/B", "1-3/A"):
        source, pool = (
            measured & (units["domain"] == "4-6/A"),
            measured & (units["domain"] == domain),
        )
        draws = [units.index.isin(rng.choice(units.index[pool], 32, False)) for _ in range(5)]
        scores = [moved(analysis, domain, source | drawn, fold.held) for drawn in draws]
        yield f"CMP {domain} from 32 runs", "MSE", pd.DataFrame(scores).mean()

    for table, first in [("die_casting", 200), ("tablets", 16)] * (not options.validation):
        analysis = plant_table(table, options)
        units = analysis.study.units
        sizes = units["domain"].value_counts()
        domains = ["CODE_8413", "CODE_8576"] if first == 200 else sorted(sizes.index[sizes > 60])
        for domain in domains:
            known = (
                units["time"] <= units["time"][units["domain"] == domain].iloc[first - 1]
            ).to_numpy()
            score = "PR-AUC" if first == 200 else "MSE"
            yield f"{table} {domain} from {first}", score, moved(analysis, domain, known, ~known)


def main() -> None:
    protocols = dict.fromkeys(DELAYS, plant) | {
        f.__name__: f for f in (cmp, secom, wafer, transfer)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(protocols))
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--no-networks", dest="networks", action="store_false")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    options = parser.parse_args()
    changes, options.set = options.set, {}
    for key, _, value in (change.partition("=") for change in changes):
        options.set.setdefault(key.split(".")[0], {})[key.split(".")[1]] = json.loads(value)
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            for protocol, score, values in protocols[name](name, Path(folder), options):
                cells = "; ".join(f"{model} {value:.4g}" for model, value in values.items())
                print(f"{protocol}, {score}: {cells}", flush=True)


if __name__ == "__main__":
    main()

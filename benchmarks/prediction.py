"""Accuracy on public data, by fixed protocols, through the product's own models.

    python benchmarks/prediction.py DATA [NAME ...] [--validation] [--no-networks] [--set KEY=VALUE]

The names are cmp, secom, wafer, transfer, and those of the plant tables. DATA is a folder that
`fabnb fetch --from` accepts, with `cmu_wafer/Wafer.mat` and `plants/NAME.parquet` in it.
`--validation` scores validation rows and leaves the test rows unread, for development. `--set`
changes a study's setting for an ablation, as in `--set conformer.kalman_head=false`.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
from ruamel.yaml import YAML
from scipy.io import loadmat
from sklearn import metrics
from sklearn.model_selection import KFold, StratifiedKFold

import fabnb
from fabnb import Fold, Study

type Analysis = Any  # What `fabnb.analyse` returns.
type Score = Callable[[pd.Series, pd.Series], float]  # Of the actual and the predicted.

SEED = 0
# The plant tables, each with the hours that a result takes to arrive.
DELAYS = {"tablets": 108, "debutanizer": 0.75, "flotation": 1.5, "turbine": 5.5, "die_casting": 1}
REPORTED_MODELS = {
    "champion": "fabnb",
    "hn_transformer": "HN Sparse Transformer",
    "conformer": "ConFormer",
    "lightgbm": "fabnb's LightGBM",
}
TRANSFER_ARMS = {
    "prior": "Regression from the source",
    "transfer": "ConFormer, transferred",
    "linear": "Local regression",
    "trees": "Local trees",
    "mean": "Local mean",
}


@dataclass(frozen=True)
class Run:
    """What the command line asked for, and a folder that this protocol may fetch into."""

    data: Path
    scratch: Path
    validation: bool
    networks: bool
    changes: dict[str, dict[str, Any]]  # By section, then by key.


@dataclass(frozen=True)
class Result:
    protocol: str
    score: str
    by_model: pd.Series

    def __str__(self) -> str:
        cells = "; ".join(f"{model} {value:.4g}" for model, value in self.by_model.items())
        return f"{self.protocol}, {self.score}: {cells}"


def fetched(name: str, run: Run) -> Analysis:
    """The study that `fabnb fetch` adds to a project, without a plan."""
    params = run.scratch / "params.yaml"
    params.write_text("run: []\nstudies: {}\n")
    command = [sys.executable, "-m", "fabnb", "fetch", name, "--from", run.data]
    subprocess.run(command, cwd=run.scratch, check=True, stdout=subprocess.DEVNULL)

    sections = YAML(typ="safe").load(params)["studies"][name]
    sections.pop("plan", None)
    for section, changes in run.changes.items():
        sections[section] = sections.get(section, {}) | changes
    data = sections.pop("data")
    with contextlib.chdir(run.scratch):
        return fabnb.analyse(None, **data, **sections, seed=SEED)


def plant_table(name: str, run: Run) -> Analysis:
    table = pd.read_parquet(run.data / "plants" / f"{name}.parquet")
    return fabnb.analyse(
        table,
        id="unit",
        time="time",
        domain=["domain"] if "domain" in table else [],
        targets={"y": {"fail": 1} if name == "die_casting" else {}},
        delay_hours=DELAYS[name],
        **run.changes,
    )


def fabnb_answers(analysis: Analysis, run: Run, folds: list[Fold]) -> pd.DataFrame:
    """A column of predictions for the champion and for each model that is reported beside it."""
    settings = analysis.settings
    recipes = analysis.baselines()
    if run.networks:
        recipes["hn_transformer"] = fabnb.HNSparseTransformerModel(
            options=settings.hn_transformer, selection=settings.selection
        )
        recipes["conformer"] = fabnb.ConFormerModel(options=settings.conformer)

    tables = []
    candidates = {}
    for name, recipe in recipes.items():
        fitted = analysis.fit_forward(recipe, folds)
        tables.append(analysis.predict_forward(name, fitted, folds))
        candidates[name] = fitted[-1]
    settings.plan.batch_hours = 1e-6  # These protocols use each result as soon as it arrives.
    choice = analysis.choose_champion(pd.concat(tables), candidates, folds)
    print("  champion:", choice.shares, flush=True)

    answers = choice.table.pivot(index="row", columns="model", values="predicted")
    return answers.filter(list(REPORTED_MODELS)).rename(columns=REPORTED_MODELS)


def compete(analysis: Analysis, run: Run, folds: list[Fold] | None = None) -> pd.DataFrame:
    """fabnb's and the peers' predictions of the scored units.

    Beside them are `actual`, and the mean result of the units that were fitted on, as `rate`.
    """
    study = analysis.study
    folds = folds or study.folds()
    answers = fabnb_answers(analysis, run, folds)
    labels = study.targets.iloc[:, 0]
    parts = []
    for fold in folds[:-1] if run.validation else folds[-1:]:
        held = fold.held & labels.notna().to_numpy()
        rows = answers.loc[np.flatnonzero(held)].assign(**peers.predictions(study, fold.fit, held))
        parts.append(rows.assign(actual=labels, rate=labels[fold.fit].mean()))
    return pd.concat(parts)


def score_each(rows: pd.DataFrame, score: Score) -> pd.Series:
    models = rows.columns.drop(["actual", "rate"])
    return pd.Series({model: score(rows["actual"], rows[model]) for model in models})


def plant(name: str, run: Run) -> Iterator[Result]:
    rows = compete(plant_table(name, run), run)
    if name == "die_casting":
        yield Result(name, "PR-AUC", score_each(rows, metrics.average_precision_score))
    else:
        yield Result(name, "RMSE", score_each(rows, metrics.root_mean_squared_error))


def cmp(name: str, run: Run) -> Iterator[Result]:
    def result(protocol: str, rows: pd.DataFrame) -> Result:
        errors = score_each(rows, metrics.mean_squared_error)
        return Result(f"CMP {protocol} ({len(rows)} runs)", "MSE", errors)

    analysis = fetched(name, run)
    study = analysis.study.take(analysis.study.targets.notna().all(axis=1))
    analysis.study = study
    yield result("forward", compete(analysis, run))

    analysis.study = analysis.with_feedback(study, every=10)
    rows = compete(analysis, run)
    was_fed_back = analysis.study.units["feedback"][rows.index]
    yield result("sampled", rows[~was_fed_back])

    # The challenge's own split ignores time, and gives only the training runs' results as feedback.
    train = listed_in("*training-removalrate.csv", study, run)
    test = listed_in("*test-removalrate.csv", study, run)
    training_results = study.targets.where(pd.Series(train), axis=0)
    with_feedback = analysis.with_feedback(replace(study, targets=training_results))
    analysis.study = replace(with_feedback, targets=study.targets)
    folds = [*shuffled_folds(train), Fold("test", train, test)]
    yield result("official", compete(analysis, run, folds))


def listed_in(pattern: str, study: Study, run: Run) -> np.ndarray:
    """Which units are in one of the CMP challenge's files of results."""
    listed = pd.read_csv(next((run.scratch / "data" / "cmp").rglob(pattern)), dtype=str)
    return study.units["unit"].isin(listed["WAFER_ID"] + "/" + listed["STAGE"]).to_numpy()


def shuffled_folds(train: np.ndarray) -> Iterator[Fold]:
    rows = np.flatnonzero(train)
    for _, positions in KFold(4, shuffle=True, random_state=SEED).split(rows):
        held = np.isin(np.arange(len(train)), rows[positions])
        yield Fold("shuffled", train & ~held, held)


def compete_without_time(
    analysis: Analysis, study: Study, test: np.ndarray, run: Run
) -> pd.DataFrame:
    """As `compete`, on a given split of units that have lost their times and lots."""
    units = study.units.assign(time=np.nan, lot="", split=np.where(test, "test", "train"))
    analysis.settings.split.test_start = None
    analysis.study = analysis.with_feedback(analysis.split(replace(study, units=units)))
    return compete(analysis, run)


def secom(name: str, run: Run) -> Iterator[Result]:
    analysis = fetched(name, run)
    study = analysis.study
    rows = compete(analysis, run)
    aucs = score_each(rows, metrics.roc_auc_score)
    yield Result("SECOM forward", f"AUC (fabnb: {auc_interval(rows, study)})", aucs)

    aucs_by_fold = []
    errors_by_fold = []
    splits = StratifiedKFold(10, shuffle=True, random_state=SEED).split(study.table, study.targets)
    for _, held in splits:
        rows = compete_without_time(analysis, study, np.isin(np.arange(len(study)), held), run)
        aucs_by_fold.append(score_each(rows, metrics.roc_auc_score))
        # For calibrated chances, the training failure rate is the cut of least balanced error.
        alarms = rows.ge(rows["rate"], axis=0).assign(actual=rows["actual"])
        errors_by_fold.append(1 - score_each(alarms, metrics.balanced_accuracy_score))
        if run.validation:
            break
    yield Result("SECOM 10-fold", "AUC", pd.DataFrame(aucs_by_fold).mean())
    yield Result("SECOM 10-fold", "Balanced error (%)", 100 * pd.DataFrame(errors_by_fold).mean())


def auc_interval(rows: pd.DataFrame, study: Study) -> str:
    weights = fabnb.metrics.lot_weights(study.units["lot"][rows.index], SEED)
    draws = fabnb.metrics.scores(rows.assign(predicted=rows["fabnb"]), True, weights)
    interval = fabnb.metrics.interval(draws["roc_auc"])
    return f"{interval['low']:.2f} to {interval['high']:.2f}"


def wafer(name: str, run: Run) -> Iterator[Result]:
    table, samples = read_cmu_wafers(run.data / "cmu_wafer" / "Wafer.mat")
    roles = {"id": "wafer", "targets": {"label": {"fail": 1}}, "traces": {"segments": 16}}
    analysis = fabnb.analyse(table, samples, **roles, **run.changes)
    test = analysis.study.units["unit"].str.startswith("test").to_numpy()
    rows = compete_without_time(analysis, analysis.study, test, run)
    accuracy = score_each(rows, lambda actual, risk: 100 * ((risk >= 0.5) == actual).mean())
    yield Result(f"CMU Wafer ({len(rows)} wafers)", "Accuracy (%)", accuracy)


def read_cmu_wafers(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The wafers, named after the part of the published split that each is in, and their traces."""
    published = loadmat(path, simplify_cells=True)["mts"]
    labels = {}
    traces = []
    for part in ("train", "test"):
        for number, trace in enumerate(published[part]):
            name = f"{part}{number}"
            labels[name] = published[f"{part}labels"][number]
            traces.append(pd.DataFrame(trace.T).add_prefix("sensor ").assign(wafer=name))
    table = pd.Series(labels, name="label").rename_axis("wafer").reset_index()
    return table, pd.concat(traces, ignore_index=True)


def score_arms(analysis: Analysis, domain: str, fit: np.ndarray, held: np.ndarray) -> pd.Series:
    """Each arm's score on one domain's `held` units, without feedback.

    The source is whichever other domains the `fit` units have.
    """
    study = analysis.study.without_history()
    domains = study.units["domain"].where(study.units["domain"] == domain, "source")
    study = replace(study, units=study.units.assign(domain=domains, chamber=domains))
    fitting = study.take(fit)
    tested = study.take(held & (domains == domain)).measured()

    ((target, spec),) = study.layout.targets.items()
    score = metrics.average_precision_score if spec.binary else metrics.mean_squared_error
    return pd.Series(
        {
            label: score(tested.targets[target], recipe.fit(fitting).predict(tested))
            for label, recipe in transfer_recipes(analysis, domain).items()
        }
    )


def transfer_recipes(analysis: Analysis, domain: str) -> dict[str, Any]:
    settings = {"conformer": analysis.settings.conformer, "options": analysis.settings.transfer}
    recipes = {
        label: fabnb.Transferred(arm=arm, sources={domain: "source"}, **settings)
        for arm, label in TRANSFER_ARMS.items()
    }
    return recipes | {"Pooled trees": analysis.baselines()["lightgbm"]}


def transfer(name: str, run: Run) -> Iterator[Result]:
    yield from cmp_transfer(fetched("cmp", run), run)
    if run.validation:  # The plant tables' protocol has no validation rows.
        return

    casting = plant_table("die_casting", run)
    for domain in ("CODE_8413", "CODE_8576"):
        scores = score_after_first(200, casting, domain)
        yield Result(f"die_casting {domain} from 200", "PR-AUC", scores)

    tablets = plant_table("tablets", run)
    sizes = tablets.study.units["domain"].value_counts()
    for domain in sorted(sizes.index[sizes > 60]):
        yield Result(f"tablets {domain} from 16", "MSE", score_after_first(16, tablets, domain))


def cmp_transfer(analysis: Analysis, run: Run) -> Iterator[Result]:
    """From one tool set and stage to two others, each averaged over five draws of 32 runs."""
    units = analysis.study.units
    fold = analysis.study.folds()[-2 if run.validation else -1]
    measured = fold.fit & analysis.study.targets.notna().all(axis=1)
    source = measured & (units["domain"] == "4-6/A")
    rng = np.random.default_rng(SEED)
    for domain in ("4-6/B", "1-3/A"):
        pool = units.index[measured & (units["domain"] == domain)]
        draws = [units.index.isin(rng.choice(pool, 32, replace=False)) for _ in range(5)]
        scores = [score_arms(analysis, domain, source | drawn, fold.held) for drawn in draws]
        yield Result(f"CMP {domain} from 32 runs", "MSE", pd.DataFrame(scores).mean())


def score_after_first(count: int, analysis: Analysis, domain: str) -> pd.Series:
    """Each arm learns from all that ran up to a domain's first units, and predicts its others."""
    units = analysis.study.units
    cutoff = units["time"][units["domain"] == domain].iloc[count - 1]
    known = (units["time"] <= cutoff).to_numpy()
    return score_arms(analysis, domain, known, ~known)


PROTOCOLS = {
    **dict.fromkeys(DELAYS, plant),
    "cmp": cmp,
    "secom": secom,
    "wafer": wafer,
    "transfer": transfer,
}


def parse_changes(assignments: list[str]) -> dict[str, dict[str, Any]]:
    changes: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        setting, _, value = assignment.partition("=")
        section, _, key = setting.partition(".")
        changes.setdefault(section, {})[key] = json.loads(value)
    return changes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(PROTOCOLS))
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--no-networks", dest="networks", action="store_false")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    options = parser.parse_args()
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            run = Run(
                data=options.data.resolve(),
                scratch=Path(scratch),
                validation=options.validation,
                networks=options.networks,
                changes=parse_changes(options.set),
            )
            for result in PROTOCOLS[name](name, run):
                print(result, flush=True)


if __name__ == "__main__":
    main()

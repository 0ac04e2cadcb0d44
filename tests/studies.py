"""Small studies built in memory, and the models that many tests make from them."""

from pathlib import Path

import numpy as np
import pandas as pd

import fabnb
from fabnb.config.options import Data, Target
from fabnb.config.settings import (
    Advice,
    Conformer,
    Evaluation,
    HnTransformer,
    Plan,
    Selection,
    Split,
    Transfer,
)
from fabnb.evaluation.champion import choose_champion
from fabnb.evaluation.predictions import predict_forward
from fabnb.evaluation.trial import run_trial
from fabnb.models.baselines import baselines
from fabnb.models.network import ConFormerModel, HNSparseTransformerModel
from fabnb.models.transfer import Transferred
from fabnb.policy.intake import Intake
from fabnb.study.history import with_history
from fabnb.study.layout import UNIT_STEP, Feature, Layout
from fabnb.study.splits import split
from fabnb.study.study import Study

ROOT = Path(__file__).parents[1]
SENSORS = ["a", "b", "c", "d", "e"]
TARGETS = {"fail": Target(fail="Fail", passing="Pass"), "depth": Target(upper=14)}
DATA = Data(files="x.csv", id="wafer", time="time", domain="tool", delay_hours=0.5, targets=TARGETS)


def line(count=300, seed=0, delay=1800.0, signal=1.0) -> Study:
    """One unit an hour in lots of six. `a` drives failures; `b` and a slow drift drive depth."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, 1, len(SENSORS))).astype(np.float32)
    time = 3600.0 * np.arange(count)
    lot = np.arange(count) // 6
    domain = np.where(lot % 2, "east", "west")
    units = {
        "unit": [f"w{i}" for i in range(count)],
        "lot": [f"lot {i}" for i in lot],
        "domain": domain,
        "chamber": domain,
        "time": time,
        "arrival": time + delay,
        "weight": 1.0,
    }
    drift = rng.normal(0, 0.2, count).cumsum()
    targets = {
        "fail": 1.0 * (signal * 2.5 * values[:, 0, 0] + rng.logistic(size=count) > 2),
        "depth": 10 + signal * (2 * values[:, 0, 1] + drift) + rng.normal(0, 0.5, count),
    }
    layout = Layout(
        steps=[UNIT_STEP],
        features=[Feature(sensor=name) for name in SENSORS],
        context=["tool"],
        targets=TARGETS,
    )
    context = pd.DataFrame({"tool": domain})
    study = Study(pd.DataFrame(units), context, pd.DataFrame(targets), values, layout)
    return split(study, Split(folds=1), seed)


def every_recipe(study):
    conformer = Conformer(width=8, blocks=1, epochs=2)
    transformer = HnTransformer(width=8, epochs=2)
    return baselines(study, 0) | {
        "hn_transformer": HNSparseTransformerModel(
            options=transformer, selection=Selection(importance=0, most=4)
        ),
        "conformer": ConFormerModel(options=conformer),
        "conformer_transfer": Transferred(
            arm="transfer",
            conformer=conformer,
            options=Transfer(epochs=2),
            sources={"east": "west"},
        ),
    }


def choose(study, recipes, plan=None):
    """The choice among these recipes, for a study that has no analysis."""
    folds = study.folds()
    tables = []
    candidates = {}
    for name, recipe in recipes.items():
        fitted = recipe.fit_many([study.take(fold.fit) for fold in folds])
        tables.append(predict_forward(name, fitted, study, folds))
        candidates[name] = fitted[-1]
    return choose_champion(pd.concat(tables), candidates, study, folds, 0, plan)


def choose_among(analysis, names):
    """The choice among the constant guess and those of these baselines that suit the study."""
    tables = []
    candidates = {}
    for name, recipe in analysis.baselines().items():
        if name in ("constant", *names):
            fitted = analysis.fit_forward(recipe)
            tables.append(analysis.predict_forward(name, fitted))
            candidates[name] = fitted[-1]
    return analysis.choose_champion(pd.concat(tables, ignore_index=True), candidates)


def evaluate(study, recipes):
    """The champion and its rows of the predictions table."""
    choice = choose(study, recipes)
    return choice.champion, choice.table.query("model == 'champion'")


def trial_of(study, choice, intake=None, plan=None, advice=None):
    intake = intake or Intake(data=DATA, layout=study.layout)
    provenance = {"study": "line", "backend": "tensorflow"}
    plan = plan or Plan()
    advice = advice or Advice()
    return run_trial(choice, study, intake, plan, Evaluation(), advice, provenance)


def scorer_for(study, champion=None, **settings):
    """A saved model as the book makes it, with another `champion` put in if one is given."""
    study = with_history(study)
    recipes = {name: baselines(study, 0)[name] for name in ("constant", "linear")}
    model = trial_of(study, choose(study, recipes), **settings).model
    return model.model_copy(update={"champion": champion or model.champion})


def as_export(study) -> pd.DataFrame:
    units = study.units
    return study.frame().assign(
        wafer=units["unit"],
        time=units["time"],
        tool=units["domain"],
        fail=study.targets["fail"].map({0: "Pass", 1: "Fail"}),
        depth=study.targets["depth"],
    )


def wafers(count, seed=0, day=0, per_day=8, noise=0.4) -> pd.DataFrame:
    """An export that starts on `day`. Temp and Pressure drive both results; 5% are out of spec."""
    rng = np.random.default_rng(seed)
    number = day * per_day + np.arange(count)
    frame = pd.DataFrame(
        {
            "Wafer": [f"W{n:06}" for n in number],
            "Lot": [f"L{n // 8:05}" for n in number],
            "Time": pd.Timestamp("2026-01-01") + pd.to_timedelta(number * 86400 // per_day, "s"),
            "Tool": rng.choice(["A", "B"], count),
            "Temp": rng.normal(400, 5, count).round(3),
            "Pressure": rng.normal(2, 0.1, count).round(4),
            "Flow": rng.normal(50, 2, count).round(3),
        }
    )
    strain = (frame["Temp"] - 400) / 5 + 6 * (frame["Pressure"] - 2)
    frame["Thick"] = (100 + strain + rng.normal(0, noise, count)).round(3)
    frame["Result"] = np.where(2.5 * strain + rng.logistic(size=count) > 4, "Fail", "Pass")
    return frame


THICK = {"Thick": {"lower": 97.5, "upper": 102.5}}
RESULT = {"Result": {"fail": "Fail"}}


def built(frame, targets, plan=None, models=("linear", "tracker"), log=None, traces=None, **data):
    """The trial of an export, and the notes on reading it."""
    roles = {"id": "Wafer", "time": "Time", "lot": "Lot", "chamber": "Tool", "targets": targets}
    unused = [name for name in (*THICK, *RESULT) if name not in targets and name in frame]
    plan = {"budget": 0.3, "batch_hours": 96} | (plan or {})
    analysis = fabnb.analyse(
        frame.drop(columns=unused), traces, **roles | data, plan=plan, split={"folds": 1}, log=log
    )
    return analysis.run_trial(choose_among(analysis, models)), " ".join(analysis.audit.notes)

"""Nothing that is fitted or predicted may rest on what was not yet known."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from studies import ROOT, TARGETS, as_export, evaluate, every_recipe, line, scorer_for, trial_of

from fabnb.config.settings import Plan
from fabnb.evaluation.champion import choose_champion
from fabnb.evaluation.predictions import predict_forward
from fabnb.models.baselines import baselines
from fabnb.models.blend import Blend
from fabnb.study.history import with_history


@pytest.fixture(scope="module")
def study():
    return with_history(line(delay=0))


def fit_everything(study):
    """Every kind of model as fitted for the test, and the saved model that is made from them."""
    folds = study.folds()
    recipes = every_recipe(study)
    # It predicts one domain alone, so it cannot be a candidate beside the others.
    transferred = recipes.pop("conformer_transfer").fit(study.take(folds[-1].fit))
    tables = []
    candidates = {}
    for name, recipe in recipes.items():
        fitted = recipe.fit_many([study.take(fold.fit) for fold in folds])
        tables.append(predict_forward(name, fitted, study, folds))
        candidates[name] = fitted[-1]
    choice = choose_champion(pd.concat(tables), candidates, study, folds, seed=0)
    scorer = trial_of(study, choice, plan=Plan(budget=0.3)).model
    return candidates | {"conformer_transfer": transferred}, scorer


@pytest.fixture(scope="module")
def everything(study):
    return fit_everything(study)


@pytest.fixture(scope="module")
def models(everything):
    return everything[0]


def relabelled(study, rows):
    targets = study.targets.copy()
    targets.loc[rows, "fail"] = 1 - targets["fail"]
    targets.loc[rows, "depth"] += 50
    return with_history(replace(study, targets=targets))


def test_a_units_own_and_later_labels_never_move_its_prediction(study, models):
    unit = 250
    changed = relabelled(study, study.units.index >= unit)
    for name, model in models.items():
        before, after = (model.predict(side, side) for side in (study, changed))
        np.testing.assert_array_equal(before[: unit + 1], after[: unit + 1], name)
        if name not in ("constant", "sensor_trees"):  # The rest do use earlier labels.
            assert np.nanmax(np.abs(before - after)[unit + 1 :]) > 0, name


def test_changing_test_rows_changes_nothing_that_was_fitted(study, everything):
    test = (study.units["split"] == "test").to_numpy()
    values = np.where(test[:, None, None], 100 * study.values + 7, study.values)
    changed = relabelled(replace(study, values=values), test)
    # Test units decide whether the model may be used, and nothing else.
    verdicts = {"skipping": True, "provenance": {"promised"}, "rules": {"__all__": {"usable"}}}

    def saved(models, scorer):
        members = [model.model_dump_json() for model in models.values()]
        return [*members, scorer.model_dump_json(exclude=verdicts)]

    assert saved(*fit_everything(changed)) == saved(*everything)


@pytest.mark.slow
def test_shuffled_labels_score_at_chance():
    def auc(study):
        layout = study.layout.model_copy(update={"targets": {"fail": TARGETS["fail"]}})
        study = with_history(replace(study, targets=study.targets[["fail"]], layout=layout))
        rows = evaluate(study, baselines(study, 0))[1].query("split == 'test'")
        return roc_auc_score(rows["actual"], rows["predicted"])

    shuffled = []
    for seed in range(3):
        study = line(900, seed)
        targets = study.targets.sample(frac=1, random_state=seed, ignore_index=True)
        shuffled.append(auc(replace(study, targets=targets)))
    assert np.mean(shuffled) == pytest.approx(0.5, abs=0.06)
    assert auc(line(900)) > 0.85


def test_history_is_the_moving_average_of_what_had_arrived():
    study = line(delay=1.5 * 3600)  # A label reaches the unit after next.
    study.targets.loc[:3, "depth"] = [10.0, 20.0, np.nan, 40.0]
    level = with_history(study).moving_average("depth")
    np.testing.assert_allclose(level[:7], [np.nan, np.nan, 10, 13, 13, 21.1, np.nan])
    assert with_history(study, every=10).units["feedback"].to_numpy().nonzero()[0][1] == 10


def test_no_history_is_used_without_arrival_times():
    study = with_history(line(delay=np.nan))
    assert not study.units["feedback"].any()
    assert "moving_average" not in baselines(study, 0)


@pytest.mark.slow
def test_every_kind_of_model_reloads_in_a_fresh_process(study, models, tmp_path):
    shares = {
        "fail": {name: 0.05 for name in models if name != "tracker"},
        "depth": dict.fromkeys(models, 0.05),
    }
    blend = Blend(members=models, shares=shares, calibrations={})
    scorer = scorer_for(study, blend)
    for rule in scorer.rules.values():
        rule.correction = None  # These made-up shares are biased, which service would correct.
    scorer.save(tmp_path / "model")
    test = study.take(study.units["split"] == "test")
    export = as_export(test)
    export.to_parquet(tmp_path / "new.parquet")
    command = [
        "score",
        tmp_path / "model",
        tmp_path / "new.parquet",
        "--no-log",
        "-o",
        tmp_path / "out.parquet",
    ]
    subprocess.run([sys.executable, "-m", "fabnb", *command], check=True, cwd=ROOT)
    scored = pd.read_parquet(tmp_path / "out.parquet")["predicted"].to_numpy().reshape(2, -1).T
    # The saved options give new units a delay of half an hour.
    timeline = study.units.assign(
        arrival=study.units["time"] + 1800 * (study.units["split"] == "test")
    )
    later = with_history(replace(study, units=timeline))
    expected = blend.predict(later.take(later.units["split"] == "test"), later)
    np.testing.assert_allclose(scored, expected, rtol=1e-5, atol=1e-6)

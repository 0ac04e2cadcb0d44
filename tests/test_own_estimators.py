"""A scikit-learn estimator of the user's own: fitted, saved and opened again."""

import copy
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, LinearSVC
from studies import ROOT, THICK, line, wafers

import fabnb
from fabnb import InputError
from fabnb.models.adapter import Adapted
from fabnb.models.baselines import as_model
from fabnb.study.history import with_history

STUDY = with_history(line())


def reloaded(model, folder):
    model.save(folder / "model.json")
    return Adapted.load(folder / "model.json")


def test_the_documented_line_adds_a_model_that_is_saved(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    recipes = {}
    exec(page.split("```python")[1].split("```")[0], {"recipes": recipes, "sklearn": sklearn})
    study = with_history(line(900))
    fold = study.folds()[-1]
    model = as_model(recipes["neighbours"], 0).fit(study.take(fold.fit))
    test = study.take(fold.held)
    predicted = reloaded(model, tmp_path).predict(test)
    np.testing.assert_array_equal(predicted, model.predict(test))
    assert roc_auc_score(test.targets["fail"], predicted[:, 0]) > 0.7
    assert r2_score(test.targets["depth"], predicted[:, 1]) > 0.3


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(5),
        make_pipeline(SelectKBest(k=3), LinearSVC()),
        SVC(),
        GridSearchCV(HistGradientBoostingClassifier(max_iter=5), {"max_depth": [1]}, cv=KFold(2)),
        LGBMClassifier(n_estimators=5, verbose=-1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_classifier_gives_chances_and_refits_alike_after_saving(estimator, tmp_path):
    model = as_model(estimator, 0).fit_many([STUDY])[0]
    fail, depth = model.predict(STUDY).T
    # skl2onnx cannot convert a pipeline that ends in a LinearSVC.
    assert model.predictors[0].kind == ("archived" if hasattr(estimator, "steps") else "graph")
    assert np.isnan(depth).all() and ((fail >= 0) & (fail <= 1)).all()
    assert roc_auc_score(STUDY.targets["fail"], fail) > 0.75
    np.testing.assert_array_equal(reloaded(model, tmp_path).fit(STUDY).predict(STUDY)[:, 0], fail)


@pytest.mark.parametrize(
    ("estimator", "saved_as"),
    [
        (GradientBoostingRegressor(n_estimators=20, random_state=0), "graph"),
        (LGBMRegressor(n_estimators=10, verbose=-1, random_state=0), "graph"),
        (KernelRidge(kernel="rbf"), "archived"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_the_saved_form_gives_the_estimators_own_answers(estimator, saved_as, tmp_path):
    model = reloaded(as_model(estimator, 0).fit(STUDY), tmp_path)
    inputs = model.inputs(STUDY)
    expected = estimator.fit(inputs, STUDY.targets["fail"]).predict(inputs).clip(0, 1)
    assert [predictor.kind for predictor in model.predictors] == [saved_as, saved_as]
    np.testing.assert_allclose(model.predict(STUDY)[:, 0], expected, atol=1e-5)


@pytest.mark.slow
def test_a_converted_champion_scores_without_scikit_learn(tmp_path):
    table = wafers(200).drop(columns="Result")
    analysis = fabnb.analyse(table, id="Wafer", lot="Lot", targets=THICK, ignore=["Time"])
    constant = analysis.fit_forward(analysis.baselines()["constant"])
    boosting = analysis.fit_forward(GradientBoostingRegressor(n_estimators=20))
    tables = map(
        analysis.predict_forward, ["constant", "boosting"], [constant, boosting], strict=True
    )
    choice = analysis.choose_champion(pd.concat(tables), {"boosting": boosting[-1]})
    model = analysis.run_trial(choice).model
    model.save(tmp_path)
    table[:5].to_csv(tmp_path / "new.csv", index=False)

    code = (
        "import sys; sys.modules.update(sklearn=None, skops=None, skl2onnx=None); import fabnb;"
        "print(fabnb.load(sys.argv[1]).predict(sys.argv[2])['predicted'].tolist())"
    )
    command = [sys.executable, "-c", code, tmp_path, tmp_path / "new.csv"]
    scored = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert scored == pytest.approx(model.predict(table[:5])["predicted"].tolist())


@pytest.mark.parametrize("fault", ["answers", "attribute"])
def test_an_archive_that_another_version_breaks_names_both_versions(fault, tmp_path, monkeypatch):
    model = as_model(KernelRidge(), 0).fit(STUDY)
    model.predictors[0].archive.scikit_learn = "0.9.9"
    model.save(tmp_path / "model.json")
    broken = {
        "answers": lambda self, inputs: np.full(len(inputs), 7.0),
        "attribute": lambda self, inputs: self.added_in_this_version_,
    }
    monkeypatch.setattr(KernelRidge, "predict", broken[fault])
    with pytest.raises(InputError) as refusal:
        Adapted.load(tmp_path / "model.json")
    for part in ("saved with scikit-learn 0.9.9", sklearn.__version__, "dvc repro", "==0.9.9"):
        assert part in str(refusal.value)


def test_a_type_that_is_not_trusted_loads_only_once_it_is_named(tmp_path, monkeypatch):
    recipe = as_model(make_pipeline(FunctionTransformer(copy.copy), LogisticRegression()), 0)
    with pytest.raises(InputError, match=r"FABNB_TRUST=copy\.copy"):
        recipe.fit_many([STUDY])
    monkeypatch.setenv("FABNB_TRUST", "copy.copy")
    model = reloaded(recipe.fit_many([STUDY])[0], tmp_path)
    assert roc_auc_score(STUDY.targets["fail"], model.predict(STUDY)[:, 0]) > 0.8
    monkeypatch.delenv("FABNB_TRUST")
    with pytest.raises(InputError, match="FABNB_TRUST"):
        Adapted.load(tmp_path / "model.json")


@pytest.mark.parametrize("recipe", [LinearSVC, SelectKBest(), "forest"])
def test_what_cannot_predict_is_refused(recipe):
    with pytest.raises(InputError, match="classifier or regressor"):
        as_model(recipe, 0)

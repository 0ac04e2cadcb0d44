import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.ensemble import (
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from studies import ROOT, line

from fabnb.config.settings import Conformer, Selection, Transfer
from fabnb.errors import InputError
from fabnb.evaluation.metrics import lot_weights
from fabnb.evaluation.predictions import load_models, predict_forward, save_models
from fabnb.formats.model_file import read_model, write_model
from fabnb.models import tracker
from fabnb.models.base import logit, sigmoid
from fabnb.models.baselines import as_model
from fabnb.models.blend import Calibration, stack
from fabnb.models.forest import Grove
from fabnb.models.network import ConFormerModel
from fabnb.models.simple import Constant
from fabnb.models.transfer import Transferred, pretrain
from fabnb.study.encoding import Encoding
from fabnb.study.history import with_history
from fabnb.study.selection import drop_reasons, rank, select
from fabnb.study.splits import folds

rng = np.random.default_rng(0)


def test_stored_trees_predict_as_scikit_learn_does():
    inputs = rng.normal(size=(3000, 6)).astype(np.float32)
    forest = ExtraTreesRegressor(40, random_state=0).fit(inputs[:200], inputs[:200].prod(axis=1))
    stored = Grove.of(forest, np.ones(6)).predict(inputs)
    np.testing.assert_allclose(stored, forest.predict(inputs), atol=1e-12)


@pytest.fixture(scope="module")
def tracked():
    study = with_history(line(delay=2.5 * 3600))
    return study, tracker.Track.fit(study.take(folds(study)[-1].fit), "depth", 0)


def test_the_kernels_likelihood_and_gradient_are_right(tracked):
    kernel, points, labels = tracked[1].kernel, tracked[1].points[:40], tracked[1].labels[:40]
    loss, gradient = kernel.loss(points, labels)
    covariance = kernel.covariance(points, points) + np.diag(kernel.noise(points))
    expected = -multivariate_normal(cov=covariance).logpdf(labels) - 20 * np.log(2 * np.pi)
    assert loss == pytest.approx(expected)
    slopes = approx_fprime(
        kernel._vector(), lambda v: kernel._with(v).loss(points, labels)[0], 1e-6
    )
    np.testing.assert_allclose(gradient, slopes, atol=1e-3)


@pytest.mark.parametrize("memory", [2000, 60])
def test_the_tracker_conditions_on_exactly_what_had_arrived(tracked, monkeypatch, memory):
    monkeypatch.setattr(tracker, "MEMORY", memory)
    monkeypatch.setattr(tracker, "STRIDE", 20)
    study, track = tracked
    predicted = track.predict(study, study)
    points, labels = (
        tracker._points(study, track.encoding, track.outcome),
        track.outcome.learnt(study),
    )
    for unit in (215, 262, 299):
        arrived = unit - 2
        known = slice(max(arrived - memory, 0) // 20 * 20, arrived)
        past = points[known]
        covariance = track.kernel.covariance(past, past) + np.diag(track.kernel.noise(past))
        mean = track.kernel.covariance(points[[unit]], past) @ np.linalg.solve(
            covariance, labels[known]
        )
        assert predicted[unit] == pytest.approx(track.outcome.restore(study.take([unit]), mean)[0])


def test_the_tracker_beats_the_moving_average_under_drift(tracked):
    study, track = tracked
    test = study.take(study.units["split"] == "test")
    average = Constant(moving=True).fit(study).predict(test)[:, 1]
    errors = [
        np.mean((p - test.targets["depth"]) ** 2) for p in (track.predict(test, study), average)
    ]
    assert errors[0] < errors[1] / 4


def test_selection_keeps_the_signal_and_says_why_it_drops_the_rest():
    study = line(600, delay=np.nan)
    study.values[:, 0, 2] = -study.values[:, 0, 0] + rng.normal(0, 0.3, 600)
    study.values[:, 0, 3] = np.arange(600)
    encoding = Encoding.fit(study)
    reasons = drop_reasons(
        rank(study, encoding, 0), encoding.filled(study), Selection(importance=0.1)
    )
    assert reasons[["a", "b", "c", "d"]].tolist() == [
        "",
        "",
        "correlated with a",
        "only follows time",
    ]
    assert reasons["tool = east"] == "low importance"
    only = select(study, Selection(importance=0.99), 0)
    assert len(only.names) == 1
    assert (only.min_max(study).min(), only.min_max(study).max()) == pytest.approx((0, 1))


def test_calibration_agrees_with_logistic_regression():
    logits = rng.normal(size=5000)
    actual = 1.0 * (rng.random(5000) < sigmoid(2 * logits - 2))
    ours = Calibration.fit(sigmoid(logits), actual)(sigmoid(logits))
    reference = (
        LogisticRegression(C=1e6).fit(logits[:, None], actual).decision_function(logits[:, None])
    )
    assert np.median(np.abs(logit(ours) - reference)) < 0.03


def test_stacking_weighs_independent_errors_by_their_precision():
    actual = rng.normal(size=4000)
    predicted = actual[:, None] + rng.normal(size=(4000, 3)) * [1, 2**0.5, 10]
    shares = stack(predicted, actual, lot_weights(pd.Series(np.arange(4000) // 10), 0, 10))
    np.testing.assert_allclose(shares, [2 / 3, 1 / 3, 0], atol=0.04)


def test_a_saved_source_model_starts_a_site_with_other_sensors(tmp_path):
    options = Conformer(width=8, blocks=2, epochs=3, most_features=None)
    source = pretrain(ConFormerModel(options=options), [with_history(line())], ["west"])[0]["west"]
    write_model(source, tmp_path / "source.json")
    site = with_history(line(seed=1)).without(["c"])
    site.layout.features = site.layout.features[::-1]
    site = replace(site, values=site.values[:, :, ::-1])

    def moved(arm):
        return (
            Transferred(
                arm=arm,
                conformer=options,
                options=Transfer(epochs=8, learning_rate=0.01),
                sources={"east": "elsewhere"},
                brought=read_model(ConFormerModel, tmp_path / "source.json"),
            )
            .fit(site)
            .members["east"]
        )

    unchanged, tuned = moved("unchanged"), moved("transfer")
    rows = [
        net.weights["embedding.kernel"][net.inputs.index("a")] for net in (source, unchanged, tuned)
    ]
    assert np.array_equal(rows[0], rows[1]) and not np.array_equal(rows[0], rows[2])
    frozen = [name for name in source.weights if name.startswith("block_")]
    assert any("variance" in name for name in frozen)
    assert all(np.array_equal(source.weights[name], tuned.weights[name]) for name in frozen)


def test_a_failed_save_keeps_the_last_model_and_bad_files_are_named(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    write_model(Constant(seed=1), path)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Cannot write"):
        patch.setattr("os.fsync", lambda _: open(tmp_path / "no" / "room"))  # noqa: SIM115
        write_model(Constant(seed=2), path)
    assert read_model(Constant, path).seed == 1

    text = path.read_text()
    for content, message in (
        (text[:-5], "cut off"),
        (text.replace('"format": ', '"format": 9'), "Upgrade"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=message):
            read_model(Constant, path)


def reloaded(model, folder):
    study = with_history(line())
    rows = predict_forward("own", [model] * len(folds(study)), study, folds(study))
    save_models(folder, rows, {"own": model})
    return load_models(folder)[1]["own"]


def test_the_documented_line_adds_a_model_that_is_saved(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    recipes = {}
    exec(page.split("```python")[1].split("```")[0], {"recipes": recipes, "sklearn": sklearn})
    study = with_history(line(900))
    model = as_model(recipes["neighbours"], 0).fit(study.take(folds(study)[-1].fit))
    test = study.take(folds(study)[-1].held)
    predicted = reloaded(model, tmp_path).predict(test)
    np.testing.assert_array_equal(predicted, model.predict(test))
    assert roc_auc_score(test.targets["fail"], predicted[:, 0]) > 0.7
    assert r2_score(test.targets["depth"], predicted[:, 1]) > 0.3


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(5),
        make_pipeline(SelectKBest(k=3), LinearSVC()),
        GridSearchCV(HistGradientBoostingClassifier(max_iter=5), {"max_depth": [1]}, cv=KFold(2)),
        LGBMClassifier(n_estimators=5, verbose=-1),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_classifier_gives_chances_and_refits_alike_after_saving(estimator, tmp_path):
    study = with_history(line())
    model = as_model(estimator, 0).fit_many([study])[0]
    fail, depth = model.predict(study).T
    assert np.isnan(depth).all() and ((fail >= 0) & (fail <= 1)).all()
    assert roc_auc_score(study.targets["fail"], fail) > 0.75
    np.testing.assert_array_equal(reloaded(model, tmp_path).fit(study).predict(study)[:, 0], fail)


def test_a_type_that_is_not_trusted_loads_only_once_it_is_named(tmp_path, monkeypatch):
    study = with_history(line())
    recipe = as_model(make_pipeline(FunctionTransformer(copy.copy), LogisticRegression()), 0)
    with pytest.raises(InputError, match=r"FABNB_TRUST=copy\.copy"):
        recipe.fit_many([study])
    monkeypatch.setenv("FABNB_TRUST", "copy.copy")
    model = reloaded(recipe.fit_many([study])[0], tmp_path)
    assert roc_auc_score(study.targets["fail"], model.predict(study)[:, 0]) > 0.8
    monkeypatch.delenv("FABNB_TRUST")
    with pytest.raises(InputError, match="FABNB_TRUST"):
        load_models(tmp_path)


@pytest.mark.parametrize("recipe", [LinearSVC, SelectKBest(), "forest"])
def test_what_cannot_predict_is_refused(recipe):
    with pytest.raises(InputError, match="classifier or regressor"):
        as_model(recipe, 0)

"""The networks and the selection as scikit-learn estimators, and the examples that show them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import fabnb

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "estimators.md").read_text(encoding="utf-8")
NETWORKS = [name for name in fabnb.__all__ if name.endswith(("Classifier", "Regressor"))]


def wafers(count, seed):
    """High power fails, and so does chamber C. One pressure in ten is missing."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(count, 2)), columns=["power", "pressure"])
    frame["chamber"] = rng.choice(list("ABC"), count)
    failed = frame["power"] + 2 * (frame["chamber"] == "C") + rng.normal(0, 0.3, count) > 1.5
    frame.loc[::10, "pressure"] = np.nan
    return frame.assign(power=500 + 20 * frame["power"]), failed


def traces(count, seed, level=0):
    """Thickness follows sensor 0 in step 1 and sensor 1 in step 2. Some skip the last step."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, 4, 3))
    thickness = 100 + level + 2 * values[:, 1, 0] - values[:, 2, 1] + rng.normal(0, 0.2, count)
    values[::4, 3] = np.nan
    return values + level, thickness


def examples(page):
    return re.findall(r"```python\n(.*?)```", page, re.DOTALL)


@pytest.fixture(scope="module")
def readme():
    names = ["wafers", "failed", "new_wafers", "old_line", "old_thickness", "new_line"]
    data = [*wafers(300, 0), wafers(200, 1)[0], *traces(600, 0), *traces(20, 1, 30)]
    given = dict(zip([*names, "new_thickness"], data, strict=True))
    given["next_lot"] = traces(200, 2, 30)[0]
    for example in examples((ROOT / "README.md").read_text(encoding="utf-8")):
        assert len(example.splitlines()) < 6
        exec(example, given)
    return given


def test_the_readmes_transformer_learns_from_numbers_and_categories(readme):
    assert roc_auc_score(wafers(200, 1)[1], readme["risk"]) > 0.95


def test_the_readmes_transfer_beats_training_on_the_few_new_wafers(readme):
    later, actual = traces(200, 2, 30)
    alone = fabnb.ConFormerRegressor().fit(readme["new_line"], readme["new_thickness"])
    assert r2_score(actual, readme["thickness"]) > max(0.7, alone.score(later, actual) + 0.1)
    assert readme["source"].score(*traces(200, 3)) > 0.9


@pytest.mark.slow
def test_the_pages_examples_search_a_pipeline_and_fit_in_keras():
    given = dict(zip(["wafers", "failed"], wafers(450, 0), strict=True))
    given["tokens"] = np.random.default_rng(0).random((64, 4, 1), "float32")
    given["labels"] = given["tokens"][:, 0].round()
    for example in examples(PAGE):
        exec(example, given)
    assert given["search"].best_score_ > 0.9
    assert np.isfinite(given["model"].history.history["label_loss"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*NETWORKS, "FeatureSelector"])
def test_scikit_learns_checks_pass_but_for_those_that_the_page_lists(name):
    listed = dict(re.findall(r"\| `(check_\w+)` \| (.*) \|", PAGE)) if name in NETWORKS else {}
    quick = {"blocks": 1, "epochs": 20, "learning_rate": 0.01}
    estimator = getattr(fabnb, name)(**quick if name in NETWORKS else {})
    results = check_estimator(estimator, expected_failed_checks=listed, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_a_row_is_predicted_alike_alone_or_in_any_order(readme):
    """What the two listed checks ask, at the precision of 32-bit floats."""
    source, values = readme["source"], traces(30, 4)[0]
    alone = [source.predict(row[None])[0] for row in values]
    np.testing.assert_allclose(source.predict(values[::-1])[::-1], alone, rtol=1e-6)


def test_unmeasured_units_named_classes_and_unseen_categories():
    frame, failed = wafers(300, 0)
    frame = frame.astype({"chamber": "category", "pressure": "Float64"})
    results = failed.map({True: "Fail", False: "Pass"}).mask(frame.index % 3 == 0)
    model = fabnb.HNSparseTransformerClassifier(epochs=30).fit(frame, results, frame.index // 10)
    later, actual = wafers(200, 1)
    assert model.classes_.tolist() == ["Fail", "Pass"]
    assert np.mean((model.predict(later) == "Fail") == actual) > 0.85
    assert model.predict_proba(later)[:, 0].mean() == pytest.approx(actual.mean(), abs=0.08)
    strange = later[:2].assign(chamber=["Z", None], pressure=None)
    assert np.isfinite(model.predict_proba(strange)).all()


@pytest.mark.parametrize("name", ["HNSparseTransformerRegressor", "ConFormerRegressor"])
def test_categories_alone_are_enough(name):
    chambers = wafers(300, 0)[0][["chamber"]]
    depth = chambers["chamber"].map({"A": 1.0, "B": 5.0, "C": 2.0})
    assert getattr(fabnb, name)(epochs=20).fit(chambers, depth).score(chambers, depth) > 0.9


def test_steps_cross_validate_by_lot():
    values, thickness = traces(400, 0)
    lots, model = np.arange(400) // 10, fabnb.ConFormerRegressor(epochs=30)
    scores = cross_val_score(
        model, values, thickness, groups=lots, cv=GroupKFold(2), params={"groups": lots}
    )
    assert scores.min() > 0.7


@pytest.mark.slow
def test_a_fitted_network_predicts_alike_in_a_worker_process(readme):
    source, values = readme["source"], traces(30, 4)[0]
    (predicted,) = Parallel(n_jobs=2)([delayed(source.predict)(values)])
    np.testing.assert_allclose(predicted, source.predict(values), rtol=1e-6)


def test_transfer_matches_sensors_by_name(readme):
    values, thickness = traces(200, 5)
    names = ["x2", "x1", "x0"]
    moved = readme["source"].transfer(
        values[:, :, ::-1], thickness, feature_names=names, arm="unchanged"
    )
    assert moved.score(values[:, :, ::-1], thickness) > 0.9
    for sensors, names in ((3, ["a", "b", "c"]), (2, None)):
        with pytest.raises(ValueError, match="cannot be matched"):
            readme["source"].transfer(values[:, :, :sensors], thickness, feature_names=names)


def test_a_transferred_classifier_keeps_its_classes_and_can_move_again():
    frame, failed = wafers(300, 0)
    source = fabnb.ConFormerClassifier(epochs=30, blocks=1).fit(frame, failed)
    later, actual = wafers(200, 1)
    moved = source.transfer(later[~actual], actual[~actual], epochs=1)
    again = moved.transfer(frame, failed, arm="unchanged")
    assert moved.classes_.tolist() == [False, True]
    assert roc_auc_score(actual, again.predict_proba(later)[:, 1]) > 0.9


def test_selection_keeps_the_causes_and_says_why_it_drops_the_rest():
    frame, failed = wafers(600, 0)
    frame["current"] = frame["power"] / 10 + np.random.default_rng(9).normal(0, 0.7, 600)
    selector = fabnb.FeatureSelector(importance=0.1).fit(frame.assign(idle=1), failed.astype(str))
    kept = selector.transform(frame.assign(idle=1))
    pd.testing.assert_frame_equal(kept, frame[["power", "chamber"]])
    reasons = selector.ranking_.loc[["current", "pressure"], "dropped because"]
    assert reasons.tolist() == ["correlated with power", "low importance"]


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"heads": 3}, {}, "must divide `width`"),
        ({"normalization": "group"}, {}, "normalization"),
        ({}, {"power": pd.Timestamp("2026-03-14")}, "'power' holds datetime"),
        ({}, {"power": np.inf}, "infinity"),
        ({}, {"power": 1, "pressure": 2, "chamber": "A"}, "No column of X varies"),
    ],
)
def test_bad_input_is_named(options, change, message):
    frame, failed = wafers(30, 0)
    with pytest.raises(ValueError, match=message):
        fabnb.HNSparseTransformerClassifier(**options).fit(frame.assign(**change), failed)


@pytest.mark.parametrize("shape", [(5, 4), (5, 4, 2)])
def test_units_of_another_shape_are_refused(readme, shape):
    with pytest.raises(ValueError, match=r"shape \(4, 3\)"):
        readme["source"].predict(np.zeros(shape))


USERS_PROGRAM = """
import os, sys
import fabnb, fabnb._project.cli
assert not {"numpy", "sklearn", "keras"} & set(sys.modules)
fabnb.ConFormerRegressor(epochs=1, blocks=1).fit([[1], [2], [3], [4]], [1, 2, 3, 4])
assert not {"TF_ENABLE_ONEDNN_OPTS", "TF_NUM_INTRAOP_THREADS"} & set(os.environ)

import tensorflow as tf
assert not tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
assert tf.config.experimental.tensor_float_32_execution_enabled()
assert tf.config.threading.get_intra_op_parallelism_threads() == 0
tf.random.normal([1])  # With deterministic operations on, this would demand a seed.
"""


@pytest.mark.slow
def test_importing_is_light_and_fitting_leaves_tensorflow_as_it_was():
    untouched = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    command = [sys.executable, "-c", USERS_PROGRAM]
    done = subprocess.run(command, cwd=ROOT, env=untouched, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]


def test_one_word_does_not_make_a_sensor_a_category():
    frame, _ = wafers(100, 0)
    depth = 3 * frame["power"]
    frame["power"] = frame["power"].astype(str).mask(frame.index == 3, "OVER")
    with pytest.warns(UserWarning, match="'power' is read as numbers.*'OVER'"):
        selector = fabnb.FeatureSelector(most=1).fit(frame, depth)
    assert selector.get_feature_names_out().tolist() == ["power"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "metric"), [("Regressor", r2_score), ("Classifier", accuracy_score)]
)
def test_score_skips_unmeasured_units_and_unknown_codes_are_pointed_out(kind, metric):
    frame, failed = wafers(100, 0)
    frame["chamber"] = frame["chamber"].map({"A": "01", "B": "02", "C": "03"})
    results = failed.astype(float).mask(frame.index % 4 == 0)
    model = getattr(fabnb, f"HNSparseTransformer{kind}")(epochs=2).fit(frame, results)
    expected = metric(results.dropna(), model.predict(frame[results.notna()]))
    assert model.score(frame, results) == pytest.approx(expected, abs=1e-5)
    with pytest.warns(UserWarning, match="No value of column 'chamber' was seen"):
        model.predict(frame.astype({"chamber": int}))

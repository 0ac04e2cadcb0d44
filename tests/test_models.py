"""Each model's arithmetic, against an independent answer."""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from studies import as_export, line

import fabnb
from fabnb.config.settings import Conformer, Selection, Transfer
from fabnb.errors import InputError
from fabnb.metrics import lot_weights
from fabnb.models.base import logit, sigmoid
from fabnb.models.baselines import baselines
from fabnb.models.blend import Blend, Calibration, stack
from fabnb.models.forest import PackedTrees
from fabnb.models.network import ConFormerModel
from fabnb.models.online import tracker
from fabnb.models.simple import Constant
from fabnb.models.transfer import Transferred, pretrain
from fabnb.study.forests import ForestOptions, grow_forest, impurity_importance
from fabnb.study.history import with_history
from fabnb.study.selection import rank_and_select, select


@pytest.mark.parametrize("rows_per_tree", [None, 150])
@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
def test_our_forests_are_scikit_learns(kind, rows_per_tree):
    inputs = np.random.default_rng(0).normal(size=(3000, 6)).astype(np.float32)
    training = inputs[:200], inputs[:200].prod(axis=1)
    drawn = bool(rows_per_tree)
    sampling = {"bootstrap": drawn, "max_samples": rows_per_tree, "random_state": 7}
    theirs = kind(40, max_features="sqrt", min_samples_leaf=2, **sampling).fit(*training)

    options = ForestOptions(2, rows_per_tree, trees=40, random_cuts=kind is ExtraTreesRegressor)
    ours = grow_forest(*training, options, seed=7, threads=drawn)
    np.testing.assert_array_equal(impurity_importance(ours), theirs.feature_importances_)
    predicted = PackedTrees.of(ours, np.ones(6)).predict(inputs)
    np.testing.assert_allclose(predicted, theirs.predict(inputs), atol=1e-12)


def test_fits_in_threads_warn_of_nothing_and_keep_the_warning_filters(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    table = as_export(line(60))[["a", "b", "depth"]]
    analysis = fabnb.analyse(table, targets={"depth": {}}, split={"folds": 2})
    usual_interval = sys.getswitchinterval()
    with warnings.catch_warnings(record=True) as printed:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        sys.setswitchinterval(1e-6)  # Threads then take turns often enough for a race to show.
        try:
            analysis.evaluate()
        finally:
            sys.setswitchinterval(usual_interval)
        assert [str(each.message) for each in printed] == []
        assert set(filters) <= set(warnings.filters)


@pytest.fixture(scope="module")
def tracked():
    study = with_history(line(delay=2.5 * 3600))
    _, depth = tracker.Tracker().fit(study.take(study.folds()[-1].fit)).tracks
    return study, depth


def test_the_kernels_likelihood_and_gradient_are_right(tracked):
    _, track = tracked
    kernel = track.kernel
    points = track.points[:40]
    labels = track.labels[:40]
    loss, gradient = kernel.loss(points, labels)
    covariance = kernel.covariance(points, points) + np.diag(kernel.noise(points))
    expected = -multivariate_normal(cov=covariance).logpdf(labels) - 20 * np.log(2 * np.pi)
    assert loss == pytest.approx(expected)
    slopes = approx_fprime(
        kernel.parameters, lambda moved: kernel.with_parameters(moved).loss(points, labels)[0], 1e-6
    )
    np.testing.assert_allclose(gradient, slopes, atol=1e-3)


@pytest.mark.parametrize("memory", [2000, 60])
def test_the_tracker_conditions_on_exactly_what_had_arrived(tracked, monkeypatch, memory):
    monkeypatch.setattr(tracker, "MEMORY", memory)
    monkeypatch.setattr(tracker, "STRIDE", 20)
    study, track = tracked
    predicted = track.predict(study, study)
    points = tracker.as_points(study, track.encoding, track.outcome)
    labels = track.outcome.learnt(study)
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
    study.values[:, 0, 2] = -study.values[:, 0, 0] + np.random.default_rng(0).normal(0, 0.3, 600)
    study.values[:, 0, 3] = np.arange(600)
    reasons = rank_and_select(study, Selection(importance=0.1), 0)[0]["dropped because"]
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
    rng = np.random.default_rng(0)
    logits = rng.normal(size=5000)
    actual = 1.0 * (rng.random(5000) < sigmoid(2 * logits - 2))
    ours = Calibration.fit(sigmoid(logits), actual)(sigmoid(logits))
    reference = (
        LogisticRegression(alpha=1e-6)
        .fit(logits[:, None], actual)
        .decision_function(logits[:, None])
    )
    assert np.median(np.abs(logit(ours) - reference)) < 0.03


def test_stacking_weighs_independent_errors_by_their_precision():
    rng = np.random.default_rng(0)
    actual = rng.normal(size=4000)
    predicted = actual[:, None] + rng.normal(size=(4000, 3)) * [1, 2**0.5, 10]
    shares = stack(predicted, actual, lot_weights(pd.Series(np.arange(4000) // 10), 0, 10))
    np.testing.assert_allclose(shares, [2 / 3, 1 / 3, 0], atol=0.04)


@pytest.mark.slow
def test_a_saved_source_model_starts_a_site_with_other_sensors(tmp_path):
    options = Conformer(width=8, blocks=2, epochs=3, most_features=None)
    source = pretrain(ConFormerModel(options=options), [with_history(line())], ["west"])[0]["west"]
    source.save(tmp_path / "source.json")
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
                brought=ConFormerModel.load(tmp_path / "source.json"),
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
    Constant(seed=1).save(path)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="Cannot write"):
        patch.setattr("os.fsync", lambda _: open(tmp_path / "no" / "room"))  # noqa: SIM115
        Constant(seed=2).save(path)
    assert Constant.load(path).seed == 1

    text = path.read_text()
    for content, message in (
        (text[:-5], "cut off"),
        (text.replace('"format": ', '"format": 9'), "Upgrade"),
    ):
        path.write_text(content)
        with pytest.raises(InputError, match=message):
            Constant.load(path)


def test_a_fitted_model_is_shown_on_one_line():
    study = line()
    stump = baselines(study, 3)["stump"].fit(study)
    assert repr(stump) == str(stump) == "Trees(seed=3, style='stump')"
    assert repr(Blend(members={"a": stump}, shares={}, calibrations={})) == "Blend(members=['a'])"


def test_a_network_is_known_by_its_type_and_not_by_its_name():
    def blend(**members):
        return Blend(members=members, shares={}, calibrations={})

    assert not blend(conformer=Constant()).has_network
    assert blend(constant=Constant(), mine=ConFormerModel(options=Conformer())).has_network

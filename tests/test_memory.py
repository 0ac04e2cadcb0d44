"""Earlier units as inputs, and the heads that follow feedback."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import fabnb
from fabnb.models.online.head import Head, MeasuredUnits

ROLES = {"id": "Wafer", "time": "Time", "chamber": "Chamber", "targets": {"Depth": {}}}
FEW_BATCHES = {"batch_hours": 1000}  # The replay takes time for each.


def wafers(count=700, memory=1.0, seed=0):
    """Two chambers take turns. Depth answers to the gas of the chamber's last two wafers."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 2)), columns=["Gas", "Power"]).round(3)
    table["Wafer"] = [f"W{i}" for i in range(count)]
    table["Time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(count), "h")
    table["Chamber"] = np.where(np.arange(count) % 2, "A", "B")
    before = (table["Gas"].shift(2) + table["Gas"].shift(4)).fillna(0)
    return table.assign(Depth=50 + table["Power"] + memory * before + rng.normal(0, 0.2, count))


def analysed(table, **options):
    return fabnb.analyse(table, **ROLES, delay_hours=2.5, split={"folds": 1}, **options)


def earlier_inputs(study):
    labelled = {record.label: study.derived[record] for record in study.earlier_inputs}
    return pd.DataFrame(labelled)


def trial_of(analysis, *names):
    fitted = {name: analysis.fit_forward(analysis.baselines()[name]) for name in names}
    rows = [analysis.predict_forward(name, models) for name, models in fitted.items()]
    table = pd.concat(rows, ignore_index=True)
    choice = analysis.choose_champion(table, {name: each[-1] for name, each in fitted.items()})
    return analysis.run_trial(choice)


def regressions_errors(analysis, which):
    errors = {}
    for name in ("adaptive", "linear"):
        rows = analysis.predict_forward(name, analysis.fit_forward(analysis.baselines()[name]))
        errors[name] = rows.query(which).eval("(actual - predicted) ** 2").mean()
    return errors


@pytest.fixture(scope="module")
def analysis():
    return analysed(wafers(), plan={"batch_hours": 100})


@pytest.fixture(scope="module")
def model(analysis):
    return trial_of(analysis, "constant", "adaptive").refit()[0]


def test_earlier_inputs_are_the_chambers_own_last_readings(analysis):
    inputs = earlier_inputs(analysis.study)
    unit = inputs.loc[100]
    gas = wafers()["Gas"]
    assert unit["Earlier units: Gas, 1 to 2 back"] == pytest.approx((gas[98] + gas[96]) / 2)
    departure = gas[100] - gas[36:99:2].median()
    assert unit["Earlier units: Gas above their median"] == pytest.approx(departure, 1e-5)
    assert unit["Earlier units: log minutes since 1 back"] == pytest.approx(np.log(121))
    assert inputs[:2].isna().all(axis=None)


def test_they_are_left_out_where_they_do_not_help_or_are_switched_off():
    unused = [analysed(wafers(memory=0, seed=seed)) for seed in range(3)]
    for analysis in [*unused, analysed(wafers(), feedback={"earlier_units": False})]:
        assert not analysis.study.earlier_inputs


def test_idle_time_and_the_first_wafer_of_a_lot_are_found():
    rng = np.random.default_rng(1)
    table = wafers(memory=0).assign(Chamber="A")
    gaps = rng.choice([5, 300], len(table), p=[0.85, 0.15])
    table["Time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(gaps.cumsum(), "min")
    table["Lot"] = [f"block {i // 7}" for i in range(len(table))]  # Named as stand-in lots are.
    table["Depth"] += 2 * (gaps > 5) + 2 * (table.index % 7 == 0)
    analysis = fabnb.analyse(table, **ROLES, lot="Lot", plan=FEW_BATCHES)
    place = earlier_inputs(analysis.study)["Earlier units: place in the lot"]
    assert place[7:15].tolist() == [*range(7), 0]
    assert trial_of(analysis, "constant", "lightgbm").verdicts["Depth"].score["value"] < 0.45


def test_no_later_unit_and_no_result_still_to_come_moves_a_prediction(analysis):
    unit = 600
    changed = wafers()
    changed.loc[unit + 1 :, ["Gas", "Power"]] += 1
    changed.loc[unit + 1 :, "Time"] += pd.Timedelta(minutes=20)
    changed.loc[unit - 2 :, "Depth"] += 2  # These arrive after the unit has begun.
    small = {"options": analysis.settings.conformer.model_copy(update={"width": 8, "epochs": 2})}
    recipes = analysis.baselines() | {"conformer": fabnb.ConFormerModel(**small)}
    sides = analysis.study, analysed(changed).study
    for name in ("adaptive", "tracker", "lightgbm", "conformer"):
        fitted = recipes[name].fit(sides[0].take(sides[0].folds()[-1].fit))
        before, after = (fitted.predict(side, side)[:, 0] for side in sides)
        np.testing.assert_allclose(before[: unit + 1], after[: unit + 1], 1e-6, err_msg=name)
        assert np.abs(before - after)[unit + 1] > 0, name


def test_scoring_from_the_log_in_any_batches_gives_what_one_file_gives(model, tmp_path):
    new = wafers(760)[700:]
    blind = new.drop(columns="Depth")
    whole = model.predict(blind)["predicted"]
    parts = [model.predict(blind[i : i + 7], log=tmp_path / "log") for i in range(0, 60, 7)]
    np.testing.assert_allclose(pd.concat(parts)["predicted"], whole, 1e-6)


def test_the_saved_model_carries_on_from_the_last_units_of_training(tmp_path):
    table = wafers(760)
    model = trial_of(analysed(table[:700], plan=FEW_BATCHES), "constant", "linear")
    model.refit()[0].save(tmp_path)
    scores = fabnb.load(tmp_path).predict(table[700:].drop(columns="Depth"))
    errors = scores["predicted"] - table["Depth"][700:].to_numpy()
    assert errors.abs()[:4].max() < 0.7 and errors.std() < 0.3


def test_a_sentinel_does_not_mislead_the_units_after_it(model):
    new = wafers(760)[700:].drop(columns="Depth")
    blank, wild = (new.assign(Gas=new["Gas"].mask(new.index == 720, x)) for x in (np.nan, -9999))
    expected, found = (model.predict(side)["predicted"][21:] for side in (blank, wild))
    np.testing.assert_allclose(found, expected)


def test_a_head_without_drift_is_ridge_regression():
    rng = np.random.default_rng(0)
    features, base, labels = rng.normal(size=(50, 4)), rng.normal(size=50), rng.normal(size=50)
    still = np.zeros((1, 4))
    head = Head(binary=False, weights=still, covariance=np.eye(4)[None] / 7, steps=still)
    path = head.path(MeasuredUnits(features, base, labels))
    for count in (5, 50):
        ridge = Ridge(7, fit_intercept=False).fit(features[:count], (labels - base)[:count])
        np.testing.assert_allclose(path[count], ridge.coef_)


@pytest.mark.parametrize("pass_fail", [False, True])
def test_adaptive_regression_follows_a_slope_that_turns(pass_fail):
    table = wafers(3000, memory=0)
    depth = table["Depth"] - 50 - table["Power"] + table["Gas"] * np.cos(table.index / 250)
    table["Depth"] = np.where(depth > 0.5, "Fail", "Pass") if pass_fail else depth
    roles = ROLES | {"targets": {"Depth": {"fail": "Fail"} if pass_fail else {}}}
    analysis = fabnb.analyse(table, **roles, delay_hours=1, split={"folds": 1})
    errors = regressions_errors(analysis, "split == 'test'")
    assert errors["adaptive"] < 0.75 * errors["linear"]


def test_a_sensor_that_acts_only_through_earlier_units_gets_the_strict_checks(model):
    assert "Gas" in model.trust.relied_on


def test_a_head_picks_no_columns_by_a_few_failures():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(300, 150))).add_prefix("Noise ")
    table = pd.concat([wafers(300), noise], axis=1).assign(Depth=rng.random(300) < 0.06)
    roles = ROLES | {"targets": {"Depth": {"fail": True}}}
    analysis = fabnb.analyse(table, **roles, delay_hours=1, split={"folds": 1})
    errors = regressions_errors(analysis, "held_out")
    assert errors["adaptive"] < 1.05 * errors["linear"]


@pytest.mark.parametrize("cooling", [0, 1.5])
def test_idle_time_is_named_as_a_cause_only_where_it_is_one(cooling):
    table = wafers(1400)
    rng = np.random.default_rng(1)
    waits = np.where(rng.random(len(table)) < 0.2, 600, 30)
    table["Time"] = table["Time"][0] + pd.to_timedelta(waits.cumsum(), "min")
    idle = table.groupby("Chamber")["Time"].diff() > pd.Timedelta(hours=2)
    analysis = analysed(table.assign(Depth=table["Depth"] - cooling * idle), plan=FEW_BATCHES)
    evidence = fabnb.causes.gather(trial_of(analysis, "constant", "linear").model, analysis.study)
    groups = fabnb.causes.nominate(evidence, "Depth")
    ranking = fabnb.causes.rank(evidence, "Depth", groups, rng)
    assert analysis.study.idle_times
    assert ranking.claims_idle_time == bool(cooling)

"""The statistics of causes and monitoring, against answers that were planted.

These are short runs. `benchmarks/findings.py` measures the rates over twenty seeds.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from studies import ROOT

import fabnb
from fabnb import causes, monitoring, report
from fabnb.simulate import prober

sys.path.insert(0, str(ROOT / "benchmarks"))
from findings import drift_alarms, find_causes, nothing, planted, simulated


@pytest.mark.parametrize("seed", [101, pytest.param(102, marks=pytest.mark.slow)])
def test_a_planted_sensor_and_chamber_come_first(seed):
    found = find_causes(simulated(seed, cause=planted("RF Power", "Strike", "F1-C")), ["lasso"])
    assert found.sensors.causes[0].label == "RF Power @ Strike"
    assert found.sensors.causes[0].stands_out
    assert found.groups.groups.iloc[0][["value", "claimed"]].tolist() == ["F1-C", True]


def test_nothing_is_claimed_and_no_alarm_fires_on_a_quiet_line():
    analysis = simulated(103, cause=nothing, stable=True)
    assert not find_causes(analysis, ["lasso", "linear"]).anything_stands_out
    assert drift_alarms(analysis) == {1: set(), 2: set(), 3: set(), 4: set()}


def test_a_replaced_gauge_raises_its_alarm_in_the_periods_after():
    alarms = drift_alarms(simulated(104, stable=True, shift_day=320))
    assert alarms[1] == set() and alarms[4] == {"Pressure"}


@pytest.mark.slow
def test_following_the_advice_prevents_damage_in_the_simulator():
    adjustable = {"Probing Overdrive": (45, 85), "Cleaning Overdrive": (30, 70)}
    analysis = fabnb.analyse(
        prober.simulate("room", 0, 0.5).drop(columns=prober.HIDDEN),
        id="Record",
        time="Time",
        lot="Lot",
        targets={"Damage": {"fail": "Damaged"}},
        split={"folds": 1},
        plan={"batch_hours": 500},
        feedback={"earlier_units": False},
        advice={"adjustable": adjustable},
        simulator={"scenario": "prober_room", "scale": 0.5},
    )
    evidence, ranking = rank(trial_of_lasso(analysis)[0], analysis.study, "Damage")
    trial = causes.try_advice(evidence, ranking)
    result = causes.control_experiment(evidence, trial, analysis.settings.simulator, adjustable, 0)
    assert result.best_possible < result.advised < result.unadjusted
    assert result.adjustments == trial.settings.notna().any(axis=1).sum()


def trial_of_lasso(analysis):
    """The tested model, and the predictions table."""
    recipes = analysis.baselines()
    fitted = {name: analysis.fit_forward(recipes[name]) for name in ("constant", "lasso")}
    rows = pd.concat([analysis.predict_forward(name, folds) for name, folds in fitted.items()])
    choice = analysis.choose_champion(rows, {name: folds[-1] for name, folds in fitted.items()})
    return analysis.run_trial(choice).model, choice.table


@pytest.fixture(scope="module")
def tested():
    """Depth is 50 + 2 Power, and is out of spec beyond Power = ±1.5. Bow peaks at Heat = 0."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(800, 3)), columns=["Power", "Heat", "Noise"])
    table["Echo"] = table["Power"] + rng.normal(0, 0.05, 800)
    table["Time"] = pd.date_range("2026-01-01", periods=800, freq="h")
    table["Lot"] = [f"L{number // 8}" for number in range(800)]
    table["Depth"] = 50 + 2 * table["Power"] + rng.normal(0, 0.2, 800)
    table["Bow"] = 5 - table["Heat"] ** 2 + rng.normal(0, 0.2, 800)
    analysis = fabnb.analyse(
        table,
        time="Time",
        lot="Lot",
        delay_hours=5.5,
        targets={"Depth": {"lower": 47, "upper": 53}, "Bow": {}},
        split={"folds": 1},
        plan={"batch_hours": 100},
        feedback={"earlier_units": False},
    )
    model, rows = trial_of_lasso(analysis)
    return model, analysis.study, rows.query("model == 'champion' and target == 'Depth'")


def rank(model, study, target):
    evidence = causes.gather(model, study)
    suspects = causes.nominate(evidence, target)
    return evidence, causes.rank(evidence, target, suspects, np.random.default_rng(0))


@pytest.fixture(scope="module")
def depth_response(tested):
    model, study, _ = tested
    return causes.response_curves(*rank(model, study, "Depth"))


def test_sensors_that_move_together_are_one_cause(tested):
    model, study, _ = tested
    _, ranking = rank(model, study, "Depth")
    assert len(ranking.claimed) == 1
    assert {ranking.causes[0].label, *ranking.causes[0].companions} == {"Power", "Echo"}


def test_a_model_that_is_not_usable_claims_nothing(tested):
    model, study, _ = tested
    rules = {name: rule.model_copy(update={"usable": False}) for name, rule in model.rules.items()}
    _, ranking = rank(model.model_copy(update={"rules": rules}), study, "Depth")
    assert ranking.causes[0].stands_out and not ranking.claimed


def test_a_window_lies_just_inside_the_values_that_put_a_unit_out_of_spec(depth_response):
    (window,) = causes.process_windows(depth_response, [5])
    assert -1.5 < window.low < -0.9 and 0.9 < window.high < 1.5
    assert causes.windows_worth_a_trial([window]) == [window]
    (trend,) = causes.trends(depth_response)
    assert trend.shape == "rising"
    assert trend.size == pytest.approx(2 * (trend.end - trend.start), rel=0.1)


@pytest.mark.parametrize(
    ("low", "high", "limits"),
    [(1.0, 2.0, "between 1 and 2 W"), (1.0, None, "above 1 W"), (None, 2.0, "below 2 W")],
)
def test_the_table_and_the_answer_give_a_window_alike(depth_response, low, high, limits):
    window = replace(causes.process_windows(depth_response, [5])[0], low=low, high=high)
    units_of = {"Power": "W", "Echo": "W"}
    sentence = report.sentences("explain").keep_within(
        window=window, several_targets=False, units_of=units_of
    )
    assert report.window_table([window], units_of)["keep it"][0] == limits
    assert f" {limits}: " in str(sentence)


def test_a_measurement_without_limits_has_a_peak_and_no_window(tested):
    model, study, _ = tested
    response = causes.response_curves(*rank(model, study, "Bow"))
    trend = causes.trends(response)[0]
    assert trend.shape == "peak" and abs(trend.turn) < 0.3
    assert causes.process_windows(response, [5]) == []


def test_the_ninth_point_on_one_side_signals_though_it_is_inside_the_limits():
    validation_errors = np.tile([1.0, 1, -1, -1], 6)  # Twelve points of two units each.
    rows = pd.DataFrame({"actual": [*validation_errors, *[0.5] * 20], "predicted": 0.0})
    rows = rows.assign(row=rows.index, held_out=True, split=["validation"] * 24 + ["test"] * 20)
    chart = monitoring.control_chart(rows, False, rows["row"])
    assert chart.limit == 3
    assert chart.points.query("is_test")["signal"].tolist() == [False] * 8 + [True] * 2


def test_a_refit_does_not_see_results_that_are_still_on_their_way(tested):
    _, study, _ = tested
    start = study.units.query("period == 2")["time"].min()
    known = monitoring.known_before(study, 2, start)
    assert start - known.units["time"].max() == 6 * 3600


@pytest.mark.parametrize(
    ("error_ratio", "lots", "outcome"),
    [
        (2, 99, "pays"),
        (1.005, 99, "small_gain"),
        (0.5, 99, "no_clear_gain"),
        (2, 4, "too_little_data"),
    ],
)
def test_retraining_pays_only_for_a_clear_gain_that_matters(tested, error_ratio, lots, outcome):
    model, study, rows = tested
    refreshed = rows.query("split == 'test'")
    refreshed = refreshed.assign(lot=refreshed["row"] % lots)
    errors = refreshed["predicted"] - refreshed["actual"]
    frozen = refreshed.assign(predicted=refreshed["actual"] + error_ratio * errors)
    assert monitoring.judge_retraining(refreshed, frozen, model, study, 0).outcome == outcome

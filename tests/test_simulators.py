import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fabnb.simulate import deposition, prober, scenarios


def step_means(fab):
    """One row per wafer, in the table's order, and one column per (sensor, step)."""
    traces = pd.concat(fab.traces.values()).drop(columns="Sample Time")
    return traces.groupby(["Wafer", "Step"]).mean().unstack().loc[fab.wafers["Wafer"]]


def link_to_risk(fab):
    return step_means(fab).corrwith(fab.wafers.set_index("Wafer")["ideal"]).abs()


@pytest.mark.parametrize(
    ("scenario", "table", "key"),
    [("prober_hot", "prober_log.csv", "Record"), ("cross_recipe", "metrology.csv", "Wafer")],
)
def test_exports_repeat_by_seed_and_keep_the_truth_apart(tmp_path, scenario, table, key):
    def written(name, seed):
        scenarios.write(scenario, tmp_path / name, seed, scale=0.1)
        return {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    assert written("first", 0) == written("again", 0) != written("other", 1)
    export = pd.read_csv(tmp_path / "first" / table, dtype=str)
    truth = pd.read_parquet(tmp_path / "first/truth.parquet")
    assert export[key].is_unique and export[key].tolist() == truth["unit"].tolist()
    assert truth["target"][0] in export and not set(prober.HIDDEN) & set(export)


@pytest.mark.parametrize("temperature", ["room", "hot"])
def test_prober_damage_follows_its_risk_and_settings_can_prevent_most(temperature):
    log = prober.simulate(temperature, seed=0)
    damaged = log["Damage"] == "Damaged"
    assert 0.08 < damaged.mean() < 0.13
    assert damaged.mean() == pytest.approx(log["ideal"].mean(), abs=0.015)
    assert roc_auc_score(damaged, log["ideal"]) > 0.8
    np.testing.assert_array_equal(prober.damage_risk(log, temperature), log["ideal"])

    def risk(overdrive, cleaning):
        settings = {"Probing Overdrive": overdrive, "Cleaning Overdrive": cleaning}
        return prober.damage_risk(log.assign(**settings), temperature).mean()

    assert risk(65, 60) < damaged.mean() / 2 < min(risk(48, 60), risk(82, 60))
    assert risk(65, 60) < risk(65, 30)


@pytest.mark.parametrize(("scenario", "sensor_sets"), [("cross_factory", 1), ("cross_recipe", 6)])
def test_every_target_line_has_failures_to_test_on(scenario, sensor_sets):
    fab = deposition.simulate(scenario, seed=0)
    measured = fab.wafers.dropna(subset="Result")
    assert len(measured) < len(fab.wafers)
    assert (measured["Measured At"] > measured["Start Time"]).all()
    late = measured[measured["Start Time"] > measured["Start Time"].quantile(0.58)]
    failures = late[late["Result"] == "Fail"].value_counts(["Factory", "Recipe"])
    new_lines = [line for line in deposition.LINES[scenario] if line.first_day]
    targets = [(line.factory, line.recipe) for line in new_lines]
    assert failures[targets].min() >= 25
    assert len({tuple(traces.columns) for traces in fab.traces.values()}) == sensor_sets


def test_only_a_planted_sensor_is_linked_to_risk():
    fab = deposition.simulate("one_line", 0, cause=lambda state, _: 1.5 * state[:, 0, 5])
    link, planted = link_to_risk(fab), ("Bias Voltage", "Heat")
    assert link[planted] > 0.5 and link.drop(planted).max() < 0.2


def test_a_planted_chamber_fails_most():
    wafers = deposition.simulate("one_line", 0, cause=lambda _, name: 1.8 * (name == "F1-C")).wafers
    risk = wafers.groupby("Chamber")["ideal"].mean()
    assert risk["F1-C"] > 3 * risk.drop("F1-C").max()


def test_a_stable_line_does_not_move():
    fab = deposition.simulate("one_line", 0, stable=True)
    means = step_means(fab)
    after = (fab.wafers["Start Time"] >= deposition.START + pd.Timedelta(days=180)).to_numpy()
    assert ((means[after].mean() - means[~after].mean()).abs() / means[~after].std()).max() < 0.3

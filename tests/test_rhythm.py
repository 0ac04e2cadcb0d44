"""Service shows a model more units than its export did, or fewer, or in another order."""

import numpy as np
import pandas as pd
import pytest
from studies import choose_among
from test_memory import ROLES, wafers

import fabnb

QUICK = {"split": {"folds": 1}, "plan": {"batch_hours": 1000}}
IN_LOTS = {"id": "Wafer", "time": "Time", "lot": "Lot"}


def model_of(export, **roles):
    analysis = fabnb.analyse(export, **roles, **QUICK)
    return analysis.run_trial(choose_among(analysis, ["linear"])).refit()[0]


def lots_of(size, minutes, rng):
    lot, slot = np.divmod(np.arange(len(minutes)), size)
    columns = {
        "Wafer": [f"W{number}" for number in range(len(lot))],
        "Lot": [f"L{number}" for number in lot],
        "Time": pd.Timestamp("2026-01-01") + pd.to_timedelta(minutes.round(), "min"),
        "Temp": rng.normal(size=len(lot)).round(3),
    }
    return pd.DataFrame(columns), lot, slot


@pytest.mark.parametrize("slots", [[0, 12, 24], [2, 7, 12, 17, 22], "random"])
def test_an_export_of_the_measured_wafers_predicts_every_slot(slots):
    rng = np.random.default_rng(0)
    lot, slot = np.divmod(np.arange(25 * 110), 25)
    table, *_ = lots_of(25, 180 * lot + rng.integers(0, 40, 110)[lot] + 4 * slot, rng)
    expected = 100 + table["Temp"] + 0.1 * slot
    table["CD"] = expected + rng.normal(0, 0.2, len(table))
    measured = rng.random(len(table)) < 0.2 if slots == "random" else np.isin(slot, slots)
    model = model_of(table[measured & (lot < 100)], **IN_LOTS, targets={"CD": {}})

    # The slot alone would leave an error of 0.72. Random slots can only be placed roughly.
    for shown in (lot >= 100, measured & (lot >= 100)):
        scores = model.predict(table[shown].drop(columns="CD"))
        errors = scores["predicted"].to_numpy() - expected[shown]
        assert np.sqrt(np.mean(errors**2)) < (0.55 if slots == "random" else 0.15)
        assert scores["trusted"].mean() > 0.9


def stopping_line(numbered):
    """The first wafer after a stop is far out of spec. The model, and the lots that follow."""
    rng = np.random.default_rng(0)
    idle = np.where(rng.random(130) < 0.4, rng.uniform(50, 70, 130), 0)
    table, lot, slot = lots_of(10, 5 * np.arange(1300) + idle.cumsum().repeat(10), rng)
    table["Cold"] = (idle[lot] > 0) & (slot == 0)
    table["CD"] = 100 + 0.3 * table["Temp"] + 4 * table["Cold"] + rng.normal(0, 0.2, len(table))
    if not numbered:
        table["Lot"] = [f"L{number}" for number in rng.permutation(130)[lot]]
        table["Wafer"] = table["Lot"] + "-" + slot.astype(str)
    export = table[lot < 100].drop(columns="Cold")
    model = model_of(export, **IN_LOTS, targets={"CD": {"upper": 102}})
    return model, table[lot >= 100].reset_index(drop=True)


@pytest.mark.parametrize("numbered", [True, False])
def test_a_late_lot_holds_no_good_wafer_and_scoring_again_mends_the_others(numbered, tmp_path):
    model, later = stopping_line(numbered)
    cold = later.pop("Cold")
    later = later.drop(columns="CD")
    complete = model.predict(later)
    # Only numbers that follow on can prove a stop, and so hold a wafer for it.
    assert (complete["action"][cold] == ("hold" if numbered else "measure")).all()
    assert complete["trusted"][~cold].all()

    is_sent = later.index // 10 % 4 != 2
    first = model.predict(later[is_sent], log=tmp_path / "log").set_axis(later.index[is_sent])
    assert (first["action"][~cold] != "hold").all()
    misled = (first["predicted"] - complete["predicted"][is_sent]).abs() > 0.3
    assert misled.sum() >= 4
    assert first["doubts"][misled].str.contains("may be missing").all()

    if numbered:  # The late lots may come by themselves first, or only with the whole period.
        model.predict(later[~is_sent], log=tmp_path / "log")
    again = model.predict(later, log=tmp_path / "log")
    np.testing.assert_allclose(again["predicted"], complete["predicted"], 1e-6)
    assert again["action"].equals(complete["action"])
    assert again["trusted"].equals(complete["trusted"])
    audit = model.predict(later, log=tmp_path / "log").attrs["audit"]
    assert f"{len(later)} scored before" in " ".join(audit.split())


def test_missing_readings_of_earlier_units_raise_a_doubt():
    table = wafers(800)
    model = model_of(table[:700], **ROLES)
    later = table[700:].drop(columns="Depth")
    assert model.predict(later)["trusted"].all()
    trusted = model.predict(later.drop(index=range(710, 720)))["trusted"]
    assert trusted.tolist() == [True] * 10 + [False] * 64 + [True] * 16  # 32 for each chamber.


@pytest.mark.parametrize("blanks", [1, 15])
def test_blank_results_on_a_regular_line_put_no_input_far_out(blanks):
    rng = np.random.default_rng(0)
    table, *_ = lots_of(10, 30.0 * np.arange(460), rng)
    expected = 100 + 2 * table["Temp"]
    table["CD"] = expected + rng.normal(0, 0.6, len(table))
    export = table[:400].copy()
    blank = 20 + 20 * np.arange(blanks)
    export.loc[blank, "CD"] = np.nan
    export.loc[blank + 5, "CD"] = expected[blank + 5] + 1.5  # These meet the gap, and run high.
    analysis = fabnb.analyse(export, **IN_LOTS, **QUICK, delay_hours=2, targets={"CD": {}})
    model = analysis.run_trial(choose_among(analysis, ["linear"])).refit()[0]
    predicted = model.predict(table[400:].drop(columns="CD"))["predicted"]
    assert abs(predicted.mean() - expected[400:].mean()) < 0.3


@pytest.mark.parametrize("pauses", [1, 4, 15])
def test_a_seldom_pause_is_left_out_or_lies_within_four_spreads(pauses):
    table = wafers(700).assign(Chamber="A")
    has_paused = np.isin(table.index, 30 + 40 * np.arange(pauses))
    table["Time"] += pd.to_timedelta(5 * has_paused.cumsum(), "h")
    study = fabnb.analyse(table, **ROLES, **QUICK).study
    encoding = fabnb.Encoding.fit(study)
    is_idle_time = (encoding.describe(study)["kind"] == "idle_time").to_numpy()
    assert is_idle_time.sum() == {1: 0, 4: 1, 15: 2}[pauses]  # One back, and four back.
    assert np.abs(encoding.standard(study)[:, is_idle_time]).max(initial=0) < 4.001


def test_a_batch_without_results_is_not_taken_for_an_idle_tool():
    rng = np.random.default_rng(0)
    waits = np.where(rng.random(700) < 0.15, 300, 30)
    table, *_ = lots_of(5, waits.cumsum(), rng)
    expected = 100 + table["Temp"] + 2 * (waits > 30)
    table["CD"] = expected + rng.normal(0, 0.2, 700)
    model = model_of(table[:650], **IN_LOTS, delay_hours=0.1, targets={"CD": {}})
    predicted = model.predict(table[650:].drop(columns="CD"))["predicted"]
    assert np.abs(predicted.to_numpy() - expected[650:]).mean() < 0.15


def test_a_recipe_number_on_tools_that_alternate_is_no_dead_sensor():
    line = fabnb.simulate.untidy("numbered_recipes", "blank_result", training_days=8)
    model = model_of(line.export, **line.roles, feedback={"earlier_units": False})
    later = pd.concat(batch for day in line.days[:3] for batch in day)
    assert not model.predict(later)["doubts"].str.contains("dead sensor").any()
    assert model.predict(later.assign(Temp=0.5))["doubts"].str.contains("dead sensor Temp").any()

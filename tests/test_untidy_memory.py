"""Models that remember earlier units and results, given late, missing and mistyped ones."""

import numpy as np
import pandas as pd
import pytest
import test_few_results as few
import test_normal as normal
from test_memory import ROLES, trial_of, wafers

import fabnb

QUICK = {"split": {"folds": 1}, "plan": {"batch_hours": 100}}
NEW = wafers(900).drop(columns="Depth")


@pytest.fixture(scope="module")
def model():
    roles = ROLES | {"targets": {"Depth": {"upper": 52}}, "delay_hours": 2.5}
    advice = {"adjustable": {"Power": [-3, 3]}}
    analysis = fabnb.analyse(wafers(900)[:700], **roles, **QUICK, advice=advice)
    return trial_of(analysis, "constant", "adaptive").refit()[0]


def test_units_are_not_trusted_while_their_past_is_unknown(model, tmp_path):
    assert model.predict(NEW[700:710])["trusted"].all()
    parts = [model.predict(NEW[i : i + 40], log=tmp_path / "log") for i in (800, 840)]
    doubted = pd.concat(parts)["doubts"].str.contains("not in the log")
    assert doubted.tolist() == [True] * 64 + [False] * 16  # 32 for each chamber.


@pytest.mark.parametrize("results", [0, 8])
def test_a_new_tools_level_and_typo_leave_the_old_tool_alone(results):
    table = few.wafers(800, 5)
    new = (table.index >= 640) & (table.index // 5 % 2 == 1)
    table = table.assign(Tool=np.where(new, "New", "Old"), Depth=table["Depth"] + 40 * new)
    old = table[:700].assign(Depth=table["Depth"].mask(new & (new.cumsum() > results)))
    analysis = fabnb.analyse(old, **few.ROLES, **QUICK, domain="Tool", delay_hours=0)
    model = trial_of(analysis, "constant", "adaptive").refit()[0]
    later = table[700:].reset_index(drop=True)
    scores = model.predict(later.assign(Depth=later["Depth"].mask(later.index == 7, 9999)))
    assert (scores["predicted"] - later["Depth"])[later["Tool"] == "Old"].abs().max() < 1.5
    assert "set aside as far from all others: W707 (9999)" in scores.attrs["audit"]


def test_leaving_lots_out_needs_no_result_of_every_kind_in_the_last():
    table = few.wafers(100, 10)
    table["Width"] = table["Depth"][:80] + table["s3"]
    roles = few.ROLES | {"targets": {"Depth": {}, "Width": {}}}
    folds = fabnb.analyse(table, **roles, split={"leave_one_lot_out": True}).study.folds()
    assert [fold.held.sum() for fold in folds] == [10] * 7 + [30]


def test_many_lots_without_times_may_have_a_small_test():
    table, roles = few.wafers(300, 5).drop(columns="Time"), few.ROLES | {"time": None}
    units = fabnb.analyse(table, **roles, split={"test_share": 0.06}).study.units
    assert (units["split"] == "test").sum() == 20


def test_an_old_unit_in_the_file_does_not_set_the_normal_level_back():
    old, new = normal.line(400, drift=0.05), normal.line(40, 400, drift=0.05)
    model = normal.learnt(old)
    together = model.predict(pd.concat([old[20:30], new]))["predicted"][10:]
    np.testing.assert_allclose(together, model.predict(new)["predicted"])


def test_a_late_unit_does_not_hide_the_past_of_the_others(model, tmp_path):
    model.predict(NEW[700:800].drop(index=[702, 703]), log=tmp_path / "log")
    rows = np.r_[702, 703, 800:806]
    found = model.predict(NEW.loc[rows], log=tmp_path / "log")["predicted"]
    np.testing.assert_allclose(found, model.predict(NEW[700:806])["predicted"][rows - 700], 1e-6)


def test_advice_states_the_risk_that_the_changed_unit_gets(model):
    new = NEW[700:760].reset_index(drop=True)
    advised = model.predict(new)["advice"].str.extract(r"set Power to (\S+) \(risk (\S+)%")
    for row, (power, risk) in advised.dropna().astype(float).iloc[[0, 1]].iterrows():
        changed = new.assign(Power=new["Power"].mask(new.index == row, power))
        assert 100 * model.predict(changed)["risk"][row] == pytest.approx(risk, abs=0.06)


def test_drift_is_followed_despite_a_blank_time():
    old = normal.line(400, drift=0.05)
    old.loc[50, "Time"] = np.nan
    assert normal.held(normal.learnt(old), normal.line(200, 400, drift=0.05)).mean() < 0.05


def test_results_of_units_with_a_sentinel_do_not_mislead_the_model(model):
    new = wafers(900)[700:].reset_index(drop=True)
    scores = model.predict(new.assign(Power=new["Power"].mask(new.index < 100, -9999)))
    assert (scores["predicted"] - new["Depth"])[164:].std() < 0.3

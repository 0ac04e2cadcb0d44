"""Studies with few lots, and new tools that start after their source."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from studies import choose_among

import fabnb
from fabnb.evaluation.verdict import Judge

ROLES = {"id": "Wafer", "time": "Time", "lot": "Lot", "targets": {"Depth": {}}}
SENSORS = [f"s{i}" for i in range(12)]


def wafers(count, lot_size, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, len(SENSORS))), columns=SENSORS)
    table["Depth"] = 50 + table[SENSORS] @ np.linspace(1, 0, 12) + rng.normal(0, 0.4, count)
    table["Wafer"] = [f"W{i}" for i in range(count)]
    table["Time"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(count), "h")
    return table.assign(Lot=[f"L{i // lot_size:03}" for i in range(count)])


def championed(table, **options):
    """The analysis, its choice and the champion's test rows."""
    analysis = fabnb.analyse(table, **ROLES | options)
    choice = choose_among(analysis, ["linear", "lightgbm"])
    tested = choice.table.query("model == 'champion' and split == 'test'")
    return analysis, choice, tested.set_index("unit")


def verdict_of(analysis, choice):
    """As a trial's, without the time that its replay takes."""
    return Judge(choice.table, analysis.study, "Depth", 0.1, analysis.seed)(choice.tested)


def test_ten_lots_are_judged_in_a_forward_roll():
    analysis, choice, tested = championed(wafers(100, 10))
    verdict = analysis.run_trial(choice).verdicts["Depth"]
    assert verdict.usable and verdict.lots == 8
    r2 = fabnb.metrics.scores(tested, binary=False)["r2"].item()
    assert r2 == pytest.approx(r2_score(tested["actual"], tested["predicted"])) and r2 > 0.5


def test_noise_in_ten_lots_is_not_usable():
    for seed in range(4):
        noise = wafers(100, 10, seed).assign(Depth=np.random.default_rng(9 + seed).normal(size=100))
        analysis, choice, _ = championed(noise)
        assert not verdict_of(analysis, choice).usable


@pytest.mark.parametrize("left_out", [False, True])
def test_a_lots_predictions_rest_on_later_lots_only_when_one_is_left_out(left_out):
    table = wafers(100, 10)
    split = {"leave_one_lot_out": left_out}
    changed = table.assign(Depth=table["Depth"] + (table.index >= 50) * table["s0"])
    before, after = (championed(side, split=split)[2] for side in (table, changed))
    assert before["lot"].nunique() == (10 if left_out else 8)
    moved = (before["predicted"] - after["predicted"]).abs().groupby(before["lot"]).max() > 1e-9
    assert moved["L006":].all() and moved[:"L005"].any() == left_out


def test_leaving_out_each_of_many_lots_is_refused():
    with pytest.raises(fabnb.InputError, match="at most 40 lots, and this has 60"):
        fabnb.analyse(wafers(300, 5), **ROLES, split={"leave_one_lot_out": True})


def with_a_new_tool(results):
    """The new tool reads like `Twin`, runs 4 deeper, and starts after all the others' units."""
    table = wafers(700, 5)
    table["Tool"] = np.where(table.index >= 640, "New", np.where(table.index % 2, "Twin", "Other"))
    other = table["Tool"] == "Other"
    table.loc[other, SENSORS] = 3 - table.loc[other, SENSORS]
    table["Depth"] = (table["Depth"] + 4 * (table["Tool"] == "New"))[: 640 + results]
    return fabnb.analyse(table, **ROLES, domain="Tool", delay_hours=0, domains={"new": "New"})


def transferred(analysis, arm):
    settings = {"conformer": analysis.settings.conformer, "options": analysis.settings.transfer}
    return fabnb.Transferred(arm=arm, sources=analysis.sources(), **settings)


def test_a_tool_that_starts_late_learns_from_the_most_similar_one():
    analysis = with_a_new_tool(results=30)
    errors = {}
    assert analysis.sources() == {"New": "Twin"} and analysis.target_domains() == ["New"]
    for arm in ("prior", "linear", "trees"):
        rows = analysis.predict_forward(arm, analysis.fit_forward(transferred(analysis, arm)))
        errors[arm] = rows.query("split == 'test'").eval("(actual - predicted) ** 2").mean()
    assert errors["prior"] < 0.5 * min(errors["linear"], errors["trees"])


@pytest.mark.parametrize("results", [12, 25, 30])
def test_more_results_of_a_new_tool_never_cost_the_verdict(results):
    analysis = with_a_new_tool(results)
    choice = choose_among(analysis, ["linear"])
    assert not analysis.run_trial(choice).verdicts["Depth"].too_few


def test_a_tool_without_results_starts_from_its_source_and_learns_its_level():
    analysis = with_a_new_tool(results=0)
    assert analysis.target_domains() == []
    fitted = analysis.fit_forward(transferred(analysis, "prior"))[-1]
    later = with_a_new_tool(results=60).study
    errors = (later.targets.to_numpy() - fitted.predict(later, later))[640:, 0]
    assert errors[0] > 2.5 and np.abs(errors[5:]).mean() < 0.7

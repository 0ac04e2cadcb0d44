"""From a prediction to an interval, a doubt, an action, a reason and advice."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook
from scipy.stats import norm
from studies import TARGETS, as_export, choose, line, scorer_for, trial_of
from typer.testing import CliRunner

from fabnb._project.cli import app
from fabnb.config.settings import Advice, Plan
from fabnb.errors import InputError
from fabnb.models.online.tracker import Tracker
from fabnb.models.simple import Constant, Linear
from fabnb.policy.advice import Adviser
from fabnb.policy.explanations import Change
from fabnb.policy.trust import Trust
from fabnb.policy.uncertainty import Uncertainty
from fabnb.serving.wording import describe_doubts
from fabnb.study.history import streams, with_history


@pytest.fixture(scope="module")
def study():
    return with_history(line(600))


@pytest.fixture(scope="module")
def scorer(study):
    choice = choose(study, {"constant": Constant(), "linear": Linear(), "tracker": Tracker()})
    plan = Plan(budget=0.6, most_skips=6, batch_hours=48)
    return trial_of(study, choice, None, plan, Advice(adjustable={"a": (-1, 3)}, risk=0.2)).model


@pytest.fixture
def new(study):
    return as_export(study.take(study.units["split"] == "test"))


def fails(scored):
    return scored[scored["target"] == "fail"]


def test_intervals_cover_and_widen_when_errors_grow():
    study = with_history(line(4000))
    is_east = (study.units["domain"] == "east").to_numpy()
    errors = np.random.default_rng(0).normal(size=4000) * np.where(is_east, 3, 1)
    fitted = Uncertainty.fit(study.take(np.arange(2000)), errors[:2000], "depth", 0.9)
    recent = study.take(np.arange(2000, 4000))
    for factor in (1, 2):
        misses = np.abs(factor * errors[2000:])
        sizes = misses / fitted.usual_scale(recent)
        informed = fitted.informed(recent.units["arrival"], sizes, streams(recent.units))
        inside = misses < informed.half_width(recent)
        assert inside[is_east[2000:]].mean() == pytest.approx(0.9, abs=0.035)
        assert inside[~is_east[2000:]].mean() == pytest.approx(0.9, abs=0.035)
    last_in_west = study.take(np.flatnonzero(~is_east)[-1:])
    chance = fitted.out_of_spec(last_in_west, np.array([13.0]), TARGETS["depth"])
    assert chance[0] == pytest.approx(norm.sf(1), abs=0.04)


def test_audits_have_the_chance_that_the_output_states(scorer):
    export = as_export(line(3000, seed=1)).drop(columns=["fail", "depth"])
    export = export.assign(wafer="new " + export["wafer"], time=3600 * 430 + export.index)
    scored = fails(scorer.predict(export))
    low = scored[scored["basis"].isin(["low risk", "random audit"])]
    audited = low["basis"] == "random audit"
    assert len(low) > 500 and (scored["chance_measured"].drop(low.index) == 1).all()
    assert audited.mean() == pytest.approx(low["chance_measured"].mean(), abs=0.01)
    for _, in_chamber in audited.groupby(low["chamber"]):
        skips_in_a_row = (~in_chamber).groupby(in_chamber.cumsum()).sum()
        assert skips_in_a_row.max() == 6


def test_costs_skip_what_is_cheaper_to_lose_than_to_measure(scorer, new):
    costed = scorer.model_copy(update={"plan": Plan(measure_cost=10, escape_cost=100)})
    scored = costed.predict(new.drop(columns=["fail", "depth"])[:100])
    risk = 1 - (1 - scored["risk"]).groupby(scored["unit"]).transform("prod")
    assert risk[scored["action"] == "skip"].max() < 0.1 < risk[scored["basis"] == "risk"].min()


def test_column_order_case_and_extras_do_not_matter(scorer, new):
    untidy = new[new.columns[::-1]].assign(note="x", tool=new["tool"].str.upper())
    pd.testing.assert_frame_equal(
        *(scorer.predict(side).drop(columns="scored_at") for side in (untidy, new))
    )


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (lambda new: new.drop(columns="e"), "missing sensor e"),
        (lambda new: new.assign(tool="north"), "unseen tool: north"),
        (lambda new: new.assign(a=new["a"] + 30), "far from the training data in a"),
        (lambda new: new.assign(d=0.25), "dead sensor d"),
        (lambda new: new.assign(a=new["a"].where(new.index < 5)), "missing sensor a"),
    ],
)
def test_a_doubtful_unit_is_named_and_measured(scorer, new, change, doubt):
    assert fails(scorer.predict(new))["trusted"].mean() > 0.97
    scored = fails(scorer.predict(change(new))).tail(100)
    assert scored["doubts"].str.contains(doubt).all()
    assert not scored["trusted"].any() and "skip" not in set(scored["action"])


def test_a_target_is_not_trusted_where_it_was_not_measured(study, new):
    targets = study.targets.assign(
        depth=study.targets["depth"].where(study.units["domain"] == "east")
    )
    depth = scorer_for(replace(study, targets=targets)).predict(new).query("target == 'depth'")
    assert not depth.loc[depth["chamber"] == "west", "trusted"].any()
    assert depth.loc[depth["chamber"] == "east", "trusted"].mean() > 0.9


def test_doubts_follow_time_and_notice_a_moved_setting_but_not_a_new_batch():
    study = line(400)
    study.values[:, 0, 4] = 100
    study.context["batch"] = [f"B{i // 20}" for i in range(400)]
    trust = Trust.fit(study.take(np.arange(300)), [])
    later = study.take(np.flatnonzero(study.units["domain"] == "east")[-40:])
    later.values[10:25, 0, 0] = 0.5
    later.values[30, 0, 4] = 101
    later.units.loc[35, "chamber"] = "new"
    order = np.random.default_rng(0).permutation(40)
    found = trust.find_doubts(later.take(order))
    doubts = pd.Series(map(describe_doubts, found), order).sort_index()
    assert doubts[doubts != ""].to_dict() == dict.fromkeys(range(10, 25), "dead sensor a") | {
        30: "far from the training data in e",
        35: "unseen chamber: new",
    }


def test_empty_or_wrong_input_is_named(scorer, new):
    assert "no units" in scorer.predict(new[:0]).attrs["audit"]
    with pytest.raises(InputError, match="fabnb record"):
        scorer.predict(new[["wafer", "depth"]])


def test_new_measurements_move_only_later_units(scorer, new):
    shifted = new.assign(depth=new["depth"] + 5 * (new.index >= 50))
    before, after = (scorer.predict(side).query("target == 'depth'") for side in (new, shifted))
    moved = (after[["predicted", "high"]] - before[["predicted", "high"]]).to_numpy()
    assert np.abs(moved[:51]).max() == 0
    assert moved[80:, 0].mean() > 3


def test_a_rescored_unit_without_a_time_does_not_see_its_own_label(scorer, study):
    last = as_export(study.take(study.units["split"] == "validation")).tail(1)
    last = last.drop(columns=["time"])
    both = [scorer.predict(last.assign(depth=value))["predicted"].tolist() for value in (0.0, 99.0)]
    assert both[0] == both[1]


def test_reasons_and_advice_name_the_driver(scorer, new):
    scored = fails(scorer.predict(new))
    risky = scored[(new["a"] > 1.2) & (scored["risk"] >= 0.2) & scored["trusted"]]
    assert risky["reasons"].str.match(r"a = [\d.]+ \(usual -1\.\d+ to 1\.\d+\)").all()
    settings = risky["advice"].str.extract(r"needs a trial: set a to (\S+)")[0].astype(float)
    assert settings.between(-1, new["a"][risky.index], inclusive="left").all()
    followed = new.loc[risky.index].assign(a=settings)
    assert (
        fails(scorer.predict(pd.concat([new.drop(risky.index), followed])))["risk"]
        .tail(len(risky))
        .max()
        < 0.25
    )
    assert (scored.loc[scored["risk"] < 0.2, "advice"] == "").all()


def test_advice_is_the_smallest_change_or_says_that_none_is_enough(study):
    adviser = Adviser.fit(study, {"a": (0.0, 2.0)})
    unit = replace(study.take([0]), values=np.full((1, 1, 5), 1.9, np.float32))
    (advice,) = adviser.recommend(unit, lambda copies, _: copies.table[:, 0] / 2, 0.5)
    assert advice.changes == (Change("a", adviser.levels[adviser.levels < 1].max()),)
    (advice,) = adviser.recommend(unit, lambda copies, _: np.full(len(copies), 0.9), 0.5)
    assert advice.changes == () and advice.risk_after is None
    with pytest.raises(InputError, match="no such"):
        Adviser.fit(study, {"missing": (0, 1)})


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_output_text_stays_text_and_inputs_are_never_overwritten(scorer, new, tmp_path):
    scorer.save(tmp_path)
    source = tmp_path / "new units.csv"
    new.assign(wafer="=cmd|" + new["wafer"]).to_csv(source, index=False)
    for name in ("out.csv", "out.xlsx"):
        assert run("score", tmp_path, source, "-o", tmp_path / name, "--no-log").exit_code == 0
    assert pd.read_csv(tmp_path / "out.csv")["unit"].str.startswith("'=cmd").all()
    with CalamineWorkbook.from_path(tmp_path / "out.xlsx") as workbook:
        header, *rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert pd.DataFrame(rows, columns=header)["unit"].str.startswith("=cmd").all()
    assert "one of the input files" in str(run("score", tmp_path, source, "-o", source).exception)


def test_the_commands_share_a_log_and_take_format_flags(scorer, new, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scorer.save("model")
    safe = (
        new[:2].drop(columns=["fail", "depth"]).assign(a=-1.5, b=["-2,125", "-2,25"], tool="east")
    )
    actions = []
    for row in (0, 1):
        safe[row : row + 1].to_csv("new.csv", sep=";", index=False, decimal=",")
        said = run("score", "model", "new.csv", "-o", "out.csv", "--decimal", ",").output
        actions.append(pd.read_csv("out.csv")["action"][0])
    assert actions == ["measure", "skip"]  # A chamber's first unit is measured.
    assert "1 rows read" in said and (tmp_path / "logs/line.sqlite").is_file()
    new[["wafer", "depth"]][:2].to_csv("results.csv", index=False)
    assert "2 added to the log" in run("record", "model", "results.csv").output
    refused = run("score", "model", "new.csv", "-o", "out.csv", "--decimal", "x")
    assert "--decimal" in str(refused.exception)

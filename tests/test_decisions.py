"""From a prediction to an interval, a doubt, an action, a reason and advice."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from studies import TARGETS, as_export, evaluate, line, scorer_for

from fabnb._project.commands.score import READERS, score_file
from fabnb.config.settings import Plan
from fabnb.decisions.advice import Adviser
from fabnb.decisions.plan import decide, skip_threshold
from fabnb.decisions.scorer import Rule
from fabnb.decisions.trust import Trust
from fabnb.decisions.uncertainty import Uncertainty
from fabnb.errors import InputError
from fabnb.models.simple import Linear
from fabnb.models.tracker import Tracker
from fabnb.study.history import with_history

rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def study():
    return with_history(line(600))


@pytest.fixture(scope="module")
def scorer(study):
    champion, rows = evaluate(study, {"linear": Linear(), "tracker": Tracker()})
    rows = rows.query("target == 'depth' and split == 'validation'")
    errors = (rows["actual"] - rows["predicted"]).to_numpy()
    uncertainty = Uncertainty.fit(study.units.loc[rows["row"]], errors, "depth", 0.9)
    rules = {
        "fail": Rule(usable=True, domains=["east", "west"], skip_below=0.1, advise_above=0.2),
        "depth": Rule(usable=True, domains=["east"], uncertainty=uncertainty),
    }
    return scorer_for(study, champion, rules, adviser=Adviser.fit(study, {"a": (-1.0, 3.0)}))


@pytest.fixture
def new(study):
    return as_export(study.take(study.units["split"] == "test"))


def fails(scored):
    return scored[scored["target"] == "fail"]


def test_intervals_cover_and_widen_when_errors_grow():
    units = with_history(line(4000)).units
    errors = rng.normal(size=4000) * np.where(units["domain"] == "east", 3, 1)
    fitted = Uncertainty.fit(units[:2000], errors[:2000], "depth", 0.9)
    for factor in (1, 2):
        later = factor * errors[2000:]
        inside = np.abs(later) < fitted.informed(units[2000:], later).half_width(units[2000:])
        assert inside[units["domain"][2000:] == "east"].mean() == pytest.approx(0.9, abs=0.035)
        assert inside[units["domain"][2000:] == "west"].mean() == pytest.approx(0.9, abs=0.035)
    west = units[units["domain"] == "west"].iloc[[-1]]
    chance = fitted.out_of_spec(west, np.array([13.0]), TARGETS["depth"])
    assert chance[0] == pytest.approx(norm.sf(1), abs=0.04)


def test_the_plan_keeps_its_budget_and_its_guards():
    risk = rng.beta(1, 9, 5000)
    units = line(5000).units.assign(risk=risk, priority=risk, trusted=rng.random(5000) > 0.03)
    units["ticket"] = units["unit"]
    units["domain"] = rng.choice(list("PQRST"), 5000)  # Recipes share a chamber's limit.
    plan = Plan(budget=0.3, most_skips=6)
    decided = pd.DataFrame(decide(units, plan, skip_threshold(units, plan, 0), 0))
    skipped = decided["action"] == "skip"
    assert 1475 < (~skipped).sum() <= 1500
    assert not skipped[~units["trusted"]].any()
    assert ((decided["action"] == "hold") == (units["trusted"] & (risk >= 0.5))).all()
    for _, own in skipped.groupby(units["chamber"]):
        assert own.groupby((~own).cumsum()).sum().max() == 6
    low = units["trusted"] & (risk < 0.05)
    assert (decided["basis"][low] == "random audit").mean() == pytest.approx(0.05, abs=0.015)

    assert skip_threshold(units, Plan(), 0) is None
    assert skip_threshold(units, Plan(budget=0.05), 0) == pytest.approx(0.1, abs=0.01)
    assert skip_threshold(units, Plan(measure_cost=2, escape_cost=100), 0) == 0.02
    assert "skip" not in decide(units, plan, None, 0)["action"]
    assert set(decide(units, plan, 1.0, 0, usable=False)["action"]) == {"measure"}


def test_the_skip_limit_holds_across_calls(scorer, new):
    safe = new[new["tool"] == "east"].head(25).assign(a=-1.0 - rng.random(25) / 10)
    previous, actions = None, []
    for row in range(25):
        previous = scorer.predict(safe.iloc[[row]], previous=previous)
        actions.append(fails(previous)["action"].item())
    assert actions == fails(scorer.predict(safe))["action"].tolist()
    assert actions[0] == "measure" and 15 < actions.count("skip") <= 22


def test_column_order_case_and_extras_do_not_matter(scorer, new):
    untidy = new[new.columns[::-1]].assign(note="x", tool=new["tool"].str.upper())
    pd.testing.assert_frame_equal(scorer.predict(untidy), scorer.predict(new))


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
    assert not scored["trusted"].any() and set(scored["action"]) == {"measure"}


def test_a_target_is_not_trusted_where_it_was_not_measured(scorer, new):
    depth = scorer.predict(new).query("target == 'depth'")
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
    doubts = pd.Series(trust.doubts(later.take(order)), order).sort_index()
    assert doubts[doubts != ""].to_dict() == dict.fromkeys(range(10, 25), "dead sensor a") | {
        30: "far from the training data in e",
        35: "unseen chamber: new",
    }


def test_empty_or_wrong_input_is_named(scorer, new):
    with pytest.raises(InputError, match="no units|no rows"):
        scorer.predict(new[:0])
    with pytest.raises(InputError, match="earlier output"):
        scorer.predict(new, previous=new)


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
    units = replace(study.take([0]), values=np.full((1, 1, 5), 1.9, np.float32))
    found = adviser.advise(units, lambda trial: trial.table[:, 0] / 2, 0.5)
    assert found["a"].item() == adviser.levels[adviser.levels < 1].max()
    assert adviser.advise(units, lambda trial: np.full(len(trial), 0.9), 0.5).isna().all(axis=None)
    with pytest.raises(InputError, match="no such"):
        Adviser.fit(study, {"missing": (0, 1)})


def test_output_text_stays_text_and_inputs_are_never_overwritten(scorer, new, tmp_path):
    scorer.save(tmp_path / "model")
    source = tmp_path / "new units.csv"
    new.assign(wafer="=cmd|" + new["wafer"]).to_csv(source, index=False)

    def score(name):
        return score_file(str(tmp_path / "model"), str(source), [], tmp_path / name, None)

    score("out.csv"), score("out.xlsx")
    assert pd.read_csv(tmp_path / "out.csv")["unit"].str.startswith("'=cmd").all()
    assert (
        pd.read_excel(tmp_path / "out.xlsx", engine="calamine")["unit"].str.startswith("=cmd").all()
    )
    with pytest.raises(InputError, match="one of the input files"):
        score("new units.csv")


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
def test_the_command_carries_skips_on_and_takes_format_flags(scorer, new, tmp_path, kind):
    scorer.save(tmp_path)
    safe = new.head(1).assign(a=-1, b="0,125", c=0, d=0, e=0)
    safe.to_csv(tmp_path / "new.csv", sep=";", index=False)

    def action(output, previous=None, decimal=","):
        score_file(
            str(tmp_path), str(tmp_path / "new.csv"), [], output, previous, {"decimal": decimal}
        )
        return READERS[output.suffix](output)["action"][0]

    first = tmp_path / f"first.{kind}"
    assert [action(first), action(tmp_path / "second.csv", first)] == ["measure", "skip"]
    with pytest.raises(InputError, match="--decimal"):
        action(first, decimal="x")

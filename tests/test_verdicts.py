"""A verdict is for the model as a line will score it, against the best simple guess."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score
from studies import THICK, built, choose_among, wafers

import fabnb
from fabnb import metrics, report

WORDS = report.sentences("evaluate")
DESIGN = {"judging": "test_lots", "timed": True, "batch_hours": 24, "units": {}, "coverage": 0.9}
ROLES = {"id": "Wafer", "time": "Time", "lot": "Lot", "split": {"folds": 1}}
ONE_BATCH = {"batch_hours": 10_000}


def noise(count, seed=0):
    """A hundred wafers a day in lots of ten, with sensors that say nothing."""
    rng = np.random.default_rng(seed)
    number = np.arange(count)
    frame = pd.DataFrame(rng.normal(size=(count, 2)).round(3), columns=["Temp", "Flow"])
    return frame.assign(
        Wafer=[f"W{n}" for n in number],
        Lot=[f"L{n // 10}" for n in number],
        Time=pd.Timestamp("2026-01-01") + pd.to_timedelta(864 * number, "s"),
        CD=100 + rng.normal(0, 0.3, count),
    )


def wandering(count, memory):
    frame = noise(count)
    steps = np.random.default_rng(1).normal(size=count)
    return frame.assign(CD=frame["CD"] + lfilter([(1 - memory**2) ** 0.5], [1, -memory], steps))


def trial_of(frame, targets, models, **options):
    analysis = fabnb.analyse(frame, targets=targets, **ROLES | options)
    return analysis.run_trial(choose_among(analysis, models))


def finding(trial):
    verdict = trial.verdicts[trial.main_target]
    return str(WORDS.finding(verdict=verdict, board={}, design=DESIGN))


@pytest.mark.parametrize("pass_fail", [False, True])
def test_a_level_that_is_forgotten_within_hours_is_no_use_once_a_day(pass_fail):
    frame = wandering(1500, memory=0.93)
    target = {"upper": 100.8}
    if pass_fail:
        frame["CD"] = np.where(frame["CD"] > 100.8, "Fail", "Pass")
        target = {"fail": "Fail"}
    trial = trial_of(frame, {"CD": target}, ["moving_average"], delay_hours=0.5)

    verdict = trial.verdicts["CD"]
    rows = trial.replay.known("CD")
    if pass_fail:
        served = roc_auc_score(rows["actual"], rows["risk"])
    else:
        served = ((rows["actual"] - rows["predicted"]) ** 2).mean() ** 0.5
        assert trial.choice.shares["CD"]["constant"] > 0.5
    assert verdict.score["value"] == pytest.approx(served)
    assert not verdict.usable and not trial.model.usable
    assert (rows["action"] == "measure").all()
    assert trial.next_step == "score_sooner" and "Scoring more often" in finding(trial)


@pytest.mark.slow
def test_the_same_level_is_of_use_when_it_is_scored_every_hour():
    options = {"delay_hours": 0.5, "plan": {"batch_hours": 1}}
    assert trial_of(wandering(800, 0.93), {"CD": {}}, ["moving_average"], **options).usable


def test_a_study_of_few_lots_is_judged_without_results_from_within_the_batch():
    frame = noise(100)
    frame["CD"] += np.random.default_rng(2).normal(size=10).repeat(10)
    frame["Time"] += pd.to_timedelta(frame.index // 10, "D") - pd.to_timedelta(frame.index, "h") / 5
    trial = trial_of(frame, {"CD": {}}, ["moving_average"], delay_hours=0, split={})
    assert trial.study.judged_on_folds and trial.next_step == "score_sooner"


def test_a_plan_is_judged_on_the_average_of_its_draws():
    frame = wafers(1000, noise=1)
    trial, _ = built(frame, THICK, {"batch_hours": 500, "audit_share": 0.2}, ["linear"])
    sampling = trial.replay.sampling
    caught = [draw.units.query("action != 'skip'")["failed"].sum() for draw in trial.replay.draws]
    assert sampling.caught_by_draw == caught and len(set(caught)) > 1
    assert sampling.by_plan.caught == pytest.approx(np.mean(caught), abs=0.5)
    shares = [draw.units["measured"].mean() for draw in trial.replay.draws]
    assert np.ptp(shares) < 0.04
    sentence = WORDS.at_the_budget(sampling=sampling, usable=True, skipping=True, design=DESIGN)
    assert f"from {min(caught):.0f} to {max(caught):.0f}" in str(sentence)

    # Were the other draws to catch nothing, the model's own would not earn it any skipping.
    rows = trial.replay.rows
    unlucky = rows.assign(action=rows["action"].mask(rows["failed"] == 1, "skip"))
    others = (replace(trial.replay, rows=unlucky),) * 7
    assert replace(trial.replay, other_draws=()).proof == "yes"
    assert replace(trial.replay, other_draws=others).proof == "no"


def test_a_model_that_leans_on_feedback_is_replayed_for_each_draw():
    frame = wafers(400)
    frame["Thick"] += np.random.default_rng(0).normal(0, 0.15, 400).cumsum()
    trial, _ = built(frame, THICK, {"batch_hours": 200}, ["linear"], delay_hours=1)
    errors = [draw.score("Thick") for draw in trial.replay.draws]
    assert len(set(errors)) == 8
    pooled = np.sqrt(np.mean(np.square(errors)))
    assert trial.verdicts["Thick"].score["value"] == pytest.approx(pooled)


@pytest.mark.parametrize(("recipes", "numbers"), [(4, "in order"), (20, "shuffled")])
def test_numbered_recipes_are_groups_whatever_their_column_is_called(recipes, numbers):
    frame = noise(400)
    rng = np.random.default_rng(1)
    recipe = rng.integers(recipes, size=400)
    levels = np.arange(recipes) if numbers == "in order" else rng.permutation(recipes)
    frame = frame.assign(PPID=101 + recipe, CD=frame["CD"] + levels[recipe])
    verdict = trial_of(frame, {"CD": {}}, ["lightgbm"], plan=ONE_BATCH).verdicts["CD"]
    assert verdict.score["high"] < verdict.constant and not verdict.usable
    assert verdict.grouped_by == ["PPID"]
    assert verdict.grouped["value"] == pytest.approx(0.3, rel=0.15)


@pytest.mark.parametrize("spread", [1.2, 5])
def test_a_reading_that_is_rounded_to_a_few_values_is_still_a_sensor(spread):
    frame = noise(400)
    frame["Temp"] = (400 + spread * frame["Temp"]).round()
    frame["CD"] += (frame["Temp"] - 400) / spread
    verdict = trial_of(frame, {"CD": {}}, ["linear"], plan=ONE_BATCH).verdicts["CD"]
    assert verdict.usable and verdict.grouped_by == []


def test_the_simple_guess_knows_a_recipe_a_tool_and_the_place_in_the_lot_at_once():
    frame = noise(400)
    rng = np.random.default_rng(1)
    frame["Recipe"] = rng.choice(["gentle", "harsh"], 400)
    frame["Tool"] = rng.choice(["A", "B"], 400)
    place = frame.index % 10
    frame["Temp"] = place + frame["Temp"] / 10  # The chamber warms up.
    frame["CD"] += (frame["Recipe"] == "harsh") + 1.0 * (frame["Tool"] == "B") + place / 5
    trial = trial_of(frame, {"CD": {}}, ["linear"], plan=ONE_BATCH)
    verdict = trial.verdicts["CD"]
    assert verdict.score["high"] < verdict.constant / 2 and not verdict.usable
    assert sorted(verdict.grouped_by) == ["Recipe", "Tool"] and verdict.by_place
    assert verdict.grouped["value"] == pytest.approx(0.3, rel=0.15)
    assert "place in the lot" in finding(trial)


@pytest.mark.filterwarnings("error")
def test_a_recipe_that_ran_in_one_test_lot_is_judged_with_the_rest():
    frame = noise(600)
    frame["Recipe"] = np.where(frame.index // 10 % 20 == 15, "trial", "usual")
    risk = frame["Temp"] + 2 * (frame["Recipe"] == "trial")
    frame["CD"] = np.where(risk + frame["CD"] > 101.5, "Fail", "Pass")
    verdict = trial_of(frame, {"CD": {"fail": "Fail"}}, ["linear"], plan=ONE_BATCH).verdicts["CD"]
    assert verdict.grouped_by == ["Recipe"] and verdict.usable


def test_failures_of_first_wafers_do_not_make_a_model_usable():
    frame = noise(1200)
    is_first = frame.index % 10 == 0
    fails = np.random.default_rng(1).random(1200) < np.where(is_first, 0.6, 0.04)
    frame = frame.assign(Temp=frame["Temp"] - 6 * is_first, CD=np.where(fails, "Fail", "Pass"))
    trial = trial_of(frame, {"CD": {"fail": "Fail"}}, ["linear"], plan=ONE_BATCH)
    verdict = trial.verdicts["CD"]
    assert verdict.score["low"] > 0.6 and verdict.by_place and not verdict.usable


@pytest.mark.parametrize("limited", ["Thick", "Oxide"])
def test_only_a_target_that_can_fail_decides_and_speaks_for_the_study(limited):
    frame = wafers(600).assign(Oxide=np.random.default_rng(5).normal(100, 1, 600))
    targets = {"Thick": {}, "Oxide": {}} | {limited: THICK["Thick"]}
    trial, _ = built(frame, targets, ONE_BATCH | {"skip_unproven": True}, ["linear"])
    assert trial.verdicts["Thick"].usable and not trial.verdicts["Oxide"].usable
    assert trial.main_target == limited and trial.usable == (limited == "Thick")
    new = wafers(50, seed=9, day=75).drop(columns=["Thick", "Result"])
    bases = set(trial.model.predict(new)["basis"])
    assert ("low risk" in bases, "no usable model" in bases) == (trial.usable, not trial.usable)


def test_a_study_is_not_called_usable_while_a_target_that_decides_is_not():
    frame = wafers(300).assign(Oxide=np.random.default_rng(5).normal(100, 1, 300))
    trial, _ = built(frame, {"Thick": {}, "Oxide": {}}, ONE_BATCH, ["linear"])
    assert trial.verdicts["Thick"].usable and finding(trial).startswith("No:")


def test_a_failure_counts_even_if_no_model_learnt_from_it():
    frame = wafers(400)
    frame.loc[390, "Thick"] = 1004.0
    trial, _ = built(frame, THICK, ONE_BATCH, ["linear"])
    tested = frame["Thick"][trial.study.units["split"] == "test"]
    failures = metrics.failed(tested, trial.study.layout.targets["Thick"]).sum()
    assert trial.replay.gross_failures == 1
    assert trial.verdicts["Thick"].failures == trial.replay.sampling.failures == failures
    figure = report.plot_results_in_intervals(trial.replay, "Thick", trial.study)
    assert "Far out of spec" in figure.axes[0].get_legend_handles_labels()[1]

"""Untidy data must not lead to a wrong decision: each fault's kind, with its right answer."""

import numpy as np
import pandas as pd
import pytest
from studies import RESULT, THICK, built, wafers

OLD = wafers(1000)
NEW = wafers(200, seed=9, day=125)
BLIND = NEW.drop(columns=["Thick", "Result"])
QUICK = {"feedback": {"earlier_units": False}}  # They cannot help here, and trying them is slow.


def trial_of(frame, targets, plan=None, models=("linear",), **options):
    """With a replay in one batch, which is the quickest."""
    return built(frame, targets, {"batch_hours": 2400} | (plan or {}), models, **QUICK | options)


def saved(*args, **options):
    return trial_of(*args, **options)[0].refit()[0]


@pytest.fixture(scope="module")
def measuring():
    return built(OLD, THICK, delay_hours=4, **QUICK)[0].refit()[0]


@pytest.fixture(scope="module")
def grading():
    return saved(OLD, RESULT)


def rmse(scores, truth):
    return np.sqrt(np.mean((scores["predicted"].to_numpy() - truth.to_numpy()) ** 2))


def test_wild_training_results_are_named_and_change_nothing():
    typos = {20: -999, 450: 9999, 850: 1040.58, 990: 0}  # From the first lots to the last.
    frame = OLD.copy()
    frame.loc[list(typos), "Thick"] = list(typos.values())
    trial, notes = trial_of(frame, THICK)
    for row, typed in typos.items():
        assert f"{OLD['Wafer'][row]} ({typed:g})" in notes
    model, refitted = trial.refit()
    assert refitted and trial.verdicts["Thick"].usable
    assert rmse(model.predict(BLIND), NEW["Thick"]) == pytest.approx(0.4, abs=0.05)


def test_a_refit_that_goes_wrong_is_not_saved():
    trial, _ = trial_of(OLD, THICK)
    trial.study.targets.loc[:600, "Thick"] = 200 - trial.study.targets["Thick"]
    model, refitted = trial.refit()
    assert not refitted
    assert rmse(model.predict(BLIND), NEW["Thick"]) == pytest.approx(0.4, abs=0.05)


@pytest.mark.parametrize("typed", [1001.2, -9999, 10.012])
def test_a_wild_result_fed_back_holds_only_its_own_unit(measuring, typed):
    clean = NEW.assign(Thick=NEW["Thick"].where(NEW.index < 99))
    wild = clean.assign(Thick=clean["Thick"].mask(NEW.index == 99, typed))
    before = measuring.predict(clean)
    after = measuring.predict(wild)
    assert "set aside" in after.attrs["audit"] and after["action"][99] == "hold"
    np.testing.assert_allclose(after["predicted"], before["predicted"])
    assert (after["action"] == "hold").sum() == (before["action"] == "hold").sum() + 1


def test_a_far_shift_that_persists_is_followed(measuring):
    shifted = NEW.assign(Thick=NEW["Thick"] + 30 * (NEW.index >= 40))
    scores = measuring.predict(shifted)
    assert not (scores["action"][40:] == "skip").any()
    assert rmse(scores[-80:], shifted["Thick"][-80:]) < 3


@pytest.mark.parametrize("sentinels", [[100], [5, 300, 900], range(0, 1000, 50)])
def test_a_sentinel_in_training_leaves_the_range_guard_on(sentinels):
    model = saved(OLD.assign(Temp=OLD["Temp"].mask(OLD.index.isin(sentinels), -9999)), RESULT)
    assert model.predict(BLIND)["trusted"].mean() > 0.97
    scores = model.predict(BLIND.assign(Temp=BLIND["Temp"] / 10))
    assert scores["doubts"].str.contains("far from the training data in Temp").all()
    assert "skip" not in set(scores["action"])
    near_the_sentinel = BLIND[::20].assign(Temp=-9999 - BLIND.index[::20] / 1e3)
    assert not model.predict(near_the_sentinel)["trusted"].any()


def test_failures_that_look_like_typos_but_keep_coming_end_the_trust(measuring):
    thin = NEW.assign(Thick=NEW["Thick"] - 40 * (NEW.index % 3 == 0))
    assert not measuring.predict(thin)["trusted"][30:].any()


def test_without_its_time_a_unit_is_not_trusted(measuring):
    scores = measuring.predict(BLIND.rename(columns={"Time": "Timestamp"}))
    assert scores["doubts"].str.contains("missing time").all()


def test_a_risky_unit_stays_held_when_it_is_also_untrusted(grading):
    scores = grading.predict(
        BLIND[:20].assign(Temp=np.linspace(412, 500, 20), Pressure=BLIND["Pressure"] / 4 + 1.55)
    )
    assert scores["trusted"].iloc[0] and not scores["trusted"].iloc[-1]
    assert set(scores["action"]) == {"hold"}


def test_a_units_own_failure_holds_it_and_its_targets_share_one_action():
    model = saved(OLD, THICK | RESULT)
    plain = model.predict(BLIND).pivot(index="unit", columns="target", values="action")
    assert (plain["Thick"] == plain["Result"]).all()
    skipped = BLIND["Wafer"].isin(plain.index[plain["Thick"] == "skip"])
    assert skipped.sum() > 100
    for result in ({"Thick": 103.0}, {"Result": "Fail"}):
        scores = model.predict(BLIND[skipped].assign(**result))
        assert set(zip(scores["action"], scores["basis"], strict=True)) == {
            ("hold", "failed result")
        }


def test_a_stuck_sensor_is_caught_when_units_come_one_at_a_time(grading, tmp_path):
    stuck = BLIND[:12].assign(Temp=399.123)
    scores = pd.concat(grading.predict(stuck[i : i + 1], log=tmp_path / "log") for i in range(12))
    assert scores["doubts"][3:].str.contains("dead sensor Temp").all()


def test_a_left_out_column_is_still_watched():
    frame = OLD.assign(Bin=np.where(OLD["Result"] == "Fail", 7, 1))
    trial, notes = trial_of(frame, RESULT)
    assert "'Bin' seems to give the answer away" in notes
    scores = trial.model.predict(BLIND.assign(Bin=np.where(BLIND.index % 10, 1, 7)))
    assert scores["doubts"][::10].str.contains("Bin").all()
    assert (scores["action"][::10] != "skip").all() and scores["trusted"].mean() > 0.85


def test_noise_is_not_usable_because_recipes_fail_at_different_rates():
    frame = wafers(2400)
    rng = np.random.default_rng(3)
    frame["Recipe"] = rng.choice(["gentle", "harsh"], len(frame))
    rate = np.where(frame["Recipe"] == "harsh", 0.3, 0.02)
    frame["Result"] = np.where(rng.random(len(frame)) < rate, "Fail", "Pass")
    numbered = frame.assign(Recipe=101 + (frame["Recipe"] == "harsh"))
    for export, role in [(frame, {}), (frame, {"domain": "Recipe"}), (numbered, {})]:
        trial, _ = trial_of(export, RESULT, **role)
        verdict = trial.verdicts["Result"]
        assert verdict.score["low"] > 0.65 and not verdict.usable and not trial.model.skipping
        assert verdict.grouped["value"] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("days", "doubt"),
    [(-365, "dated before"), (25, "no result from its chamber"), (3650, "days old")],
)
def test_units_from_another_time_are_not_trusted(measuring, days, doubt):
    assert measuring.predict(BLIND[:40])["trusted"].all()
    scores = measuring.predict(BLIND[:40].assign(Time=BLIND["Time"] + pd.Timedelta(days=days)))
    assert scores["doubts"].str.contains(doubt).all() and "skip" not in set(scores["action"])


def test_merged_rows_are_counted_and_never_skipped(grading):
    scores = grading.predict(BLIND.assign(Wafer=BLIND.index % 25 + 1).drop(columns="Lot"))
    assert len(scores) == 25 and "skip" not in set(scores["action"])
    assert "200 rows read" in scores.attrs["audit"] and "175" in scores.attrs["audit"]


def test_a_yield_is_never_predicted_above_100():
    frame = OLD.assign(Thick=(OLD["Thick"] - 1).clip(upper=100))
    scores = saved(frame, {"Thick": {"lower": 97}}).predict(BLIND)
    assert scores[["predicted", "high"]].max().tolist() == [100, 100]


def test_a_sensor_that_was_blank_through_the_test_is_no_longer_expected():
    model = saved(OLD.assign(Flow=OLD["Flow"].where(OLD.index < 650)), RESULT)
    assert model.predict(BLIND.assign(Flow=np.nan))["trusted"].mean() > 0.97


def test_intervals_recover_after_a_step_change():
    stepped = OLD.assign(Thick=OLD["Thick"] + 2 * (OLD.index >= 760))
    trial, _ = built(stepped, THICK, models=["linear"], **QUICK)
    rows = trial.replay.known("Thick")
    assert rows["actual"].between(rows["low"], rows["high"]).mean() > 0.8
    last = trial.replay.known("Thick").tail(150)
    assert last["actual"].between(last["low"], last["high"]).mean() > 0.85


def test_a_plan_that_is_no_better_than_random_skips_only_when_opted_into():
    # Thickness is predictable, but what takes it out of spec is not.
    frame = wafers(1600)
    limits = {"Thick": {"lower": 90, "upper": 103.9}}
    frame["Thick"] = frame["Thick"].mask(frame.index % 13 == 0, 104.0)
    trial, _ = trial_of(frame, limits)
    assert trial.verdicts["Thick"].usable and trial.replay.proof == "no"
    new = wafers(100, seed=9, day=200).drop(columns=["Thick", "Result"])
    assert set(trial.model.predict(new)["basis"]) == {"skipping not proven"}
    opted, _ = trial_of(frame, limits, {"skip_unproven": True})
    assert (opted.model.predict(new)["action"] == "skip").mean() > 0.5


@pytest.mark.parametrize(("start", "model"), [(500, "lightgbm"), (760, "linear")])
def test_a_refits_intervals_hold_after_a_step_change_without_feedback(start, model):
    stepped = OLD.assign(Thick=OLD["Thick"] + 2 * (OLD.index >= start))
    trial, _ = built(stepped, THICK, models=[model], **QUICK)
    scores = trial.refit()[0].predict(BLIND)
    assert (NEW["Thick"] + 2).between(scores["low"], scores["high"]).mean() > 0.87

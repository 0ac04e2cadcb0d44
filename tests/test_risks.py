"""Stated risks and rates, on lines with a noisy chamber, a stop, a shift or a long tail."""

import numpy as np
import pandas as pd
import pytest
from studies import RESULT, THICK, built, wafers

import fabnb

PER_DAY = 48
PLAN = {"budget": 0.2, "batch_hours": 24, "skip_unproven": True}
QUICK = {"models": ["linear"], "feedback": {"earlier_units": False}}


def line(count, day=0, noise_in_b=0.0, shift=0.0):
    """Errors have a spread of 0.4, and tool B has `noise_in_b` as well."""
    frame = wafers(count, seed=day, day=day, per_day=PER_DAY)
    extra = np.random.default_rng(day + 1).normal(0, noise_in_b, count) * (frame["Tool"] == "B")
    return frame.assign(Thick=frame["Thick"] + extra + shift)


def trained(frame, targets=THICK, **options):
    plan = PLAN | {"batch_hours": 96}  # The replay takes less time in few batches.
    model = built(frame, targets, plan, **QUICK, **options)[0].refit()[0]
    return model.model_copy(update={"plan": model.plan.model_copy(update=PLAN)})


def serve(model, frame, log, batch=PER_DAY, target="Thick", record_all=False):
    parts = []
    for _, units in frame.groupby(np.arange(len(frame)) // batch):
        scores = model.predict(units.drop(columns=["Thick", "Result"]), log=log)
        measured = (scores["action"] != "skip").to_numpy() | record_all
        model.record(units.loc[measured, ["Wafer", target]], log=log)
        parts.append(scores.assign(actual=units[target].to_numpy()))
    return pd.concat(parts, ignore_index=True)


def coverage(scores):
    return scores["actual"].between(scores["low"], scores["high"]).groupby(scores["chamber"]).mean()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.sqlite"


@pytest.fixture(scope="module")
def model():
    return trained(line(960))


def test_a_chamber_that_was_always_noisy_has_its_own_intervals_and_raises_no_alarm(log):
    model = trained(line(1920, noise_in_b=1.13))
    scores = serve(model, line(1200, day=40, noise_in_b=1.13), log, batch=400)
    assert coverage(scores).between(0.85, 0.95).all()
    widths = (scores["high"] - scores["low"]).groupby(scores["chamber"]).mean()
    assert widths["B"] / widths["A"] == pytest.approx(3, rel=0.2)
    noisy = scores[scores["chamber"] == "B"]
    failures = (~noisy["actual"].between(97.5, 102.5)).sum()
    assert failures == pytest.approx(noisy["risk"].sum(), rel=0.25)
    assert model.status(log=log).summary["alarms"] == []


def test_intervals_follow_a_chamber_that_turns_noisy(model, log):
    scores = serve(model, line(1000, day=20, noise_in_b=1.13), log, batch=200, record_all=True)
    assert coverage(scores[200:]).between(0.84, 0.96).all()


def test_after_a_stop_nothing_is_skipped_until_results_are_back(model, log):
    before = serve(model, line(PER_DAY, day=20), log)
    assert before["trusted"].all()
    restart = line(3 * PER_DAY, day=23, shift=1.0)
    blind = restart.drop(columns=["Thick", "Result"])
    for day in (blind[:PER_DAY], blind[PER_DAY : 2 * PER_DAY]):  # The results are a day late.
        scores = model.predict(day, log=log)
        assert "skip" not in set(scores["action"])
        assert scores["doubts"].str.contains("stopped").mean() > 0.9
    assert model.status(log=log).summary["alarms"] == []

    model.record(restart[["Wafer", "Thick"]][:PER_DAY], log=log)
    after = serve(model, restart[2 * PER_DAY :], log)
    assert after["trusted"].mean() > 0.9 and "skip" in set(after["action"])
    assert (after["actual"] - after["predicted"]).mean() == pytest.approx(0, abs=0.25)


def test_a_shift_stays_removed_while_older_results_leave_the_windows(model, log):
    serve(model, line(300, day=20), log, batch=300, record_all=True)
    shifted = line(240, day=27, shift=1.5)
    shifted["Time"] -= pd.Timedelta(hours=18)
    scores = serve(model, shifted, log, batch=40, record_all=True)
    errors = (scores["actual"] - scores["predicted"])[40:]
    assert errors.groupby(errors.index // 40).mean().abs().max() < 0.3


@pytest.mark.slow
def test_a_weekend_is_no_stop_on_a_line_that_always_had_them(log):
    weeks = line(42 * PER_DAY)
    weekdays = weeks[weeks["Time"].dt.day_of_week < 5].reset_index(drop=True)
    scores = serve(trained(weekdays[:1100]), weekdays[1100:], log, batch=400)
    assert not scores["doubts"].str.contains("stopped").any()


def test_one_lot_in_training_shows_no_rhythm_to_stop_from(log):
    history = line(960)
    history.loc[100:109, "Tool"] = "C"
    model = trained(history)
    later = line(2 * PER_DAY, day=20)
    later.loc[[*range(10), *range(60, 70)], "Tool"] = "C"
    scores = serve(model, later, log)
    assert not scores["doubts"].str.contains("stopped").any()


@pytest.mark.slow
def test_a_model_with_feedback_measures_first_when_service_starts_late(log):
    model = trained(line(480), delay_hours=1)
    scores = serve(model, line(2 * PER_DAY, day=13), log)
    assert "skip" not in set(scores["action"][:PER_DAY])
    assert scores["trusted"][PER_DAY:].mean() > 0.9


def test_retraining_does_not_end_the_warning_of_a_shift_but_its_end_does(model, log):
    shifted = line(960, day=20, shift=1.0)
    serve(model, shifted, log, batch=480, record_all=True)
    # A higher flow tells the retrained model of the shift, so its errors raise no alarm.
    history = pd.concat([line(960), shifted.assign(Flow=shifted["Flow"] + 40)])
    retrained = trained(history)

    def warned():
        return "Thick now runs +" in " ".join(retrained.status(log=log).summary["next"])

    assert warned()
    later = line(240, day=40, shift=1.0)
    serve(retrained, later.assign(Flow=later["Flow"] + 40), log, batch=240, record_all=True)
    assert warned()
    serve(retrained, line(480, day=45), log, batch=480, record_all=True)
    assert not warned() and retrained.status(log=log).state == "healthy"


@pytest.mark.slow
def test_retraining_does_not_end_the_warning_of_more_failures(log):
    worse = line(480, day=10)
    worse.loc[::2, "Result"] = "Fail"
    first = trained(line(480), RESULT)
    serve(first, worse, log, batch=480, target="Result", record_all=True)
    retrained = trained(pd.concat([line(480), worse]), RESULT)
    assert "Result now runs +0." in " ".join(retrained.status(log=log).summary["next"])


@pytest.mark.parametrize("mean_count", [0.5, 8])
def test_an_excursion_of_a_count_is_real_and_a_sentinel_is_not(mean_count):
    frame = line(300).drop(columns="Result")
    frame["Particles"] = np.random.default_rng(0).poisson(mean_count, 300)
    frame.loc[[50, 280], "Particles"] = 205
    frame.loc[100, "Particles"] = 99999
    frame.loc[150, "Thick"] *= 10
    targets = THICK | {"Particles": {"upper": 50}}
    set_aside = fabnb.analyse(frame, id="Wafer", time="Time", targets=targets).study.set_aside
    assert set_aside["Particles"].dropna().tolist() == [99999]
    assert set_aside["Thick"].dropna().index.tolist() == [150]


def test_with_no_target_the_stated_share_is_held_where_sensors_have_long_tails():
    rng = np.random.default_rng(0)
    readings = rng.standard_t(4, size=(6000, 8))
    readings[rng.random(6000) < 0.04] *= 10  # The tool has rough moments, and always had.
    frame = pd.DataFrame(readings).add_prefix("S").assign(Wafer=range(6000))
    model = fabnb.analyse(frame[:3000], id="Wafer").learn_normal()[2]
    assert 0.004 < (model.predict(frame[3000:])["action"] == "hold").mean() < 0.02

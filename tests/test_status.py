"""Living with a model: its status, and retraining from its log."""

import json
import sqlite3

import exports
import numpy as np
import pandas as pd
import pytest
from studies import RESULT, THICK, built, choose_among, wafers
from typer.testing import CliRunner

import fabnb
from fabnb._project.cli import app
from fabnb.policy.doubts import DoubtKind
from fabnb.serving import wording

OLD = wafers(640, per_day=16)
NEW = wafers(480, seed=9, day=40, per_day=16)
BLIND = NEW.drop(columns=["Thick", "Result"])
QUICK = {"feedback": {"earlier_units": False}}  # They cannot help here, and trying them is slow.
PLAN = {"budget": 0.3, "batch_hours": 240, "skip_unproven": True}


def trial_of(frame):
    return built(frame, THICK, PLAN, models=["linear"], **QUICK)[0]


@pytest.fixture(scope="module")
def model():
    return trial_of(OLD).refit()[0]


@pytest.fixture(scope="module")
def grading():
    return built(OLD, RESULT, PLAN, models=["linear"], **QUICK)[0].model


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "study.sqlite"


def status_after(model, log, errors):
    """Results that miss the predictions by these errors."""
    scores = model.predict(BLIND[: len(errors)], log=log)
    model.record(NEW[["Wafer"]][: len(errors)].assign(Thick=scores["predicted"] + errors), log=log)
    return model.status(log=log)


def test_the_figures_are_those_of_the_scores_and_results(model, log):
    scores = model.predict(BLIND, log=log).assign(actual=NEW["Thick"])
    model.record(NEW[["Wafer", "Thick"]], log=log)
    status = model.status(log=log)
    assert status.summary["state"] == "healthy" and status.summary["drifting_sensors"] == {}
    assert status.summary["model_age_days"] == pytest.approx(30)
    for chamber, found in status.figures.set_index("chamber").iterrows():
        rows = scores if chamber == "all" else scores[scores["chamber"] == chamber]
        error = (rows["actual"] - rows["predicted"])[rows["trusted"]]
        assert found["rmse"] == pytest.approx((error**2).mean() ** 0.5, rel=1e-4)
        assert found["bias"] == pytest.approx(error.mean(), abs=1e-4)
        assert found["measured"] == pytest.approx((rows["action"] != "skip").mean())
        assert found["coverage"] == pytest.approx(0.9, abs=0.06)
        assert found["rmse_promised"] == pytest.approx(0.4, rel=0.15)
        assert found["rmse_moving_average"] > 1


def test_escapes_are_estimated_from_the_audits(model, log):
    scores = model.predict(BLIND, log=log)
    audits = scores[scores["basis"] == "random audit"]
    results = NEW.loc[audits.index, ["Wafer"]].assign(Thick=100.0)
    results.iloc[:2, 1] = 103
    model.record(results, log=log)
    found = model.status(log=log).figures.iloc[0]
    skipped = (scores["action"] == "skip").sum()
    assert found["escapes"] == pytest.approx(2 * skipped / len(audits))
    assert found["escapes"] < found["escapes_at_most"] < skipped / 2


@pytest.mark.parametrize(
    ("errors", "alarm"),
    [
        (np.resize([1.0, -1.0], 10), "outside the intervals"),
        (np.where(np.arange(40) % 13 == 12, 0.05, -0.05), "a run of results is below"),
        (np.append(np.resize([0.3, -0.3], 30), [900, 0.1]), None),  # A typo.
    ],
)
def test_the_charts_signal_a_fault_and_not_a_typo(model, log, errors, alarm):
    alarms = status_after(model, log, errors).summary["alarms"]
    assert any(alarm in text for text in alarms) if alarm else not alarms


def test_a_typo_is_left_out_of_the_figures(model, log):
    errors = np.append(np.resize([0.3, -0.3], 30), 900)
    found = status_after(model, log, errors).figures.iloc[0]
    assert found["set_aside"] == 1 and found["rmse"] == pytest.approx(0.3)


def test_results_that_the_model_learnt_from_say_nothing_about_it(model, log):
    model.predict(OLD, log=log)
    status = model.status(log=log)
    assert status.summary["state"] == "too little to tell" and "rmse" not in status.figures


def test_a_bias_that_recalibration_has_absorbed_is_still_shown(model, log):
    shifted = NEW.assign(Thick=NEW["Thick"] + 1)
    for day in (slice(200), slice(200, 400)):
        model.predict(BLIND[day], log=log)
        model.record(shifted[["Wafer", "Thick"]][day], log=log)
    status = model.status(log=log)
    found = status.figures.iloc[0]
    assert "results run above" in status.summary["alarms"][0]
    assert found["recalibration"] == pytest.approx(1, abs=0.25)
    moved = shifted["Thick"][370:400].mean() - OLD["Thick"].mean()
    assert found["level_shift"] == pytest.approx(moved, abs=0.1)


@pytest.mark.parametrize(("level", "state"), [(1, "healthy"), (2.5, "alarm")])
def test_retraining_on_a_lasting_shift_ends_its_alarm(log, level, state):
    retrained = trial_of(OLD.assign(Thick=OLD["Thick"] + (OLD.index >= 560))).refit()[0]
    for _, day in NEW.assign(Thick=NEW["Thick"] + level).groupby(NEW.index // 120):
        retrained.predict(day.drop(columns=["Thick", "Result"]), log=log)
        retrained.record(day[["Wafer", "Thick"]], log=log)
    assert retrained.status(log=log).summary["state"] == state


def test_retraining_on_a_lasting_rise_in_failures_ends_its_alarm(log):
    def worse(frame, first):
        unlucky = (np.random.default_rng(first).random(len(frame)) < 0.3) & (frame.index >= first)
        return frame.assign(Result=frame["Result"].mask(unlucky, "Fail"))

    retrained = built(worse(OLD, 460), RESULT, PLAN, models=["linear"], **QUICK)[0].refit()[0]
    retrained.predict(worse(NEW, 0).drop(columns="Thick"), log=log)
    assert not any("more units" in alarm for alarm in retrained.status(log=log).summary["alarms"])


def test_a_shift_that_the_model_foresees_is_told_without_an_alarm(model, log):
    warmer = NEW[NEW["Temp"] > 404]
    model.predict(warmer.drop(columns="Result"), log=log)
    summary = model.status(log=log).summary
    assert summary["state"] == "healthy" and "Thick now runs +1" in " ".join(summary["next"])


def test_ten_misses_in_a_row_of_a_pass_fail_model_raise_an_alarm(grading, log):
    risk = grading.predict(BLIND, log=log).query("trusted")["predicted"]
    missed = risk.index[risk < 0.1][:10]
    grading.record(NEW.loc[missed, ["Wafer"]].assign(Result="Fail"), log=log)
    assert len(missed) == 10 and grading.status(log=log).summary["state"] == "alarm"


@pytest.mark.parametrize(("lines", "least"), [(2, 2), pytest.param(20, 18, marks=pytest.mark.slow)])
def test_a_shift_of_two_standard_deviations_signals_within_15_results(model, log, lines, least):
    states = []
    for seed in range(lines):
        errors = np.random.default_rng(seed).normal((-1) ** seed * 0.8, 0.4, 15)
        states.append(status_after(model, log.with_name(str(seed)), errors).state)
    assert states.count("alarm") >= least


def test_an_alarm_names_its_chamber_and_ends_after_the_fault(model, log):
    faulty = (NEW["Tool"] == "B") & (NEW.index < 60)
    errors = np.random.default_rng(1).normal(0, 0.35, len(NEW)) + faulty
    alarms = " ".join(status_after(model, log, errors[:60]).summary["alarms"])
    assert "Thick in B" in alarms and "Thick in A" not in alarms
    assert status_after(model, log.with_name("longer"), errors).summary["state"] == "healthy"


@pytest.mark.parametrize("fault", ["none", "more fail", "none fail", "others fail"])
def test_a_pass_fail_model_is_watched_too(grading, log, fault):
    rng = np.random.default_rng(0)
    results = {
        "none": NEW["Result"],
        "more fail": NEW["Result"].mask(rng.random(len(NEW)) < 0.25, "Fail"),
        "none fail": "Pass",
        "others fail": rng.permutation(NEW["Result"]),
    }[fault]
    grading.predict(BLIND, log=log)
    grading.record(NEW[["Wafer"]].assign(Result=results), log=log)
    assert grading.status(log=log).state == ("healthy" if fault == "none" else "alarm")


def test_a_moved_sensor_is_named_and_a_dead_one_raises_an_alarm(model, log):
    model.predict(BLIND[:200].assign(Flow=BLIND["Flow"] + 3.5), log=log)
    summary = model.status(log=log).summary
    assert summary["state"] == "too little to tell"
    assert summary["drifting_sensors"] == {"Flow": pytest.approx(1.75, abs=0.3)}
    model.predict(BLIND[200:250].assign(Temp=400.0), log=log)
    assert "dead sensor Temp" in model.status(log=log).summary["alarms"][0]


@pytest.fixture(scope="module")
def impatient(model):
    """It doubts a chamber after five days without a result."""
    return model.model_copy(update={"plan": model.plan.model_copy(update={"stale_days": 5})})


@pytest.mark.parametrize("reworded", [False, True])
def test_rewording_doubts_changes_no_alarm(impatient, log, monkeypatch, reworded):
    if reworded:
        monkeypatch.setitem(wording.DOUBTS, DoubtKind.NO_RECENT_RESULT, "nothing measured lately")
        monkeypatch.setitem(wording.DOUBTS, DoubtKind.DEAD_SENSOR, "no result from {subject}")

    def doubts_alarmed():
        return {alarm.cause.kind for alarm in impatient.status(log=log).alarms if alarm.is_distrust}

    def record(units):
        impatient.record(units[["Wafer", "Thick"]], log=log)

    impatient.predict(BLIND[:200], log=log)
    assert doubts_alarmed() == {DoubtKind.NO_RECENT_RESULT}
    record(NEW[190:200])  # Newer results mend a lack of results,
    assert doubts_alarmed() == set()
    impatient.predict(BLIND[200:250].assign(Temp=400.0), log=log)
    impatient.predict(BLIND[250:252], log=log)
    record(NEW[250:252])  # but not a dead sensor.
    assert doubts_alarmed() == {DoubtKind.DEAD_SENSOR}


def test_an_overspent_budget_is_told_with_its_cause(model, log):
    model.predict(BLIND[:200].assign(Tool="C"), log=log)
    assert model.status(log=log).summary["next"][-1] == (
        "The budget of 30% is overspent, most often for 'not trusted'."
    )


def test_the_command_prints_the_status_and_exits_3_on_an_alarm(model, log, tmp_path):
    model.save(tmp_path / "model")
    status = status_after(fabnb.load(tmp_path / "model"), log, np.full(20, 1.0))
    arguments = ["status", str(tmp_path / "model"), "--log", str(log)]
    as_text = CliRunner().invoke(app, arguments)
    as_json = CliRunner().invoke(app, [*arguments, "--json"])
    assert as_text.exit_code == as_json.exit_code == 3
    lines = as_text.output.splitlines()
    assert lines[0] == f"Model {status.model}: alarm."
    assert lines[1] == f"  ALARM  {status.summary['alarms'][0]}"
    assert lines[-2:-1] == ["Budget: 0.3"] and lines[-1].startswith("Next: Measure every unit")
    printed = json.loads(as_json.output)
    assert list(printed) == [*status.summary, "figures"]
    assert printed["figures"][0]["bias"] == pytest.approx(1)


def test_a_study_with_no_target_has_a_status(log):
    sensors = OLD.drop(columns=["Thick", "Result"])
    model = fabnb.analyse(sensors, id="Wafer", time="Time", lot="Lot").learn_normal()[2]
    model.predict(BLIND[:100], log=log)
    assert model.status(log=log).summary["state"] == "healthy"
    model.predict(BLIND[100:120].assign(Temp=BLIND["Temp"] + 80), log=log)
    assert "held than usual" in model.status(log=log).summary["alarms"][0]


def test_two_passes_in_one_file_keep_their_own_results(model, log):
    passes = [BLIND[:3], BLIND[:3].assign(Time=BLIND["Time"] + pd.Timedelta(days=2))]
    for each in passes:
        model.predict(each, log=log)
    results = pd.concat([passes[1].assign(Thick=100.0), passes[0].assign(Thick=103.0)])
    assert "6 added" in model.record(results[["Wafer", "Time", "Thick"]], log=log)
    assert [set(model.predict(each, log=log)["actual"]) for each in passes] == [{103}, {100}]


def test_an_empty_day_is_no_error(model, log, tmp_path):
    BLIND[:0].to_csv(tmp_path / "none.csv", index=False)
    for empty in (BLIND[:0], tmp_path / "none.csv"):
        scores = model.predict(empty, log=log)
        assert scores.empty and list(scores) == list(model.predict(BLIND[:1]))
        assert "no results" in model.record(empty, log=log)


def test_the_log_joins_the_data_as_it_stood_at_a_time(model, log):
    model.predict(pd.concat([OLD[-20:], NEW[:200]]).drop(columns=["Thick", "Result"]), log=log)
    model.record(pd.concat([OLD[-20:], NEW[:200]]), log=log)
    with sqlite3.connect(log) as database:
        database.execute("UPDATE decisions SET scored_at = '2026-03-01T10:00:00Z'")
        database.execute("UPDATE results SET recorded_at = '2026-03-01T23:00:00Z'")
    model.predict(NEW.assign(Thick=NEW["Thick"] + 1, Flow=NEW["Flow"] + 1), log=log)  # Later.

    def study(frame, **options):
        roles = {"id": "Wafer", "time": "Time", "lot": "Lot", "chamber": "Tool", "targets": THICK}
        return fabnb.analyse(
            frame.drop(columns="Result"), **roles, **options, **QUICK, delay_hours=2
        ).study

    waiting = OLD.assign(Thick=OLD["Thick"][:-10])
    joined = study(waiting, log=log, log_until="2026-03-01")
    exported = study(pd.concat([OLD, NEW[:200]], ignore_index=True))
    np.testing.assert_array_equal(joined.values, exported.values)
    pd.testing.assert_frame_equal(joined.targets, exported.targets)
    pd.testing.assert_frame_equal(joined.context, exported.context)
    columns = ["unit", "lot", "chamber", "time", "split"]
    pd.testing.assert_frame_equal(joined.units[columns], exported.units[columns])
    model.predict(BLIND[:1].assign(Time=pd.Timestamp("2026-04-01")), log=log)  # A rework.
    assert study(OLD, log=log, log_until="latest").units["unit"].nunique() == len(OLD) + 481
    with pytest.raises(fabnb.InputError, match="no unit that was scored by then"):
        study(OLD, log=log, log_until="2026-02-28")


def test_logged_units_bring_their_sites(log):
    def mapped(frame):
        tilted = [frame["Thick"] + 0.1 * site * (frame["Flow"] - 50) for site in range(4)]
        return pd.concat(frame.assign(Site=f"S{i}", Thick=thick) for i, thick in enumerate(tilted))

    old = mapped(OLD[-240:].drop(columns="Result"))
    new = mapped(NEW[:99].drop(columns="Result"))
    roles = {"id": "Wafer", "time": "Time", "lot": "Lot", "site": "Site"} | QUICK
    model = built(old, THICK, PLAN, models=[], site="Site", **QUICK)[0].model
    model.record(new[["Wafer", "Site", "Thick"]], log=log)
    model.predict(BLIND[:99], log=log)
    joined = fabnb.analyse(old, **roles, targets=THICK, log=log, log_until="latest").study
    exported = fabnb.analyse(pd.concat([old, new]), **roles, targets=THICK).study
    assert "Thick (pattern 1)" in exported.targets
    pd.testing.assert_frame_equal(joined.targets, exported.targets)


def test_logged_units_bring_their_step_summaries(log):
    table = exports.wafers(150)
    options = {"targets": RESULT, "id": "Wafer", "time": "Time"} | QUICK
    samples = exports.samples(table)
    early = samples[samples["Wafer"].isin(table["Wafer"][:130])]

    def analysis(table, samples, **more):
        return fabnb.analyse(table, samples, traces={"step": "Step"}, **options, **more)

    first = analysis(table[:130], early)
    first.run_trial(choose_among(first, [])).model.predict(table[130:], samples, log=log)
    joined = analysis(table[:130], early, log=log, log_until="latest").study
    exported = analysis(table, samples).study
    pd.testing.assert_frame_equal(joined.frame(), exported.frame())
    pd.testing.assert_frame_equal(joined.targets, exported.targets)


def test_only_the_tables_units_are_scored_and_they_need_their_traces(tmp_path):
    table = exports.wafers(130)
    samples = exports.samples(table)
    options = {"targets": RESULT, "traces": {"step": "Step"}}
    analysis = fabnb.analyse(table, samples, id="Wafer", time="Time", **options, **QUICK)
    model = analysis.run_trial(choose_among(analysis, [])).model
    assert model.predict(table[-5:], samples)["unit"].tolist() == table["Wafer"][-5:].tolist()
    assert model.predict(table[:0], tmp_path / "none" / "*.csv").empty
    samples[:0].to_csv(tmp_path / "header.csv", index=False)
    with pytest.raises(fabnb.InputError, match="no rows"):
        model.predict(table[-5:], tmp_path / "header.csv")

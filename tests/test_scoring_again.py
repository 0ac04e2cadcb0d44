"""Units that come more than once: scored again, or on another pass through the tool."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from studies import RESULT, THICK, built, wafers

from fabnb import InputError
from fabnb.formats.log_file import open_log

OLD = wafers(600, per_day=24)
NEW = wafers(120, seed=9, day=25, per_day=24)
BLIND = NEW.drop(columns=["Thick", "Result"])
PLAN = {"budget": 0.25, "skip_unproven": True}


@pytest.fixture(scope="module")
def model():
    tested = built(OLD, THICK, PLAN, delay_hours=4)[0].model
    # It has not seen the test period, and would take those days for a stop.
    return tested.model_copy(update={"period": tested.period.model_copy(update={"stops": None})})


@pytest.fixture(scope="module")
def pass_fail_model():
    return built(OLD, RESULT, PLAN, models=["linear"])[0].model


@pytest.fixture
def log(tmp_path):
    return tmp_path / "line.sqlite"


def later(frame, **delay):
    return frame.assign(Time=frame["Time"] + pd.Timedelta(**delay))


def corrected(frame):
    """A change that makes the units be decided again, and is too small to move their risks."""
    return frame.assign(Flow=frame["Flow"] + 1e-4)


def under_another_name(model):
    return model.model_copy(update={"provenance": model.provenance | {"version": "another"}})


def results_of(model, units, log):
    """What the log holds for these passes."""
    return model.predict(units[BLIND.columns], log=log)["actual"].fillna(-1).tolist()


def test_a_result_beyond_a_natural_limit_lifts_it_only_from_its_arrival(model):
    capped = model.champion.model_copy(update={"limits": {"Thick": (0.0, 100.0)}})
    forgetful = model.recent.model_copy(update={"actual": model.recent.actual.clip(max=100)})
    model = model.model_copy(update={"champion": capped, "recent": forgetful})
    scores = model.predict(BLIND[:40].assign(Thick=pd.Series({20: 100.5})))
    assert scores["high"][:25].max() == 100  # It arrives four hours after its unit.
    assert scores["high"][25:].max() > 100


@pytest.mark.parametrize("by_another_model", [False, True])
def test_scoring_units_again_changes_neither_their_draws_nor_the_plans_state(
    model, log, by_another_model
):
    def debt_and_skips():
        with closing(sqlite3.connect(log)) as database:
            query = "SELECT debt, chamber, skips FROM decisions ORDER BY decision"
            rows = database.execute(query).fetchall()
        return round(rows[-1][0], 6), {chamber: skips for _, chamber, skips in rows}

    # Two units in three, and the first few, are run close to the middle of the limits.
    is_safe = (BLIND.index % 3 > 0) | (BLIND.index < 6)
    units = BLIND.assign(
        Temp=BLIND["Temp"].mask(is_safe, 400 + (BLIND["Temp"] - 400) / 20),
        Pressure=BLIND["Pressure"].mask(is_safe, 2 + (BLIND["Pressure"] - 2) / 20),
    )
    first = model.predict(units, log=log)
    before = debt_and_skips()
    again = is_safe & (first["basis"] != "risk") & (first["risk"] <= first["risk"].median())
    assert set(first["basis"][again]) == {"low risk", "random audit", "skip limit"}

    scorer = under_another_name(model) if by_another_model else model
    second = scorer.predict(corrected(units[again]), log=log)
    assert second["basis"].tolist() == first["basis"][again].tolist()
    assert debt_and_skips() == before


def test_a_skipped_unit_that_turns_out_risky_costs_one_measurement(model, log):
    first = model.predict(BLIND[:60], log=log)
    skipped = BLIND[:60][first["action"] == "skip"][-1:]
    for flow in (50, 51):
        risky = skipped.assign(Temp=410, Pressure=2.15, Flow=flow)
        assert model.predict(risky, log=log)["action"][0] != "skip"
    with closing(sqlite3.connect(log)) as database:
        debts = [debt for (debt,) in database.execute("SELECT debt FROM decisions")]
    measured = (first["action"] != "skip").sum() + 1
    assert debts[-1] == pytest.approx(measured - 0.25 * 60)


@pytest.mark.parametrize("timed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_training_unit_without_a_time_never_sees_its_own_result(model, log, tmp_path, timed):
    if not timed:
        model = built(OLD.drop(columns="Time"), THICK, PLAN, ["linear"], time=None)[0].model
    remembered = OLD[OLD["Wafer"].isin(model.recent.units.unit[-30:])]
    units = remembered[BLIND.columns].drop(columns="Time")
    model.predict(units, log=log)
    again = model.predict(corrected(units), log=log)
    once = model.predict(corrected(units), log=tmp_path / "other.sqlite")
    np.testing.assert_allclose(again["predicted"], once["predicted"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("shown_by", ["its readings", "the times of the file's other rows"])
def test_the_result_of_an_unscored_rework_is_not_given_to_a_skipped_pass(model, log, shown_by):
    model.predict(BLIND[:6], log=log)
    rework = later(NEW[:1], days=2).assign(Temp=410, Thick=103.0)
    if shown_by == "its readings":
        model.record(rework, log=log)
    else:
        model.record(pd.concat([NEW[1:6], rework])[["Wafer", "Time", "Thick"]], log=log)
    assert results_of(model, NEW[:1], log) == [-1]
    assert results_of(model, rework, log) == [103]


def test_a_rework_that_fails_as_its_first_pass_did_is_held_too(pass_fail_model, log):
    first = NEW[:1].assign(Result="Fail")
    rework = later(first, days=2)
    pass_fail_model.predict(BLIND[:1], log=log)
    for one_pass in (first, rework):
        pass_fail_model.record(one_pass[["Wafer", "Time", "Result"]], log=log)
    scores = pass_fail_model.predict(rework[BLIND.columns], log=log)
    assert scores["basis"].tolist() == ["failed result"]


@pytest.mark.parametrize("hours_to_measure", [0, 4])
@pytest.mark.parametrize("order", [1, -1])
def test_two_passes_that_wait_each_keep_their_result(model, log, hours_to_measure, order):
    passes = [NEW[:3], later(NEW[:3], days=2).assign(Thick=NEW["Thick"] + 0.5)]
    for one_pass in passes:
        results = later(one_pass, hours=hours_to_measure)[["Wafer", "Time", "Thick"]]
        model.record(results, log=log)
    for one_pass in passes[::order]:
        assert results_of(model, one_pass, log) == one_pass["Thick"].tolist()


def test_a_result_that_waits_is_not_given_to_a_pass_of_days_later(model, log):
    model.record(NEW[["Wafer", "Time", "Thick"]][:1], log=log)
    assert results_of(model, later(NEW[:1], days=2), log) == [-1]


def test_a_result_goes_to_the_pass_that_had_run_when_it_was_measured(model, log):
    rework = later(NEW[:1], days=2)
    for one_pass in (NEW[:1], rework):
        model.predict(one_pass[BLIND.columns], log=log)
    model.record(later(NEW[:1], hours=4)[["Wafer", "Time", "Thick"]], log=log)
    assert results_of(model, NEW[:1], log) == [NEW["Thick"][0]]
    assert results_of(model, rework, log) == [-1]


@pytest.mark.parametrize("scored_first", [True, False])
@pytest.mark.parametrize("hours", [4, -0.5])  # The time of measuring, or one that was cut short.
def test_results_with_other_times_than_their_units_still_reach_them(
    model, log, hours, scored_first
):
    results = later(NEW[:5], hours=hours)[["Wafer", "Time", "Thick"]]
    if scored_first:
        model.predict(BLIND[:5], log=log)
    model.record(results, log=log)
    assert results_of(model, NEW[:5], log) == results["Thick"].tolist()
    assert "5 already in the log" in model.record(results, log=log)
    mended = results.assign(Thick=100.0)
    assert "5 replaced" in model.record(mended, log=log)
    assert results_of(model, NEW[:5], log) == [100] * 5


def test_only_a_fault_of_the_log_is_blamed_on_it(log):
    with pytest.raises(FileNotFoundError), open_log(log):
        (log.parent / "absent.csv").read_text()
    with pytest.raises(InputError, match="cannot be used.*full"), open_log(log) as database:
        database.execute("PRAGMA max_page_count = 1")
        database.execute("INSERT INTO about VALUES (zeroblob(100000))")
    with pytest.raises(InputError, match="cannot be used"), open_log(log / "under_a_file"):
        pass


def test_a_chamber_called_all_is_told_from_the_row_of_all_chambers(model, log):
    model.predict(NEW[:40].replace({"Tool": {"B": "all"}}), log=log)
    units = model.status(log=log).figures.set_index("chamber")["units"]
    assert units.index.is_unique and units["all"] == 40

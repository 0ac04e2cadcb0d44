"""A model in service: the log, the budget and months of untidy days."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from studies import RESULT, THICK, built, wafers

import fabnb
from fabnb import InputError
from fabnb._project.cli import app
from fabnb.serving.scores import in_words

PER_DAY = 24
OLD = wafers(1200, per_day=PER_DAY)
NEW = wafers(240, seed=9, day=50, per_day=PER_DAY)
BLIND = NEW.drop(columns=["Thick", "Result"])
STRENGTH = {"skip": 0, "measure": 1, "hold": 2}


@pytest.fixture(scope="module")
def trial():
    return built(OLD, THICK, {"budget": 0.25, "batch_hours": 24}, delay_hours=4)[0]


@pytest.fixture(scope="module")
def model(trial):
    return trial.refit()[0]


@pytest.fixture(scope="module")
def pass_fail_model():
    return built(OLD, RESULT, {"budget": 0.2}, models=["linear"])[0].model


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "line.sqlite"


def count(log, table):
    with closing(sqlite3.connect(log)) as database:
        return database.execute(f"SELECT count(*) FROM {table} WHERE current").fetchone()[0]


def serve(model, frame, target, log):
    """Score each day, and record what the plan measured."""
    days = []
    for _, day in frame.groupby(frame["Time"].dt.date):
        scores = model.predict(day.drop(columns=["Thick", "Result"]), log=log).set_axis(day.index)
        model.record(day.loc[scores["action"] != "skip", ["Wafer", target]], log=log)
        days.append(scores)
    return pd.concat(days)


def test_the_books_replay_is_what_predict_and_record_give(trial, log):
    scores = serve(trial.model, OLD[trial.study.units["split"] == "test"], "Thick", log)
    shared = ["unit", "predicted", "low", "high", "risk", "action", "basis", "chance_measured"]
    replayed = in_words(trial.replay.rows[shared])
    pd.testing.assert_frame_equal(scores[shared].reset_index(drop=True), replayed)


def untidy_months(seed):
    """The truth, and the sensors and results as they were logged."""
    rng = np.random.default_rng(seed)
    truth = wafers(100 * PER_DAY, seed, day=50, per_day=PER_DAY)
    day = truth.index // PER_DAY
    truth["Thick"] += 0.8 * (day >= 30) - 1.2 * (day >= 65) + 0.004 * day
    logged = truth.copy()
    logged.loc[rng.random(len(truth)) < 0.005, "Temp"] = -9999
    logged.loc[day.isin([20, 80]), "Pressure"] = 2.0123
    logged.loc[rng.random(len(truth)) < 0.01, "Thick"] *= 10
    logged.loc[rng.random(len(truth)) < 0.005, "Thick"] = -999
    return truth, logged, day + rng.choice([0, 0, 0, 1, 4], len(truth))


@pytest.mark.parametrize(
    ("seed", "days_per_batch"),
    [
        (1, 5),
        pytest.param(1, 1, marks=pytest.mark.slow),
        pytest.param(2, 1, marks=pytest.mark.slow),
    ],
)
def test_months_of_untidy_days_keep_the_budget_and_the_coverage(model, log, seed, days_per_batch):
    truth, logged, due_day = untidy_months(seed)
    due = due_day // days_per_batch
    scores = []
    measured = pd.Series(False, logged.index)
    for number, batch in logged.groupby(logged.index // (PER_DAY * days_per_batch)):
        blind = batch.drop(columns=["Thick", "Result"])
        scores.append(model.predict(blind, log=log).set_axis(batch.index))
        measured[batch.index] = scores[-1]["action"] != "skip"
        if number % 10 == 0:  # The job ran twice.
            assert model.predict(blind, log=log)["action"].tolist() == scores[-1]["action"].tolist()
        # Each export of results overlaps the one before.
        exported = measured & due.isin([number - 1, number])
        model.record(logged.loc[exported, ["Wafer", "Thick"]], log=log)

    scores = pd.concat(scores)
    faulty = (logged[["Temp", "Pressure"]] != truth[["Temp", "Pressure"]]).any(axis=1)
    inside = truth["Thick"].between(scores["low"], scores["high"])
    assert measured.mean() == pytest.approx(0.25, rel=0.1)
    assert 0.87 <= inside[scores["trusted"]].mean() <= 0.95
    assert not scores["trusted"][faulty].any() and scores["trusted"][~faulty].mean() > 0.97
    assert measured[~truth["Thick"].between(97.5, 102.5)].mean() > 0.85
    assert count(log, "decisions") == len(truth)


@pytest.mark.parametrize("seed", range(6))
def test_making_a_unit_worse_never_weakens_its_action(model, seed):
    rng = np.random.default_rng(seed)
    row = rng.choice(np.flatnonzero(NEW["Temp"] + 30 * NEW["Pressure"] > 463)[5:])
    frame = BLIND[: row + 1].assign(Thick=np.nan)
    worse = [("Temp", step) for step in (1, 3, 5, 40, 400)]
    worse.insert(rng.integers(5), ("Flow", np.nan))
    strengths = []
    for column, step in [("Temp", 0), *worse, ("Thick", None)]:
        frame.loc[row, column] = 104.0 if step is None else frame.loc[row, column] + step
        strengths.append(STRENGTH[model.predict(frame)["action"][row]])
    assert strengths == sorted(strengths) and strengths[-2:] in ([1, 2], [2, 2])


def test_the_size_of_a_batch_changes_no_decision(model, log):
    whole = model.predict(BLIND[:60])
    parts = pd.concat(
        model.predict(BLIND[start : start + 7][: 60 - start], log=log) for start in range(0, 60, 7)
    )
    assert parts["basis"].tolist() == whole["basis"].tolist()


def test_the_budget_holds_when_every_risk_moves(pass_fail_model):
    model = pass_fail_model
    many = wafers(3000, seed=5, day=50, per_day=200).drop(columns=["Thick", "Result"])
    for shift in (-6, -3, 0):
        scores = model.predict(
            many.assign(Temp=(many["Temp"] + shift).clip(lower=385 + many.index / 1e4))
        )
        skipped = scores[scores["action"] == "skip"]
        assert 1 - len(skipped) / len(scores) == pytest.approx(0.2, rel=0.1)
        assert skipped["risk"].max() < 0.25
    hot = model.predict(many.assign(Temp=many["Temp"] + 6))
    assert hot.loc[hot["action"] == "skip", "risk"].max() < 0.25  # The cap outranks the budget.


def test_recorded_results_inform_later_units(model, log):
    shifted = NEW.assign(Thick=NEW["Thick"] + 1).drop(columns="Result")
    model.predict(BLIND[:100], log=log)
    assert "100 added to the log" in model.record(shifted[["Wafer", "Thick"]][:100], log=log)
    truth = shifted["Thick"][100:].to_numpy()
    assert (model.predict(BLIND[100:])["predicted"] - truth).mean() < -0.9
    assert abs((model.predict(BLIND[100:], log=log)["predicted"] - truth).mean()) < 0.3


def test_old_rows_that_come_again_with_results_inform_the_new_ones(model, log, tmp_path):
    results = NEW[["Wafer", "Thick"]][:50].assign(Thick=NEW["Thick"] + 1)
    for each in (log, tmp_path / "other"):
        model.predict(BLIND[:50], log=each)
    model.record(results, log=log)
    apart = model.predict(BLIND[50:80], log=log)
    together = model.predict(BLIND[:80].assign(Thick=results["Thick"]), log=tmp_path / "other")
    np.testing.assert_allclose(together["predicted"][50:], apart["predicted"])
    assert "50 scored before" in together.attrs["audit"]


def test_every_result_is_accounted_for(model, log):
    model.predict(BLIND[:10], log=log)
    results = NEW[["Wafer", "Thick"]]
    model.record(results[:4], log=log)
    changed = results[:12].assign(Thick=results["Thick"].mask(results.index == 0, 100.5))
    said = model.record(changed, log=log)
    for part in ("1 replaced", "3 already in", "6 added", "2 kept until their units are scored"):
        assert part in said
    assert model.predict(BLIND[10:12], log=log)["actual"].tolist() == NEW["Thick"][10:12].tolist()
    with pytest.raises(InputError, match="needs Wafer and Thick"):
        model.record(NEW[["Wafer"]], log=log)


def test_a_failed_unit_stays_held_when_its_time_arrives_later(model, log):
    model.predict(BLIND[:10].drop(columns="Time").assign(Thick=103.0), log=log)
    scores = model.predict(BLIND[:10], log=log)
    assert set(scores["basis"]) == {"failed result"} and scores["trusted"].all()
    assert count(log, "decisions") == 10


def test_a_rework_has_its_own_result_and_inherits_no_decision(model, log):
    first = model.predict(BLIND[:30], log=log)
    model.record(NEW[["Wafer", "Thick"]][:30], log=log)
    again = BLIND[:30].assign(Time=BLIND["Time"] + pd.Timedelta(days=2))
    model.record(again[["Wafer", "Time"]][:10].assign(Thick=103.0), log=log)
    again.loc[10:, ["Temp", "Pressure", "Flow"]] = np.nan
    assert "skip" in set(first["action"][10:])
    assert model.predict(again, log=log)["action"].tolist() == ["hold"] * 10 + ["measure"] * 20
    assert model.predict(BLIND[:30], log=log)["actual"].tolist() == NEW["Thick"][:30].tolist()


def test_waiting_results_keep_their_lot(model, log):
    slots = NEW[:16].assign(Wafer=NEW.index[:16] % 8)
    for lot in (slots[:8], slots[8:]):
        model.record(lot[["Wafer", "Lot", "Thick"]], log=log)
    for lot in (slots[:8], slots[8:]):
        scores = model.predict(lot.drop(columns="Thick"), log=log)
        assert scores["actual"].tolist() == lot["Thick"].tolist()


def test_a_result_that_waited_is_not_used_before_it_was_measured(log):
    timed = OLD[-400:].assign(Done=OLD["Time"] + pd.Timedelta(hours=4))
    model = built(timed, THICK, measured_at="Done")[0].model
    late = NEW[["Wafer"]][:50].assign(Thick=NEW["Thick"] + 2, Done=pd.Timestamp("2026-09-01"))
    model.record(late, log=log)
    scores = pd.concat(model.predict(part, log=log) for part in (BLIND[:70], BLIND[70:100]))
    np.testing.assert_allclose(scores["predicted"], model.predict(BLIND[:100])["predicted"])


def test_another_model_decides_afresh_even_before_it_is_saved(trial, model, log):
    before = trial.model.predict(BLIND[:20], log=log)
    after = model.predict(BLIND[:20], log=log)
    assert (before["predicted"] != after["predicted"]).all()


def weights_from(log, export, **roles):
    """The weight of each unit of an export, in a study that is told of the log."""
    export = export.drop(columns="Thick")
    roles |= {"time": "Time", "chamber": "Tool", "targets": RESULT}
    return fabnb.analyse(export, **roles, split={"folds": 1}, log=log).study.units["weight"]


def test_units_without_an_id_are_weighted_too(log):
    model = built(OLD.drop(columns="Wafer"), RESULT, models=["linear"], id=[])[0].model
    new = wafers(1500, 4, 50, PER_DAY).drop(columns="Wafer")
    scores = model.predict(new.drop(columns="Result"), log=log)
    chosen = new.assign(Result=new["Result"].where(scores["action"] != "skip"))
    weights = weights_from(log, chosen, lot="Lot")
    assert ((weights > 1) == (scores["basis"] == "random audit")).all() and weights.max() == 20


def test_a_real_lot_called_block_7_is_not_taken_for_a_stand_in(pass_fail_model, log):
    new = wafers(600, 4, 50, PER_DAY)
    new["Lot"] = "block " + (new.index // 8).astype(str)
    scores = pass_fail_model.predict(new.drop(columns="Result"), log=log)
    chosen = new.assign(Result=new["Result"].where(scores["action"] != "skip"))
    audited = scores["basis"] == "random audit"
    assert audited.sum() > 10

    same_lots = weights_from(log, chosen, id="Wafer", lot="Lot")
    assert ((same_lots > 1) == audited).all()
    # The same ids in other lots are other units, which no plan chose.
    other_lots = chosen.assign(Lot="block " + (new.index // 8 + 1000).astype(str))
    assert (weights_from(log, other_lots, id="Wafer", lot="Lot") == 1).all()
    # The blocks that stand in for a study's lots say nothing against the logged ones.
    no_lots = weights_from(log, chosen.drop(columns="Lot"), id="Wafer")
    assert ((no_lots > 1) == audited).all()


def test_two_passes_in_one_file_each_get_their_own_result(model, log):
    first = NEW[:3]
    second = first.assign(Time=first["Time"] + pd.Timedelta(days=2), Thick=first["Thick"] + 0.5)
    both = pd.concat([first, second])
    for one_pass in (first, second):
        model.predict(one_pass.drop(columns="Thick"), log=log)
    assert "6 added to the log" in model.record(both[["Wafer", "Time", "Thick"]], log=log)
    for one_pass in (first, second):
        scores = model.predict(one_pass.drop(columns="Thick"), log=log)
        assert scores["actual"].tolist() == pytest.approx(one_pass["Thick"].tolist())


def test_old_and_new_units_in_one_file_keep_their_order_and_their_scores(model, log):
    before = model.predict(BLIND[:20:2], log=log)
    mixed = model.predict(BLIND[:20], log=log)
    assert mixed["unit"].tolist() == BLIND["Wafer"][:20].tolist()
    pd.testing.assert_frame_equal(mixed[::2].reset_index(drop=True), before)
    pd.testing.assert_frame_equal(model.predict(BLIND[:20], log=log), mixed)


def test_a_model_prints_on_one_line(model):
    expected = f"Scorer(study='study', version='{model.version}', targets=['Thick'])"
    assert repr(model) == str(model) == expected


def test_predict_writes_nothing_without_a_log(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.predict(NEW)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow  # It builds five studies, four of them large.
def test_retraining_on_what_the_plan_chose_does_not_flatter_the_book(log):
    line = wafers(12_000, seed=4, day=50, per_day=600)
    unforeseeable = np.random.default_rng(0).random(len(line)) < 0.06
    line["Result"] = line["Result"].mask(unforeseeable, "Fail")
    blind = line.drop(columns=["Thick", "Result"])
    failing = line["Result"] == "Fail"
    plan = {"budget": 0.3, "audit_share": 0.12}
    scores = built(OLD, RESULT, plan, ["linear"])[0].model.predict(blind[:8000], log=log)
    chosen = line[:8000].assign(Result=line["Result"][:8000].where(scores["action"] != "skip"))

    def claimed_and_true(export, log=None):
        trial = built(export, RESULT, plan, ["linear"], log=log)[0]
        units = trial.replay.units
        failures = (units["failed"] * units["weight"]).fillna(0)
        fresh = trial.model.predict(blind[8000:])["action"][failing[8000:].to_numpy()]
        return failures @ units["caught"] / failures.sum(), (fresh != "skip").mean()

    with_chances = chosen.assign(chance_measured=scores["chance_measured"])
    for export, known in [(chosen, log), (chosen.dropna(), log), (with_chances, None)]:
        claimed, true = claimed_and_true(export, known)
        assert claimed == pytest.approx(true, abs=0.1)
    claimed, true = claimed_and_true(chosen)  # Nothing says how these were chosen.
    assert claimed > true + 0.15


def test_two_scorings_at_once_lose_nothing(model, log, tmp_path):
    model.save(tmp_path)
    for part in (0, 1):
        BLIND[part::2].to_csv(tmp_path / f"{part}.csv", index=False)

    def score(part):
        arguments = tmp_path, tmp_path / f"{part}.csv", "-o", tmp_path / "out.csv", "--log", log
        app(["score", *map(str, arguments)], standalone_mode=False)

    with ThreadPoolExecutor() as pool:
        list(pool.map(score, (0, 1)))
    assert count(log, "decisions") == len(BLIND)
    written = pd.read_csv(tmp_path / "out.csv")["unit"].tolist()
    assert written in [BLIND["Wafer"][part::2].tolist() for part in (0, 1)]


@pytest.mark.parametrize("statement", ["INSERT INTO predictions", "COMMIT"])
def test_a_kill_while_writing_leaves_the_log_as_it_was(model, log, tmp_path, statement):
    """A kill would leave the log's folder as it is at that moment, so the test copies it then."""
    model.predict(BLIND[:40], log=log)
    before = log.read_bytes()
    killed = tmp_path / "killed" / log.name
    connect = sqlite3.connect

    def copy_once(sql):
        if sql.startswith(statement) and not killed.exists():
            shutil.copytree(log.parent, killed.parent)

    def fragile(path, **options):
        database = connect(path, **options)
        database.execute("PRAGMA cache_size = 1")  # So that half-done pages reach the disk.
        database.set_trace_callback(copy_once)
        return database

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite3, "connect", fragile)
        model.predict(BLIND[40:], log=log)
    assert killed.read_bytes() != before
    assert count(killed, "decisions") == 40
    again = model.predict(BLIND[40:], log=killed)
    assert again["basis"].tolist() == model.predict(BLIND)["basis"][40:].tolist()


def test_no_query_reads_more_of_a_longer_log(log, monkeypatch):
    """SQLite counts its own steps, which unlike seconds are the same on any machine."""
    model = built(OLD, THICK, models=["linear"], delay_hours=4)[0].model
    steps = []
    connect = sqlite3.connect

    def counting(path, **options):
        database = connect(path, **options)
        database.set_progress_handler(lambda: steps.append(1), 100)
        return database

    monkeypatch.setattr(sqlite3, "connect", counting)
    line = wafers(12_000, seed=3, day=50, per_day=2000)
    work = []
    for start, end in ((0, 3000), (3000, 12_000)):
        model.predict(line[start : end - 10], log=log)
        steps.clear()
        model.predict(line[end - 10 : end].drop(columns="Thick"), log=log)
        model.record(line[end - 10 : end], log=log)
        work.append(len(steps))
    assert work[1] < 1.2 * work[0]


def test_a_file_that_is_not_this_studys_log_is_refused_and_kept(model, log, tmp_path):
    model.predict(BLIND[:5], log=log)
    other = model.model_copy(update={"provenance": model.provenance | {"study": "other"}})
    with pytest.raises(InputError, match="log of study 'study'"):
        other.predict(BLIND[:5], log=log)
    with closing(sqlite3.connect(log)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="later fabnb"):
        model.predict(BLIND[:5], log=log)
    notes = tmp_path / "notes.txt"
    notes.write_text("Not a database. " * 99)
    with pytest.raises(InputError, match="unchanged"):
        model.predict(BLIND[:5], log=notes)
    assert notes.read_text() == "Not a database. " * 99

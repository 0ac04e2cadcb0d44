"""A study with no target, against faults that were planted in made-up wafers."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from projects import environment
from studies import ROOT
from threadpoolctl import threadpool_limits

import fabnb
from fabnb import monitoring
from fabnb.evaluation.monitoring.cycles import cycles_of, period_of

sys.path.insert(0, str(ROOT / "benchmarks"))
from faults import planted

ROLES = {"id": "Wafer", "time": "Time", "domain": "Recipe", "chamber": "Tool"}


def line(count, first=0, drift=0.0):
    """Twelve sensors with a spread of 1. The first four move together, and S5 may drift."""
    rng = np.random.default_rng(first)
    number = first + np.arange(count)
    values = rng.normal(size=(count, 12))
    values[:, :4] = 0.95 * values[:, :1] + 0.3 * rng.normal(size=(count, 4))
    values[:, 5] += drift * number
    recipe = rng.choice(["thin", "thick"], count)
    tool = rng.choice(["A", "B"], count)
    values += 100 + 30 * (recipe == "thick")[:, None] + 3 * (tool == "B")[:, None]
    frame = pd.DataFrame(values).add_prefix("S")
    return frame.assign(Wafer=number, Time=600.0 * number, Recipe=recipe, Tool=tool, Runs=number)


def learnt(frame, **options):
    return fabnb.analyse(frame, **ROLES | options).learn_normal()[2]


def held(model, frame, **options):
    return model.predict(frame, **options)["action"] == "hold"


@pytest.fixture(scope="module")
def model():
    return learnt(line(800))


@pytest.mark.parametrize(("rate", "time"), [(0.01, "Time"), (0.1, "Time"), (0.05, None)])
def test_good_units_are_held_at_the_stated_rate(rate, time):
    dropped = [] if time else ["Time"]
    old = line(800).drop(columns=dropped)
    new = line(3000, 900).drop(columns=dropped)
    model = learnt(old, time=time, evaluation={"false_alarms": rate})
    assert 0.4 * rate < held(model, new).mean() < 1.5 * rate


def test_a_shift_and_a_broken_correlation_are_held_and_named(model):
    new = line(60, 800)
    new.loc[10, "S7"] += 9
    new.loc[20, ["S0", "S1", "S2", "S3"]] += [2.5, -2.5, 2.5, -2.5]  # No one is far alone.
    scores = model.predict(new)
    assert scores["basis"][[10, 20]].tolist() == ["abnormal"] * 2
    assert scores["reasons"][10].startswith("S7 = ")
    assert scores["reasons"][20][:3] in ("S0 ", "S1 ", "S2 ", "S3 ")
    assert ((scores["predicted"] > 1) == (scores["action"] == "hold")).all()


def test_a_few_bad_units_in_training_do_not_hide_the_next():
    old = line(800)
    new = line(400, 800)
    old.loc[::25, "S7"] += 9
    new.loc[::20, "S7"] += 9
    found = held(learnt(old), new)
    assert found[::20].all() and found.drop(found.index[::20]).mean() < 0.03


def test_drift_is_followed_alike_in_any_batches(tmp_path):
    model = learnt(line(800, drift=0.02))
    new = line(800, 800, drift=0.02)
    whole = model.predict(new)
    parts = [model.predict(new[i : i + 200], log=tmp_path / "log") for i in range(0, 800, 200)]
    assert (whole["action"] == "hold").mean() < 0.03
    np.testing.assert_allclose(pd.concat(parts)["predicted"], whole["predicted"], rtol=1e-4)
    assert held(model, line(800, drift=0.02)).mean() < 0.03  # The units that it learnt from.


def test_a_lasting_fault_never_becomes_normal(model, tmp_path):
    new = line(900, 800)
    new["S7"] += 9
    assert held(model, new[:800], log=tmp_path / "log").mean() > 0.99
    assert held(model, new[800:], log=tmp_path / "log").all()


def test_what_was_not_checked_is_not_called_normal(model):
    new = line(3, 800)
    new.loc[1, "Recipe"] = "new"
    new.loc[2, [f"S{i}" for i in range(12)]] = np.nan
    scores = model.predict(new)
    assert scores["predicted"].isna().tolist() == [False, True, True]
    assert not scores["trusted"][1:].any() and set(scores["action"]) == {"measure"}


def test_a_setting_that_never_moved_is_held_when_it_does():
    model = learnt(line(300).assign(Power=0.3))
    assert held(model, line(2, 300).assign(Power=[0.3, 0.36])).tolist() == [False, True]


def test_few_failures_of_many_kinds_are_ranked_by_their_distance_from_normal():
    frame = line(600).assign(Result="Pass")
    for kind, row in enumerate(range(10, 600, 25)):
        frame.loc[row, f"S{kind // 2}"] += 8 * (-1) ** kind
        frame.loc[row, "Result"] = "Fail"
    analysis = fabnb.analyse(frame, **ROLES, targets={"Result": {"fail": "Fail"}})
    rows = analysis.predict_forward("normal", analysis.fit_forward(analysis.baselines()["normal"]))
    assert fabnb.metrics.scoreboard(rows.query("split == 'test'"), True)["roc_auc"].item() > 0.98


def test_the_chapter_claims_a_planted_sensor_and_step_and_nothing_else():
    with threadpool_limits(1):  # On a busy machine, threads make these small fits much slower.
        found = planted(101, shift=8)
        quiet = planted(101, shift=0)
    assert found["Planted sensor and step claimed"] and not found["Any other claim"]
    assert not quiet["Any other claim"]


def test_a_fault_is_followed_in_the_chamber_where_it_lasts():
    frame = line(400)
    is_faulty = (frame.index >= 350) & (frame["Tool"] == "B") & (frame["Recipe"] == "thin")
    frame.loc[is_faulty, "S7"] += 12
    analysis = fabnb.analyse(frame, **ROLES)
    scores, tested, _ = analysis.learn_normal()

    fault = monitoring.find_faults(tested, analysis.study.take(scores["split"] == "test"))[0]
    band = monitoring.fault_band(tested, analysis.study, fault)
    assert (band.name, band.domain, band.chamber) == ("S7", "thin", "B")
    assert band.units.query("held_for_it").index.tolist() == frame.index[is_faulty].tolist()
    (change,) = monitoring.lasting_changes(scores, analysis.study)
    assert (change.first_unit, change.units) == (str(is_faulty.idxmax()), is_faulty.sum())


def test_a_cycle_is_found_despite_jitter_and_none_in_noise():
    rng = np.random.default_rng(0)
    cycles = [np.r_[np.ones(10), np.zeros(20 + rng.integers(-1, 2))] for _ in range(60)]
    trace = np.concatenate(cycles)
    assert period_of(trace + rng.normal(0, 0.1, len(trace))) == 30
    assert period_of(rng.normal(size=2000).cumsum()) is None
    folded = cycles_of(trace, np.r_[np.ones(10), np.zeros(19)])
    assert folded.mean(axis=0).tolist() == [1] * 10 + [0] * 19


@pytest.mark.slow
def test_from_files_to_a_book_a_held_unit_and_its_page(tmp_path):
    def run(*command, folder=tmp_path / "project"):
        words = [sys.executable, "-m", *command]
        done = subprocess.run(words, cwd=folder, env=environment(), capture_output=True, text=True)
        return done.stdout + done.stderr

    run("fabnb", "init", "project", folder=tmp_path)
    project = tmp_path / "project"
    wafers = line(130)
    wafers["Wafer"] = "<b>" + wafers["Wafer"].map(str)
    samples = wafers.loc[wafers.index.repeat(8), ["Wafer"]].assign(Step=["Etch", "Clean"] * 520)
    samples["Flow"] = np.random.default_rng(0).normal(50, 1, len(samples))
    samples.loc[(samples["Wafer"] == "<b>125") & (samples["Step"] == "Etch"), "Flow"] += 10
    for name, part in {"old": wafers[:120], "new": wafers[120:]}.items():
        part.to_csv(project / f"{name}.csv", index=False)
        samples[samples["Wafer"].isin(part["Wafer"])].to_csv(project / f"{name}_t.csv", index=False)
    roles = [word for role, column in ROLES.items() for word in (f"--{role}", column)]
    run("fabnb", "add", "s", "old.csv", *roles, "--traces", "old_t.csv", "--step", "Step", "--only")
    assert "The book is ready" in run("dvc", "repro")
    pages = {path.stem for path in project.glob("book/_build/html/studies/s/*.html")}
    assert pages == {"index", "prepare", "evaluate", "explain"}

    run("fabnb", "score", "s", "new.csv", "--traces", "new_t.csv", "-o", "scores.csv")
    unit = pd.read_csv(project / "scores.csv").iloc[5]
    assert unit["action"] == "hold" and unit["reasons"].startswith("Flow (mean) @ Etch")
    assert "Wrote" in run("fabnb", "show", "s", "<b>125", "--traces", "new_t.csv", "-o", "u.html")
    page = (project / "u.html").read_text(encoding="utf-8")
    assert unit["reasons"] in page and page.count("<img") == 1
    assert "<b>" not in page and "http" not in page.split("base64,")[0]
    assert "such as '<b>0'" in run("fabnb", "show", "s", "nobody", "-o", "u.html")

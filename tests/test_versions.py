"""Which build goes into service, and the ways back."""

import json
import shutil
import subprocess
import sys

import pytest
from studies import THICK, built, wafers
from typer.testing import CliRunner

import fabnb
from fabnb._project.cli import app
from fabnb.evaluation.takeover import offer

OLD = wafers(640, per_day=16)
NEW = wafers(480, seed=9, day=40, per_day=16)
BLIND = NEW.drop(columns=["Thick", "Result"])
QUICK = {"feedback": {"earlier_units": False}}  # They cannot help here, and trying them is slow.
PLAN = {"budget": 0.3, "batch_hours": 240, "skip_unproven": True}
FRAMES = {
    "first": OLD,
    "shorter": OLD[:600],
    "shuffled": OLD.assign(Thick=OLD["Thick"].sample(frac=1, random_state=0).values),
    "no pressure": OLD.drop(columns="Pressure"),
    "no flow": OLD.drop(columns="Flow"),
    "other results": OLD.assign(Thick=OLD["Thick"] + 0.5),
    "rounded": OLD.assign(Thick=OLD["Thick"].round(1)),
    "later, shifted": NEW.assign(Thick=NEW["Thick"] + 1)[NEW.columns[::-1]],
    "later, no pressure": NEW.drop(columns="Pressure"),
    "later, no flow": NEW.drop(columns="Flow"),
    "later, shifted for a while": NEW.assign(Thick=NEW["Thick"] + (NEW.index < 330) * 0.7),
}


def write_results(frame, folder):
    """What `prepare` and `evaluate` leave behind."""
    trial = built(frame, THICK, PLAN, models=["linear"], **QUICK)[0]
    study = trial.study
    study.save(folder / "prepare/study")
    rows = study.units[["unit", "lot", "split", "weight"]].reset_index(names="row")
    rows = rows.assign(target="Thick", actual=study.targets["Thick"])
    rows["predicted"] = trial.model.champion.predict(study, study)[:, 0]
    (folder / "evaluate").mkdir()
    rows.to_parquet(folder / "evaluate/champion.parquet")
    trial.refit()[0].save(folder / "model")


@pytest.fixture(scope="module")
def all_results(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "params.yaml").touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def build(project, all_results):
    """Builds from one of `FRAMES`, and returns the version. Each is trained only once."""

    def build(name, offered=True):
        if not (all_results / name).exists():
            write_results(FRAMES[name], all_results / name)
        shutil.copytree(all_results / name, project / "results/study", dirs_exist_ok=True)
        if offered:
            offer(project, "study")
        return fabnb.load(project / "results/study/model").version

    return build


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def in_service():
    return fabnb.load("study").version


@pytest.mark.parametrize(
    ("name", "takes_over", "why"),
    [
        ("shuffled", False, "not usable"),
        ("no pressure", False, "clearly worse"),
        ("other results", False, "640 of the 640 results in both"),
        ("rounded", True, "no clear difference"),
        ("no flow", True, "no clear difference"),
        ("later, shifted", True, "clearly better"),
        ("later, no pressure", False, "looks far worse"),
        ("later, no flow", True, "not compared"),
        ("later, shifted for a while", False, "clearly worse"),
    ],
)
def test_a_build_takes_over_unless_it_is_unusable_or_worse(build, name, takes_over, why):
    first = build("first")
    second = build(name)
    assert in_service() == (second if takes_over else first)
    assert why in command("models", "study").output
    command("use", "study", second[:6])
    assert fabnb.load("study").predict(BLIND[:1])["model"][0] == second


def test_neither_an_experiment_nor_the_same_build_undoes_a_rollback(project, build, monkeypatch):
    first = build("first")
    second = build("no flow")
    command("use", "study", "previous")
    with monkeypatch.context() as patch:
        patch.setenv("DVC_EXP_BASELINE_REV", "abc")
        build("shorter")
    assert in_service() == first
    assert build("no flow") == second and in_service() == first
    build("no pressure")  # It is kept out.
    assert build("no flow") == second and in_service() == first
    with pytest.raises(fabnb.InputError, match="no single version"):
        command("use", "study", "../x")
    (project / "versions/study" / second / "model.json").write_text("{")
    with pytest.raises(fabnb.InputError, match="cut off"):
        command("use", "study", second)
    assert in_service() == first


def test_an_experiment_does_not_serve_even_where_nothing_else_does(build, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DVC_EXP_BASELINE_REV", "abc")
        version = build("first")
    assert "In service: none" in command("models", "study").output
    with pytest.raises(fabnb.InputError, match="fabnb use study newest"):
        fabnb.load("study")
    command("use", "study", "newest")
    assert in_service() == version


def test_a_project_without_versions_scores_and_keeps_its_model(build):
    before = build("first", offered=False)
    assert in_service() == before
    assert json.loads(command("status", "study", "--json").output)["state"] == "too little to tell"
    assert before in command("models", "study").output
    build("shuffled")
    assert in_service() == before


@pytest.mark.parametrize("text", ["[", "{}x", '[{"version": "a"}]', "[1]"])
def test_a_damaged_history_is_named(project, text):
    (project / "versions/study").mkdir(parents=True)
    (project / "versions/study/history.json").write_text(text)
    with pytest.raises(fabnb.InputError, match="history.json is damaged"):
        command("models", "study")


KILLED = """
import itertools, os, shutil, sys
from pathlib import Path
from fabnb._project.commands.service import use_version
from fabnb.serving.scorer import load

history = Path("versions/study/history.json").read_bytes()
newest = Path("versions/study", load("results/study/model").version)
for last in itertools.count():
    Path("versions/study/history.json").write_bytes(history)
    shutil.rmtree(newest, ignore_errors=True)
    if not (child := os.fork()):
        lines = itertools.count()
        def trace(frame, event, _):
            if frame.f_code.co_filename.endswith(("versions.py", "files.py")):
                return os._exit(9) if next(lines) == last else trace
        sys.settrace(trace)
        use_version("study", "newest")
        os._exit(0)
    killed = os.waitpid(child, 0)[1]
    print(load("study").version)
    if not killed:
        break
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
def test_a_switch_that_is_killed_at_any_line_leaves_one_whole_version(build):
    first = build("first")
    second = build("no flow", offered=False)
    served = subprocess.check_output([sys.executable, "-c", KILLED], text=True).split()
    assert len(served) > 50 and served[0] == first and served[-1] == second
    assert served == sorted(served, key=[first, second].index)

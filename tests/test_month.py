"""The page "A month in service", command by command, in a fresh project."""

import json
import re
import shlex
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest
from projects import ROOT, environment
from ruamel.yaml import YAML
from studies import THICK, wafers
from typer.testing import CliRunner

import fabnb
from fabnb._project.cli import app

pytestmark = pytest.mark.slow
PAGE = (ROOT / "docs" / "month.md").read_text(encoding="utf-8")
DAILY, ALARM, RETRAIN, ROLL_BACK, BACK_UP, RESTORE = (
    block.splitlines() for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
)
OLD = wafers(320, per_day=16).drop(columns="Result")
NEW = wafers(480, seed=1, day=20, per_day=16).drop(columns="Result")
NEW.loc[120:, "Thick"] += 1


def run(command, status=0):
    """fabnb's own commands run in this process, which is much faster."""
    program, *arguments = shlex.split(command)
    if program == "fabnb":
        done = CliRunner().invoke(app, arguments, catch_exceptions=False)
        code, output = done.exit_code, done.output
    else:
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
        code, output = done.returncode, done.stdout + done.stderr
    assert code == status, output
    return output


def edit(**data):
    params = YAML().load(Path("params.yaml"))
    params["studies"]["film"]["data"] |= data
    YAML().dump(params, Path("params.yaml"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, value in environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    run("fabnb init .")
    OLD.to_csv("data/film.csv", index=False)
    data = {"files": "data/film.csv", "targets": THICK, "id": "Wafer", "time": "Time", "lot": "Lot"}
    study = {name: {"enabled": False} for name in ("hn_transformer", "conformer")}
    study |= {"data": data, "split": {"folds": 1}, "plan": {"batch_hours": 240}}
    YAML().dump({"run": ["film"], "studies": {"film": study}}, tmp_path / "params.yaml")
    for command in ("dvc repro evaluate@film", "git add -A", "git commit -m first"):
        run(command)
    return tmp_path


def a_day(units, status):
    units.drop(columns="Thick").to_csv("data/today.csv", index=False)
    units[["Wafer", "Thick"]].to_csv("data/results.csv", index=False)
    said = [run(command, status if "status" in command else 0) for command in DAILY]
    assert len(pd.read_csv("scores.csv")) == len(units)
    return json.loads(said[-1])


def test_the_month_runs_as_written_and_bad_builds_leave_it_alone(project):
    first = fabnb.load("film").version
    assert a_day(NEW[:0], 0)["state"] == "too little to tell"
    assert a_day(NEW[:120], 0)["state"] == "healthy"
    assert a_day(NEW[120:135], 3)["state"] == "alarm"
    assert "results run above the predictions" in run(ALARM[0], 3)
    a_day(NEW[135:], 3)
    assert re.findall("Running stage '(.*)'", run("dvc repro evaluate@film")) == ["configure"]

    shown = YAML().load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    edit(**dict.fromkeys(shown["studies"]["film"]["data"], f"{datetime.now(UTC):%Y-%m-%d}"))
    built, review, listing = map(run, RETRAIN)
    second = fabnb.load("film").version
    assert second != first and f"{second} is now in service" in built
    assert "the data changed" in review and "clearly better" in review
    assert first in listing and f"In service: {second}" in listing
    chapter = (project / "book/_build/html/studies/film/service.html").read_text("utf-8")
    assert second in chapter and "first reached its limit" in chapter

    run(ROLL_BACK[0])
    run(BACK_UP[0])
    for folder in ("logs", "versions"):
        shutil.rmtree(folder)
    run(RESTORE[0])
    assert a_day(NEW[-5:], 3)["model"] == first
    assert set(pd.read_csv("scores.csv", dtype=str)["model"]) == {first}

    edit(log_until=None)
    run("dvc exp run evaluate@film -S studies.film.plan.batch_hours=120")
    assert fabnb.load("results/film/model").version not in (first, second)
    assert fabnb.load("film").version == first
    OLD.assign(Thick=OLD["Thick"].to_numpy()[::-1]).to_csv("data/film.csv", index=False)
    assert "not usable for Thick" in run("dvc repro evaluate@film")
    assert fabnb.load("film").version == first

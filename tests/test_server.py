"""Stages that run ahead of DVC give what they would have given in their turn."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from ruamel.yaml import YAML
from studies import ROOT

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)
OPEN = """
import fabnb, json, os, pathlib, time
stage = fabnb.open_stage({name!r}, study_name, settings)
def wait_for(path):
    deadline = time.time() + 60
    while not os.path.exists(path):
        assert time.time() < deadline
        time.sleep(0.05)
"""
PREPARE = "(stage.output / 'study').write_text('first')"
COPY = """
(stage.output / 'seen').write_text((stage.input('prepare') / 'study').read_text())
(stage.output / 'leaked').write_text(str(hasattr(json, 'leaked')))
pathlib.Path('began').write_text(str(os.getpid()))
"""


def project(root, **code):
    """Three stages of the real pipeline, with notebooks of one cell."""
    stages = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
    kept = {name: stages[name] for name in ("configure", "simulate", *code)}
    study = {"data": {"files": "a.csv", "targets": {"y": {}}}}
    (root / "notebooks").mkdir()
    for name, source in {"simulate": "", **code}.items():
        cell = {"cell_type": "code", "id": "a", "outputs": [], "execution_count": None}
        cells = [cell | {"metadata": {}, "source": OPEN.format(name=name) + source}]
        metadata = {"kernelspec": {"name": "python3", "language": "python", "display_name": ""}}
        notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        (root / "notebooks" / f"{name}.ipynb").write_text(json.dumps(notebook))
    (root / "dvc.yaml").write_text(json.dumps({"stages": kept}))
    (root / "params.yaml").write_text(json.dumps({"run": ["a"], "studies": {"a": study}}))
    (root / "a.csv").touch()
    record = "from fabnb._project.commands.upgrade import *; record_template(Path())"
    run(root, "-c", record)
    run(root, "-m", "dvc", "init", "--no-scm", "--quiet")


def run(root, *arguments):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "DVC_NO_ANALYTICS": "1"}
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=root, env=environment, check=True, capture_output=True, timeout=200)


def repro(root, *targets):
    run(root, "-m", "dvc", "repro", *targets)


def test_stages_run_side_by_side_and_share_nothing(tmp_path):
    select = "wait_for('began')"  # Which only ends if the next stage has started.
    project(tmp_path, prepare=f"{PREPARE}\njson.leaked = 1", select=select, baselines=COPY)
    repro(tmp_path, "select@a", "baselines@a")
    assert (tmp_path / "results/a/baselines/seen").read_text() == "first"
    assert (tmp_path / "results/a/baselines/leaked").read_text() == "False"
    assert not list(tmp_path.glob("scratch/run-*"))


def test_a_stage_whose_input_changed_meanwhile_runs_again(tmp_path):
    select = "wait_for('began')\n(stage.input('prepare') / 'study').write_text('second')"
    project(tmp_path, prepare=PREPARE, select=select, baselines=COPY)
    repro(tmp_path, "-s", "configure", "simulate@a", "prepare@a", "select@a", "baselines@a")
    assert (tmp_path / "results/a/baselines/seen").read_text() == "second"


def test_a_stage_that_is_never_asked_for_leaves_nothing(tmp_path):
    project(
        tmp_path, prepare=PREPARE, select="wait_for('began')", baselines=f"{COPY}time.sleep(99)"
    )
    repro(tmp_path, "select@a")
    assert not (tmp_path / "results/a/baselines").exists()
    assert not list(tmp_path.glob("scratch/*/*"))
    kernel, deadline = int((tmp_path / "began").read_text()), time.time() + 10
    while psutil.pid_exists(kernel) and psutil.Process(kernel).status() != psutil.STATUS_ZOMBIE:
        assert time.time() < deadline
        time.sleep(0.1)


def test_a_kernel_that_is_not_forked_runs_and_its_death_is_explained(tmp_path):
    """As on Windows and macOS, where a kernel takes a while to answer."""
    project(tmp_path, prepare=f"{PREPARE}\nos._exit(9)")
    run(tmp_path, "-m", "fabnb", "configure")
    code = (
        "import multiprocessing; from fabnb._project.pipeline import client, runner;"
        "runner.PROCESSES = multiprocessing.get_context('spawn'); client.run_stage('prepare', 'a')"
    )
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(tmp_path, "-c", code)
    assert b"Error: The kernel of prepare.ipynb died" in failure.value.stderr
    assert (tmp_path / "results/a/prepare/study").read_text() == "first"

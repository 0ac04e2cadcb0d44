"""A stage runs when DVC asks, on the files and in the environment that DVC knows of."""

import json
import os
import subprocess
import sys
import time

import psutil
import pytest
from projects import ROOT, environment
from ruamel.yaml import YAML

from fabnb._project.template import record_template

OPEN = """
import json, os, pathlib, time
output = pathlib.Path('results/a/{name}')
def wait_for(path):
    deadline = time.time() + 60
    while not os.path.exists(path) and time.time() < deadline:
        time.sleep(0.05)
"""
PREPARE = "(output / 'study').write_text('first')"


def project(root, **code):
    """Some stages of the real pipeline, with notebooks of one cell. Returns `dvc.yaml`'s stages."""
    stages = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
    kept = {name: stages[name] for name in ("configure", *code)}
    (root / "notebooks").mkdir()
    for name, source in code.items():
        cell = {"cell_type": "code", "id": "a", "outputs": [], "execution_count": None}
        cells = [cell | {"metadata": {}, "source": OPEN.format(name=name) + source}]
        metadata = {"kernelspec": {"name": "python3", "language": "python", "display_name": ""}}
        notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        (root / "notebooks" / f"{name}.ipynb").write_text(json.dumps(notebook))
        from_other_stages = [dep for dep in kept[name]["do"]["deps"] if "${item}/" in dep]
        for dep in from_other_stages:
            if dep.split("/")[2] not in ("${item}", *code):
                kept[name]["do"]["deps"].remove(dep)
    study = {"data": {"files": "a.csv", "targets": {"y": {}}}}
    (root / "params.yaml").write_text(json.dumps({"run": ["a"], "studies": {"a": study}}))
    (root / "a.csv").touch()
    (root / ".dvc").mkdir()
    (root / ".dvc" / "config").write_text("[core]\nno_scm = true\ncheck_update = false\n")
    record_template(root)
    write_stages(root, kept)
    return kept


def write_stages(root, stages):
    (root / "dvc.yaml").write_text(json.dumps({"stages": stages}))


def run(root, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=root, env=environment(), capture_output=True, text=True, timeout=200
    )


def repro(root, *targets):
    done = run(root, "-m", "dvc", "repro", *targets)
    assert done.returncode == 0, done.stdout + done.stderr


def eventually(condition):
    deadline = time.time() + 60
    while not condition():
        assert time.time() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize(
    "declared", [{"params": [{"made/limits.yaml": None}]}, {"deps": ["${folder}/limits.yaml"]}]
)
def test_a_stage_reads_the_file_that_a_stage_of_the_users_has_just_written(tmp_path, declared):
    copy_limits = "(output / 'seen').write_text(pathlib.Path('made/limits.yaml').read_text())"
    stages = project(tmp_path, prepare=PREPARE, select="time.sleep(1)", baselines=copy_limits)
    (tmp_path / "made").mkdir()
    (tmp_path / "made/limits.yaml").write_text("upper: 1")
    (tmp_path / "limits.yaml").write_text("upper: 2")
    stages["limits"] = {
        "cmd": """python -c "import shutil; shutil.copy('limits.yaml', 'made')" """,
        "deps": ["limits.yaml", "results/a/select"],
        "outs": [{"made/limits.yaml": {"cache": False, "persist": True}}],
    }
    for key, entries in declared.items():
        stages["baselines"]["do"].setdefault(key, []).extend(entries)
    (tmp_path / "dvc.yaml").write_text(json.dumps({"vars": [{"folder": "made"}], "stages": stages}))
    repro(tmp_path, "baselines@a")
    assert (tmp_path / "results/a/baselines/seen").read_text() == "upper: 2"


@pytest.mark.slow
def test_only_the_stages_asked_for_run_each_in_its_own_environment(tmp_path):
    note = "(output / 'seen').write_text(f\"{hasattr(json, 'leaked')} {os.getenv('LINE')}\")"
    stages = project(
        tmp_path,
        prepare=f"{PREPARE}\njson.leaked = True",
        select=note,
        baselines=note,
        monitor="pathlib.Path('began').touch()",
    )
    if os.name == "posix":
        stages["baselines"]["do"]["cmd"] = "LINE=east " + stages["baselines"]["do"]["cmd"]
    write_stages(tmp_path, stages)
    repro(tmp_path, "select@a", "baselines@a")
    assert (tmp_path / "results/a/select/seen").read_text() == "False None"
    line = "east" if os.name == "posix" else None
    assert (tmp_path / "results/a/baselines/seen").read_text() == f"False {line}"
    assert not (tmp_path / "began").exists()
    eventually(lambda: not list(tmp_path.glob("scratch/run-*")))


@pytest.mark.slow
def test_a_stage_that_outlives_dvc_is_ended_and_puts_nothing_into_service(tmp_path):
    evaluate = """
(output.parent / 'model').mkdir(exist_ok=True)
(output.parent / 'model' / 'model.json').write_text('{}')
pathlib.Path('kernel').write_text(f'{os.getpid()} ')
wait_for('go on')
"""
    project(tmp_path, evaluate=evaluate)
    command = [sys.executable, "-m", "dvc", "repro"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment()) as dvc:
        eventually(lambda: (tmp_path / "kernel").exists() and (tmp_path / "kernel").read_text())
        orphans = [process.pid for process in psutil.Process(dvc.pid).children(recursive=True)]
        dvc.kill()
    (tmp_path / "go on").touch()
    eventually(lambda: all(map(has_ended, [*orphans, int((tmp_path / "kernel").read_text())])))
    assert not (tmp_path / "versions").exists()


@pytest.mark.parametrize("file", ["limits.py", "a.csv"])
@pytest.mark.slow
def test_a_file_that_changed_since_configure_stops_the_stage(tmp_path, file):
    project(tmp_path, prepare=f"import limits\n{PREPARE}")
    (tmp_path / "limits.py").write_text("UPPER = 1")
    run(tmp_path, "-m", "fabnb", "configure")
    (tmp_path / file).write_text("UPPER = 2")
    done = run(tmp_path, "-m", "fabnb", "stage", "prepare", "a")
    assert done.returncode and "changed after this run of the pipeline began" in done.stderr
    assert not (tmp_path / "results/a/prepare/study").exists()


@pytest.mark.slow
def test_a_module_that_is_edited_during_a_run_and_put_back_leaves_no_result(tmp_path):
    prepare = """
module, editing = pathlib.Path('limits.py'), pathlib.Path('edit it').exists()
if editing:
    module.write_text('UPPER = 22')
import limits
if editing:
    module.write_text('UPPER = 1')
(output / 'study').write_text(str(limits.UPPER))
"""
    project(tmp_path, prepare=prepare)
    (tmp_path / "limits.py").write_text("UPPER = 1")
    (tmp_path / "edit it").touch()
    assert "limits.py changed" in run(tmp_path, "-m", "dvc", "repro").stderr
    (tmp_path / "edit it").unlink()
    repro(tmp_path)
    assert (tmp_path / "results/a/prepare/study").read_text() == "1"


@pytest.mark.slow
def test_a_kernel_that_is_not_forked_runs_and_its_death_is_explained(tmp_path):
    """As on Windows and macOS, where a kernel takes a while to answer."""
    project(tmp_path, prepare=f"{PREPARE}\nos._exit(9)")
    run(tmp_path, "-m", "fabnb", "configure")
    code = (
        "import multiprocessing; from fabnb._project.pipeline import run, runner;"
        "runner.PROCESSES = multiprocessing.get_context('spawn'); run.run_stage('prepare', 'a')"
    )
    assert "The kernel of prepare.ipynb died" in run(tmp_path, "-c", code).stderr
    assert (tmp_path / "results/a/prepare/study").read_text() == "first"

"""A stage reruns when code that it may use changes. Edits are made to a copy."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STUDY = {"data": {"files": "a.csv", "targets": {"y": {}}}, "domains": {"sources": {"b": "a"}}}


@pytest.fixture
def checkout(tmp_path):
    for name in ("fabnb", "notebooks"):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/parameters.md", tmp_path / "docs")
    (tmp_path / "a.csv").touch()
    (tmp_path / "params.yaml").write_text(json.dumps({"run": ["a"], "studies": {"a": STUDY}}))
    return tmp_path


def settings(root):
    environment = os.environ | {"PYTHONPATH": str(root)}
    command = [sys.executable, "-m", "fabnb", "configure"]
    subprocess.run(command, cwd=root, env=environment, check=True)
    return {path.stem: path.read_bytes() for path in root.glob("results/settings/**/*.json")}


def stale_after(root, *edits):
    """Each edit replaces a text wherever the project's Python files have it."""
    before = settings(root)
    for old, new in edits:
        (path,) = [path for path in root.rglob("*.py") if old in path.read_text("utf-8")]
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    return {stage for stage, content in settings(root).items() if content != before[stage]}


def test_help_text_and_comments_retrain_nothing(checkout):
    texts = [
        "Open the project in JupyterLab",  # A command's help.
        "Seeds every random choice.",  # A parameter's description.
        "Multi-head attention, dense or sparse.",  # A docstring.
        "# Up to here, taking the maximum",
    ]
    assert stale_after(checkout, *((text, f"{text} More.") for text in texts)) == set()


def test_a_change_to_a_network_reruns_the_stages_that_run_networks(checkout):
    stale = stale_after(checkout, ("BLOCKED = -1e9", "BLOCKED = -1e8"))
    assert {"hn_transformer", "pretrain", "transfer", "evaluate"} <= stale
    assert not {"prepare", "select", "baselines"} & stale


def test_a_change_to_a_command_or_the_site_reruns_no_notebook(checkout):
    edits = [(name, f"EDITED = True\n{name}") for name in ("def open_lab(", "def read_chapter(")]
    assert stale_after(checkout, *edits) == {"book"}


def test_a_change_to_the_reader_reruns_the_stages_that_read(checkout):
    edit = "def read_study(", "EDITED = True\ndef read_study("
    assert {"prepare", "evaluate"} <= stale_after(checkout, edit)


def test_a_module_of_the_users_is_followed(checkout):
    path = checkout / "notebooks/select.ipynb"
    notebook = json.loads(path.read_bytes())
    source = "import helpers.limits"
    notebook["cells"].append({"cell_type": "code", "source": source})
    path.write_text(json.dumps(notebook))
    (checkout / "helpers").mkdir()
    (checkout / "helpers/limits.py").write_text("from .numbers import OVERDRIVE")
    (checkout / "helpers/numbers.py").write_text("import helpers.limits, keras\nOVERDRIVE = 85")
    assert stale_after(checkout, ("OVERDRIVE = 85", "OVERDRIVE = 80")) == {"select"}
    assert "select" in stale_after(checkout, ("BLOCKED = -1e9", "BLOCKED = -1e8"))

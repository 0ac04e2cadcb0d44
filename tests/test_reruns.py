"""A stage reruns when code that it may use changes. Edits are made to a copy of the package."""

import json
import shutil

import pytest
from projects import ROOT

from fabnb._project.pipeline import code, configure

STUDY = {"data": {"files": "a.csv", "targets": {"y": {}}}, "domains": {"sources": {"b": "a"}}}
TRAINING = {"hn_transformer", "pretrain", "transfer"}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for name in ("fabnb", "notebooks"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for module in (code, configure):
        monkeypatch.setattr(module, "PACKAGE", tmp_path / "fabnb")
    (tmp_path / "a.csv").touch()
    (tmp_path / "params.yaml").write_text(json.dumps({"run": ["a"], "studies": {"a": STUDY}}))
    return tmp_path


def records(root):
    configure.write_records(root)
    return {path.stem: path.read_bytes() for path in root.glob("results/settings/**/*.json")}


def stale_after(root, *patterns, old="\n", new="\nEDITED = True\n"):
    """The stages whose records change once the last `old` in these files has become `new`."""
    before = records(root)
    for pattern in patterns:
        paths = [path for path in root.glob(pattern) if old in path.read_text("utf-8")]
        assert paths, pattern
        for path in paths:
            path.write_text(new.join(path.read_text("utf-8").rsplit(old, 1)), "utf-8")
    return {stage for stage, content in records(root).items() if content != before[stage]}


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [
        ("fabnb/_project/cli/project.py", "in JupyterLab", "in Jupyter"),  # A command's help.
        ("fabnb/config/*.py", "Seeds every random choice.", "Seeds all."),  # A parameter's.
        ("fabnb/networks/*.py", '"""\n', ' More."""\n'),  # Docstrings.
        ("fabnb/models/*.py", "\n", "\n# A comment.\n"),
    ],
)
def test_help_text_and_comments_retrain_nothing(checkout, pattern, old, new):
    assert stale_after(checkout, pattern, old=old, new=new) == set()


def test_a_change_to_a_network_reruns_the_stages_that_run_networks(checkout):
    stale = stale_after(checkout, "fabnb/networks/architectures/conformer.py")
    assert {*TRAINING, "evaluate"} <= stale
    assert not {"prepare", "select", "baselines"} & stale


@pytest.mark.parametrize("room", ["study", "models", "config"])
def test_a_change_to_what_training_uses_retrains(checkout, room):
    assert {*TRAINING, "select", "baselines"} <= stale_after(checkout, f"fabnb/{room}/__init__.py")


@pytest.mark.parametrize("room", ["serving", "policy", "report"])
def test_a_change_to_serving_or_wording_retrains_nothing(checkout, room):
    stale = stale_after(checkout, f"fabnb/{room}/**/*.py")
    assert "evaluate" in stale
    assert not {*TRAINING, "select", "baselines", "simulate"} & stale


def test_a_change_to_a_command_a_sentence_or_the_site_reruns_no_notebook(checkout):
    assert stale_after(checkout, "fabnb/_project/commands/*.py") == set()
    assert stale_after(checkout, "fabnb/_project/site/*.py") == {"book"}
    assert stale_after(checkout, "fabnb/report/templates/*") == {"book"}


def test_a_change_to_the_reader_reruns_the_stages_that_read(checkout):
    assert {"prepare", "evaluate"} <= stale_after(checkout, "fabnb/read/__init__.py")


def test_a_module_of_the_users_is_followed(checkout):
    path = checkout / "notebooks/select.ipynb"
    notebook = json.loads(path.read_bytes())
    notebook["cells"].append({"cell_type": "code", "source": "import helpers.limits"})
    path.write_text(json.dumps(notebook))
    (checkout / "helpers").mkdir()
    (checkout / "helpers/limits.py").write_text("from .numbers import OVERDRIVE")
    (checkout / "helpers/numbers.py").write_text("import helpers.limits, keras\nOVERDRIVE = 85")
    assert stale_after(checkout, "helpers/numbers.py", old="85", new="80") == {"select"}
    assert "select" in stale_after(checkout, "fabnb/networks/architectures/conformer.py")

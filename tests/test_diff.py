import json
import subprocess

import pytest

from fabnb._project.commands.diff import describe_changes
from fabnb.errors import InputError


def write_run(root, seed, usable, roc_auc, recall):
    scores = {"roc_auc": roc_auc, "recall": recall}
    metrics = {name: {"value": value, "low": 0.7, "high": 0.9} for name, value in scores.items()}
    metrics |= {"models": {"forest": roc_auc}, "validation": {"forest": recall}}
    (root / "params.yaml").write_text(f"seed: {seed}\nbackend: jax\n")
    (root / "results/line/metrics.json").write_text(
        json.dumps({"a|b": {"usable": usable, "champion": "forest", **metrics}})
    )


@pytest.fixture
def project(tmp_path, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
    monkeypatch.setenv("DVC_NO_ANALYTICS", "1")
    (tmp_path / "results/line").mkdir(parents=True)
    (tmp_path / "dvc.yaml").write_text(
        "metrics:\n- results/line/metrics.json\n- results/not_run/metrics.json\n"
    )
    write_run(tmp_path, seed=0, usable=True, roc_auc=0.8, recall=0.8)
    (tmp_path / ".dvc").mkdir()
    for command in (["init"], ["add", "."], ["commit", "-m", "First run"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path


def test_diff_lists_changes_and_calls_no_unpaired_one_significant(project):
    assert describe_changes(project, "HEAD").count("No change") == 4
    write_run(project, seed=1, usable=False, roc_auc=0.6, recall=0.82)
    rows = [line for line in describe_changes(project, "HEAD").splitlines() if "| `" in line]
    assert rows == [
        "| `seed` | `0` | `1` |",
        r"| `line: a\|b.usable` | `True` | `False` |",
        r"| `line: a\|b.models.forest` | `0.8` | `0.6` |",
        r"| `line: a\|b.recall` | `0.8` | `0.82` |",
        r"| `line: a\|b.roc_auc` | `0.8` | `0.6` |",
        r"| `line: a\|b.validation.forest` | `0.8` | `0.82` |",
    ]


def test_diff_refuses_an_unknown_revision_or_a_damaged_file(project):
    with pytest.raises(InputError, match="no-such-branch"):
        describe_changes(project, "no-such-branch")
    (project / "results/line/metrics.json").write_text("{")
    with pytest.raises(InputError, match=r"metrics\.json"):
        describe_changes(project, "HEAD")

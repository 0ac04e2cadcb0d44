"""`make` finds the project's Python, whatever `python3` is. Nothing is installed or fetched."""

import importlib.util
import os
import subprocess
import sys

import pytest
from projects import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="its stand-in Pythons are shell scripts")


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """The script, in an empty folder, on a machine whose only Python is a later one."""
    spec = importlib.util.spec_from_file_location("make_venv", ROOT / "tools" / "make_venv.py")
    spec.loader.exec_module(tool := importlib.util.module_from_spec(spec))
    for name, path in {"VENV": ".venv", "FETCHED": ".python", "STAMP": ".venv/installed"}.items():
        monkeypatch.setattr(tool, name, tmp_path / path)
    tool.real_python = sys.executable
    monkeypatch.setattr(sys, "executable", str(later_python(tmp_path / "bin/python3")))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    monkeypatch.setattr(tool, "install", lambda extras: tool.STAMP.write_text(extras))
    return tool


def later_python(path):
    path.parent.mkdir(parents=True)
    path.write_text('#!/bin/sh\necho "3.99 $0"\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("place", ["bin/python{}", "pyenv/versions/{}.2/bin/python3"])
def test_the_python_is_found_on_the_path_or_in_pyenv(tool, tmp_path, place):
    link = tmp_path / place.format(tool.VERSION)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(tool.real_python)
    assert tool.installed_python() == str(link)


@pytest.mark.slow
def test_an_environment_of_another_version_is_made_again(tool, tmp_path):
    (tmp_path / "bin" / f"python{tool.VERSION}").symlink_to(tool.real_python)
    later_python(tool.VENV / "bin/python")
    (tool.VENV / "old library").touch()
    tool.main("dev")
    version = subprocess.check_output([tool.VENV / "bin/python", "--version"], text=True)
    assert f" {tool.VERSION}." in version and not (tool.VENV / "old library").exists()
    assert tool.installed_extras() == {"dev"}


def test_without_that_python_it_says_what_to_install(tool):
    with pytest.raises(SystemExit, match=f"pyenv install {tool.VERSION}"):
        tool.main("dev")

import json
import os
import sys
from pathlib import Path

import pytest
from jupyter_client.kernelspec import KernelSpecManager

from fabnb._project.commands.lab import lab_environment, open_lab
from fabnb.errors import InputError


def test_a_users_own_kernel_does_not_take_over(tmp_path, monkeypatch):
    rival = tmp_path / "kernels/python3"
    rival.mkdir(parents=True)
    (rival / "kernel.json").write_text(json.dumps({"argv": ["other-python"]}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))

    def chosen():
        return Path(KernelSpecManager().get_kernel_spec("python3").resource_dir)

    assert chosen() == rival
    monkeypatch.setattr(os, "environ", lab_environment())
    assert chosen().is_relative_to(sys.prefix)


def test_missing_jupyterlab_is_explained(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    with pytest.raises(InputError, match="pip install jupyterlab"):
        open_lab(tmp_path, [])

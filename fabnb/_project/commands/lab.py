"""`fabnb lab`: JupyterLab at the project root, on this environment's kernel."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from fabnb.errors import InputError


def open_lab(root: Path, options: list[str]) -> int:
    if importlib.util.find_spec("jupyterlab") is None:
        raise InputError(
            "JupyterLab is not installed (it is fabnb's `lab` extra). Add it with:\n"
            f'  "{sys.executable}" -m pip install jupyterlab'
        )
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={root}", *options]
    with subprocess.Popen(command, cwd=root, env=lab_environment()) as server:
        while True:
            try:
                return server.wait()
            except KeyboardInterrupt:
                continue  # JupyterLab gets Ctrl+C too, and asks before it stops.


def lab_environment() -> dict[str, str]:
    """Jupyter looks in JUPYTER_PATH first, so a user's own `python3` kernel cannot take over."""
    folders = [str(Path(sys.prefix, "share", "jupyter")), os.environ.get("JUPYTER_PATH", "")]
    return os.environ | {"JUPYTER_PATH": os.pathsep.join(filter(None, folders))}

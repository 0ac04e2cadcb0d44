"""`fabnb init`: make a working project from the installed package."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from fabnb._project import TEMPLATE
from fabnb._project.template import KEPT_UP_TO_DATE, record_template
from fabnb.errors import InputError

COPIED = (*KEPT_UP_TO_DATE, "params.yaml")
# Their lines go after any that the folder has already.
GIT_SETTINGS = {
    ".gitignore": Path(__file__).with_name("gitignore.txt"),
    ".gitattributes": TEMPLATE / ".gitattributes",
}


def init_project(folder: Path) -> str:
    if not shutil.which("git"):
        raise InputError("DVC needs git, which is not on the PATH. Install it and try again.")
    if not importlib.util.find_spec("dvc"):
        raise ModuleNotFoundError(name="dvc")
    taken = [name for name in (*COPIED, ".dvc") if (folder / name).exists()]
    if taken:
        raise InputError(f"{folder} already has {', '.join(taken)}. Choose another folder.")
    try:
        (folder / "data").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made a project folder: {error}") from None

    _start_git_and_dvc(folder)
    for name in COPIED:
        if (TEMPLATE / name).is_dir():
            clutter = shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints")
            shutil.copytree(TEMPLATE / name, folder / name, ignore=clutter)
        else:
            shutil.copyfile(TEMPLATE / name, folder / name)
    record_template(folder)
    return (
        f"Made a project in {folder}. Go there, then run `dvc repro` for the simulated studies, "
        "or `fabnb add --help` for your own data."
    )


def _start_git_and_dvc(folder: Path) -> None:
    _run(folder, "git", "init", "--quiet")
    _run(folder, sys.executable, "-m", "dvc", "init", "--quiet")
    for setting in ("core.analytics", "core.check_update"):
        _run(folder, sys.executable, "-m", "dvc", "config", setting, "false")
    for name, source in GIT_SETTINGS.items():
        with (folder / name).open("a", encoding="utf-8", newline="\n") as file:
            if file.tell():
                file.write("\n")
            file.write(source.read_text("utf-8"))


def _run(folder: Path, *command: str) -> None:
    # DVC would report its first command, before its settings say not to.
    quiet = os.environ | {"DVC_NO_ANALYTICS": "1"}
    done = subprocess.run(command, cwd=folder, env=quiet, capture_output=True, errors="replace")
    if done.returncode:
        raise InputError(f"`{' '.join(command)}` failed in {folder}: {done.stderr.strip()}")

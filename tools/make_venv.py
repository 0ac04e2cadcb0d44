"""Make `.venv` with the Python that `.python-version` names, and install fabnb in it.

    python3 tools/make_venv.py dev,jax

Any Python 3 can run this, so it uses only the standard library and no recent syntax.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()
VENV = ROOT / ".venv"
FETCHED = ROOT / ".python"  # Where a Python goes that had to be fetched.
STAMP = VENV / "installed"  # Lists the extras that are installed.
DECLARATIONS = [ROOT / "pyproject.toml", ROOT / "constraints.txt"]
PRINT_VERSION = "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"
NOT_FOUND = f"""fabnb needs Python {VERSION}. None was found here, and none could be fetched.
Install it in one of these ways, and run make again:
  pyenv install {VERSION}
  uv python install {VERSION}
  the installer from https://www.python.org/downloads/
If it is not on the PATH, name it: make book PYTHON=/path/to/python{VERSION}"""


def output_of(*command: object) -> str:
    """What a command prints, or nothing if it is missing or fails."""
    try:
        done = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True)
    except OSError:
        return ""
    return "" if done.returncode else done.stdout.strip()


def if_right_version(*command: object) -> str:
    """The path of the Python that a command starts, or nothing if it is another version."""
    version, _, path = output_of(*command, "-c", PRINT_VERSION).partition(" ")
    return path if version == VERSION else ""


def python_in(venv: Path) -> Path:
    return venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def installed_python() -> str:
    pyenv_root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    commands = [[sys.executable], [f"python{VERSION}"], ["py", f"-{VERSION}"]]
    for pattern in (
        f"versions/{VERSION}*/bin/python3",
        f"pyenv-win/versions/{VERSION}*/python.exe",
    ):
        commands += [[path] for path in sorted(pyenv_root.glob(pattern), reverse=True)]
    commands += [[FETCHED / "bin/python"], [FETCHED / "python.exe"]]
    return next(filter(None, (if_right_version(*command) for command in commands)), "")


def python_from_conda() -> str:
    for program in filter(shutil.which, ("micromamba", "mamba", "conda")):
        print(f"Fetching Python {VERSION} with {program}.", flush=True)
        channel = ["--override-channels", "--channel", "conda-forge"]
        output_of(program, "create", "--yes", "--prefix", FETCHED, *channel, f"python={VERSION}")
        python = installed_python()
        if python:
            return python
    return ""


def python_from_uv() -> str:
    print(f"Fetching Python {VERSION} with uv.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        uv = [shutil.which("uv")]
        if not uv[0]:
            output_of(sys.executable, "-m", "venv", folder)
            output_of(python_in(Path(folder)), "-m", "pip", "install", "uv")
            uv = [python_in(Path(folder)), "-m", "uv"]
        output_of(*uv, "python", "install", "--no-bin", VERSION)
        return if_right_version(output_of(*uv, "python", "find", "--system", VERSION))


def make_venv() -> None:
    python = installed_python() or python_from_uv() or python_from_conda()
    if not python:
        sys.exit(NOT_FOUND)
    print(f"Making .venv with {python}.", flush=True)
    if subprocess.run([python, "-m", "venv", "--clear", str(VENV)]).returncode:
        shutil.rmtree(VENV, ignore_errors=True)
        sys.exit(f"{python} cannot make an environment. On Debian, install python{VERSION}-venv.")


def installed_extras() -> set:
    """None count as installed once the dependencies have changed."""
    if not STAMP.exists():
        return set()
    if any(path.stat().st_mtime > STAMP.stat().st_mtime for path in DECLARATIONS):
        return set()
    return set(STAMP.read_text().split(","))


def install(extras: str) -> None:
    python = str(python_in(VENV))
    uv_pip = [python, "-m", "uv", "pip", "install", "--python", python, "--compile-bytecode"]
    for command in (
        [python, "-m", "pip", "install", "--quiet", "uv"],
        [*uv_pip, "--constraint", "constraints.txt", "--editable", f".[{extras}]"],
        [python, "-m", "compileall", "-q", "fabnb"],
    ):
        if subprocess.run(command, cwd=ROOT).returncode:
            sys.exit("The installation failed, for the reason above.")
    STAMP.write_text(extras)


def main(extras: str) -> None:
    if not if_right_version(python_in(VENV)):
        make_venv()
    if not set(extras.split(",")) <= installed_extras():
        install(extras)


if __name__ == "__main__":
    main(sys.argv[1])

"""Checks the versions that the tests do not run on: `resolve` or `lowest`. Needs uv."""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

SYSTEMS = ["x86_64-manylinux_2_28", "x86_64-pc-windows-msvc", "aarch64-apple-darwin"]
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
OLDEST_MACOS = "14.0"
SOURCE_ONLY = "antlr4-python3-runtime"  # Pure Python, so it needs no compiler.
READER_LIBRARIES = ["chardet", "pandas", "pyarrow", "pydantic", "python-calamine"]
READER_TESTS = ["tests/test_reading.py", "tests/test_traces.py"]
UV_PIP = [sys.executable, "-m", "uv", "pip"]


def resolves(system: str, python: str) -> bool:
    command = [*UV_PIP, "compile", "pyproject.toml", "--quiet", "--constraints=constraints.txt"]
    command += ["--extra=dev", "--extra=jax", "--extra=lab"]
    command += [f"--python-platform={system}", f"--python-version={python}"]
    command += ["--only-binary=:all:", f"--no-binary={SOURCE_ONLY}"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
    done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
    print(f"Python {python} on {system}: {done.stderr if done.returncode else 'resolves'}")
    return not done.returncode


def resolve() -> bool:
    with ThreadPoolExecutor(4) as pool:
        return all(list(pool.map(lambda pair: resolves(*pair), product(SYSTEMS, PYTHONS))))


def lowest() -> bool:
    """The old libraries go in a folder that Python searches before the environment."""
    needs = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    bounds = dict(found.groups() for need in needs if (found := re.match(r"(.+)>=([\d.]+)", need)))
    oldest = [f"{name}=={bounds[name]}" for name in READER_LIBRARIES]
    with tempfile.TemporaryDirectory() as folder:
        install = [*UV_PIP, "install", "--quiet", f"--python={sys.executable}"]
        subprocess.run([*install, f"--target={folder}", *oldest], check=True)
        print("Testing the reader on", *oldest, flush=True)
        tests = [sys.executable, "-m", "pytest", "-q", "-n2", "-k", "not spark", *READER_TESTS]
        return not subprocess.run(tests, env=os.environ | {"PYTHONPATH": folder}).returncode


if __name__ == "__main__":
    sys.exit(not {"resolve": resolve, "lowest": lowest}[sys.argv[1]]())

"""Installs fabnb as users do, without the pins, and uses each installation. Needs uv.

A wheel and a Git address each take `fabnb init` to a book. The installation that only scores then
scores with a model that has a network in it. The pins must also resolve for Windows and macOS.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GIT_ADDRESS = f"git+{ROOT.as_uri()}"
UV = [sys.executable, "-m", "uv"]
OTHER_SYSTEMS = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"]
OLDEST_MACOS = "14.0"
SOURCE_ONLY = "antlr4-python3-runtime"  # Pure Python, so it needs no compiler.
STUDY = {
    "data": {"files": "data/wafers.csv", "id": "Wafer", "lot": "Lot", "time": "Time"}
    | {"targets": {"Thick": {"upper": 102}}, "ignore": "Result"},
    "split": {"folds": 1},
    "hn_transformer": {"enabled": False},
}
WRITE_WAFERS = "import conftest; conftest.example_wafers().to_csv({path!r}, index=False)"
# Whichever model won, this saves one whose champion is the ConFormer, and its scores.
SAVE_NETWORK = """
import fabnb
stage = fabnb.open_stage("evaluate")
table, candidates = stage.load_models()
choice = stage.choose_champion(table, {"conformer": candidates["conformer"]})
stage.run_trial(choice).model.save("network")
fabnb.load("network").predict("data/wafers.csv").to_csv("expected.csv")
"""


def run(*command: object, folder: Path, venv: Path | None = None, **variables: str) -> str:
    environment = os.environ | variables
    if venv:
        environment["PATH"] = f"{venv / 'bin'}{os.pathsep}{environment['PATH']}"
    words = list(map(str, command))
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    if done.returncode or (venv and "Warning" in printed):
        sys.exit(f"`{' '.join(words)}` failed or warned:\n{printed}")
    return printed


def installed(requirement: object, venv: Path) -> Path:
    run(*UV, "venv", "--python", sys.executable, venv, folder=venv.parent)
    run(*UV, "pip", "install", "--python", venv, requirement, folder=venv.parent)
    print(requirement, "gives", run("fabnb", "--version", folder=venv.parent, venv=venv), end="")
    return venv


def book_from(requirement: object, folder: Path) -> Path:
    """Returns the project, whose environment is beside it."""
    folder.mkdir()
    venv = installed(requirement, folder / "venv")
    project = folder / "project"
    run("fabnb", "init", project, folder=folder, venv=venv)
    run(sys.executable, "-c", WRITE_WAFERS.format(path=f"{project}/data/wafers.csv"), folder=ROOT)
    params = {"epoch_cap": 5, "run": ["film"], "studies": {"film": STUDY}}
    (project / "params.yaml").write_text(json.dumps(params))
    run("dvc", "repro", folder=project, venv=venv)
    if "Thick" not in (project / "book/_build/html/index.html").read_text("utf-8"):
        sys.exit(f"The book from {requirement} says nothing of its study.")
    print(requirement, "builds a book.")
    return project


def predictions_in(path: Path) -> list[float]:
    with path.open(encoding="utf-8-sig") as file:
        return [round(float(row["predicted"]), 4) for row in csv.DictReader(file)]


def check_scoring_only(project: Path, folder: Path) -> None:
    run("python", "-c", SAVE_NETWORK, folder=project, venv=project.with_name("venv"))
    venv = installed(f"{GIT_ADDRESS}#subdirectory=scoring", folder / "scoring")
    if any(venv.glob("lib/*/site-packages/keras")):
        sys.exit("The installation that only scores has Keras.")
    model = project / "network"
    wafers = project / "data/wafers.csv"
    run("fabnb", "score", model, wafers, "-o", "scores.csv", folder=folder, venv=venv)
    run("fabnb", "record", model, wafers, folder=folder, venv=venv)
    run("python", "-c", f"import fabnb; fabnb.load('{model}').status()", folder=folder, venv=venv)
    if predictions_in(folder / "scores.csv") != predictions_in(project / "expected.csv"):
        sys.exit("The installation that only scores predicts otherwise.")
    print("The installation that only scores gives the network's predictions.")


def check_pins_resolve(system: str) -> None:
    command = [*UV, "pip", "compile", "pyproject.toml", "--constraints=constraints.txt"]
    command += ["--extra=dev", "--extra=jax", "--extra=lab", f"--python-platform={system}"]
    command += ["--only-binary=:all:", f"--no-binary={SOURCE_ONLY}"]
    run(*command, folder=ROOT, MACOSX_DEPLOYMENT_TARGET=OLDEST_MACOS)
    print(f"The pins resolve for {system}.")


def main() -> None:
    for system in OTHER_SYSTEMS:
        check_pins_resolve(system)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        run(*UV, "build", "--wheel", "--out-dir", folder, folder=ROOT)
        from_wheel = pool.submit(book_from, next(folder.glob("*.whl")), folder / "wheel")
        from_git = pool.submit(book_from, GIT_ADDRESS, folder / "git")
        from_git.result()
        check_scoring_only(from_wheel.result(), folder)


if __name__ == "__main__":
    main()

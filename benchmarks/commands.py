"""Times every command and Python call on generated data, and prints a Markdown table.

    python benchmarks/commands.py [--units 3000] [--scored 20000] [--release CLONE]

`--release` names a clone of another release, in which `make install` has been run.
Memory is the most that the machine's free memory fell by, so run nothing else meanwhile.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
from ruamel.yaml import YAML

ROLES = "--target Result --fail Fail --id Wafer --time Time --lot Lot --only"
LOT, TRACED_UNITS, SAMPLES, SENSORS = 40, 400, 300, 19
Figures = Iterable[tuple[str, float, float]]  # The job, its seconds and its gigabytes.


def export(path: Path, units: int, columns: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((units, columns), np.float32).round(3)
    odds = values[:, 0] + values[:, 1] * values[:, 2] + np.abs(values[:, 3]) - 4
    table = {
        "Wafer": [f"W{seed}-{number}" for number in range(units)],
        "Lot": [f"L{number // 25}" for number in range(units)],
        "Time": pd.date_range(f"{2025 + seed}-01-01", periods=units, freq="2min", unit="s"),
        "Tool": rng.choice(list("ABCD"), units),
        "Result": np.where(odds + rng.logistic(size=units) > 0, "Fail", "Pass"),
    }
    sensors = {f"sensor {number}": column for number, column in enumerate(values.T)}
    pyarrow.csv.write_csv(pa.table(table | sensors), path)


def export_traces(path: Path, table: Path) -> None:
    units = pd.read_csv(table)
    rows = units.loc[units.index.repeat(SAMPLES)]
    tick = np.tile(np.arange(SAMPLES), len(units))
    rng = np.random.default_rng(0)
    keys = {"Wafer": rows["Wafer"], "Step": tick * 3 // SAMPLES, "Elapsed": tick / 10}
    noise = rng.normal(size=(SENSORS, len(rows)))
    signals = {f"signal {i}": (rows[f"sensor {i % 4}"] + noise[i]).round(3) for i in range(SENSORS)}
    pd.DataFrame(keys | signals).to_csv(path, index=False)


class Project:
    """A folder in which one clone's commands run, with that clone's own Python if it has one."""

    def __init__(self, root: Path, clone: Path) -> None:
        self.root = root
        self.python = next(clone.glob(".venv/bin/python"), Path(sys.executable))
        path = f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = os.environ | {"PATH": path, "PYTHONPATH": str(clone)}
        self.run("-m", "compileall", "-q", str(clone / "fabnb"))  # As installing it would.

    def run(self, *words: str) -> tuple[float, float]:
        """The seconds and gigabytes that a Python command takes."""
        free_before = least_free = psutil.virtual_memory().available
        began = time.perf_counter()
        with (self.root / "output.txt").open("w") as output:
            options = {"cwd": self.root, "env": self.environment, "stderr": subprocess.STDOUT}
            process = subprocess.Popen([self.python, *words], stdout=output, **options)
            while process.poll() is None:
                least_free = min(least_free, psutil.virtual_memory().available)
                time.sleep(0.02)
        if process.returncode not in (0, 3):  # 3 is an alarm of `fabnb status`.
            sys.exit(f"{words} failed:\n{(self.root / 'output.txt').read_text()}")
        return time.perf_counter() - began, (free_before - least_free) / 1e9

    def time(self, line: str, label: str = "") -> tuple[str, float, float]:
        return label or f"`{' '.join(line.split()[:2])}`", *self.run("-m", *line.split())

    def stages(self) -> Iterable[tuple[str, str, float]]:
        """The study, name and seconds of each stage that has run, as they ended."""
        for path in sorted(self.root.glob("results/*/*/run.json"), key=os.path.getmtime):
            yield path.parents[1].name, path.parent.name, json.loads(path.read_bytes())["seconds"]

    def calls(self, *arguments: str) -> Figures:
        self.run(os.path.abspath(__file__), "calls", *arguments)
        for label, seconds in json.loads((self.root / "calls.json").read_bytes()).items():
            yield label, seconds, np.nan


def calls(study: str, table: str, traces: str = "") -> None:
    """Medians, in a process of their own."""
    import fabnb

    model = fabnb.load(study)
    rows = pd.read_csv(table)
    if traces:
        samples = pd.read_csv(traces, nrows=SAMPLES)
        timed = {"`predict`, one unit with its trace": lambda: model.predict(rows[:1], samples)}
    else:
        timed = {"`load`": lambda: fabnb.load(study)}
        timed["`predict`, one unit"] = lambda: model.predict(rows[:1])
        timed[f"`predict`, {LOT} units"] = lambda: model.predict(rows)
    medians = {
        label: statistics.median(timeit.repeat(call, number=1, repeat=21))
        for label, call in timed.items()
    }
    Path("calls.json").write_text(json.dumps(medians))


def on_a_table(project: Project, size: argparse.Namespace) -> Figures:
    root = project.root
    yield project.time("fabnb --help")
    yield project.time("fabnb init .")
    tables = {"line": size.units, "lot": LOT, "all": size.scored}
    for seed, (name, units) in enumerate(tables.items()):
        export(root / f"{name}.csv", units, size.columns, seed)
    yield project.time(f"fabnb add line line.csv {ROLES}")
    yield project.time("fabnb check line")
    yield project.time("dvc repro", f"`dvc repro`, {size.units:,} units to the book")
    for _, stage, seconds in project.stages():
        yield f"... {stage}", seconds, np.nan
    yield project.time("dvc repro", "`dvc repro`, nothing changed")
    model = (root / "results/line/model/model.json").read_text(encoding="utf-8")
    kind = "with" if '_network"' in model else "without"
    yield project.time(
        "fabnb score line lot.csv -o out.csv", f"`fabnb score`, {LOT} units, {kind} a network"
    )
    yield from project.calls("line", "lot.csv")
    yield project.time(
        "fabnb score line all.csv -o out.csv", f"`fabnb score`, {size.scored:,} units"
    )
    for line in ("record line lot.csv", "status line", "models line", "use line newest"):
        yield project.time(f"fabnb {line}")
    yield project.time("fabnb show line W0-7 -o unit.html")
    yield project.time("fabnb upgrade")
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for words in (["add", "--all"], ["commit", "--quiet", "--message", "Built"]):
        subprocess.run([*git, *words], cwd=root, check=True)
    yield project.time("fabnb diff")


def on_traces(project: Project) -> Figures:
    root = project.root
    yaml = YAML()
    export(root / "traced.csv", TRACED_UNITS, 4, 0)
    export_traces(root / "traces.csv", root / "traced.csv")
    layout = "--traces traces.csv --step Step --trace-time Elapsed"
    yield project.time(f"fabnb add traced traced.csv {ROLES} {layout}", "`fabnb add`, with traces")
    params = yaml.load(root / "params.yaml")
    params["studies"]["traced"] |= {n: {"enabled": False} for n in ("hn_transformer", "conformer")}
    yaml.dump(params, root / "params.yaml")
    yield project.time("dvc repro evaluate@traced", "`dvc repro`, traces to a model, no networks")
    yield from project.calls("traced", "traced.csv", "traces.csv")


def shown(seconds: float, gigabytes: float) -> str:
    time = f"{seconds:.1f} s" if seconds >= 0.1 else f"{1000 * seconds:.0f} ms"
    return time if np.isnan(gigabytes) else f"{time}, {gigabytes:.1f} GB"


def print_table(current: Figures, release: Figures = ()) -> None:
    now = {job: figure for job, *figure in current}
    then = {job: figure for job, *figure in release}
    print("| Job | fabnb | The other release | Ratio |\n|---|---|---|---|")
    for job in now | then:
        cells = [shown(*column[job]) if job in column else "" for column in (now, then)]
        ratio = f"{then[job][0] / now[job][0]:.1f}x" if all(cells) else ""
        print(f"| {job} | {' | '.join(cells)} | {ratio} |")


def main() -> None:
    if sys.argv[1:2] == ["calls"]:
        return calls(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=3000)
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--scored", type=int, default=20_000)
    parser.add_argument("--release", type=Path)
    size = parser.parse_args()
    columns = []
    for package in filter(None, [Path(__file__).parents[1], size.release]):
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder), package.resolve())
            columns.append([*on_a_table(project, size), *on_traces(project)])
    print_table(*columns)


if __name__ == "__main__":
    main()

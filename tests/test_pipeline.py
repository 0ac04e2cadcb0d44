"""The walk-through's own commands, in a fresh project, and how the pipeline then behaves."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exports import samples, wafers
from projects import ROOT, environment
from ruamel.yaml import YAML

import fabnb
from fabnb._project.pipeline.stages import STAGES

pytestmark = pytest.mark.slow
# Notes every file that a stage's Python opens, in the runner and in its kernel.
WATCHER = """
import os, sys
def note(event, args):
    if event == "open" and isinstance(args[0], (str, os.PathLike)):
        frame = sys._getframe()
        while (frame := frame.f_back) and frame.f_code.co_qualname != "run_notebook":
            pass
        if frame and not str(args[0]).startswith(os.path.dirname(__file__)):
            name = "{stage}@{study}".format(**frame.f_locals)
            with open(os.path.join(os.path.dirname(__file__), name), "a") as log:
                print(os.path.abspath(args[0]), file=log)
sys.addaudithook(note)
"""
HOSTILE = "<script>alert(1)</script> $x$ {ref}`y`"


class Project:
    def __init__(self, folder: Path):
        self.folder, self.root = folder, folder / "my-fab"
        self.environment = environment(folder / "watch") | {"OMP_NUM_THREADS": "1"}

    def run(self, command, check=True, cwd=None):
        done = subprocess.run(
            shlex.split(command),
            cwd=cwd or self.root,
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert (done.returncode == 0) == check, done.stdout + done.stderr
        return done.stdout + done.stderr

    def edit(self, change):
        yaml = YAML()
        params = yaml.load(self.root / "params.yaml")
        change(params)
        yaml.dump(params, self.root / "params.yaml")

    def stale(self):
        """The stages whose own settings or exports changed; DVC reruns these and what follows."""
        self.run("fabnb configure")
        return set(json.loads(self.run("dvc status --json"))) - {"configure", "book"}

    def results(self, study):
        return json.loads((self.root / "results" / study / "metrics.json").read_bytes())


def write_exports(data: Path):
    """The table has no signal. The traces have: thickness follows the power during etching."""
    table = wafers(260).assign(**{HOSTILE: np.random.default_rng(5).normal(size=260)})
    table["Result"] = np.random.default_rng(1).permutation(table["Result"])
    traces = samples(table)
    power = traces[traces["Step"] == "Etch"].groupby("Wafer")["Power"].mean().to_numpy()
    noise = np.random.default_rng(2).normal(0, 0.5, 260)
    table["Thickness"] = (100 + (power - 500) / 10 + noise).round(2)
    table["Line"] = np.where(np.arange(260) // 5 % 2, "new", "old")
    old = traces["Wafer"] <= "0240"
    files = {
        "wafers.csv": table[:240].drop(columns=["Thickness", "Line"]),
        "new_wafers.csv": table[240:].drop(columns=["Thickness", "Line", "Result"]),
        "metrology.csv": table[:240][["Wafer", "Lot", "Line", "Thickness"]],
        "new_lots.csv": table[240:][["Wafer", "Line"]],
        "traces/march.csv": traces[old],
        "new_traces/april.csv": traces[~old],
    }
    for name, frame in files.items():
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(data / name, index=False)


def small(params):
    """Two epochs, and between the two studies every stage that a user's data can have."""
    params["epoch_cap"] = 2
    studies = params["studies"]
    studies["etch"] |= {"conformer": {"enabled": False}, "plan": {"budget": 0.2}}
    studies["etch"]["hn_transformer"] = {"learning_rate": 0.003}
    if "film" in studies:
        studies["film"] |= {"hn_transformer": {"enabled": False}, "split": {"folds": 1}}
        studies["film"] |= {"domains": {"sources": {"new": "old"}}, "plan": {"budget": 0.5}}
        studies["film"]["data"]["domain"] = "Line"
        params["run"] = ["etch", "film"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("with space"))
    (project.folder / "watch").mkdir()
    (project.folder / "watch" / "sitecustomize.py").write_text(WATCHER)
    page = (ROOT / "docs" / "your-data.md").read_text(encoding="utf-8")
    page = page.partition("## A database")[0]  # The data commands' tests run that part.
    for command in re.findall(r"^(?:fabnb|dvc) .*", page, re.MULTILINE):
        if command == "dvc repro":
            project.edit(small)
        project.run(command, cwd=project.folder if "init" in command else None)
        if "init" in command:
            write_exports(project.root / "data")
    project.run("git add -A")
    project.run("git commit -m first")
    return project


@pytest.fixture
def project(built):
    yield built
    built.run("git checkout -- .")
    write_exports(built.root / "data")


@pytest.mark.filterwarnings("ignore:The default load_merged_cells")  # Inside `pd.read_excel`.
def test_the_walk_through_ends_in_a_book_and_scores(project):
    scores = pd.read_excel(project.root / "scores.xlsx", engine="calamine", dtype={"unit": str})
    assert scores["unit"].tolist() == [f"{n:04}" for n in range(241, 261)]
    assert scores["reasons"].str.contains("Power").mean() > 0.8
    causes = pd.read_csv(project.root / "results/film/causes.csv")
    assert causes.loc[0, ["feature", "step", "claimed"]].tolist() == ["Power", "Etch", True]
    pages = "".join(p.read_text("utf-8") for p in project.root.glob("book/_build/html/**/*.html"))
    assert "&lt;script&gt;alert(1)" in pages and "<script>alert" not in pages
    tracked = project.run("git ls-files").split()
    assert not [name for name in tracked if name.endswith((".csv", ".parquet", ".xlsx"))]


def test_a_change_of_causes_shows_in_the_diff(project):
    findings = project.root / "results/film/findings.json"
    written = findings.read_bytes()
    findings.write_bytes(written.replace(b"Power", b"Flow"))
    review = project.run("fabnb diff")
    findings.write_bytes(written)
    assert re.search(r"top_causes` \| `Power @ Etch.*` \| `Flow @ Etch", review)


def test_without_signal_there_is_no_usable_model_and_no_skipping(project):
    assert project.results("film")["Thickness"]["usable"]
    result = project.results("etch")["Result"]
    assert not result["usable"] and result["measured_share"] == 1
    assert set(pd.read_csv(project.root / "scores.csv")["action"]) == {"measure"}
    assert "Keep measuring" in (
        project.root / "book/_build/html/studies/etch/index.html"
    ).read_text("utf-8")
    assert "has not earned any skipping" in (
        project.root / "book/_build/html/index.html"
    ).read_text("utf-8")


def test_the_reloaded_model_gives_the_books_predictions(project):
    scorer = fabnb.load(project.root / "results/film/evaluate/evaluated")
    data = project.root / "data"
    scored = scorer.predict(data / "metrology.csv", data / "traces/march.csv").set_index("unit")
    table = pd.read_parquet(project.root / "results/film/predictions.parquet")
    book = table.query("model == 'champion' and split == 'test'")
    assert len(book) > 30
    # Scoring also recalibrates, which on a stable line it should seldom have cause to do.
    same = np.isclose(scored.loc[book["unit"], "predicted"], book["predicted"], rtol=1e-6)
    assert same.mean() > 0.9


def test_each_stage_opens_only_what_it_declares(project):
    pipeline = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
    for study in ("etch", "film"):
        for stage in STAGES:
            do = pipeline[stage]["do"]
            entries = [*do["deps"], *do["outs"], *do.get("metrics", []), "scratch"]
            entries += ["logs", "versions"] * (stage == "service")
            allowed = [(e if isinstance(e, str) else next(iter(e))) for e in entries]
            record = json.loads(
                (project.root / f"results/settings/{study}/{stage}.json").read_bytes()
            )
            if not record["applies"]:
                continue
            allowed = [name.replace("${item}", study) for name in allowed] + [
                *record.get("exports", [])
            ]
            opened = set((project.folder / "watch" / f"{stage}@{study}").read_text().splitlines())
            own = [Path(name) for name in opened if project.root in Path(name).parents]
            assert own
            for path in own:
                assert any(path.is_relative_to(project.root / a) for a in allowed), (stage, path)


def test_only_what_a_change_touches_goes_stale(project):
    assert project.stale() == {"service@film"}  # The walk-through ended by scoring it.
    project.run("dvc repro")
    project.run("git commit -am scored")
    assert re.findall(r"Running stage '(.*)'", project.run("dvc repro")) == ["configure"]
    project.edit(lambda p: p["studies"]["etch"]["hn_transformer"].update(learning_rate=0.01))
    assert project.stale() == {"hn_transformer@etch"}
    assert "studies.etch.hn_transformer.learning_rate" in project.run("dvc params diff")
    project.run("git checkout -- .")
    shutil.copy(project.root / "data/new_traces/april.csv", project.root / "data/traces")
    assert project.stale() == {"prepare@film"}
    (project.root / "data/traces/april.csv").unlink()
    with (project.root / "data/wafers.csv").open("a") as export:
        export.write("\n")
    assert project.stale() == {"prepare@etch"}


def test_exploring_a_notebook_leaves_the_results_alone(project):
    def contents():
        return {p: p.read_bytes() for p in project.root.glob("results/**/*") if p.is_file()}

    before = contents()
    project.run("jupyter execute evaluate.ipynb tour.ipynb", cwd=project.root / "notebooks")
    assert contents() == before
    explored = json.loads((project.root / "scratch/etch/metrics.json").read_bytes())
    assert explored == project.results("etch")


def test_a_clone_builds_the_book_from_a_remote_without_training(project):
    remote, clone = project.folder / "remote", project.folder / "clone"
    project.run("dvc repro")
    project.run(f"dvc remote add -d share '{remote}'")
    project.run("dvc push")
    project.run("git commit -am share")
    project.run(f"git clone . '{clone}'")
    project.run("dvc pull", cwd=clone)
    assert re.findall(r"Running stage '(.*)'", project.run("dvc repro -s book", cwd=clone)) == [
        "book"
    ]
    assert "Power" in (clone / "book/_build/html/index.html").read_text("utf-8")


def test_a_failed_stage_names_its_cell_and_keeps_the_last_model(project):
    model = project.root / "results/etch/model/model.json"
    before = model.read_bytes()
    project.edit(lambda p: p["studies"]["etch"].update(advice={"adjustable": {"Nope": [0, 1]}}))
    output = project.run("dvc repro evaluate@etch", check=False)
    for part in (
        "'Nope'",
        "notebooks/evaluate.ipynb",
        "cell:",
        "scratch/failed/etch-evaluate.ipynb",
    ):
        assert part in output
    assert "Traceback" not in output and model.read_bytes() == before

"""`fabnb upgrade`, from a project as the first release made it; then the papers' switches in it."""

import io
import json
import lzma
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from dvc.repo import Repo
from projects import ROOT, environment
from ruamel.yaml import YAML
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import fabnb
from fabnb._project.cli import app
from fabnb.errors import InputError
from fabnb.report.sentences import worded

STORED = ROOT / "tests" / "stored"
# The files that `fabnb init` copied in the first release.
RELEASED = json.loads(lzma.decompress((STORED / "project_1.json.xz").read_bytes()))
OWN_MODEL = [
    "from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis\n",
    'recipes["quadratic"] = QuadraticDiscriminantAnalysis(reg_param=0.01)\n',
]


def released_project(root):
    for name, text in RELEASED.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8", newline="\n")
    shutil.copy(STORED / "params_1.yaml", root / "params.yaml")
    return root


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return released_project(tmp_path)


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def cells(path):
    return json.loads(path.read_bytes())["cells"]


def edit_cells(path, change):
    notebook = json.loads(path.read_bytes())
    change(notebook["cells"])
    path.write_text(json.dumps(notebook))
    return path.read_bytes()


def own_cell(source):
    empty = {"execution_count": None, "metadata": {}, "outputs": []}
    return {"cell_type": "code", "id": "mine", "source": [source], **empty}


def add_own_model(cells):
    (source,) = (cell["source"] for cell in cells if "recipes = " in "".join(cell["source"]))
    source[:1] = [source[0].rstrip() + "\n", *OWN_MODEL]


def backup(root, name):
    (path,) = root.glob(f"before-upgrade/*/{name}")
    return path.read_bytes()


@pytest.mark.parametrize("name", ["configure", "book", "lab"])
def test_an_old_project_is_stopped_at_once(project, name):
    with pytest.raises(InputError, match="Run `fabnb upgrade`"):
        command(name)


def test_files_that_were_not_edited_are_replaced(project):
    for path in project.glob("notebooks/*"):  # As Git on Windows checks them out.
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (project / "notebooks/tour.ipynb").unlink()
    assert "replaced  notebooks/transfer.ipynb" in command("upgrade")
    for pattern in ("dvc.yaml", "notebooks/[!t]*.ipynb", "book/_config.yml", "book/[pt]*/*"):
        for path in ROOT.glob(pattern):
            assert (project / path.relative_to(ROOT)).read_text("utf-8") == path.read_text("utf-8")
    assert (project / "params.yaml").read_bytes() == (STORED / "params_1.yaml").read_bytes()
    assert not [*project.glob("before-upgrade"), *project.glob("notebooks/tour.ipynb")]
    command("configure")
    assert command("upgrade") == "The project is up to date.\n"


def test_dvc_does_not_run_the_copy_of_an_edited_pipeline(project):
    with (project / "dvc.yaml").open("a") as pipeline:
        pipeline.write("# Mine.\n")
    assert "EDITED    dvc.yaml" in command("upgrade")
    with Repo.init(str(project), no_scm=True) as repo:
        assert {stage.relpath for stage in repo.index.stages} == {"dvc.yaml"}


def test_edits_are_shown_and_nothing_is_lost(project):
    def change(cells):
        add_own_model(cells)
        cells.append(own_cell("print('厚さ')"))

    def run(cells):
        cells[2]["outputs"] = [{"output_type": "stream", "name": "stdout", "text": "seen"}]

    written = {
        "baselines.ipynb": edit_cells(project / "notebooks/baselines.ipynb", change),
        "select.ipynb": edit_cells(project / "notebooks/select.ipynb", run),
        "transfer.ipynb": b"\xff{",
    }
    (project / "notebooks/transfer.ipynb").write_bytes(written["transfer.ipynb"])
    output = command("upgrade")
    assert "EDITED    notebooks/baselines.ipynb" in output and "# Baselines" not in output
    assert OWN_MODEL[1] in output and "print('厚さ')" in output
    assert "replaced  notebooks/select.ipynb" in output
    for name, content in written.items():
        assert backup(project, f"notebooks/{name}") == content
        assert cells(project / "notebooks" / name) == cells(ROOT / "notebooks" / name)
    assert f"+{OWN_MODEL[1]}".encode() in backup(project, "notebooks/baselines.ipynb.diff")


def test_an_import_that_has_gone_is_named_before_any_stage_runs(project):
    command("upgrade")
    cell = own_cell("%matplotlib inline\nfrom fabnb.features.encoding import measured")
    edit_cells(project / "notebooks/select.ipynb", lambda cells: cells.append(cell))
    with pytest.raises(InputError, match=r"select\.ipynb imports fabnb\.features\.encoding"):
        command("configure")


def test_a_later_upgrade_starts_from_what_the_project_recorded(project):
    command("upgrade")
    record = json.loads((project / ".fabnb-template.yaml").read_bytes())
    record["notebooks/unused.ipynb"] = record.pop("notebooks/select.ipynb")
    (project / "notebooks/select.ipynb").rename(project / "notebooks/unused.ipynb")
    record["book/pages/retired.md"] = record["book/pages/glossary.md"]
    for page in ("retired", "glossary"):
        (project / f"book/pages/{page}.md").write_text("Mine")
    (project / ".fabnb-template.yaml").write_text(json.dumps(record))
    outcomes = re.findall(r"^(\w+) +\w+/\S+", command("upgrade"), re.MULTILINE)
    assert outcomes == ["kept", "added", "removed"]
    for page in ("retired", "glossary"):
        assert (project / f"book/pages/{page}.md").read_text() == "Mine"


def run(root, *arguments):
    done = subprocess.run(
        arguments, cwd=root, env=environment(), capture_output=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout + done.stderr


def tiny_studies(root):
    """Units fail outside a tilted ellipse, which suits the user's own model best."""
    rng, count = np.random.default_rng(0), 600
    units = pd.DataFrame(rng.normal(size=(count, 3)), columns=list("abc")).round(3)
    outside = (units["a"] + units["b"]) ** 2 + (units["b"] - units["c"]) ** 2 > 5
    units["result"] = np.where(outside, "Fail", "Pass")
    units["line"], units["lot"] = rng.choice(["old", "new"], count), np.arange(count) // 10
    units.to_csv(root / "units.csv", index=False)

    data = {"files": "units.csv", "lot": "lot", "domain": "line"}
    study = {"data": data | {"targets": {"result": {"fail": "Fail"}}}, "split": {"folds": 1}}
    study["conformer"] = {"width": 8, "blocks": 1}
    few = {"width": 8, "blocks": 1, "rivals": ["dnn"], "cross_validation": 2, "ablation_seeds": 2}
    brought = {"domains": {"source_model": "results/paper/pretrain/source_1_old.json"}}
    studies = {
        "paper": {
            "hn_transformer": few,
            "domains": {"sources": {"new": "old"}},
            "transfer": {"label_counts": [16, 32, 9999], "draws": 2},
        },
        "site": brought | {"transfer": {"arms": ["pooled", "full"], "label_counts": []}},
        "trees": brought | {"transfer": {"arms": ["trees"], "label_counts": [16], "draws": 2}},
    }
    studies = {name: study | own for name, own in studies.items()}
    return {"profile": "paper", "epoch_cap": 2, "run": ["paper"], "studies": studies}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A released project, upgraded, given a model of the user's and run under `profile: paper`."""
    root = released_project(tmp_path_factory.mktemp("released"))
    params = tiny_studies(root)
    YAML().dump(params, root / "params.yaml")
    run(root, "dvc", "init", "--no-scm", "--quiet")
    run(root, "fabnb", "upgrade")
    edit_cells(root / "notebooks/baselines.ipynb", add_own_model)
    run(root, "dvc", "repro", "evaluate@paper")

    YAML().dump(params | {"run": ["site", "trees"]}, root / "params.yaml")
    run(root, "fabnb", "configure")
    for study in ("site", "trees"):
        shutil.copytree(root / "results/paper/prepare", root / "results" / study / "prepare")
        run(root, "python", "-m", "fabnb", "stage", "transfer", study)
    return root


def shown(root, study, stage, kind):
    outputs = [
        output
        for cell in cells(root / "results" / study / stage / "notebook.ipynb")
        for output in cell.get("outputs", [])
    ]
    notes = [
        (o["data"]["text/plain"], o["metadata"].get("fabnb", {})) for o in outputs if "data" in o
    ]
    return {"".join(text): note for text, note in notes if note.get("kind") == kind}


def table(root, study, stage, name):
    return pd.read_csv(io.StringIO(shown(root, study, stage, "table")[name]["csv"]))


@pytest.mark.slow
def test_the_users_own_estimator_becomes_the_champion_and_scores(built):
    model = fabnb.load(built / "results/paper/model")
    assert model.champion.shares["result"]["quadratic"] > 0.5
    units = pd.read_csv(built / "units.csv").query("line == 'new'")
    scored = model.predict(units.drop(columns="result"))
    assert roc_auc_score(units["result"] == "Fail", scored["predicted"]) > 0.95


@pytest.mark.slow
def test_the_paper_profile_runs_cross_validation_ablations_and_the_label_curve(built):
    crossed = table(built, "paper", "hn_transformer", "cross-validation")
    assert crossed["model"].tolist() == ["HN Sparse Transformer", "DNN"]
    ablations = table(built, "paper", "hn_transformer", "ablations")
    assert len(ablations) == 9 and ablations["value"].between(0, 1).all()
    curve = table(built, "paper", "transfer", "label curve").set_index(["domain", "model"])
    assert curve.shape == (11, 2) and curve.stack().between(0, 1).all()


@pytest.mark.slow
def test_a_saved_source_model_starts_every_domain_of_another_study(built):
    arms = table(built, "site", "transfer", "arms")
    networks = {name for name in arms["model"] if name.startswith("ConFormer")}
    assert networks == {"ConFormer, target only", "ConFormer, fully tuned"}
    assert arms[["ROC-AUC new", "ROC-AUC old"]].notna().all(axis=None)


@pytest.mark.slow
def test_trees_alone_claim_no_transfer(built):
    ((answer, note),) = shown(built, "trees", "transfer", "answer").items()
    assert worded(dict(note["headline"])["Transfer"]).startswith("Not checked")
    assert "against the best local model, LightGBM" in answer and "transfer " not in answer

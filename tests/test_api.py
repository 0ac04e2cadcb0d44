"""The public names are few, documented, and all that notebooks and the manual use."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from exports import samples, wafers

import fabnb

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
MODULES = ["fabnb", "fabnb.metrics", "fabnb.report", "fabnb.simulate"]
USERS = ["README.md", "docs/*.md", "book/pages/*.md", "notebooks/*.ipynb"]


def documented(heading):
    """The names in the first column of a section's table."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))
    return set(re.findall(r"`(?:Study\.)?(\w+)[^`]*`", cells))


PUBLIC = {module: documented(f"`{module}`") for module in MODULES}
STAGE = documented("An analysis") | documented("A stage")


@pytest.mark.parametrize("name", MODULES)
def test_the_reference_lists_what_a_module_offers(name):
    module = importlib.import_module(name)
    offered = {key: getattr(module, key) for key in dir(module) if not key.startswith("_")}
    assert PUBLIC[name] <= set(offered)
    assert all(isinstance(offered[key], ModuleType) for key in set(offered) - PUBLIC[name])


@pytest.mark.parametrize(
    "path",
    sorted(path for pattern in USERS for path in ROOT.glob(pattern)),
    ids=lambda path: path.name,
)
def test_notebooks_and_the_manual_use_only_public_names(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        text = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
        assert set(re.findall(r"\bstage\.(\w+)", text)) <= STAGE
        for module in MODULES[1:]:
            used = re.findall(rf"(?<![\w\"/`]){module.removeprefix('fabnb.')}\.(\w+)", text)
            assert set(used) <= PUBLIC[module]
    top = PUBLIC["fabnb"] | {"metrics", "report", "simulate", "__version__"}
    imported = ",".join(re.findall(r"from fabnb import (\([^)]*|.*)", text))
    assert {*re.findall(r"\bfabnb\.(\w+)", text), *re.findall(r"\w+", imported)} <= top


def loaded_by(code):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, cwd=ROOT, text=True).split())


def test_importing_and_help_load_no_heavy_library():
    code = "import fabnb._project.cli as cli; cli.app(['--help'], standalone_mode=False)"
    assert not loaded_by(code) & {"numpy", "pandas", "pydantic", "dvc"}


def test_models_need_none_of_the_pipelines_libraries():
    code = "import fabnb; fabnb.analyse, fabnb.load, fabnb.ConFormerRegressor, fabnb.Transferred"
    assert not loaded_by(code) & {"dvc", "papermill", "duckdb", "jupyter_book", "IPython", "keras"}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """What each of the page's examples leaves, on wafers that fail at a high temperature."""
    table = wafers(460)
    strain = table["Temp"].rank(pct=True) + np.random.default_rng(1).normal(0, 0.15, 460)
    table["Result"] = np.where(strain > 0.75, "Fail", "Pass")
    given = {"wafers": table[:400], "samples": samples(table[:400])}
    given["new_wafers"], given["later"] = table[400:].drop(columns="Result"), table[400:]
    folder, left = tmp_path_factory.mktemp("empty"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
            exec(example, given)
            left.append(dict(given))
    assert not list(folder.iterdir())
    return left


def test_a_frame_becomes_a_model_that_scores_and_saves(examples, tmp_path):
    first = examples[0]
    assert first["verdict"].usable and first["verdict"].score["low"] > 0.7
    risk = first["scores"]["risk"].groupby(first["later"]["Result"].to_numpy()).mean()
    assert risk["Fail"] > 2 * risk["Pass"]
    first["model"].save(tmp_path)
    again = fabnb.load(tmp_path).predict(first["new_wafers"])
    pd.testing.assert_series_equal(again["predicted"], first["scores"]["predicted"])


def test_frames_of_samples_and_models_of_ones_own_join(examples):
    second = examples[1]
    assert "Etch" in second["analysis"].study.layout.steps
    assert (second["board"].loc[["bayes", "conformer"], "roc_auc"] > 0.7).all()


def test_the_documented_members_exist(examples):
    analysis = examples[0]["analysis"]
    assert documented("An analysis") <= set(dir(analysis))
    assert documented("A study") <= set(dir(analysis.study))


def test_a_misspelt_keyword_is_named():
    with pytest.raises(fabnb.InputError, match="did you mean `time`"):
        fabnb.analyse(wafers(60), targets={"Result": {"fail": "Fail"}}, tim="Time")

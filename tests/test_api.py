"""The public names are documented, and are all that notebooks, docs and benchmarks use."""

import ast
import inspect
import json
import re
import runpy
import subprocess
import sys
from argparse import ArgumentParser
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exports import samples, wafers
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas.api.typing import DataFrameGroupBy
from projects import ROOT

import fabnb

REFERENCE = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))
MODULES = {module.__name__: module for module in REFERENCE["public_modules"]()}
USERS = ["README.md", "docs/*.md", "book/pages/*.md", "notebooks/*.ipynb", "benchmarks/*.py"]
# An attribute of one of these may share its name with a private member of fabnb's.
FOREIGN = [pd.DataFrame, pd.Series, pd.Index, DataFrameGroupBy, pd.Series.str, pd.Series.dt]
FOREIGN += [np.ndarray, np.random.Generator, Axes, Figure, Path, ArgumentParser]
FOREIGN += [Future, str, dict, list, set]
# A chapter's sentences, which its template names; and a script's own objects.
NOT_FABNBS = ("words", "self", "arguments")


def public_callables():
    """By name, each public function and class, and each public method."""
    found = {thing.__name__: thing for thing in REFERENCE["returned_classes"]()}
    for name, module in MODULES.items():
        offered = REFERENCE["offered_by"](module)
        found |= {f"{name}.{key}": thing for key, thing in offered.items() if callable(thing)}
    for name, thing in list(found.items()):
        methods = REFERENCE["listed_in"](thing, "Methods") if inspect.isclass(thing) else []
        found |= {f"{name}.{method}": getattr(thing, method) for method in methods}
    return found


def members_of(kind):
    """Methods, properties, fields and whatever its methods assign to `self`."""
    assigned = getattr(kind, "__static_attributes__", ())
    return {*vars(kind), *inspect.get_annotations(kind), *assigned}


@pytest.fixture(scope="module")
def private_members():
    every = set().union(*map(members_of, REFERENCE["package_classes"]()))
    public = {"model_copy"}  # Settings and models are pydantic's.
    for kind in REFERENCE["package_classes"]():
        if kind.__module__.startswith("fabnb.config."):  # The page on parameters has these.
            public |= set(getattr(kind, "model_fields", ()))
    for thing in filter(inspect.isclass, public_callables().values()):
        public |= {*REFERENCE["members_of"](thing), *getattr(thing, "__members__", ())}
    return every - public - {name for kind in FOREIGN for name in dir(kind)}


def code_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
        return "\n".join("".join(cell["source"]) for cell in cells)
    if path.suffix == ".md":
        return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    return text


def private_names_in(code, private_members):
    nodes = list(ast.walk(ast.parse(code)))
    imported = {}  # Each name's dotted path.
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {alias.asname or alias.name: package + alias.name for alias in node.names}
    private_members = private_members - names_defined_by(nodes)
    paths = set(imported.values())
    found = set()
    for node in nodes:
        if not isinstance(node, ast.Attribute):
            continue
        start, *rest = ast.unparse(node).split(".")
        if start in imported and all(map(str.isidentifier, rest)):
            paths.add(".".join([imported[start], *rest]))
        elif start not in NOT_FABNBS and node.attr in private_members:
            found.add(node.attr)
    return found | {path for path in paths if not is_public_path(path)}


def names_defined_by(nodes):
    """The code's own functions and fields."""
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return functions | {ast.unparse(n.target) for n in nodes if isinstance(n, ast.AnnAssign)}


def is_public_path(path):
    module, _, name = path.rpartition(".")
    if module in MODULES:
        return name in (*MODULES[module].__all__, "__version__", "__file__")
    is_member = module.startswith("fabnb.") and is_public_path(module)
    return is_member or not path.startswith("fabnb.")


@pytest.mark.parametrize(
    "path",
    sorted(path for pattern in USERS for path in ROOT.glob(pattern)),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_notebooks_docs_and_benchmarks_use_only_public_names(path, private_members):
    assert not private_names_in(code_of(path), private_members)
    if path.suffix == ".md":  # Its prose too.
        named = set(re.findall(r"`fabnb\.(\w+)", path.read_text(encoding="utf-8")))
        assert named <= {*fabnb.__all__, "__version__"}


@pytest.mark.parametrize(
    ("code", "private"),
    [
        ("model.recent.raw", {"recent"}),
        ("model.period.assumed_result_time", {"assumed_result_time"}),
        ("from fabnb.policy.decide import decide", {"fabnb.policy.decide.decide"}),
        ("from fabnb import report\nreport.words", {"fabnb.report.words"}),
        ("import fabnb\nfabnb.serving", {"fabnb.serving"}),
    ],
)
def test_a_private_name_is_noticed(code, private, private_members):
    assert private <= private_names_in(code, private_members)


def test_each_public_call_describes_its_parameters():
    undescribed = {}
    for name, thing in public_callables().items():
        text = REFERENCE["docstring"](thing)
        described = re.findall(r"\w+", " ".join(entry.name for entry in text["Parameters"]))
        is_ours = inspect.isroutine(thing) and thing.__module__.startswith("fabnb")
        taken = set(inspect.signature(thing).parameters) - {"self"} if is_ours else set()
        if not any(text["Summary"]) or taken - set(described):
            undescribed[name] = taken - set(described)
    assert not undescribed


def test_the_documented_members_exist():
    for name, thing in public_callables().items():
        if inspect.isclass(thing):
            members = set().union(*map(members_of, thing.__mro__))
            assert set(REFERENCE["members_of"](thing)) <= members, name


def test_the_reference_is_up_to_date():
    paths = [ROOT / "docs" / "api.md", *ROOT.glob("docs/reference/*")]
    written = {path: path.read_text(encoding="utf-8") for path in paths}
    assert written == REFERENCE["pages"](), "Run: python docs/write_reference.py"


def test_the_version_is_printed():
    printed = subprocess.check_output([sys.executable, "-m", "fabnb", "--version"], cwd=ROOT)
    assert printed.split() == [b"fabnb", fabnb.__version__.encode()]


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
        page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
        for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(example, given)
            left.append(dict(given))
    assert not list(folder.iterdir())
    return left


@pytest.mark.slow
def test_a_frame_becomes_a_model_that_scores_and_saves(examples, tmp_path):
    first = examples[0]
    assert first["verdict"].usable and first["verdict"].score["low"] > 0.7
    risk = first["scores"]["risk"].groupby(first["later"]["Result"].to_numpy()).mean()
    assert risk["Fail"] > 2 * risk["Pass"]
    first["model"].save(tmp_path)
    again = fabnb.load(tmp_path).predict(first["new_wafers"])
    pd.testing.assert_series_equal(again["predicted"], first["scores"]["predicted"])


@pytest.mark.slow
def test_frames_of_samples_and_models_of_ones_own_join(examples):
    second = examples[1]
    assert "Etch" in second["analysis"].study.layout.steps
    assert (second["board"].loc[["bayes", "conformer"], "roc_auc"] > 0.7).all()


def test_a_misspelt_keyword_is_named():
    with pytest.raises(fabnb.InputError, match="did you mean `time`"):
        fabnb.analyse(wafers(60), targets={"Result": {"fail": "Fail"}}, tim="Time")

"""Rules of the package's layout that import-linter and ruff cannot state."""

import ast
import gc
import os
import subprocess
import sys
import tomllib

import grimp
import pytest
from projects import ROOT

from fabnb._project.process import prepare_process
from fabnb.files import replacing

# Each takes a good part of a second to import, or is missing from some installations.
HEAVY = {"keras", "tensorflow", "jax", "tf2onnx", "onnxruntime", "skl2onnx", "skops", "sklearn"}
HEAVY |= {"scipy", "lightgbm", "matplotlib", "pandas", "pydantic", "pyspark", "stdf_convert"}
HEAVY |= {"numpy", "dvc", "papermill", "jupyter_book", "psutil"}
MODULES = sorted(ROOT.glob("fabnb/**/*.py"))


def late_imports(path):
    """The modules that a file imports inside functions, some with a name of theirs after them."""
    functions = [
        n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.FunctionDef)
    ]
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_an_import_inside_a_function_defers_a_heavy_library():
    graph = grimp.build_graph("fabnb", include_external_packages=True, cache_dir=None)
    needless = []
    for path in MODULES:
        for name in late_imports(path):
            module = name if name in graph.modules else name.rpartition(".")[0]
            brought_in = {name.partition(".")[0]}
            if name.startswith("fabnb."):
                brought_in = graph.find_upstream_modules(module)
            if not brought_in & HEAVY:
                needless.append((path.name, name))
    assert not needless


def test_all_sql_lives_with_the_log():
    with_sql = [path for path in MODULES if "SELECT " in path.read_text("utf-8")]
    assert with_sql
    for path in with_sql:
        place = path.relative_to(ROOT / "fabnb").as_posix()
        assert place.startswith(("serving/log/", "formats/log")), place


def test_the_installation_that_only_scores_has_the_same_bounds():
    whole, scoring = (
        tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
        for folder in (ROOT, ROOT / "scoring")
    )
    assert set(scoring["dependencies"]) < set(whole["dependencies"])
    assert scoring["requires-python"] == whole["requires-python"]


def test_only_fabnbs_own_processes_change_pythons_settings(monkeypatch):
    code = "import gc; before = gc.get_threshold(); import fabnb; fabnb.load, fabnb.analyse;"
    subprocess.run([sys.executable, "-c", f"{code}assert gc.get_threshold() == before"], check=True)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    usual = gc.get_threshold()
    try:
        gc.set_threshold(2000)
        prepare_process()
        assert gc.get_threshold()[0] > 2000
    finally:
        gc.set_threshold(*usual)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")
def test_a_replaced_file_is_written_beside_its_place_with_the_usual_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with replacing(tmp_path / "scores.csv") as file:
        assert file.parent == tmp_path
        file.write_text("new")
    assert (tmp_path / "scores.csv").stat().st_mode == (tmp_path / "plain").stat().st_mode
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "scores.csv") as file:
        file.write_text("half")
        raise KeyboardInterrupt
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plain", "scores.csv"]
    assert (tmp_path / "scores.csv").read_text() == "new"

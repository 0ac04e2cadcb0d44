"""The code that a notebook may use, and a hash of it that overlooks comments and help."""

import ast
import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fabnb._project import PACKAGE
from fabnb._project.pipeline.stages import NETWORK_STAGES, TRAINING_STAGES
from fabnb.errors import InputError

# Parts of the package, as the start of a path inside it.
NEVER_IN_A_NOTEBOOK = ("_project/cli", "_project/commands", "_project/site", "_project/public")
NETWORKS = ("networks/",)
# What cannot change a trained model: reading, deciding, serving, explaining and showing.
NOT_FOR_TRAINING = (
    "read/",
    "policy/",
    "serving/",
    "report/",
    "causes",
    "maps",
    "monitoring",
    "evaluation/assembly",
    "evaluation/causes",
    "evaluation/champion",
    "evaluation/earlier",
    "evaluation/false_alarms",
    "evaluation/maps",
    "evaluation/monitoring",
    "evaluation/places",
    "evaluation/normal",
    "evaluation/overview",
    "evaluation/refit",
    "evaluation/replay_figures",
    "evaluation/replay_loop",
    "evaluation/sampling",
    "evaluation/screening",
    "evaluation/sensitivity",
    "evaluation/service",
    "evaluation/simple_guess",
    "evaluation/summary",
    "evaluation/takeover",
    "evaluation/trial",
    "evaluation/verdict",
)
# The notebooks that train, and those whose every rerun would make them train again.
FOR_TRAINING = {*TRAINING_STAGES, "baselines", "select", "simulate"}
NAMES_A_NETWORK = re.compile("ConFormer|HNSparse|keras")
IMPORT_LINE = re.compile(r"(?m)^\s*(?:from|import) .*")
PACKAGE_IMPORT = re.compile(r"(?m)^\s*(?:from|import) fabnb\.([\w.]+)")


@dataclass(frozen=True)
class NotebookCode:
    notebook: Path
    cells: list[str]  # The text of every cell, since the book shows the prose too.
    modules: list[Path]  # The project's and the package's.

    def hash(self) -> str:
        modules = sorted(map(_meaning_of, self.modules))
        return hashlib.sha256("".join([*modules, *self.cells]).encode()).hexdigest()


def notebook_code(root: Path, name: str) -> NotebookCode:
    path = root / "notebooks" / f"{name}.ipynb"
    if not path.is_file():
        return NotebookCode(path, [], [])  # DVC says so, if the project has this stage.
    try:
        cells = json.loads(path.read_bytes())["cells"]
    except ValueError, KeyError:
        raise InputError(f"notebooks/{path.name} is not a valid notebook.") from None
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    _require_package_modules(code, path)

    project_modules = _project_modules(root, code)
    all_code = "\n".join([code, *project_modules.values()])
    unused: tuple[str, ...] = NEVER_IN_A_NOTEBOOK
    if name in FOR_TRAINING:
        unused += NOT_FOR_TRAINING
    if name not in NETWORK_STAGES and not NAMES_A_NETWORK.search(all_code):
        unused += NETWORKS
    package_modules = [
        module
        for module in PACKAGE.rglob("*.py")
        if not module.relative_to(PACKAGE).as_posix().startswith(unused)
    ]
    texts = ["".join(cell["source"]) for cell in cells]
    return NotebookCode(path, texts, [*project_modules, *package_modules])


def hash_package_ahead() -> None:
    """Parse the package's modules now, so that forks of this process need not."""
    for module in PACKAGE.rglob("*.py"):
        _meaning_of(module)


def _require_package_modules(code: str, notebook: Path) -> None:
    for module in PACKAGE_IMPORT.findall(code):
        place = PACKAGE / module.replace(".", "/")
        if not (place / "__init__.py").exists() and not place.with_suffix(".py").exists():
            raise InputError(f"notebooks/{notebook.name} imports fabnb.{module}, which has gone.")


def _project_modules(root: Path, code: str) -> dict[Path, str]:
    """The text of each module in the project's folder that `code` imports, directly or not."""
    found: dict[Path, str] = {}
    unread = [code]
    while unread:
        imports = " ".join(IMPORT_LINE.findall(unread.pop()))
        for name in set(re.findall(r"\w+", imports)) - {"fabnb"}:
            for module in {*root.glob(f"{name}.py"), *root.glob(f"{name}/**/*.py")} - set(found):
                found[module] = module.read_text("utf-8", "replace")
                unread.append(found[module])
    return found


def _meaning_of(module: Path) -> str:
    """A hash of a module, less its comments, its layout and its help."""
    return _hash_source(module.read_bytes(), module.is_relative_to(PACKAGE / "config"))


@cache
def _hash_source(source: bytes, declares_parameters: bool) -> str:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return hashlib.sha256(source).hexdigest()  # Running it will say what is wrong, and where.
    tree = _WithoutDocstrings().visit(tree)
    if declares_parameters:
        tree = _WithoutDescriptions().visit(tree)
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node


class _WithoutDescriptions(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "option":
            del node.args[1:]  # A parameter's description follows its default.
        return self.generic_visit(node)

"""Follow imports, without running them, to find and hash the code that a stage uses."""

import ast
import hashlib
import json
import re
from functools import cache
from pathlib import Path

from fabnb._project import PACKAGE
from fabnb._project.pipeline.stages import NETWORK_STAGES
from fabnb.errors import InputError

# Most stages take only a few of these modules' steps, so their imports count step by step.
STEPS = ("fabnb.analysis", "fabnb._project.pipeline.stage")


def stage_hash(root: Path, stage: str) -> str:
    path = root / "notebooks" / f"{stage}.ipynb"
    if not path.is_file():
        return ""  # DVC says so, if the project has this stage.
    notebook = _notebook_code(path)
    for module in re.findall(r"(?m)^\s*(?:from|import) (fabnb\.[\w.]+)", ast.unparse(notebook)):
        if not _file(root, module):
            raise InputError(f"notebooks/{path.name} imports {module}, which fabnb no longer has.")
    waiting, files = [_homes().get(name, name) for name in _imports(notebook, "")], set()
    networks = stage in NETWORK_STAGES or any(".estimators." in name for name in waiting)
    used = _names_in_steps(root, notebook)
    while waiting:
        name = waiting.pop()
        file, parent = _file(root, name), name.rpartition(".")[0]
        if not name or file in files or (name.startswith("fabnb.networks.") and not networks):
            continue
        waiting.append(parent)
        if file:
            files.add(file)
            found = _imports(_tree(file), name if file.stem == "__init__" else parent)
            needed = [n for n in found if name not in STEPS or n.rpartition(".")[2] in used]
            waiting += [_homes().get(n, n) for n in needed]
    return hashlib.sha256("".join(sorted(map(_file_meaning, files))).encode()).hexdigest()


def _names_in_steps(root: Path, notebook: ast.Module) -> set[str]:
    """The names in the steps that a notebook calls, and in the steps that those call."""
    trees = [_tree(file) for module in STEPS if (file := _file(root, module))]
    steps = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    reached: list[ast.AST] = [notebook]
    names = {"Analysis", "__init__"}  # What every stage starts from.
    for tree in reached:
        names |= {getattr(node, "attr", getattr(node, "id", "")) for node in ast.walk(tree)}
        reached += [step for step in steps if step.name in names and step not in reached]
    return names


@cache
def _imports(tree: ast.AST, package: str) -> list[str]:
    """Dotted names, each a module or something in one."""
    aliases, found = {"fabnb"}, []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
            aliases |= {a.asname for a in node.names if a.asname and a.name == "fabnb"}
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            found += [".".join(filter(None, [above, node.module, a.name])) for a in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in aliases:
            found.append(f"fabnb.{node.attr}")
    return found


@cache
def _homes() -> dict[str, str]:
    """Where each public name is defined."""
    stub = _tree(PACKAGE / "__init__.pyi")
    return {f"fabnb.{name.rpartition('.')[2]}": name for name in _imports(stub, "fabnb")}


def _file(root: Path, module: str) -> Path | None:
    """A module of the package, or one of the user's own in the project's folder."""
    parts = module.split(".")
    path = (PACKAGE.parent if parts[0] == "fabnb" else root).joinpath(*parts)
    return next(filter(Path.is_file, [path / "__init__.py", Path(f"{path}.py")]), None)


def _notebook_code(path: Path) -> ast.Module:
    try:
        cells = json.loads(path.read_bytes())["cells"]
    except (ValueError, KeyError):
        raise InputError(f"notebooks/{path.name} is not a valid notebook.") from None
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    without_magics = [re.sub(r"(?m)^(\s*)[%!]+\w.*", r"\1pass", source) for source in sources]
    return ast.Module([node for source in without_magics for node in _parse(source).body], [])


@cache
def _tree(file: Path) -> ast.Module:
    return _parse(file.read_bytes())


def _parse(source: str | bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.Module([], [])  # Running it will say what is wrong, and where.


@cache
def _file_meaning(file: Path) -> str:
    return _meaning(_tree(file))


def _meaning(node: object) -> str:
    """Code less its comments, layout and help. Unlike `ast.dump`, it is alike on every Python."""
    if isinstance(node, list):
        return ",".join(filter(None, map(_meaning, node)))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""  # A docstring.
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "option":
        return _meaning([*node.args[:1], *node.keywords])  # A parameter, less its description.
    if isinstance(node, ast.AST):
        fields = [(name, _meaning(value)) for name, value in ast.iter_fields(node)]
        return f"{type(node).__name__}({','.join(f'{n}={text}' for n, text in fields if text)})"
    return "" if node is None else repr(node)

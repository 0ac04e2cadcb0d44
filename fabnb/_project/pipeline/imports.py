"""Follow imports, without running them, to find and hash the code that a stage uses."""

import ast
import hashlib
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import fabnb
from fabnb.errors import InputError

RUNNER, BOOK_BUILDER = "fabnb._project.pipeline.runner", "fabnb._project.site.build"
Import = tuple[str, frozenset[str]]  # A module, and the names that may be taken from it.


def stage_hash(root: Path, stage: str, networks: bool) -> str:
    """Comments, layout, docstrings and help text change no result, so they are left out."""
    path = root / "notebooks" / f"{stage}.ipynb"
    if not path.is_file():
        return ""  # DVC says so, if the project has this stage.
    notebook = _notebook_code(path)
    if missing := ", ".join(_missing(root, notebook)):
        raise InputError(
            f"notebooks/{path.name} imports {missing}, which the installed fabnb does not have. "
            "Run `fabnb upgrade`, and then correct any import that you added."
        )
    files = _used(root, [(RUNNER, frozenset()), *_imports(notebook, "")], networks)
    return _digest([_meaning(_text(file)) for file in files])


def book_hash(root: Path) -> str:
    extensions = re.findall(r"\bfabnb\.[\w.]+", _text(root / "book" / "_config.yml"))
    starts: list[Import] = [(module, frozenset()) for module in (BOOK_BUILDER, *extensions)]
    return _digest([_text(file) for file in _used(root, starts, networks=False)])


def _used(root: Path, starts: list[Import], networks: bool) -> set[Path]:
    """Without `networks`, Keras is never loaded, so neither is our code that imports it."""
    files: set[Path] = set()
    seen, waiting = set(starts), list(starts)
    while waiting:
        module, names = waiting.pop()
        file = _file(root, module)
        if file is None or (not networks and _loads_keras(root, module)):
            continue
        files.add(file)
        is_package, parent = file.name == "__init__.py", module.rpartition(".")[0]
        tree = _parse(_text(file))
        if is_package and "def __getattr__" in _text(file):
            tree = _needed(tree, names)
        found = {(parent, frozenset()), *_imports(tree, module if is_package else parent)} - seen
        seen |= found
        waiting += found
    return files


def _needed(package: ast.Module, names: frozenset[str]) -> ast.Module:
    """What a lazy package runs when imported, and what it loads to provide one of `names`.
    It has to import those under `TYPE_CHECKING`, as it does for editors' sake."""
    late = [
        node
        for node in ast.walk(package)
        if (isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in names)
        or (isinstance(node, ast.ImportFrom) and names & {a.asname or a.name for a in node.names})
    ]
    return ast.Module([*_at_once(package).body, *late], [])


def _at_once(module: ast.Module) -> ast.Module:
    return ast.Module([n for n in module.body if isinstance(n, ast.Import | ast.ImportFrom)], [])


@lru_cache(maxsize=1024)
def _loads_keras(root: Path, module: str) -> bool:
    file = _file(root, module)
    if file is None or file.name == "__init__.py" or not module.startswith("fabnb."):
        return module == "keras"
    imports = _imports(_at_once(_parse(_text(file))), module.rpartition(".")[0])
    return any(_loads_keras(root, name) for name, _ in imports)


@lru_cache(maxsize=1024)
def _imports(tree: ast.Module, package: str) -> list[Import]:
    attributes = frozenset(n.attr for n in ast.walk(tree) if isinstance(n, ast.Attribute))
    found: list[Import] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(alias.name, attributes) for alias in node.names]
            found += [(alias.name.partition(".")[0], attributes) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [above, node.module]))
            found.append((module, frozenset(alias.name for alias in node.names)))
            found += [(f"{module}.{alias.name}", attributes) for alias in node.names]
    return found


def _missing(root: Path, notebook: ast.Module) -> Iterator[str]:
    for node in ast.walk(notebook):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module = getattr(node, "module", None)
                name = f"{module}.{alias.name}" if module else alias.name
                file = _file(root, module) if module else None
                defined = file and alias.name in ("*", *re.findall(r"\w+", _text(file)))
                if name.startswith("fabnb.") and not (defined or _file(root, name)):
                    yield name


def _file(root: Path, module: str) -> Path | None:
    """A module of the package, or one of the user's own in the project's folder."""
    parts = module.split(".")
    path = (Path(fabnb.__file__).parents[1] if parts[0] == "fabnb" else root).joinpath(*parts)
    files = [path / "__init__.py", path.with_suffix(".py")] if module else []
    return next(filter(Path.is_file, files), None)


def _notebook_code(path: Path) -> ast.Module:
    try:
        cells = json.loads(path.read_bytes())["cells"]
    except (ValueError, KeyError):
        raise InputError(f"notebooks/{path.name} is not a valid notebook.") from None
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    without_magics = [re.sub(r"(?m)^(\s*)[%!]+\w.*", r"\1pass", source) for source in sources]
    return ast.Module([node for source in without_magics for node in _parse(source).body], [])


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""


@lru_cache(maxsize=1024)
def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.Module([], [])  # Running it will say what is wrong, and where.


@lru_cache(maxsize=1024)
def _meaning(source: str) -> str:
    """Unlike `ast.dump`, this is the same on every version of Python."""

    def written(node: object) -> str:
        if isinstance(node, list):
            return ",".join(filter(None, map(written, node)))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return ""  # A docstring.
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "option":
            return written([*node.args[:1], *node.keywords])  # A parameter, less its description.
        if isinstance(node, ast.AST):
            fields = [(name, written(value)) for name, value in ast.iter_fields(node)]
            return f"{type(node).__name__}({','.join(f'{n}={text}' for n, text in fields if text)})"
        return "" if node is None else repr(node)

    return written(_parse(source))


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()

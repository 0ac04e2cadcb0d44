"""Hash the code that a stage may use, less its comments and help."""

import ast
import hashlib
import json
import re
from functools import cache
from pathlib import Path

from fabnb._project import PACKAGE
from fabnb._project.pipeline.stages import NETWORK_STAGES
from fabnb.errors import InputError

NEVER_IN_A_NOTEBOOK = {"cli", "commands", "site"}  # Folders of the package.
NAMES_A_NETWORK = re.compile("ConFormer|HNSparse|keras")


def stage_hash(root: Path, notebook: str) -> str:
    path = root / "notebooks" / f"{notebook}.ipynb"
    if not path.is_file():
        return ""  # DVC says so, if the project has this stage.
    try:
        cells = json.loads(path.read_bytes())["cells"]
    except ValueError, KeyError:
        raise InputError(f"notebooks/{path.name} is not a valid notebook.") from None
    texts = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    for module in re.findall(r"(?m)^\s*(?:from|import) fabnb\.([\w.]+)", "\n".join(texts)):
        place = PACKAGE / module.replace(".", "/")
        if not any(map(Path.exists, [place / "__init__.py", place.with_suffix(".py")])):
            raise InputError(f"notebooks/{path.name} imports fabnb.{module}, which has gone.")
    files: set[Path] = set()
    for text in texts:  # It grows by the project's own modules, which may import more of them.
        imports = " ".join(re.findall(r"(?m)^\s*(?:from|import) .*", text))
        for name in set(re.findall(r"\w+", imports)) - {"fabnb"}:
            found = {*root.glob(f"{name}.py"), *root.glob(f"{name}/**/*.py")} - files
            texts += [file.read_text("utf-8", "replace") for file in found]
            files |= found
    networks = notebook in NETWORK_STAGES or any(map(NAMES_A_NETWORK.search, texts))
    unused = NEVER_IN_A_NOTEBOOK | (set() if networks else {"networks"})
    files |= {file for file in PACKAGE.rglob("*.py") if file.parent.name not in unused}
    parts = [*sorted(map(_file_meaning, files)), *("".join(cell["source"]) for cell in cells)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()


@cache
def _file_meaning(file: Path) -> str:
    try:
        return _meaning(ast.parse(file.read_bytes()))
    except SyntaxError:
        return ""  # Running it will say what is wrong, and where.


def _meaning(node: object) -> str:
    """Code less its comments, layout and help. Unlike `ast.dump`, it is alike on every Python."""
    if isinstance(node, list):
        return ",".join(filter(None, map(_meaning, node)))
    if not isinstance(node, ast.AST):
        return "" if node is None else repr(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""  # A docstring.
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "option":
        return _meaning([*node.args[:1], *node.keywords])  # A parameter, less its description.
    fields = [f"{name}={text}" for name in node._fields if (text := _meaning(getattr(node, name)))]
    return f"{type(node).__name__}({','.join(fields)})"

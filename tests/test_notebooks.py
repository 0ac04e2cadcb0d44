"""The notebooks stay readable from the top."""

import ast
import builtins
import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))


def code_cells(name):
    cells = json.loads((FOLDER / f"{name}.ipynb").read_bytes())["cells"]
    return {cell["id"]: "".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"}


@pytest.mark.parametrize("name", NAMES)
def test_cells_use_no_name_from_a_later_cell(name):
    known = set(dir(builtins))
    for cell, source in code_cells(name).items():
        used = set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Name):
                (used if isinstance(node.ctx, ast.Load) else known).add(node.id)
            known |= {getattr(node, field, None) for field in ("name", "asname", "arg")}
        assert used <= known, cell

"""The files that a project copies from fabnb, and the record of how they came.

The record holds a hash of each cell or paragraph, which tells a user's edits from fabnb's changes.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from fabnb._project import TEMPLATE
from fabnb.errors import InputError
from fabnb.files import project_root

type Record = dict[str, str]  # The hashes of each file's pieces, by its path in a project.

KEPT_UP_TO_DATE = (
    "notebooks",
    "book/pages",
    "book/_static",
    "book/templates",
    "book/_config.yml",
    "dvc.yaml",
    ".dvcignore",
)
PROSE = "book/pages/"  # Old copies of these work with any version.
RECORD = ".fabnb-template.yaml"  # JSON is YAML, and that ending gets past a project's .gitignore.
FIRST_RECORD = Path(__file__).with_name("first_record.yaml")  # 0.1.0's projects have none.


def fitting_project() -> Path:
    """The project's root, unless its files are for another version of the package."""
    root = project_root()
    recorded = recorded_files(root)
    for name, installed in installed_files().items():
        if name.startswith(PROSE) or installed == recorded.get(name):
            continue
        if installed != hashes_of(pieces_of(root / name)):
            raise InputError(
                f"This project's {name} came with another version of fabnb than the one that is "
                "installed. Run `fabnb upgrade`, which keeps a copy of what you edited."
            )
    return root


def is_fabnb_itself(root: Path) -> bool:
    return (root / "fabnb" / "__init__.py").is_file()


def record_template(root: Path) -> None:
    (root / RECORD).write_text(json.dumps(installed_files(), indent=1) + "\n", newline="\n")


def installed_files() -> Record:
    tops = [TEMPLATE / name for name in KEPT_UP_TO_DATE]
    paths = [path for top in tops for path in (top, *sorted(top.glob("*"))) if path.is_file()]
    return {path.relative_to(TEMPLATE).as_posix(): hashes_of(pieces_of(path)) for path in paths}


def recorded_files(root: Path) -> Record:
    if is_fabnb_itself(root):
        return installed_files()
    record = root / RECORD if (root / RECORD).exists() else FIRST_RECORD
    try:
        recorded = json.loads(record.read_bytes())
    except ValueError:
        raise InputError(f"{RECORD} is damaged. Restore it from Git.") from None
    for name in recorded:
        if Path(name).anchor or ".." in Path(name).parts:
            raise InputError(f"{RECORD} lists {name}, which is outside the project.")
    return recorded


def pieces_of(path: Path) -> list[str]:
    """What a person wrote: a notebook's cells without their outputs, or a text's paragraphs."""
    if not path.is_file():
        return []
    text = path.read_text("utf-8", "replace")  # Also undoes the line ends of Git on Windows.
    with suppress(ValueError, LookupError, TypeError):
        return [_cell_as_text(cell) for cell in json.loads(text)["cells"]]
    return text.split("\n\n")


def hashes_of(pieces: list[str]) -> str:
    return " ".join(hashlib.sha256(piece.encode()).hexdigest()[:8] for piece in pieces)


def _cell_as_text(cell: dict) -> str:
    tags = " ".join(cell["metadata"].get("tags", []))
    return f"# %% {cell['cell_type']} {tags}\n" + "".join(cell["source"])

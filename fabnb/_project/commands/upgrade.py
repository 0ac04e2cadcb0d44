"""`fabnb upgrade`: bring a project's copies of the notebooks, pages and stages up to date.

A project records a hash of each cell or paragraph as it came, which tells its edits from ours.
"""

import difflib
import hashlib
import json
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from fabnb._project import TEMPLATE
from fabnb._project.commands.init import COPIED
from fabnb.config.params import project_root
from fabnb.errors import InputError

RECORD = ".fabnb-template.yaml"  # JSON is YAML, and that ending gets past a project's .gitignore.
FIRST_RECORD = Path(__file__).with_name("first_record.yaml")  # For a project that has none.


def record_template(root: Path) -> None:
    (root / RECORD).write_text(json.dumps(_installed(), indent=1) + "\n", newline="\n")


def fitting_project() -> Path:
    """The project's root, unless its files are for another version of the package."""
    recorded = _recorded(root := project_root())
    for name, new in _installed().items():
        is_prose = name.startswith("book/pages/")
        if not is_prose and new != recorded.get(name) and new != _hashes(_pieces(root / name)):
            raise InputError(
                f"This project's {name} came with another version of fabnb than the one that is "
                "installed. Run `fabnb upgrade`, which keeps a copy of what you edited."
            )
    return root


def upgrade_project(root: Path) -> str:
    if (root / "fabnb" / "__init__.py").is_file():
        raise InputError("This is fabnb's own repository, which Git keeps up to date.")
    before, after = _recorded(root), _installed()
    backups = root / "before-upgrade" / f"{datetime.now():%Y-%m-%d-%H%M%S}"
    changed = [name for name in sorted(before | after) if before.get(name) != after.get(name)]
    lines = [_upgrade(root, name, before.get(name, ""), backups / name) for name in changed]
    record_template(root)
    if backups.exists():
        (backups / ".dvcignore").write_text("*\n")  # Or DVC would run a copy of dvc.yaml too.
        lines.append(f"Your versions, and how they differ, are in {backups.relative_to(root)}.")
    return "\n".join(filter(None, lines)) or "The project is up to date."


def _upgrade(root: Path, name: str, came: str, backup: Path) -> str:
    path = root / name
    own, new = _pieces(path), _pieces(TEMPLATE / name)
    if own == new or (came and not own):
        return ""  # Already done, or deleted by the user.
    edited = _hashes(own) != came
    if edited and own and not new:
        return f"kept      {name}, which you edited and fabnb no longer uses"
    if own and (edited or b'"output_type"' in path.read_bytes()):  # Outputs are the user's too.
        backup.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, backup)
        sides = ("\n\n".join(pieces).splitlines() for pieces in (new, own))
        diff = difflib.unified_diff(next(sides), next(sides), "new", "yours", lineterm="")
        Path(f"{backup}.diff").write_text("\n".join(diff), encoding="utf-8")
    if not new:
        path.unlink()
        return f"removed   {name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(TEMPLATE / name, path)
    if not (own and edited):
        return f"{'replaced' if own else 'added':10}{name}"
    yours = [piece for piece in own if _hashes([piece]) not in came] or ["(only cuts or moves)"]
    return "\n\n".join([f"EDITED    {name} is now the new version. Redo your edits:", *yours, ""])


def _installed() -> dict[str, str]:
    tops = [TEMPLATE / name for name in COPIED if name != "params.yaml"]
    return {
        path.relative_to(TEMPLATE).as_posix(): _hashes(_pieces(path))
        for top in tops
        for path in (top, *sorted(top.glob("*")))
        if path.is_file()
    }


def _recorded(root: Path) -> dict[str, str]:
    if (root / "fabnb" / "__init__.py").is_file():
        return _installed()  # fabnb's own repository always fits.
    try:
        recorded = json.loads(next(filter(Path.exists, [root / RECORD, FIRST_RECORD])).read_bytes())
    except ValueError:
        raise InputError(f"{RECORD} is damaged. Restore it from Git.") from None
    if outside := [name for name in recorded if Path(name).anchor or ".." in Path(name).parts]:
        raise InputError(f"{RECORD} lists {outside[0]}, which is outside the project.")
    return recorded


def _pieces(path: Path) -> list[str]:
    """What a person wrote: a notebook's cells without their outputs, or a text's paragraphs."""
    if not path.is_file():
        return []
    text = path.read_text("utf-8", "replace")  # Also undoes the line ends of Git on Windows.
    with suppress(ValueError, LookupError, TypeError):
        return [
            f"# %% {cell['cell_type']} {' '.join(cell['metadata'].get('tags', []))}\n"
            + "".join(cell["source"])
            for cell in json.loads(text)["cells"]
        ]
    return text.split("\n\n")


def _hashes(pieces: list[str]) -> str:
    return " ".join(hashlib.sha256(piece.encode()).hexdigest()[:8] for piece in pieces)

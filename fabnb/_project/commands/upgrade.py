"""`fabnb upgrade`: bring a project's copies of the notebooks, pages and stages up to date."""

import difflib
import shutil
from datetime import datetime
from pathlib import Path

from fabnb._project import TEMPLATE
from fabnb._project.template import (
    hashes_of,
    installed_files,
    is_fabnb_itself,
    pieces_of,
    record_template,
    recorded_files,
)
from fabnb.errors import InputError


def upgrade_project(root: Path) -> str:
    if is_fabnb_itself(root):
        raise InputError("This is fabnb's own repository, which Git keeps up to date.")
    recorded = recorded_files(root)
    installed = installed_files()
    backups = root / "before-upgrade" / f"{datetime.now():%Y-%m-%d-%H%M%S}"
    lines = [
        _upgrade_file(root, name, recorded.get(name, ""), backups / name)
        for name in sorted(recorded | installed)
        if recorded.get(name) != installed.get(name)
    ]
    if any(lines) and not (root / ".gitattributes").exists():
        shutil.copyfile(TEMPLATE / ".gitattributes", root / ".gitattributes")
        lines.append("added     .gitattributes")
    record_template(root)
    if backups.exists():
        (backups / ".dvcignore").write_text("*\n")  # Or DVC would run a copy of dvc.yaml too.
        lines.append(f"Your versions, and how they differ, are in {backups.relative_to(root)}.")
    return "\n".join(filter(None, lines)) or "The project is up to date."


def _upgrade_file(root: Path, name: str, hashes_as_it_came: str, backup: Path) -> str:
    """Replace a file that fabnb has changed, and say what was done."""
    path = root / name
    users = pieces_of(path)
    new = pieces_of(TEMPLATE / name)
    deleted_by_user = hashes_as_it_came and not users
    if users == new or deleted_by_user:
        return ""
    if not users:
        _copy(TEMPLATE / name, path)
        return f"added     {name}"

    edited = hashes_of(users) != hashes_as_it_came
    if edited and not new:
        return f"kept      {name}, which you edited and fabnb no longer uses"
    if edited or b'"output_type"' in path.read_bytes():  # Stored outputs are the user's too.
        _back_up(path, backup, new)
    if not new:
        path.unlink()
        return f"removed   {name}"
    _copy(TEMPLATE / name, path)
    if not edited:
        return f"replaced  {name}"
    edits = [piece for piece in users if hashes_of([piece]) not in hashes_as_it_came]
    notice = f"EDITED    {name} is now the new version. Redo your edits:"
    return "\n\n".join([notice, *(edits or ["(only cuts or moves)"]), ""])


def _back_up(path: Path, backup: Path, new: list[str]) -> None:
    """Keep the user's file, beside a diff from the new version to it."""
    _copy(path, backup)
    new_lines = "\n\n".join(new).splitlines()
    users_lines = "\n\n".join(pieces_of(path)).splitlines()
    diff = difflib.unified_diff(new_lines, users_lines, "new", "yours", lineterm="")
    Path(f"{backup}.diff").write_text("\n".join(diff), encoding="utf-8")


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)

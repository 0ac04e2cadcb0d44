"""`fabnb upgrade`: bring a project's copies of the notebooks, pages and stages up to date.

A project records the template that it was made from, which tells the user's edits from ours.
"""

import difflib
import json
import lzma
import shutil
from datetime import datetime
from pathlib import Path

import fabnb
from fabnb._project.commands.init import COPIED
from fabnb._project.commands.merge import Conflict, merge, readable
from fabnb.errors import InputError

Files = dict[str, str]  # Text, by path within a project.
PACKAGE = Path(fabnb.__file__).parent
# JSON is YAML, and that ending gets the file past the project's .gitignore.
RECORD = ".fabnb-template.yaml"
# The record of a project from before projects kept one.
FIRST_TEMPLATE = Path(__file__).with_name("first_template.json.xz")


def record_template(root: Path) -> None:
    _write(root / RECORD, json.dumps(_installed(), indent=1))


def require_upgraded(root: Path) -> None:
    if _is_checkout(root):
        return
    recorded = _recorded(root)
    for name, text in _installed().items():
        runs = name == "dvc.yaml" or name.endswith(".ipynb")
        if runs and text not in (recorded.get(name), _read(root / name)):
            raise InputError(
                f"This project's {name} came with another version of fabnb than the one that is "
                "installed. Run `fabnb upgrade`, which keeps your edits."
            )


def upgrade_project(root: Path) -> str:
    if _is_checkout(root):
        raise InputError("This is fabnb's own repository, which Git keeps up to date.")
    before, after = _recorded(root), _installed()
    backups = Path("scratch", "before-upgrade", f"{datetime.now():%Y-%m-%d-%H%M%S}")
    lines = [
        _upgrade_file(root, name, before.get(name), after.get(name), backups)
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]
    record_template(root)
    if not any(lines):
        return "The project is up to date."
    if (root / backups).exists():
        lines.append(f"\nYour versions of the files that you had changed are in {backups}.")
    return "\n".join([*filter(None, lines), "Next: dvc repro"])


def _upgrade_file(root: Path, name: str, old: str | None, new: str | None, backups: Path) -> str:
    path = root / name
    own = _read(path)
    if own == new or (own is None and old is not None):
        return ""  # Already done, or deleted by the user.
    edited = own is not None and readable(name, own) != readable(name, old or "")
    if own is not None and own != old:  # Stored outputs are no edit, but are the user's too.
        (root / backups / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, root / backups / name)
    if new is None and edited:
        return f"kept      {name}, which you edited and fabnb no longer uses"
    if new is None:
        path.unlink()
        return f"removed   {name}"
    if own is None or not edited:
        _write(path, new)
        return f"{'added   ' if own is None else 'replaced'}  {name}"
    try:
        _write(path, merge(name, old or "", own, new))
        return f"merged    {name}, with your edits"
    except Conflict:
        came, yours = (readable(name, text).splitlines() for text in (old or "", own))
        edits = "\n".join(difflib.unified_diff(came, yours, "as it came", "yours", lineterm=""))
        _write(root / backups / f"{name}.diff", edits + "\n")
        _write(path, new)
        return f"CONFLICT  {name} is the new version. Make these edits again:\n{edits}\n"


def _is_checkout(root: Path) -> bool:
    return (root / "fabnb" / "__init__.py").is_file()


def _installed() -> Files:
    template = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parent
    tops = [template / name for name in COPIED if name != "params.yaml"]
    return {
        path.relative_to(template).as_posix(): text
        for top in tops
        for path in (top, *sorted(top.rglob("*")))
        if path.parent.name not in (".ipynb_checkpoints", "__pycache__")
        and (text := _read(path)) is not None
    }


def _recorded(root: Path) -> Files:
    try:
        recorded = json.loads(_read(root / RECORD) or lzma.decompress(FIRST_TEMPLATE.read_bytes()))
    except ValueError:
        raise InputError(f"{RECORD} is damaged. Restore it from Git.") from None
    if outside := [name for name in recorded if Path(name).anchor or ".." in Path(name).parts]:
        raise InputError(f"{RECORD} lists {outside[0]}, which is outside the project.")
    return recorded


def _read(path: Path) -> str | None:
    """Line ends are made alike, since Git changes them on Windows. Any byte survives."""
    return path.read_text("utf-8", "surrogateescape") if path.is_file() else None


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8", "surrogateescape", newline="\n")

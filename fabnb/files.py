"""Find files, and replace them safely. Runs on every `dvc repro`, so it imports nothing heavy."""

import glob
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from fabnb.errors import InputError


def project_root() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "params.yaml").is_file():
            return folder
    raise InputError("No params.yaml here or above. Go to a project, or make one: fabnb init DIR")


def expand(patterns: list[str], root: Path) -> list[Path]:
    """The files that the patterns name, sorted. A relative pattern starts at `root`."""
    found: set[Path] = set()
    for pattern in patterns:
        path = Path(pattern).expanduser()
        if (root / path).is_file():  # Brackets in a real name are not a glob.
            found.add(root / path)
            continue
        paths = [root / name for name in glob.glob(str(path), root_dir=root, recursive=True)]
        # Excel keeps a `~$` lock file beside an open workbook.
        matches = {path for path in paths if path.is_file() and not path.name.startswith("~$")}
        if not matches:
            raise InputError(
                f"No file matches '{pattern}' (looking from {root}). "
                "Give a file, or a glob such as 'exports/*.csv'."
            )
        found |= matches
    return sorted(found, key=Path.as_posix)  # The same order on every system.


def file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then takes `path`'s place in one step.

    A failure spares the earlier file, and two writers cannot mix. The file is made beside `path`,
    so it gets that folder's permissions. On Windows, one from a temporary folder would stay
    readable only by its writer.
    """
    unfinished = path.with_name(f".partial-{token_hex(6)}{path.suffix.lower()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield unfinished
        with unfinished.open("rb+") as stream:
            os.fsync(stream.fileno())
        unfinished.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Is it open elsewhere?") from None
    finally:
        with suppress(OSError):
            unfinished.unlink()

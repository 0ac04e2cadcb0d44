"""Turn paths and globs into files. Runs on every `dvc repro`, so it imports nothing heavy."""

import glob
from pathlib import Path

from fabnb.errors import InputError


def expand(patterns: list[str], root: Path) -> list[Path]:
    """The files that the patterns name, sorted. A relative pattern starts at `root`."""
    found: set[Path] = set()
    for pattern in patterns:
        literal = root / Path(pattern).expanduser()
        if literal.is_file():  # Brackets in a real name are not a glob.
            found.add(literal)
            continue
        names = glob.glob(str(Path(pattern).expanduser()), root_dir=root, recursive=True)
        # Excel keeps a `~$` lock file beside an open workbook.
        matches = {p for name in names if (p := root / name).is_file() and p.name[:2] != "~$"}
        if not matches:
            raise InputError(
                f"No file matches '{pattern}' (looking from {root}). "
                "Give a file, or a glob such as 'exports/*.csv'."
            )
        found |= matches
    return sorted(found, key=Path.as_posix)  # The same order on every system.

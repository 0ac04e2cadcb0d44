"""Compressed files, which are known by their first bytes."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from fabnb.errors import InputError

UNPACKING_ERRORS = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def _open_only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX", name)]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files. Unpack it first.")
        return archive.open(members[0])


UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"PK\x03\x04": _open_only_member,
}


def open_packed(path: Path) -> IO[bytes] | None:
    """The unpacked contents, or None if the file is not compressed."""
    with path.open("rb") as file:
        start = file.read(8)
    for pattern, unpack in UNPACKERS.items():
        if re.match(pattern, start):
            return unpack(path)
    return None

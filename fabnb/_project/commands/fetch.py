"""`fabnb fetch`: get a public data set, verify it and add its studies."""

import copy
import hashlib
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from lzma import LZMAError
from pathlib import Path, PurePosixPath

import pooch

from fabnb._project.commands.params_file import ParamsFile
from fabnb._project.public import DATA_SETS, DataSet, as_published
from fabnb.errors import InputError


def fetch(root: Path, name: str, source: Path | None) -> str:
    if name not in DATA_SETS:
        raise InputError(f"There is no data set '{name}'. Choose {' or '.join(DATA_SETS)}.")
    data_set, file = DATA_SETS[name], ParamsFile(root)
    with tempfile.TemporaryDirectory() as scratch:
        if source is None and not data_set.url.endswith(".zip"):
            raise InputError(f"Download {data_set.url}, and give their folder with --from.")
        if source is None:
            _download(data_set.url, Path(scratch), f"{name}.zip")
        folder = source or Path(scratch)
        found = _members(folder / name if (folder / name).is_dir() else folder, data_set)
    if digest(found) != data_set.digest:
        raise InputError(
            f"{source or data_set.url} does not hold the published {name} data: "
            + (f"the checksum of its {len(found)} files differs" if found else "no file was found")
            + f". Get a fresh copy from {data_set.url}, and give its folder with --from."
        )
    for relative, content in data_set.arrange(found).items():
        path = root / "data" / name / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    for study, sections in data_set.studies.items():
        if study not in file.params().studies:  # A second fetch keeps the user's edits.
            file.set_study(study, copy.deepcopy(sections))
    file.run(list(data_set.studies), only=False)
    file.save()
    studies = " and ".join(data_set.studies)
    return f"Verified {name}, wrote data/{name} and added {studies} to `run`. Next: dvc repro"


def digest(files: dict[str, bytes]) -> str:
    """One checksum over names and contents, since an archive's own bytes change on repacking."""
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _download(url: str, folder: Path, name: str) -> None:
    try:
        pooch.HTTPDownloader(timeout=60)(url, str(folder / name), None)
    except OSError as error:
        raise InputError(
            f"{url} could not be downloaded ({type(error).__name__}). Download it on another "
            "machine, and give its folder with --from."
        ) from None


def _members(folder: Path, data_set: DataSet) -> dict[str, bytes]:
    """The data set's files by bare name, loose or in archives. Nothing is unpacked by path."""
    found: dict[str, bytes] = {}
    for path in [folder] if folder.is_file() else sorted(folder.rglob("*")):
        try:
            for name, content in _contents(path, data_set):
                member = PurePosixPath(name)
                # The mirror of the CMP data also has working copies, outside `data/`.
                if member.name not in found or "data" in member.parts[-6:]:
                    found[member.name] = content
        except (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, LZMAError) as error:
            raise InputError(f"{path.name} is damaged ({error}). Get a fresh copy.") from None
    try:
        return as_published(found)
    except ValueError, KeyError:
        return {}


def _contents(path: Path, data_set: DataSet) -> Iterator[tuple[str, bytes]]:
    wanted = re.compile(f"(^|/)({data_set.members})$").search
    if wanted(path.name):
        yield path.as_posix(), path.read_bytes()
    elif not re.search(data_set.archives, path.name, re.IGNORECASE):
        return
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            yield from ((name, archive.read(name)) for name in filter(wanted, archive.namelist()))
    elif ".tar" in path.suffixes:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and wanted(member.name) and (stream := tar.extractfile(member)):
                    yield member.name, stream.read()

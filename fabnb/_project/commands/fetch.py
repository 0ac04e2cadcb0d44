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
    data_set = DATA_SETS[name]
    params_file = ParamsFile(root)
    published = _published_files(name, data_set, source)
    _verify(published, name, data_set, source)
    for relative, content in data_set.arrange(published).items():
        path = root / "data" / name / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    for study, sections in data_set.studies.items():
        if study not in params_file.params().studies:  # A second fetch keeps the user's edits.
            params_file.set_study(study, copy.deepcopy(sections))
    params_file.add_to_run(list(data_set.studies), only=False)
    params_file.save()
    studies = " and ".join(data_set.studies)
    return f"Verified {name}, wrote data/{name} and added {studies} to `run`. Next: dvc repro"


def _published_files(name: str, data_set: DataSet, source: Path | None) -> dict[str, bytes]:
    if source:
        return _members(source / name if (source / name).is_dir() else source, data_set)
    if not data_set.url.endswith(".zip"):
        raise InputError(f"Download {data_set.url}, and give their folder with --from.")
    with tempfile.TemporaryDirectory() as folder:
        _download(data_set.url, Path(folder), f"{name}.zip")
        return _members(Path(folder), data_set)


def _verify(files: dict[str, bytes], name: str, data_set: DataSet, source: Path | None) -> None:
    if digest(files) == data_set.digest:
        return
    fault = f"the checksum of its {len(files)} files differs" if files else "no file was found"
    raise InputError(
        f"{source or data_set.url} does not hold the published {name} data: {fault}. "
        f"Get a fresh copy from {data_set.url}, and give its folder with --from."
    )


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
    """The name and bytes of the file itself, or of each wanted file that it is an archive of."""
    is_wanted = re.compile(f"(^|/)({data_set.members})$").search
    is_archive = re.search(data_set.archives, path.name, re.IGNORECASE)
    if is_wanted(path.name):
        yield path.as_posix(), path.read_bytes()
    elif is_archive and path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for name in filter(is_wanted, archive.namelist()):
                yield name, archive.read(name)
    elif is_archive and ".tar" in path.suffixes:
        with tarfile.open(path) as tar:
            for member in tar:
                stream = tar.extractfile(member) if member.isfile() else None
                if stream and is_wanted(member.name):
                    yield member.name, stream.read()

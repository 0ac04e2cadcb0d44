"""Make sure that a stage runs on the files that its record describes.

DVC keeps a stage's results under the hash of its record. If a module or an export changed after
`configure` and was then put back, the results of the changed file would pass for the original's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fabnb._project.pipeline.code import notebook_code
from fabnb._project.pipeline.stages import StageRecord
from fabnb.errors import InputError
from fabnb.files import file_hash


@contextmanager
def inputs_as_recorded(root: Path, record: StageRecord) -> Iterator[None]:
    """Raises if the code or the exports differ from the record, or are written meanwhile."""
    code = notebook_code(root, record.notebook)
    exports = {root / name: digest for name, digest in record.exports.items()}
    stamps = {file: _stamp(file) for file in (code.notebook, *code.modules, *exports)}
    if code.hash() != record.code:
        raise _changed(f"{code.notebook.name}, or a module that it uses,")
    for file, digest in exports.items():
        if not file.is_file() or file_hash(file) != digest:
            raise _changed(file.name)
    yield
    for file, stamp in stamps.items():
        if _stamp(file) != stamp:
            raise _changed(file.name)


def _stamp(file: Path) -> tuple[int, ...]:
    """What any writing changes, also one that puts the earlier contents back."""
    if not file.is_file():
        return ()
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _changed(what: str) -> InputError:
    return InputError(
        f"{what} changed after this run of the pipeline began, so the stage's results would not "
        "match their record. Run `dvc repro` again."
    )

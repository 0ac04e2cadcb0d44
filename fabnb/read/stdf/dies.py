"""Read STDF files as a row for each die, at its last test."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.files import expand
from fabnb.read.stdf.parts import RECORD_TYPES, read_parts
from fabnb.read.stdf.records import Catalogue
from fabnb.read.stdf.results import ResultReader, TestKind

COLUMNS = ["lot", "wafer", "x", "y", "site", "hard_bin", "soft_bin", "passed", "retests"]
DETAILS = ["first_passed", "first_site", "part", "time", "finished", "tester", "probe_card"]
SAME_IN_A_COPIED_FILE = ["lot", "wafer", "tester", "part", "x", "y", "time", "hard_bin"]
GZIP_START = b"\x1f\x8b"
RECORDS_PER_BATCH = 2**18


class Dies(NamedTuple):
    about: pd.DataFrame  # `COLUMNS` and `DETAILS`.
    results: pd.DataFrame  # A column for each test.
    catalogue: Catalogue


class _File(NamedTuple):
    parts: pd.DataFrame
    results: dict[str, np.ndarray]


def read_stdf(path: str | Path | list[str], details: bool = False) -> pd.DataFrame:
    """Read STDF V4 tester files as a table with a row for each die, at its last test.

    Use it to look at dies and tests yourself. To predict yield or a test's result, name the files
    as a study's table instead. It needs the `stdf` extra, and holds every result in memory, at
    four bytes for each die and test.

    Tests of the same lot, wafer and coordinates are retests, whether flagged or not, and in one
    file or in several. Parts without coordinates are merged only if the tester flags the retest.

    Parameters
    ----------
    path : str, pathlib.Path or list of str
        A file, a glob, or a list of them. Files may be compressed with gzip.
    details : bool, default False
        Also give `first_passed`, `first_site`, `part`, `time`, `finished`, `tester` and
        `probe_card`.

    Returns
    -------
    pandas.DataFrame
        The columns `lot`, `wafer`, `x`, `y`, `site`, `hard_bin`, `soft_bin`, `passed` and
        `retests`, and then one for each test, such as `1010 Idd`. `attrs["tests"]` has each test's
        `number`, `units`, `scale`, `lower` and `upper`. `attrs["bins"]` has the names of the bins,
        and `attrs["notes"]` anything that was amiss.

    Raises
    ------
    InputError
        If no file matches, or one is cut off, is not STDF or holds no tested part.

    Examples
    --------
    The yield of each wafer, and the upper limit of a test:

    >>> dies = fabnb.read_stdf("data/sort/*.stdf.gz")  # doctest: +SKIP
    >>> yields = dies.groupby(["lot", "wafer"])["passed"].mean()  # doctest: +SKIP
    >>> limit = dies.attrs["tests"]["1010 Idd"]["upper"]  # doctest: +SKIP
    """
    patterns = path if isinstance(path, list) else [path]
    about, results, catalogue = read_dies(expand(list(map(str, patterns)), Path()))
    dies = pd.concat([about if details else about[COLUMNS], results], axis=1)
    dies.attrs = {
        "tests": {name: asdict(test) for name, test in catalogue.tests.items()},
        "bins": {f"{kind} {number}": name for (kind, number), name in catalogue.bin_names.items()},
        "notes": catalogue.notes,
    }
    return dies


def read_dies(paths: list[Path]) -> Dies:
    catalogue = Catalogue()
    files = [_read_file(path, catalogue) for path in paths]
    numbered = [file.parts.assign(file=number) for number, file in enumerate(files)]
    last_tests = _last_test_of_each_die(pd.concat(numbered, ignore_index=True))
    results = _results_of(last_tests.index.to_numpy(), files, list(catalogue.tests))
    return Dies(last_tests[COLUMNS + DETAILS].reset_index(drop=True), results, catalogue)


def _read_file(path: Path, catalogue: Catalogue) -> _File:
    """In two passes: the few records about parts, and then the many results, in batches."""
    try:
        import stdf_convert
    except ImportError:
        raise InputError("STDF files need the `stdf` extra: pip install 'fabnb[stdf]'") from None
    try:
        with _unpacked(path) as source:
            records = {kind: stdf_convert.schema(kind).empty_table() for kind in RECORD_TYPES}
            records |= stdf_convert.tables(source, RECORD_TYPES)
            parts = read_parts(records, path, catalogue)
            results = ResultReader(parts, catalogue)
            kinds = [kind.value for kind in TestKind]
            for kind, batch in stdf_convert.batches(source, kinds, batch_size=RECORDS_PER_BATCH):
                results.add(TestKind(kind), batch)
            return _File(parts, results.columns)
    except (stdf_convert.StdfError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut off, or is not STDF ({error}). Copy it again.") from None


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """A compressed file is unpacked once for both passes, whatever its ending."""
    with path.open("rb") as file:
        is_packed = file.read(len(GZIP_START)) == GZIP_START
    if not is_packed:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "unpacked")
        with gzip.open(path) as packed, copy.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
        yield copy


def _last_test_of_each_die(parts: pd.DataFrame) -> pd.DataFrame:
    """Those rows of `parts`, in their order, with the count of retests and the first outcome."""
    parts = parts.sort_values("time", kind="stable").drop_duplicates(SAME_IN_A_COPIED_FILE)
    has_coordinates = parts["x"].notna() & parts["y"].notna()
    # Without coordinates, a part id that comes again with no flag is that of another device.
    device = (~parts["flagged_as_retest"]).groupby([parts["lot"], parts["part"]]).cumsum()
    identity = [
        *(parts[name] for name in ("lot", "wafer", "x", "y")),
        # Without a wafer's name, nothing says that two files hold the same wafer.
        parts["file"].where(has_coordinates & (parts["wafer"] == "")),
        device.mask(has_coordinates),
        parts["part"].mask(has_coordinates),
    ]
    die = parts.groupby(identity, dropna=False, sort=False).ngroup()
    tests = parts.groupby(die)
    suffix = (" #" + device.astype(str)).where(~has_coordinates & (device > 1), "")
    parts = parts.assign(
        retests=tests.cumcount(),
        time=tests["time"].transform("first"),
        first_passed=tests["passed"].transform("first"),
        first_site=tests["site"].transform("first"),
        part=parts["part"] + suffix,
    )
    return parts.groupby(die).tail(1).sort_index()


def _results_of(chosen: np.ndarray, files: list[_File], tests: list[str]) -> pd.DataFrame:
    """The results of the chosen parts, which are numbered through all files and are in order.

    The files' columns are emptied as they are copied, so that no result is in memory twice.
    """
    values = np.full((len(tests), len(chosen)), np.nan, np.float32)
    row_of_test = {name: row for row, name in enumerate(tests)}
    first_part = 0
    for file in files:
        start, end = np.searchsorted(chosen, [first_part, first_part + len(file.parts)])
        parts_in_file = chosen[start:end] - first_part
        while file.results:
            name, results = file.results.popitem()
            values[row_of_test[name], start:end] = results[parts_in_file]
        first_part += len(file.parts)
    return pd.DataFrame(values.T, columns=tests, copy=False)

"""Read STDF files as a row for each die, at its last test."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.files import expand
from fabnb.read.packed import UNPACKING_ERRORS, open_packed
from fabnb.read.stdf.parts import RECORD_TYPES, read_parts
from fabnb.read.stdf.records import Catalogue, TestDefinition
from fabnb.read.stdf.results import ResultReader, TestKind
from fabnb.read.stdf.retests import last_tests, one_row_for_each_die
from fabnb.spelling import key

COLUMNS = ["lot", "wafer", "x", "y", "site", "hard_bin", "soft_bin", "passed", "retests"]
DETAILS = ["first_passed", "first_site", "part", "time", "finished", "tester", "probe_card"]
RECORDS_PER_BATCH = 2**18


class Dies(NamedTuple):
    about: pd.DataFrame  # `COLUMNS` and `DETAILS`.
    results: pd.DataFrame  # A column for each test.
    catalogue: Catalogue


class _File(NamedTuple):
    parts: pd.DataFrame
    results: dict[str, np.ndarray]
    tests: dict[str, TestDefinition]


def read_stdf(path: str | Path | list[str], details: bool = False) -> pd.DataFrame:
    """Read STDF V4 tester files as a table with a row for each die, at its last test.

    Use it to look at dies and tests yourself. To predict yield or a test's result, name the files
    as a study's table instead. It needs the `stdf` extra, and holds every result in memory, at
    four bytes for each die and test.

    Tests of the same lot, wafer and coordinates under one test code are retests, whether flagged or
    not. Under another code they are a further insertion, and a die must pass every insertion.
    Parts without coordinates are merged only if the tester flags the retest.

    Parameters
    ----------
    path : str, pathlib.Path or list of str
        A file, a glob, or a list of them. Files may be compressed with gzip, bzip2, xz or zip.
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


def read_dies(paths: list[Path], expected: frozenset[str] = frozenset()) -> Dies:
    """`expected` has the keys of a saved model's columns, so that tests are named as they were."""
    catalogue = Catalogue()
    files = [_read_file(path, catalogue) for path in paths]
    numbered = [file.parts.assign(file=number) for number, file in enumerate(files)]
    tests = last_tests(pd.concat(numbered, ignore_index=True), paths)
    about = one_row_for_each_die(tests)
    _note_insertions(tests, catalogue)

    columns = _column_names(tests, files, expected)
    for number, names in columns.items():
        for test, column in names.items():
            catalogue.define(column, files[number].tests[test])
    tests = tests.assign(row=pd.Index(about["die"]).get_indexer(tests["die"]))
    results = _results_of(tests, files, columns, list(catalogue.tests))
    return Dies(about[COLUMNS + DETAILS].reset_index(drop=True), results, catalogue)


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
            of_this_file = replace(catalogue, tests={})
            results = ResultReader(parts, of_this_file)
            kinds = [kind.value for kind in TestKind]
            for kind, batch in stdf_convert.batches(source, kinds, batch_size=RECORDS_PER_BATCH):
                results.add(TestKind(kind), batch)
    except (stdf_convert.StdfError, *UNPACKING_ERRORS) as error:
        raise InputError(f"{path} is cut off, or is not STDF ({error}). Copy it again.") from None
    if results.flagged:
        catalogue.notes.append(
            f"{path.name}: {results.flagged:,} results are missing, since the tester flagged them."
        )
    return _File(parts, results.columns, of_this_file.tests)


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """A compressed file is unpacked once for both passes."""
    packed = open_packed(path)
    if not packed:
        yield path
        return
    with packed, tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "unpacked")
        with copy.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
        yield copy


def _note_insertions(tests: pd.DataFrame, catalogue: Catalogue) -> None:
    has_several = tests.groupby("lot")["insertion"].transform("nunique") > 1
    if has_several.any():
        names = ", ".join(tests["insertion"][has_several].unique())
        catalogue.notes.append(
            f"A lot has several test insertions: {names}. "
            "A die passes if it passes each. Parts without coordinates cannot be followed from "
            "one to the next, and have a row for each."
        )


def _column_names(
    tests: pd.DataFrame, files: list[_File], expected: frozenset[str]
) -> dict[int, dict[str, str]]:
    """By file and test. A test that one die has in two insertions gets a column for each."""
    repeated = tests[tests["die"].duplicated(keep=False)]
    files_of_a_die = set(repeated.groupby("die")["file"].agg(frozenset))
    shared = set()
    for numbers in files_of_a_die:
        uses = Counter(test for number in numbers for test in files[number].tests)
        shared |= {test for test, count in uses.items() if count > 1}

    columns = {}
    for number, insertion in tests.groupby("file")["insertion"].first().items():
        in_full = {test: f"{test} ({insertion})" for test in files[number].tests}
        columns[number] = {
            test: name if test in shared or key(name) in expected else test
            for test, name in in_full.items()
        }
    return columns


def _results_of(
    tests: pd.DataFrame, files: list[_File], columns: dict[int, dict[str, str]], names: list[str]
) -> pd.DataFrame:
    """Each of `tests` gives its results to the die in its `row`. Its index runs through all files.

    The files' columns are emptied as they are copied, so that no result is in memory twice.
    """
    values = np.full((len(names), tests["row"].max() + 1), np.nan, np.float32)
    place_of_column = {name: place for place, name in enumerate(names)}
    first_parts = np.cumsum([0, *(len(file.parts) for file in files)])
    for number, of_file in tests.groupby("file"):
        parts_in_file = of_file.index.to_numpy() - first_parts[number]
        rows = of_file["row"].to_numpy()
        while files[number].results:
            test, results = files[number].results.popitem()
            values[place_of_column[columns[number][test]], rows] = results[parts_in_file]
    return pd.DataFrame(values.T, columns=names, copy=False)

"""STDF files as a study's table.

Wafer sort gives a row for each wafer, whose values are means over its dies. A yield, or a bin's
share, is therefore in percent. Final test has no coordinates, and gives a row for each part.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.read.batch import FileContext, RowBatch, batch_from_frame
from fabnb.read.stdf.dies import Dies, read_dies
from fabnb.read.stdf.records import BinKind
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.schema import FileKind

SITE_COLUMNS = ["x", "y", "site", "hard_bin", "soft_bin"]  # Of a die, and not of its wafer.
SHARE_OF_A_BIN = r"(?:(?P<kind>hard|soft)[ _])?bin[ _]?(?P<number>\d+)"
MOST_NOTES = 8
TESTS_ARE_SENSORS = (
    "With no tool or prober log, the other tests are the sensors. The book then says which "
    "tests go with the result, but nothing is predicted before the tester has run."
)


class _Result(NamedTuple):
    """What the dies give for one of the study's targets."""

    values: pd.Series  # For each die.
    test: str | None = None  # The test that it is, if it is one.


def read_stdf_table(paths: list[Path], context: FileContext, *, is_alone: bool) -> RowBatch:
    """`is_alone` says that the study has no other table, and no traces."""
    data = context.data
    dies = read_dies(paths, context.expected)
    row_of_die = _row_of_each_die(dies)
    results = _results(dies, data)
    sensors = _sensors(dies, results, data, is_alone=is_alone)
    is_scoring = context.is_scoring

    table = _labels_and_times(dies, row_of_die, data)
    if is_alone and is_scoring and not any(name in context.schema.numbers for name in sensors):
        table = table.drop(columns="time")  # Results alone: a later test is no new run of the tool.
    per_die = {name: dies.results[name] for name in sensors}
    per_die |= {name: result.values for name, result in results.items()}
    means = {name: values.groupby(row_of_die).mean() for name, values in per_die.items()}
    table = pd.concat([table, pd.DataFrame(means)], axis=1).reset_index(drop=True)

    notes = list(dies.catalogue.notes)
    if results and is_alone and context.kind is FileKind.TABLE and not is_scoring:
        notes.append(TESTS_ARE_SENSORS)
    _account(dies, notes, context.audit)
    file = str(paths[0]) if len(paths) == 1 else f"{paths[0]} to {paths[-1].name}"
    return replace(batch_from_frame(table, file), dies=_sites(dies, row_of_die, results, data))


def _is_wafer_sort(dies: Dies) -> bool:
    return bool(dies.about["x"].notna().any())


def _row_of_each_die(dies: Dies) -> pd.Series:
    if _is_wafer_sort(dies):
        return dies.about.groupby(["lot", "wafer"], sort=False).ngroup()
    return dies.about.index.to_series()


def _results(dies: Dies, data: Data) -> dict[str, _Result]:
    """For each target that is a yield, a bin's share, or a test by its name or its number."""
    about = dies.about
    offered = {
        "yield": _Result(100.0 * about["passed"]),
        "first_pass_yield": _Result(100.0 * about["first_passed"]),
        "retests": _Result(about["retests"]),
    }
    if not _is_wafer_sort(dies):
        offered["passed"] = _Result(about["passed"].astype(float))
    tests = dies.catalogue.tests
    test_called = {key(name): name for name in tests}
    test_called |= {str(test.number): name for name, test in reversed(tests.items())}  # The first.

    results = {}
    for name in data.targets:
        if key(name) in offered:
            results[name] = offered[key(name)]
        elif key(name) in test_called:
            test = test_called[key(name)]
            results[name] = _Result(dies.results[test], test)
    return results | _bin_shares(about, data)


def _bin_shares(about: pd.DataFrame, data: Data) -> dict[str, _Result]:
    """For targets such as `bin 7` and `soft_bin_12`."""
    shares = {}
    for name in data.targets:
        match = re.fullmatch(SHARE_OF_A_BIN, key(name))
        if match:
            kind = BinKind.SOFT_BIN if match["kind"] == "soft" else BinKind.HARD_BIN
            shares[name] = _Result(100.0 * about[kind].isin([int(match["number"])]))
    return shares


def _sensors(dies: Dies, results: dict[str, _Result], data: Data, *, is_alone: bool) -> list[str]:
    """Tests are made together with the result, so beside another source they are no sensors."""
    targets = {result.test for result in results.values()}
    others = [name for name in dies.catalogue.tests if name not in targets]
    if is_alone or not results:
        return others
    kept = set(map(key, data.keep))
    return [name for name in others if key(name) in kept]


def _labels_and_times(dies: Dies, row_of_die: pd.Series, data: Data) -> pd.DataFrame:
    """STDF has no column names, so the id and the lot take those of the study's other tables."""
    rows = dies.about.groupby(row_of_die)
    if _is_wafer_sort(dies):
        table = rows[["lot", "wafer", "tester", "probe_card"]].first()
        unit = "wafer"
    else:
        table = rows[["lot", "part", "site"]].first()
        table["site"] = "site " + table["site"].astype("str")  # A category, and not a sensor.
        unit = "part"
    table["time"] = rows["time"].min()
    if key(data.measured_at or "") == "finished":
        table["finished"] = rows["finished"].max()

    names = {unit: data.id[-1]} if data.id else {}
    if data.lot:
        names["lot"] = data.lot
    elif len(data.id) > 1:
        names["lot"] = data.id[0]
    return table.rename(columns=names)


def _sites(
    dies: Dies, row_of_die: pd.Series, results: dict[str, _Result], data: Data
) -> pd.DataFrame | None:
    """Each die as a site of its wafer, once for each target."""
    if not results:
        return None
    about = dies.about
    kind = BinKind.SOFT_BIN if key(data.bin or "") == BinKind.SOFT_BIN else BinKind.HARD_BIN
    names = dies.catalogue.bin_names
    bins = {n: f"{n} {names.get((kind, n), '')}".strip() for n in about[kind].unique()}
    sites = about[["x", "y"]].astype(float)
    sites = sites.assign(
        row=row_of_die,
        site="",
        bin=about[kind].map(bins),
        test_site=about["first_site"].astype("str"),
        retests=about["retests"],
        failed=1.0 - about["passed"],
        failed_first=1.0 - about["first_passed"],
    )
    return pd.concat(
        sites.assign(target=name, value=_as_printed(result.values))
        for name, result in results.items()
    )


def _as_printed(values: pd.Series) -> np.ndarray:
    """A tester's 0.9 has seven digits, and must not fall just below a limit of 0.9."""
    if values.dtype == np.float32:
        return values.to_numpy().astype(str).astype(float)
    return values.to_numpy(float)


def _account(dies: Dies, notes: list[str], audit: Audit) -> None:
    for note in notes[-MOST_NOTES:]:
        audit.note(note)
    if len(notes) > MOST_NOTES:
        audit.note(f"`fabnb.read_stdf` gives {len(notes) - MOST_NOTES:,} more notes on the files.")
    retests = dies.about["retests"].sum()
    audit.count("tester files", "part records", len(dies.about) + retests)
    audit.count("tester files", "dies or parts, each at its last test", len(dies.about))
    audit.count("tester files", "replaced by a retest", retests)

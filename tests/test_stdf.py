"""Tester files, alone and as a study's table."""

import gzip

import numpy as np
import pandas as pd
import pytest
from exports import public_data
from testers import begin, end, lot, result, sorted_dies, wafer, write_sort

import fabnb
from fabnb import InputError
from fabnb._project.commands.check import check_study

pytest.importorskip("stdf_convert")


def read(folder, content, name="lot.stdf", **options):
    (folder / name).write_bytes(content)
    return fabnb.read_stdf(folder / name, **options)


def test_the_counts_of_real_files_match_another_readers():
    folder = public_data() / "stdf"
    dies = fabnb.read_stdf(folder / "lot2.stdf.gz", details=True)
    assert (len(dies), len(dies) + dies["retests"].sum()) == (1456, 1569)
    assert (dies["first_passed"].sum(), dies["passed"].sum()) == (1343, 1389)
    assert len(dies.attrs["tests"]) == 74
    for name, parts, passed, measured, functional in [
        ("four_sites.stdf.gz", 400, 398, 82_800, 8400),
        ("d10_1.std", 1, 1, 133, 94),
        # Three of its tests give only a verdict, and three did not run.
        ("multi_pin.stdf.gz", 3, 3, 36 - 6, 111 + 3),
    ]:
        found = fabnb.read_stdf(folder / name)
        counts = found.iloc[:, 9:].count()
        records = counts[~counts.index.str.contains(r"\(pin (?!1\))")]
        is_functional = records.index.str.endswith("(passed)")
        assert (len(found), found["passed"].sum(), found["x"].count()) == (parts, passed, 0)
        assert records.groupby(is_functional).sum().tolist() == [measured, functional]


def test_interleaved_sites_shared_numbers_and_what_only_a_first_record_says(tmp_path):
    parts = begin(0) + begin(1) + result(1, 7, 5.8e-9, "Leak", (0, 1e-6)) + result(0, 7, 2, "Leak")
    parts += result(0, 7, 3, "Gain") + result(1, 7, 4, "Gain") + end(1, 1, 0) + end(0, 0, 0, bin=5)
    parts += begin(0) + result(0, 7, 99)  # Its closing record is lost.
    parts += begin(0) + result(0, 7, 5, "", (0, 9)) + result(0, 7, 6, flags=2) + end(0, 2, 0)
    dies = read(tmp_path, gzip.compress(lot("A", wafer("01", parts))), "LOT.STDF.GZ")
    assert dies.iloc[1, :9].tolist() == ["A", "01", 0, 0, 0, 5, 5, False, 0]
    expected = np.float32([[5.8e-9, 4], [2, 3], [5, np.nan]])
    np.testing.assert_array_equal(dies[["7 Leak", "7 Gain"]], expected)
    first = {"number": 7, "units": "A", "scale": 3, "lower": 0, "upper": 1e-6}
    assert dies.attrs["tests"]["7 Leak"] == first
    assert "1 parts began" in dies.attrs["notes"][0] and "change" in dies.attrs["notes"][1]


def test_a_retest_in_a_later_file_replaces_the_die_and_is_counted(tmp_path):
    first = begin(0) + result(0, 1, 1, "V") + result(0, 2, 1, "I") + end(0, 3, 3, bin=5)
    read(tmp_path, lot("A", wafer("1", first) + wafer("2", first)), "b.stdf")
    again = begin(2) + result(2, 1, 7, "V") + end(2, 3, 3)
    read(tmp_path, lot("A", wafer("1", again, 1_780_000_000)), "a.stdf")
    dies = fabnb.read_stdf(tmp_path / "*.stdf", details=True).set_index("wafer")
    columns = ["passed", "first_passed", "retests", "site", "first_site", "1 V"]
    assert dies.loc["1", columns].tolist() == [True, False, 1, 2, 0, 7]
    assert np.isnan(dies.loc["1", "2 I"]) and not dies.loc["2", "passed"]


def test_parts_without_coordinates_merge_only_when_flagged(tmp_path):
    tests = [("1", 5, 0), ("2", 1, 0), ("1", 1, 1), ("2", 5, 0)]
    parts = b"".join(begin(0) + end(0, bin=bin, flags=flags, part=id) for id, bin, flags in tests)
    found = read(tmp_path, lot("A", parts), details=True)[["part", "passed", "retests"]]
    assert found.to_numpy().tolist() == [["2", True, 0], ["1", True, 1], ["2 #2", False, 0]]


def test_a_file_cut_off_anywhere_is_refused(tmp_path):
    whole = lot("A", wafer("1", begin(0) + result(0, 1, 1, "V") + end(0, 1, 1)))
    for content in [whole[:size] for size in range(len(whole))] + [gzip.compress(whole)[:-9]]:
        with pytest.raises(InputError, match="cut off"):
            read(tmp_path, content)


def test_yield_a_bin_and_a_test_are_targets_beside_a_tool_log(tmp_path):
    log, dies = sorted_dies(60, bad_site=0.05, radius=4)
    write_sort(dies, tmp_path)
    log.rename(columns={"Wafer": "Wafer ID"}).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "params.yaml").write_text(
        "studies: {sort: {data: {files: ['*.stdf', log.csv], id: Wafer ID, lot: Lot, time: Time, "
        "targets: {yield: {lower: 85}, first_pass_yield: {}, bin 7: {}, '100': {upper: 1.2}}}}}"
    )
    check_study(tmp_path, "sort", tmp_path / "read.parquet")
    found = pd.read_parquet(tmp_path / "read.parquet")
    bins = dies["bin"]
    for name, is_counted in {
        "yield": bins.isin([1, 9]),
        "first_pass_yield": bins == 1,
        "bin 7": bins == 7,
    }.items():
        np.testing.assert_allclose(found[name], 100 * is_counted.groupby(dies["Wafer"]).mean())
    np.testing.assert_allclose(
        found["100 (highest site)"], dies.groupby("Wafer")["Idd"].max(), 1e-6
    )
    assert found["time"].tolist() == log["Time"].tolist() and "yield (lowest site)" not in found
    assert found.columns[-3:].tolist() == ["Power", "Edge Gas", "Pressure"]


def test_a_copy_of_a_file_is_no_retest(tmp_path):
    whole = lot("A", wafer("1", begin(0) + result(0, 1, 7, "V") + end(0, 1, 1)))
    read(tmp_path, whole)
    read(tmp_path, gzip.compress(whole), "lot.stdf.gz")
    assert fabnb.read_stdf(tmp_path / "lot.*")[["retests", "1 V"]].to_numpy().tolist() == [[0, 7]]

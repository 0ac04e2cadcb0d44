"""Tester files, alone and as a study's table."""

import bz2
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from exports import public_data
from testers import begin, end, lot, record, result, sorted_dies, wafer, write_sort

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


def sort_of(bins, value, time, **about):
    dies = b"".join(
        begin(0) + result(0, 1, value, "V") + result(0, int(value), 5, "Own") + end(0, x, 0, bin)
        for x, bin in bins.items()
    )
    return lot("A", wafer("1", dies, time), time, **about)


@pytest.mark.parametrize("naming", ["code", "job"])
def test_a_die_must_pass_every_insertion_and_keeps_the_tests_of_each(tmp_path, naming):
    read(tmp_path, sort_of({0: 5, 1: 1, 2: 1}, 10, 1000, **{naming: "cold"}), "a.stdf")
    read(tmp_path, sort_of({0: 1, 1: 7, 2: 7}, 20, 9000, **{naming: "hot"}), "b.stdf")
    read(tmp_path, sort_of({2: 1}, 20, 20_000, retest=b"Y", **{naming: "hot"}), "c.stdf")
    dies = fabnb.read_stdf(tmp_path / "*.stdf", details=True).sort_values("x")
    assert dies["hard_bin"].tolist() == [5, 7, 1] and dies["retests"].tolist() == [0, 0, 1]
    assert dies["passed"].tolist() == [False, False, True] and not dies["first_passed"].any()
    tests = dies[["1 V (cold)", "1 V (hot)", "10 Own", "20 Own"]]
    assert tests.to_numpy().tolist() == [[10, 20, 5, 5]] * 3


def packages(bins, time=1000, place=(), **about):
    body = b"".join(begin(0) + end(0, *place, bin=bin, part=id) for id, bin in bins.items())
    return lot("A", body, time, **about)


def test_packages_written_at_one_place_are_not_one_die(tmp_path):
    found = read(tmp_path, packages({"1": 5, "2": 1, "3": 1}, place=(0, 0)))
    assert found["passed"].tolist() == [False, True, True] and found["x"].isna().all()


def test_a_retest_file_replaces_its_parts_unless_it_numbers_them_afresh(tmp_path):
    read(tmp_path, packages({"1": 1, "2": 5, "3": 5}), "a.stdf")
    read(tmp_path, packages({"2": 1, "3": 5}, 9000, retest=b"Y"), "b.stdf")
    found = fabnb.read_stdf(tmp_path / "*.stdf")
    assert found[["passed", "retests"]].to_numpy().tolist() == [[True, 0], [True, 1], [False, 1]]
    read(tmp_path, packages({"1": 1, "2": 5}, 9000, retest=b"Y"), "b.stdf")
    with pytest.raises(InputError, match="b.stdf is flagged as a retest.*a.stdf"):
        fabnb.read_stdf(tmp_path / "*.stdf")


def test_only_results_without_a_fault_flag_count(tmp_path):
    flags = [(1 << bit, 0) for bit in range(8)] + [(0, 1 << bit) for bit in range(8)]
    parts = [begin(0) + result(0, 1, 3, "V", None, *pair) + end(0) for pair in flags]
    found = read(tmp_path, lot("A", b"".join(parts)))
    assert np.flatnonzero(found["1 V"].notna()).tolist() == [6, 7, 11, 12, 13, 14, 15]
    assert "8 results are missing" in found.attrs["notes"][0]


@pytest.mark.parametrize("in_a_part", [False, True])
def test_a_record_of_defaults_names_its_test(tmp_path, in_a_part):
    defaults = result(0, 1, 0, "V", (2, 4), flags=16)
    start = begin(0) + defaults if in_a_part else defaults + begin(0)
    found = read(tmp_path, lot("A", start + result(0, 1, 3) + end(0)))
    assert found.iloc[0, 9:].to_dict() == {"1 V": 3}
    assert found.attrs["tests"]["1 V"]["upper"] == 4


def test_each_head_has_its_own_probe_card(tmp_path):
    body = b""
    for head, card in [(1, "left"), (2, "right")]:
        body += record(1, 80, "BBBB", head, head, 1, 0, texts=["", "", "", card])
        body += record(5, 10, "BB", head, 0)
        body += record(5, 20, "BBBHHHhhI", head, 0, 0, 0, 1, 1, head, 0, 0)
    assert read(tmp_path, lot("A", body), details=True)["probe_card"].tolist() == ["left", "right"]


def test_a_missing_id_and_missing_times_are_pointed_out(tmp_path):
    content = lot("A", wafer("", begin(0) + end(0, 1, 1), 0), 0)
    for closing_time in (600, 900):
        content = content.replace(closing_time.to_bytes(4, "little"), bytes(4))
    found = read(tmp_path, content, details=True)
    assert found["time"].isna().all()
    assert "has no id" in found.attrs["notes"][0] and "not say when" in found.attrs["notes"][1]


def test_a_study_reads_tester_files_however_they_are_packed(tmp_path):
    write_sort(sorted_dies(40, radius=2)[1], tmp_path)
    (tmp_path / "params.yaml").write_text(
        "studies: {sort: {data: {files: '*.stdf*', id: wafer, targets: {yield: {}}}}}"
    )
    (tmp_path / "L0.stdf.bz2").write_bytes(bz2.compress((tmp_path / "L0.stdf").read_bytes()))
    with zipfile.ZipFile(tmp_path / "L1.stdf.zip", "w") as archive:
        archive.write(tmp_path / "L1.stdf", "L1.stdf")
    for name in ("L0.stdf", "L1.stdf"):
        (tmp_path / name).unlink()
    assert "40  became a unit" in check_study(tmp_path, "sort")

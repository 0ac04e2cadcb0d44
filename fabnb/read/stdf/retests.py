"""Work out which parts are tests of one die, and what became of each die.

An *insertion* is one step of the test flow, such as the hot test. A retest repeats an insertion,
and replaces it. Another insertion replaces nothing: a die must pass them all.
"""

from pathlib import Path

import pandas as pd

from fabnb.errors import InputError

SAME_IN_A_COPIED_FILE = [
    *("lot", "sublot", "test_code", "program", "in_retest_file", "tester"),
    *("wafer", "part", "x", "y", "time", "hard_bin"),
]
RUN = ["lot", "sublot", "insertion"]  # What a retest shares with the test that it repeats.


def last_tests(parts: pd.DataFrame, paths: list[Path]) -> pd.DataFrame:
    """The rows of `parts` that no retest replaces, in order of time.

    Each gains its `die`, its `insertion`, its count of `retests` and its first outcome.
    """
    parts = parts.sort_values(["time", "in_retest_file"], kind="stable")
    parts = parts.drop_duplicates(SAME_IN_A_COPIED_FILE)
    parts = parts.assign(insertion=_insertions(parts))
    has_coordinates = parts["x"].notna() & parts["y"].notna()
    _refuse_unmatched_retests(parts[~has_coordinates], paths)
    device = _device_numbers(parts[~has_coordinates]).reindex(parts.index)
    identity = [
        *(parts[name] for name in ("lot", "wafer", "x", "y")),
        # Without a wafer's name, nothing says that two files hold the same wafer.
        parts["file"].where(has_coordinates & (parts["wafer"] == "")),
        device,
        parts["part"].mask(has_coordinates),
    ]
    parts = parts.assign(die=parts.groupby(identity, dropna=False, sort=False).ngroup())
    tests = parts.groupby(["die", *RUN])
    suffix = (" #" + device.astype("Int64").astype(str)).where(device > 1, "")
    parts = parts.assign(
        retests=tests.cumcount(),
        time=tests["time"].transform("first"),
        first_passed=tests["passed"].transform("first"),
        first_site=tests["site"].transform("first"),
        part=parts["part"] + suffix,
    )
    return parts[tests.cumcount(ascending=False) == 0]


def one_row_for_each_die(tests: pd.DataFrame) -> pd.DataFrame:
    """From `last_tests`, in the files' order. A die has the bins of its first failed insertion."""
    if tests["die"].is_unique:
        return tests.sort_index()
    insertions = tests.groupby("die")
    tests = tests.assign(
        retests=insertions["retests"].transform("sum"),
        first_passed=insertions["first_passed"].transform("all"),
        time=insertions["time"].transform("min"),
        finished=insertions["finished"].transform("max"),
    )
    failures_then_latest = pd.concat([tests[~tests["passed"]], tests[::-1]])
    return failures_then_latest.drop_duplicates("die").sort_index()


def _insertions(parts: pd.DataFrame) -> pd.Series:
    """The test code names the insertion. Where a file has none, its test program does."""
    named = parts["test_code"].where(parts["test_code"] != "", parts["program"])
    # A flagged retest may have a program of its own. It then repeats the lot's latest insertion.
    only_retests = parts["in_retest_file"].groupby([parts["lot"], named]).transform("all")
    lacks_a_name = only_retests & (parts["test_code"] == "")
    return named.mask(lacks_a_name).groupby(parts["lot"]).ffill().fillna(named)


def _device_numbers(parts: pd.DataFrame) -> pd.Series:
    """Without coordinates, a part id that comes again with no flag is that of another device."""
    same_id_in_run = [parts[name] for name in [*RUN, "part"]]
    is_retest = parts["flagged_as_retest"] | parts["in_retest_file"]
    is_new = ~is_retest | (parts.groupby(same_id_in_run).cumcount() == 0)
    numbers = is_new.groupby([parts["lot"], parts["part"]]).cumsum()
    return numbers.where(is_new).groupby(same_id_in_run).ffill()


def _refuse_unmatched_retests(parts: pd.DataFrame, paths: list[Path]) -> None:
    """Many testers number the parts of a retest afresh, so that its ids say nothing."""
    for file, retested in parts[parts["in_retest_file"]].groupby("file"):
        in_same_run = (parts[RUN] == retested[RUN].iloc[0]).all(axis=1)
        earlier = parts[in_same_run & (parts["file"] == file).cumsum().eq(0)]
        if earlier.empty:
            continue
        ids = set(retested["part"])
        passed = earlier.groupby("part")["passed"].last()
        counts_from_one = ids == {str(number + 1) for number in range(len(ids))}
        is_known = ids <= set(passed.index)
        if is_known and (
            not counts_from_one or len(ids) == len(passed) or not passed[list(ids)].any()
        ):
            continue
        raise InputError(
            f"{paths[file]} is flagged as a retest, but its part ids do not show which parts of "
            f"{paths[earlier['file'].iloc[-1]].name} were tested again. Leave it out, which gives "
            "the first pass, or have the tester keep each part's id."
        )

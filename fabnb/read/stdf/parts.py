"""Read one STDF file's parts: where each lay, when it was tested, and how it was binned."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fabnb.errors import InputError
from fabnb.read.stdf.records import BinKind, Catalogue, flag_bytes, positions

RECORD_TYPES = [
    *("MIR", "MRR"),  # These open and close the lot,
    *("WIR", "WRR"),  # a wafer,
    *("PIR", "PRR"),  # and a part.
    *("HBR", "SBR"),  # These name the hard and soft bins,
    "SDR",  # and the equipment.
]
NO_COORDINATE = -32768
NO_BIN = 65535
USUAL_PASSING_BIN = 1
MOST_TESTS_OF_A_DIE = 3  # More parts than this, all at one place, are not one die.
RETEST_CODES = set("Y123456789")  # Of RTST_COD. A digit counts the lot's earlier tests.
# Bits of PART_FLG.
IS_RETEST = 0x01 | 0x02
HAS_FAILED = 0x08
HAS_NO_VERDICT = 0x10


def read_parts(records: dict[str, pa.Table], path: Path, catalogue: Catalogue) -> pd.DataFrame:
    """A row for each part. Its results lie between the `positions` called `opens` and `closes`."""
    _refuse_incomplete(records, path)
    _catalogue_bins(records, catalogue)
    lot = records["MIR"].to_pandas().iloc[0]
    closings = records["PRR"].to_pandas()
    wafers = _wafers(closings, records, path)
    _note_gaps(wafers, path, catalogue)
    x, y = _coordinates(closings, wafers["name"])
    flags = flag_bytes(records["PRR"], "PART_FLG")
    in_passing_bin = closings["HARD_BIN"].isin(_passing_bins(records["HBR"]))
    running_numbers = (closings.index.to_series() + 1).astype("str")

    openings = np.sort(positions(records["PIR"]))
    closes = positions(records["PRR"])
    unclosed = len(openings) - len(closes)
    if unclosed > 0:
        catalogue.notes.append(f"{path.name}: {unclosed:,} parts began but have no result record.")

    parts = pd.DataFrame(
        {
            "lot": lot["LOT_ID"],
            "sublot": lot["SBLOT_ID"],
            "test_code": lot["TEST_COD"],
            "program": lot["JOB_NAM"],
            "in_retest_file": lot["RTST_COD"] in RETEST_CODES,
            "wafer": wafers["name"],
            "x": x,
            "y": y,
            "site": closings["SITE_NUM"].astype(int),
            "hard_bin": closings["HARD_BIN"].astype(int),
            "soft_bin": closings["SOFT_BIN"].astype("Int64").replace(NO_BIN, pd.NA),
            "passed": np.where(flags & HAS_NO_VERDICT, in_passing_bin, flags & HAS_FAILED == 0),
            "flagged_as_retest": flags & IS_RETEST > 0,
            "part": closings["PART_ID"].str.strip().replace("", None).fillna(running_numbers),
            "time": _test_times(closings, wafers),
            "finished": pd.to_datetime(wafers["end"], unit="s"),
            "tester": lot["NODE_NAM"],
            "probe_card": _probe_cards(closings, records["SDR"]),
            "opens": np.append(-1, openings)[np.searchsorted(openings, closes)],
            "closes": closes,
        }
    )
    for name in ("lot", "sublot", "test_code", "program", "wafer", "part", "tester", "probe_card"):
        parts[name] = parts[name].astype("str").fillna("").str.strip()
    return parts


def _coordinates(closings: pd.DataFrame, wafer: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Some testers write one place, such as 0, 0, for every part in place of "no coordinates"."""
    places = closings[["X_COORD", "Y_COORD"]].astype("Int64").replace(NO_COORDINATE, pd.NA)
    if wafer.notna().any():
        are_many = closings.groupby(wafer)["PART_ID"].nunique().max() > MOST_TESTS_OF_A_DIE
    else:
        are_many = len(places) > 1 or not places.any(axis=None)
    if are_many and len(places.drop_duplicates()) == 1:
        places.loc[:, :] = pd.NA
    return places["X_COORD"], places["Y_COORD"]


def _probe_cards(closings: pd.DataFrame, site_groups: pa.Table) -> pd.Series:
    """The card of the group that lists the part's site, or else of its head's first group."""
    cards = pd.Series(None, closings.index, object)
    for group in site_groups.to_pylist():
        is_on_head = closings["HEAD_NUM"] == group["HEAD_NUM"]
        is_listed = closings["SITE_NUM"].isin(list(group["SITE_NUM"] or []))
        cards[is_on_head & (is_listed | cards.isna())] = group["CARD_ID"]
    return cards


def _note_gaps(wafers: pd.DataFrame, path: Path, catalogue: Catalogue) -> None:
    for name in wafers["name"][wafers["lacks_id"]].unique():
        catalogue.notes.append(
            f"{path.name}: a wafer has no id, so it is called '{name}'. Nothing can be joined to "
            "it, and a retest in another file counts as another wafer."
        )
    if wafers["start"].isna().any():
        catalogue.notes.append(f"{path.name} does not say when its parts were tested.")


def _refuse_incomplete(records: dict[str, pa.Table], path: Path) -> None:
    counts = {kind: len(table) for kind, table in records.items()}
    if not counts["MIR"] or not counts["MRR"] or counts["WRR"] < counts["WIR"]:
        raise InputError(
            f"{path} is cut off: the records that close its wafer or lot are missing, so dies may "
            "be too. Copy it again once the tester has finished, or leave it out."
        )
    if not counts["PRR"]:
        raise InputError(f"{path} holds no tested part. Leave it out.")


def _catalogue_bins(records: dict[str, pa.Table], catalogue: Catalogue) -> None:
    for record in records["HBR"].to_pylist():
        name = (record["HBIN_NAM"] or "").strip()
        catalogue.bin_names.setdefault((BinKind.HARD_BIN, record["HBIN_NUM"]), name)
    for record in records["SBR"].to_pylist():
        name = (record["SBIN_NAM"] or "").strip()
        catalogue.bin_names.setdefault((BinKind.SOFT_BIN, record["SBIN_NUM"]), name)


def _passing_bins(hard_bins: pa.Table) -> set[int]:
    marked = {record["HBIN_NUM"] for record in hard_bins.to_pylist() if record["HBIN_PF"] == "P"}
    return marked | {USUAL_PASSING_BIN}


def _wafers(closings: pd.DataFrame, records: dict[str, pa.Table], path: Path) -> pd.DataFrame:
    """For each part, its wafer's `name`, `start` and `end`, and whether that `lacks_id`.

    Without a wafer, the name is missing and the times are the lot's.
    """

    def nearest(kind: str, direction: str) -> pd.DataFrame:
        others = records[kind].to_pandas()
        return pd.merge_asof(
            closings, others, on="sequence_number", by="HEAD_NUM", direction=direction
        )

    opening = nearest("WIR", "backward")
    closing = nearest("WRR", "forward")
    start = _known(opening["START_T"]).fillna(_known(records["MIR"]["START_T"].to_pandas())[0])
    end = _known(closing["FINISH_T"]).fillna(_known(records["MRR"]["FINISH_T"].to_pandas())[0])

    # The name in the closing record wins. A wafer that has none is named by when it began.
    name = closing["WAFER_ID"].str.strip().replace("", None)
    name = name.fillna(opening["WAFER_ID"].str.strip().replace("", None))
    lacks_id = name.isna() & opening["START_T"].notna()
    stand_in = _known(opening["START_T"]).astype("Int64").astype("str").fillna(path.name)
    return pd.DataFrame(
        {
            "name": name.astype("str").mask(lacks_id, stand_in),
            "lacks_id": lacks_id,
            "start": start.fillna(end),
            "end": np.fmax(end, start),
        }
    )


def _known(times: pd.Series) -> pd.Series:
    """STDF writes a missing time as 0."""
    return times.astype(float).replace(0, np.nan)


def _test_times(closings: pd.DataFrame, wafers: pd.DataFrame) -> pd.Series:
    """STDF gives a part no time, so a wafer's parts are spread evenly over its span."""
    progress = closings["sequence_number"].groupby(wafers["start"]).rank(pct=True)
    seconds = wafers["start"] + progress * (wafers["end"] - wafers["start"])
    return pd.to_datetime(seconds.round(3), unit="s")

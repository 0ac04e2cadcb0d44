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
# Bits of PART_FLG.
IS_RETEST = 0x01
HAS_FAILED = 0x08
HAS_NO_VERDICT = 0x10


def read_parts(records: dict[str, pa.Table], path: Path, catalogue: Catalogue) -> pd.DataFrame:
    """A row for each part. Its results lie between the `positions` called `opens` and `closes`."""
    _refuse_incomplete(records, path)
    _catalogue_bins(records, catalogue)
    lot = records["MIR"].to_pandas().iloc[0]
    closings = records["PRR"].to_pandas()
    wafers = _wafers(closings, records)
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
            "wafer": wafers["name"],
            "x": closings["X_COORD"].astype("Int64").replace(NO_COORDINATE, pd.NA),
            "y": closings["Y_COORD"].astype("Int64").replace(NO_COORDINATE, pd.NA),
            "site": closings["SITE_NUM"].astype(int),
            "hard_bin": closings["HARD_BIN"].astype(int),
            "soft_bin": closings["SOFT_BIN"].astype("Int64").replace(NO_BIN, pd.NA),
            "passed": np.where(flags & HAS_NO_VERDICT, in_passing_bin, flags & HAS_FAILED == 0),
            "flagged_as_retest": flags & IS_RETEST > 0,
            "part": closings["PART_ID"].str.strip().replace("", None).fillna(running_numbers),
            "time": _test_times(closings, wafers),
            "finished": pd.to_datetime(wafers["end"], unit="s"),
            "tester": lot["NODE_NAM"],
            "probe_card": next(iter(records["SDR"]["CARD_ID"].to_pylist()), ""),
            "opens": np.append(-1, openings)[np.searchsorted(openings, closes)],
            "closes": closes,
        }
    )
    for name in ("lot", "wafer", "part", "tester", "probe_card"):
        parts[name] = parts[name].astype("str").fillna("").str.strip()
    return parts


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


def _wafers(closings: pd.DataFrame, records: dict[str, pa.Table]) -> pd.DataFrame:
    """For each part, its wafer's `name`, `start` and `end`. Without a wafer, the lot's times."""

    def nearest(kind: str, direction: str) -> pd.DataFrame:
        others = records[kind].to_pandas()
        return pd.merge_asof(
            closings, others, on="sequence_number", by="HEAD_NUM", direction=direction
        )

    opening = nearest("WIR", "backward")
    closing = nearest("WRR", "forward")
    # The name in the closing record wins. A wafer that has none is named by when it began.
    name = closing["WAFER_ID"].str.strip().replace("", None).fillna(opening["WAFER_ID"])
    name = name.replace("", None).fillna(opening["START_T"].astype("Int64").astype("str"))
    start = opening["START_T"].fillna(records["MIR"]["START_T"].to_pandas()[0])
    end = closing["FINISH_T"].fillna(records["MRR"]["FINISH_T"].to_pandas()[0])
    return pd.DataFrame({"name": name.astype("str"), "start": start, "end": np.fmax(end, start)})


def _test_times(closings: pd.DataFrame, wafers: pd.DataFrame) -> pd.Series:
    """STDF gives a part no time, so a wafer's parts are spread evenly over its span."""
    progress = closings["sequence_number"].groupby(wafers["start"]).rank(pct=True)
    seconds = wafers["start"] + progress * (wafers["end"] - wafers["start"])
    return pd.to_datetime(seconds.round(3), unit="s")

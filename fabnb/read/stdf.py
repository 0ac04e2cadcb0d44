"""Read STDF tester files as a row for each die."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fabnb.errors import InputError
from fabnb.files import expand

COLUMNS = ["lot", "wafer", "x", "y", "site", "hard_bin", "soft_bin", "passed", "retests"]
DETAILS = ["first_passed", "first_site", "part", "time", "finished", "tester", "probe_card"]
ABOUT = ["MIR", "MRR", "SDR", "WIR", "WRR", "HBR", "SBR", "PIR", "PRR"]
FIELDS = {"TEST_NUM", "RESULT", "RTN_RSLT", "RSLT_CNT"}
FIELDS |= {"OPT_FLAG", "UNITS", "RES_SCAL", "LO_LIMIT", "HI_LIMIT"}
NO_COORDINATE, NO_BIN = -32768, 65535
RETEST, FAILED, UNJUDGED = 0x01, 0x08, 0x10  # Bits of PART_FLG.
INVALID, NO_VERDICT, TEST_FAILED = 0x12, 0x50, 0x80  # Of TEST_FLG; 0x10 is "not executed".
NO_LOWER, NO_UPPER = 0x50, 0xA0  # Of OPT_FLAG.


def read_stdf(path: str | Path | list[str], details: bool = False) -> pd.DataFrame:
    """A row for each die at its last test, from a file, a glob or a list of them.

    `attrs["tests"]` has each test's number, units, scale and limits, `attrs["bins"]` the names
    of the bins, and `attrs["notes"]` anything amiss. `details` adds the columns in `DETAILS`.
    """
    paths = expand([str(each) for each in (path if isinstance(path, list) else [path])], Path())
    about: dict[str, Any] = {"tests": {}, "bins": {}, "notes": []}
    files = [_read_file(each, about) for each in paths]
    parts = pd.concat([parts for parts, _ in files], keys=range(len(files)), names=["file", ""])
    parts, count = parts.reset_index().sort_values("time", kind="stable"), len(parts)
    parts = parts.drop_duplicates(
        ["lot", "wafer", "tester", "part", "x", "y", "time", "hard_bin"]
    )  # A copied file.

    # Retests of a die often carry no flag. A part without coordinates must have one.
    placed = parts["x"].notna() & parts["y"].notna()
    fresh = (~parts["retest"]).groupby([parts["lot"], parts["part"]]).cumsum()
    # Without a wafer's name, nothing says that two files hold the same wafer.
    keys = [parts[name] for name in ("lot", "wafer", "x", "y")]
    keys += [parts["file"].where(placed & (parts["wafer"] == "")), fresh.mask(placed)]
    die = parts.groupby([*keys, parts["part"].mask(placed)], dropna=False, sort=False).ngroup()
    tests = parts.groupby(die)
    parts["retests"], parts["time"] = tests.cumcount(), tests["time"].transform("first")
    parts[["first_passed", "first_site"]] = tests[["passed", "site"]].transform("first")
    parts["part"] += (" #" + fresh.astype(str)).where(~placed & (fresh > 1), "")
    last = parts.groupby(die).tail(1).sort_index()

    rows = pd.Series(range(len(last)), last.index).reindex(range(count)).to_numpy()
    values = np.full((len(about["tests"]), len(last)), np.nan, np.float32)
    column, start = {name: i for i, name in enumerate(about["tests"])}, 0
    for own, results in files:
        row, start = rows[start : start + len(own)], start + len(own)
        while results:  # Each column is freed as it is copied.
            name, result = results.popitem()
            values[column[name], row[row >= 0].astype(int)] = result[row >= 0]
    results = pd.DataFrame(values.T, columns=list(column), copy=False)
    dies = pd.concat([last[COLUMNS + DETAILS * details].reset_index(drop=True), results], axis=1)
    dies.attrs = about
    return dies


def _read_file(path: Path, about: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    try:
        import stdf_convert as stdf
    except ImportError:
        raise InputError("STDF files need the `stdf` extra: pip install 'fabnb[stdf]'") from None
    try:
        with tempfile.TemporaryDirectory() as scratch, path.open("rb") as file:
            source, is_packed = path, file.read(2) == b"\x1f\x8b"
            if is_packed:  # Once for both passes, and whatever the file's ending.
                source = Path(scratch, "unpacked")
                with gzip.open(path) as packed, source.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
            found = stdf.tables(source, ABOUT)
            records = {name: found.get(name, stdf.schema(name).empty_table()) for name in ABOUT}
            parts = _parts(records, path, about)
            batches = stdf.batches(source, ["PTR", "MPR", "FTR"], batch_size=2**18)
            return parts, _results(batches, parts, about)
    except (stdf.StdfError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut off, or is not STDF ({error}). Copy it again.") from None


def _parts(records: dict[str, pa.Table], path: Path, about: dict[str, Any]) -> pd.DataFrame:
    """A row for each test of a part, with the span of `_position` that holds its results."""
    mir, mrr, sdr, wir, wrr = (records[name].to_pandas() for name in ABOUT[:5])
    if mir.empty or mrr.empty or len(wrr) < len(wir):
        raise InputError(
            f"{path} is cut off: the records that close its wafer or lot are missing, so dies may "
            "be too. Copy it again once the tester has finished, or leave it out."
        )
    if not len(prr := records["PRR"].to_pandas()):
        raise InputError(f"{path} holds no tested part. Leave it out.")
    good = {1}
    for kind, table in (("hard_bin", "HBR"), ("soft_bin", "SBR")):
        for number, _, verdict, name in records[table].to_pandas().iloc[:, 7:].to_numpy():
            about["bins"].setdefault(f"{kind} {number}", "" if pd.isna(name) else name.strip())
            good |= {number} if (table, verdict) == ("HBR", "P") else set()
    # A wafer's closing record is the next on the part's head. Its name there wins.
    wrr["WAFER_ID"] = wrr["WAFER_ID"].fillna("").str.strip()
    wafer, opened = (
        pd.merge_asof(prr, own, on="sequence_number", by="HEAD_NUM", direction=way)
        for own, way in ((wrr, "forward"), (wir, "backward"))
    )
    name = wafer["WAFER_ID"].replace("", None).fillna(opened["WAFER_ID"])
    name = name.replace("", None).fillna(opened["START_T"].astype("Int64").astype("str"))
    start = opened["START_T"].fillna(mir["START_T"][0])
    end = np.fmax(wafer["FINISH_T"].fillna(mrr["FINISH_T"][0]), start)
    elapsed = prr["sequence_number"].groupby(start).rank(pct=True) * (end - start)
    flags, starts = _bits(records["PRR"], "PART_FLG"), np.sort(_position(records["PIR"]))
    if (lost := len(starts) - len(prr)) > 0:
        about["notes"].append(f"{path.name}: {lost:,} parts began but have no result record.")
    numbers = (prr.index.to_series() + 1).astype("str")
    parts = {
        "lot": mir["LOT_ID"][0],
        "wafer": name.astype("str"),
        "x": prr["X_COORD"].astype("Int64").replace(NO_COORDINATE, pd.NA),
        "y": prr["Y_COORD"].astype("Int64").replace(NO_COORDINATE, pd.NA),
        "site": prr["SITE_NUM"].astype(int),
        "hard_bin": prr["HARD_BIN"].astype(int),
        "soft_bin": prr["SOFT_BIN"].astype("Int64").replace(NO_BIN, pd.NA),
        "passed": np.where(flags & UNJUDGED, prr["HARD_BIN"].isin(good), flags & FAILED == 0),
        "retest": flags & RETEST > 0,
        "part": prr["PART_ID"].str.strip().replace("", None).fillna(numbers),
        "time": pd.to_datetime((start + elapsed).round(3), unit="s"),
        "finished": pd.to_datetime(end, unit="s"),
        "tester": mir["NODE_NAM"][0],
        "probe_card": next(iter(sdr["CARD_ID"]), ""),
        "end": _position(records["PRR"]),
        "start": np.append(-1, starts)[np.searchsorted(starts, _position(records["PRR"]))],
    }
    frame = pd.DataFrame(parts)
    for text in ("lot", "wafer", "part", "tester", "probe_card"):
        frame[text] = frame[text].astype("str").fillna("").str.strip()
    return frame


def _results(
    batches: Iterator[tuple[str, pa.RecordBatch]], parts: pd.DataFrame, about: dict[str, Any]
) -> dict[str, np.ndarray]:
    """Each test's value for each part. Sites interleave, so a record is its own site's part's."""
    order = np.argsort(parts["end"].to_numpy())
    starts, ends = (np.append(parts[edge].to_numpy()[order], 2**62) for edge in ("start", "end"))
    results: dict[str, np.ndarray] = {}
    counts: dict[tuple[str, int], np.ndarray] = {}  # Of each part's records of a test number.
    names: dict[tuple[str, int, int], str] = {}
    for kind, batch in batches:
        place = np.searchsorted(ends, position := _position(batch))
        flags, numbers = _bits(batch, "TEST_FLG"), batch["TEST_NUM"].to_numpy()
        fields = batch.select([name for name in batch.schema.names if name in FIELDS])
        for number, rows in pd.Series(numbers).groupby(numbers).indices.items():
            if not len(rows := rows[position[rows] > starts[place[rows]]]):
                continue
            # Tests may share a number, and after the first part their names may be blank.
            part = order[place[rows]]
            seen = counts.setdefault((kind, number), np.zeros(len(parts), np.int16))
            turn = seen[part] + _occurrence(part)
            seen[part] = turn + 1
            text = batch["TEST_TXT"].take(rows).fill_null("").dictionary_encode()
            group = text.indices.to_numpy().astype(int) << 16 | turn
            for first in np.sort(np.unique(group, return_index=True)[1]):
                own, given = group == group[first], " ".join(text[first].as_py().split())
                usual = names.get((kind, number, 0), "")
                known = names.setdefault((kind, number, turn[first]), given or usual)
                again = sum(names[kind, number, i] == (given or known) for i in range(turn[first]))
                name = f"{number} {given or known}".strip() + f" #{again + 1}" * (again > 0)
                records = fields.take(rows[own])
                for column, values in _values(kind, name, records, flags[rows[own]]):
                    _describe(column, records, about)
                    if column not in results:
                        results[column] = np.full(len(parts), np.nan, np.float32)
                    results[column][part[own]] = values
    return results


def _values(
    kind: str, name: str, records: pa.RecordBatch, flags: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    if kind == "FTR" or kind == "MPR" and not records["RSLT_CNT"].to_numpy().any():
        yield f"{name} (passed)", np.where(flags & NO_VERDICT, np.nan, flags & TEST_FAILED == 0)
    elif kind == "PTR":
        yield name, np.where(flags & INVALID, np.nan, records["RESULT"].to_numpy(False))
    else:
        pins = pd.DataFrame(records["RTN_RSLT"].fill_null([]).to_pylist(), dtype=float)
        for pin, values in enumerate(pins.to_numpy().T, 1):
            yield f"{name} (pin {pin})", np.where(flags & INVALID, np.nan, values)


def _describe(column: str, records: pa.RecordBatch, about: dict[str, Any]) -> None:
    """A test's first record gives its limits and units. Later ones may leave them out."""
    if column not in about["tests"]:
        first = records.slice(0, 1).to_pylist()[0]
        units, scale = (first.get("UNITS") or "").strip(), first.get("RES_SCAL") or 0
        about["tests"][column] = {"number": first["TEST_NUM"], "units": units, "scale": scale}
    for side, field, unset in (("lower", "LO_LIMIT", NO_LOWER), ("upper", "HI_LIMIT", NO_UPPER)):
        limits = np.empty(0)
        if field in records.schema.names and records[field].null_count < len(records):
            limits = records[field].to_numpy(False)[_bits(records, "OPT_FLAG") & unset == 0]
        stated = [float(str(limit)) for limit in pd.unique(limits[np.isfinite(limits)])]
        limit = about["tests"][column].setdefault(side, next(iter(stated), None))
        note = f"The limits of '{column}' change during the run. The first are given."
        about["notes"] += [note] * bool(set(stated) - {limit} and note not in about["notes"])


def _occurrence(part: np.ndarray) -> np.ndarray:
    if np.bincount(part).max() == 1:
        return np.zeros(len(part), int)
    return pd.Series(part).groupby(part).cumcount().to_numpy()


def _position(records: pa.Table | pa.RecordBatch) -> np.ndarray:
    """Sorts records by head and site, and then by their place in the file."""
    head, site, place = (
        np.asarray(records[name], np.int64) for name in ("HEAD_NUM", "SITE_NUM", "sequence_number")
    )
    return head << 48 | site << 40 | place


def _bits(records: pa.Table | pa.RecordBatch, name: str) -> np.ndarray:
    cells = pa.table([records[name].fill_null(b"\xff")], [name])[name].combine_chunks()
    return np.asarray(cells.cast(pa.binary(1)).view(pa.uint8()))

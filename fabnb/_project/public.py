"""The public data sets of `public.yaml`, and how their publishers' files are arranged."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

type Files = dict[str, bytes]

BOSCH_IDS = ["lot_number", "wafer_number"]
BOSCH_SIGNALS = [
    "SourceRFLoadPower",
    "Gas5Flow",
    "PlatenRFTuningCapacitor",
    "SourceRFReflectedPower",
    "SourceRFPeakToPeak",
]
BOSCH_HEADER_BYTES = 24  # Before the samples of a .bin file.
BOSCH_SAMPLES_A_SECOND = 5


@dataclass(frozen=True)
class DataSet:
    url: str  # Of one archive, or else of the pages where the files are.
    archives: str  # A pattern for the names of archives worth opening.
    members: str  # A pattern for the publisher's file names.
    digest: str
    arrange: Callable[[Files], Files]  # From the publisher's files to those under `data/`.
    studies: dict[str, dict[str, Any]]


def _secom_table(files: Files) -> Files:
    """One CSV with a header, from two headerless files that match by row."""
    sensors = files["secom.data"].decode().splitlines()
    labels = files["secom_labels.data"].decode().splitlines()
    names = [f"sensor_{i + 1}" for i in range(len(sensors[0].split()))]
    rows = [["unit", "time", "result", *names]]
    for number, (readings, line) in enumerate(zip(sensors, labels, strict=True), 1):
        outcome, stamp = line.strip().split(" ", 1)
        time = datetime.strptime(stamp, '"%d/%m/%Y %H:%M:%S"')
        result = {"1": "fail", "-1": "pass"}[outcome]
        rows.append([str(number), str(time), result, *readings.split()])
    return {"secom.csv": "".join(",".join(row) + "\n" for row in rows).encode()}


def _cmp_folders(files: Files) -> Files:
    """Traces such as `CMP-test-001.csv` go in a folder for their split."""
    arranged = {}
    for name, content in files.items():
        folder = "" if "removalrate" in name else name.split("-")[1] + "/"
        arranged[folder + name] = content
    return arranged


def as_published(files: Files) -> Files:
    """The files as they are verified: text with Unix line ends, and Bosch traces as samples."""
    found = {}
    for name, content in files.items():
        if name == "traces.parquet":
            for (lot, wafer), rows in pd.read_parquet(io.BytesIO(content)).groupby(BOSCH_IDS):
                samples = rows[BOSCH_SIGNALS].to_numpy("<f4")
                found[f"w_L{lot:02}_W{wafer:02}.bin"] = samples.tobytes()
        elif name.endswith(".bin"):
            found[name] = content[BOSCH_HEADER_BYTES:]
        else:  # Git on Windows rewrites line ends as it checks text out.
            found[name] = content.replace(b"\r\n", b"\n")
    return found


def _bosch_tables(files: Files) -> Files:
    """Other measurements are left out, since they are taken with the depth."""
    sites = pd.read_csv(io.BytesIO(files["Si_Oxide_etch_89_points.csv"]))
    sites["order"] = sites["wafer_number"]
    day = pd.to_datetime(sites["experiment_key"].str[:10])
    sites["time"] = day + sites["order"] * pd.Timedelta(minutes=30)
    table = sites[[*BOSCH_IDS, "time", "order", "X", "Y", "si_etch"]].to_csv(index=False)
    traces = [_bosch_trace(name, files[name]) for name in sorted(files) if name.endswith(".bin")]
    return {
        "sites.csv": table.encode(),
        "traces.parquet": pd.concat(traces).to_parquet(index=False),
    }


def _bosch_trace(name: str, content: bytes) -> pd.DataFrame:
    """One wafer's samples, from a file such as `w_L01_W07.bin`."""
    samples = np.frombuffer(content, "<f4").reshape(-1, len(BOSCH_SIGNALS))
    trace = pd.DataFrame(samples, columns=BOSCH_SIGNALS)
    trace["lot_number"] = int(name[3:5])
    trace["wafer_number"] = int(name[7:9])
    trace["second"] = trace.index / BOSCH_SAMPLES_A_SECOND
    # The recipe's steps are not logged, but the plasma and the SF6 flow show them.
    sf6_flows = trace["Gas5Flow"] > 300
    steps = {
        "": trace["SourceRFLoadPower"] < 2000,
        "passivate": ~sf6_flows,
        "break through": ~sf6_flows.shift(7, fill_value=False),  # The first 1.4 s of SF6.
    }
    trace["step"] = np.select(list(steps.values()), list(steps), "etch")
    return trace


_ARRANGE = {"secom": _secom_table, "cmp": _cmp_folders, "bosch_etch": _bosch_tables}
_LISTED = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
DATA_SETS = {name: DataSet(arrange=_ARRANGE[name], **facts) for name, facts in _LISTED.items()}

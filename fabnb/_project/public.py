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

Files = dict[str, bytes]
BOSCH_IDS = ["lot_number", "wafer_number"]
SIGNALS = ["SourceRFLoadPower", "Gas5Flow", "PlatenRFTuningCapacitor", "SourceRFReflectedPower"]
SIGNALS += ["SourceRFPeakToPeak"]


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
    sensors, labels = (files[n].decode().splitlines() for n in ("secom.data", "secom_labels.data"))
    names = [f"sensor_{i + 1}" for i in range(len(sensors[0].split()))]
    rows = [["unit", "time", "result", *names]]
    for number, (readings, line) in enumerate(zip(sensors, labels, strict=True), 1):
        outcome, stamp = line.strip().split(" ", 1)
        time = datetime.strptime(stamp, '"%d/%m/%Y %H:%M:%S"')
        result = {"1": "fail", "-1": "pass"}[outcome]
        rows.append([str(number), str(time), result, *readings.split()])
    return {"secom.csv": "".join(",".join(row) + "\n" for row in rows).encode()}


def _cmp_folders(files: Files) -> Files:
    return {n if "removalrate" in n else f"{n.split('-')[1]}/{n}": c for n, c in files.items()}


def as_published(files: Files) -> Files:
    """The files as they are verified: text with Unix line ends, and Bosch traces as samples."""
    found = {}
    for name, content in files.items():
        if name == "traces.parquet":
            for ids, rows in pd.read_parquet(io.BytesIO(content)).groupby(BOSCH_IDS):
                found["w_L{:02}_W{:02}.bin".format(*ids)] = rows[SIGNALS].to_numpy("<f4").tobytes()
        else:  # Git on Windows rewrites line ends as it checks text out.
            found[name] = content[24:] if name.endswith(".bin") else content.replace(b"\r\n", b"\n")
    return found


def _bosch_tables(files: Files) -> Files:
    """Other measurements are left out, since they are taken with the depth."""
    sites = pd.read_csv(io.BytesIO(files.pop("Si_Oxide_etch_89_points.csv")))
    sites["order"] = sites["wafer_number"]
    day = pd.to_datetime(sites["experiment_key"].str[:10])
    sites["time"] = day + sites["order"] * pd.Timedelta(minutes=30)
    traces = []
    for name, content in sorted(files.items()):
        own = pd.DataFrame(np.frombuffer(content, "<f4").reshape(-1, 5), columns=SIGNALS)
        own[BOSCH_IDS] = int(name[3:5]), int(name[7:9])
        # The recipe's steps are not logged, but the plasma and the SF6 flow show them.
        flows = own["Gas5Flow"] > 300
        steps = {"": own["SourceRFLoadPower"] < 2000, "passivate": ~flows}
        steps["break through"] = ~flows.shift(7, fill_value=False)  # The first 1.4 s of SF6.
        step = np.select(list(steps.values()), list(steps), "etch")
        traces.append(own.assign(second=own.index / 5, step=step))
    table = sites[[*BOSCH_IDS, "time", "order", "X", "Y", "si_etch"]].to_csv(index=False)
    return {
        "sites.csv": table.encode(),
        "traces.parquet": pd.concat(traces).to_parquet(index=False),
    }


_ARRANGE = {"secom": _secom_table, "cmp": _cmp_folders, "bosch_etch": _bosch_tables}
_LISTED = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
DATA_SETS = {name: DataSet(arrange=_ARRANGE[name], **own) for name, own in _LISTED.items()}

"""The public data sets of `public.yaml`, and how their publishers' files are arranged."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

Files = dict[str, bytes]


@dataclass(frozen=True)
class DataSet:
    url: str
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


_ARRANGE = {"secom": _secom_table, "cmp": _cmp_folders}
_LISTED = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
DATA_SETS = {name: DataSet(arrange=_ARRANGE[name], **own) for name, own in _LISTED.items()}

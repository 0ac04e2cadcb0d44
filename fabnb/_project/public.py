"""The public data sets: where they come from, and their studies in ordinary options."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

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


def _cmp_study(title: str, **sections: Any) -> dict[str, Any]:
    note = (
        "Wafer polishing runs from the PHM Society 2016 Data Challenge (Propes and Rosca). No "
        "licence is stated, so do not pass the files on. Four rates above 4000 are set aside."
    )
    tools = {"1-3": [1, 2, 3], "4-6": [4, 5, 6]}
    positions = {"first chamber": [1, 4], "second chamber": [2, 5], "third chamber": [3, 6]}
    data = {
        "files": "data/cmp/*removalrate.csv",
        "targets": {"AVG_REMOVAL_RATE": {}},
        "id": ["WAFER_ID", "STAGE"],
        "time": "TIMESTAMP",
        "domain": ["TOOL_SET", "STAGE"],
        "ignore": ["MACHINE_ID", "MACHINE_DATA"],
        "derive": {
            "TOOL_SET": {"source": "CHAMBER", "groups": tools},
            "POSITION": {"source": "CHAMBER", "groups": positions},
        },
        "delay_hours": 0,
        "traces": {"files": "data/cmp/*/CMP-*.csv", "step": "POSITION"},
    }
    about = {"title": title, "note": note}
    return {"about": about, "data": data, "split": {"test_start": 485126347.4}, **sections}


DATA_SETS = {
    "secom": DataSet(
        url="https://archive.ics.uci.edu/static/public/179/secom.zip",
        archives="secom",
        members=r"secom(_labels)?\.data",
        digest="900d28fbb606bd74d14566f691af0be341559c8c31bcd31a45312579bef360ef",
        arrange=_secom_table,
        studies={
            "secom": {
                "about": {
                    "title": "SECOM line yield",
                    "note": "Sensors and test results from a semiconductor line. McCann and "
                    "Johnston (2008), UCI Machine Learning Repository, doi:10.24432/C54305, "
                    "CC BY 4.0.",
                },
                # The donors do not say when results arrived, so none is used as history.
                "data": {
                    "files": "data/secom/secom.csv",
                    "targets": {"result": {"fail": "fail"}},
                    "id": "unit",
                    "time": "time",
                },
                "split": {"test_start": "2008-09-20 06:00"},
                "hn_transformer": {"learning_rate": None},
                "conformer": {"learning_rate": None},
            }
        },
    ),
    "cmp": DataSet(
        url="https://github.com/akangel0307/PHM-Data-Challenge/archive/"
        "00d443e3f57379e3ad3d12c15a0738282b8210e5.zip",
        archives="cmp|phm",
        members=r"CMP-(training|test|validation)-\d{3}\.csv|CMP-training-removalrate\.csv"
        r"|orig_CMP-(test|validation)-removalrate\.csv",
        digest="0f50707e89d85d909fdb88adbbb5e7f4cab54c6cae8d6b64b4a32f96e8dfa6ce",
        arrange=_cmp_folders,
        studies={
            "cmp": _cmp_study(
                "CMP removal rate",
                hn_transformer={"learning_rate": None},
                conformer={"learning_rate": None},
            ),
            "cmp_transfer": _cmp_study(
                "CMP removal rate, stage to stage and tool to tool",
                hn_transformer={"enabled": False, "learning_rate": None},
                conformer={"learning_rate": None},
                domains={"sources": {"4-6/B": "4-6/A", "1-3/A": "4-6/A"}},
                transfer={
                    "learning_rate": None,
                    "arms": ["transfer", "anchored", "unchanged"],
                    "label_counts": [16, 32, 64, 128],
                },
            ),
        },
    ),
}

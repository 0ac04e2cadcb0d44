"""Small exports for the reader's tests, and where the public data is."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fabnb.config.options import Data
from fabnb.read import read_study

ROLES = {"id": "Wafer", "time": "Time", "lot": "Lot", "targets": {"Result": {"fail": "Fail"}}}


def public_data() -> Path:
    if not os.environ.get("FABNB_DATA"):
        pytest.skip("FABNB_DATA does not name a folder with the public data sets")
    return Path(os.environ["FABNB_DATA"]).resolve()


def wafers(count=40, seed=0) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "Wafer": [f"{i + 1:04}" for i in range(count)],
            "Lot": [f"L{i // 5}" for i in range(count)],
            "Time": pd.date_range("2026-03-01 08:30", periods=count, freq="13h"),
            "Temp": random.normal(1200, 300, count).round(2),
            "Bias": random.normal(0, 3, count).round(3),
            "Tool": random.choice(["Etch A", "Etch B"], count),
            "Result": np.where(np.arange(count) % 4 == 1, "Fail", "Pass"),
        }
    )


def samples(table: pd.DataFrame, seed=0) -> pd.DataFrame:
    """Ragged traces of two steps, which start at each wafer's time."""
    random = np.random.default_rng(seed)
    rows = []
    for wafer, start in zip(table["Wafer"], table["Time"], strict=True):
        steps = ["Heat"] * random.integers(4, 8) + ["Etch"] * random.integers(4, 8)
        for second, step in enumerate(steps):
            time = start + pd.Timedelta(seconds=second)
            rows.append((wafer, time, step, *random.normal([500, 2], [50, 1]).round(2)))
    return pd.DataFrame(rows, columns=["Wafer", "Time", "Step", "Power", "Flow"])


def options(**changes) -> Data:
    return Data(**{"files": "table.csv", **ROLES, **changes})


def read(folder: Path, table: pd.DataFrame | str, **changes):
    text = table if isinstance(table, str) else table.to_csv(index=False, lineterminator="\n")
    (folder / "table.csv").write_bytes(text.encode())
    return read_study(options(**changes), folder)


def seconds(times) -> list[float]:
    return [pd.Timestamp(time).timestamp() for time in times]


def counts(audit, source: str) -> dict[str, int]:
    """One source's counts, having checked that the first is the sum of the others."""
    rows = audit.rows[audit.rows["source"] == source]
    assert rows["count"].iloc[0] == rows["count"].iloc[1:].sum()
    return dict(zip(rows["what"], rows["count"], strict=True))


def assert_holds(study, table=None):
    table = wafers() if table is None else table
    assert study.units["unit"].tolist() == table["Wafer"].tolist()
    assert study.units["lot"].tolist() == table["Lot"].tolist()
    assert study.units["time"].tolist() == seconds(table["Time"])
    assert study.targets["Result"].tolist() == (table["Result"] == "Fail").tolist()
    assert study.context.to_numpy().ravel().tolist() == table["Tool"].tolist()
    found = study.frame().rename(columns=str.title)
    assert sorted(found) == ["Bias", "Temp"]
    np.testing.assert_allclose(found[["Temp", "Bias"]], table[["Temp", "Bias"]], rtol=1e-6)

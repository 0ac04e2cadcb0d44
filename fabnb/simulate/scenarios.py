"""Write simulated data as ordinary exports, which go through the same reader as a user's."""

from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fabnb.simulate import deposition, prober

Scenario = Literal["prober_room", "prober_hot"] | deposition.Scenario


def write(scenario: Scenario, folder: Path, seed: int, scale: float = 1.0) -> None:
    """Write a scenario's exports, and each unit's true risk as `truth.parquet`."""
    if scenario == "prober_room" or scenario == "prober_hot":
        temperature: prober.Temperature = "hot" if scenario == "prober_hot" else "room"
        log = prober.simulate(temperature, seed, scale)
        exports = {"probe_marks": prober.inspect(log, temperature, seed)}
        exports["prober_log"] = log.drop(columns=prober.HIDDEN)
        truth = {"unit": log["Record"], "target": "Damage", "ideal": log["ideal"]}
    else:
        wafers, traces = deposition.simulate(scenario, seed, scale)
        exports = {f"traces_{line}": rows for line, rows in traces.items()}
        exports["metrology"] = wafers.drop(columns="ideal")
        truth = {"unit": wafers["Wafer"], "target": "Result", "ideal": wafers["ideal"]}
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in exports.items():
        _write_csv(frame, folder / f"{name}.csv")
    pd.DataFrame(truth).to_parquet(folder / "truth.parquet", index=False)


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    whole_seconds = dict.fromkeys(frame.select_dtypes("datetime"), "datetime64[s]")
    table = pa.Table.from_pandas(frame.astype(whole_seconds), preserve_index=False)
    # Arrow's writer is several times faster than pandas' on the traces.
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))

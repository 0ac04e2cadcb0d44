"""Write simulated data as ordinary exports, which go through the same reader as a user's."""

from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fabnb.simulate import deposition, prober

Scenario = Literal["prober_room", "prober_hot"] | deposition.Scenario


def write(scenario: Scenario, folder: Path, seed: int, scale: float = 1.0) -> pd.DataFrame:
    """Write a scenario's exports and `truth.parquet`; return its named mechanisms."""
    if scenario == "prober_room" or scenario == "prober_hot":
        temperature: prober.Temperature = "hot" if scenario == "prober_hot" else "room"
        log = prober.simulate(temperature, seed, scale)
        _write_csv(prober.inspect(log, temperature, seed), folder / "probe_marks.csv")
        _write_csv(log.drop(columns=prober.HIDDEN), folder / "prober_log.csv")
        _write_truth(log["Record"], "Damage", log["ideal"], folder)
        mechanisms = [(*mechanism, "") for mechanism in prober.MECHANISMS]
    else:
        write_fab(deposition.simulate(scenario, seed, scale), folder)
        mechanisms = deposition.MECHANISMS
    return pd.DataFrame(mechanisms, columns=["mechanism", "what it does", "column", "step"])


def write_fab(fab: deposition.Fab, folder: Path) -> None:
    _write_csv(fab.wafers.drop(columns="ideal"), folder / "metrology.csv")
    for line, traces in fab.traces.items():
        _write_csv(traces, folder / f"traces_{line}.csv")
    _write_truth(fab.wafers["Wafer"], "Result", fab.wafers["ideal"], folder)


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    whole_seconds = dict.fromkeys(frame.select_dtypes("datetime"), "datetime64[s]")
    table = pa.Table.from_pandas(frame.astype(whole_seconds), preserve_index=False)
    # Arrow's writer is several times faster than pandas' on the traces.
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))


def _write_truth(unit: pd.Series, target: str, ideal: pd.Series, folder: Path) -> None:
    truth = pd.DataFrame({"unit": unit, "target": target, "ideal": ideal})
    truth.to_parquet(folder / "truth.parquet", index=False)

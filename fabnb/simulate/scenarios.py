"""Write simulated data as ordinary exports, which go through the same reader as a user's."""

from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fabnb.simulate import deposition, prober

type Scenario = Literal["prober_room", "prober_hot", "cross_factory", "cross_recipe", "one_line"]
type Exports = dict[str, pd.DataFrame]  # By the name of the file, less its ending.

PROBER_SCENARIOS: dict[str, prober.Temperature] = {"prober_room": "room", "prober_hot": "hot"}


def write(scenario: Scenario, folder: Path, seed: int, scale: float = 1.0) -> None:
    """Write a scenario's exports as CSV files, and the truth beside them.

    The exports hold only what a fab would log. ``truth.parquet`` has each ``unit``, its ``target``
    and its true chance of failing, ``ideal``. At full scale, this takes a few seconds at most.

    Parameters
    ----------
    scenario : {"prober_room", "prober_hot", "cross_factory", "cross_recipe", "one_line"}
        The first two are from `prober`, and the others from `deposition`.
    folder : pathlib.Path
        Where to write. It is made if need be.
    seed : int
        The same seed gives the same files, byte for byte.
    scale : float, default 1.0
        Multiplies the number of units.

    Examples
    --------
    >>> from pathlib import Path
    >>> fabnb.simulate.write("prober_room", Path("exports"), seed=0, scale=0.1)
    >>> sorted(path.name for path in Path("exports").iterdir())
    ['probe_marks.csv', 'prober_log.csv', 'truth.parquet']
    """
    if scenario in PROBER_SCENARIOS:
        exports, truth = _prober_exports(PROBER_SCENARIOS[scenario], seed, scale)
    else:
        exports, truth = _deposition_exports(scenario, seed, scale)
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in exports.items():
        _write_csv(frame, folder / f"{name}.csv")
    truth.to_parquet(folder / "truth.parquet", index=False)


def mechanisms(scenario: Scenario) -> pd.DataFrame:
    """What a scenario plants in its data, to check an analysis against.

    Parameters
    ----------
    scenario : str
        As for `write`.

    Returns
    -------
    pandas.DataFrame
        Each ``mechanism``, ``what it does`` and the ``column`` that shows it. A scenario with
        traces also gives the ``step``.

    Examples
    --------
    >>> fabnb.simulate.mechanisms("cross_factory").loc[0, ["mechanism", "column"]].tolist()
    ['Starved flow', 'Gas Flow']
    """
    columns = ["mechanism", "what it does", "column"]
    if scenario in PROBER_SCENARIOS:
        return pd.DataFrame(prober.MECHANISMS, columns=columns)
    return pd.DataFrame(deposition.MECHANISMS, columns=[*columns, "step"])


def _prober_exports(
    temperature: prober.Temperature, seed: int, scale: float
) -> tuple[Exports, pd.DataFrame]:
    log = prober.simulate(temperature, seed, scale)
    exports = {
        "probe_marks": prober.inspect(log, temperature, seed),
        "prober_log": log.drop(columns=prober.HIDDEN),
    }
    truth = pd.DataFrame({"unit": log["Record"], "target": "Damage", "ideal": log["ideal"]})
    return exports, truth


def _deposition_exports(scenario: str, seed: int, scale: float) -> tuple[Exports, pd.DataFrame]:
    wafers, traces = deposition.simulate(scenario, seed, scale)
    exports = {f"traces_{line}": samples for line, samples in traces.items()}
    exports["metrology"] = wafers.drop(columns="ideal")
    truth = pd.DataFrame({"unit": wafers["Wafer"], "target": "Result", "ideal": wafers["ideal"]})
    return exports, truth


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    whole_seconds = dict.fromkeys(frame.select_dtypes("datetime"), "datetime64[s]")
    table = pa.Table.from_pandas(frame.astype(whole_seconds), preserve_index=False)
    # Arrow's writer is several times faster than pandas' on the traces.
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))

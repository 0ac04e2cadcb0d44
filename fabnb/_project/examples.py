"""The raw samples of a few units, so that the book can overlay good and bad traces."""

import numpy as np
import pandas as pd

MOST_FAILED, MOST_OTHERS, MOST_SAMPLES = 100, 200, 400


def example_ids(ids: np.ndarray, labels: np.ndarray) -> list[str]:
    """Measured units spread over the table, and failed ones, which such a spread could miss."""
    failed, measured = ids[labels == 1], ids[~np.isnan(labels)]
    return [
        *failed[:: len(failed) // MOST_FAILED + 1],
        *measured[:: len(measured) // MOST_OTHERS + 1],
    ]


def example_samples(
    rows: pd.DataFrame,
    units: dict[int, str],
    sensors: list[str],
    steps: list[str],
    segments: int | None,
) -> pd.DataFrame:
    """`unit`, `step`, `sensor`, `sample` and `value`, from the staged `rows` of `units`."""
    if rows.empty:
        return pd.DataFrame()
    rows = rows.sort_values("time", kind="stable", ignore_index=True)
    if segments:
        elapsed = rows["time"] - rows.groupby("unit")["time"].transform("min")
        share = elapsed / elapsed.groupby(rows["unit"]).transform("max").clip(1e-9)
        rows["step"] = (share * segments).astype(int).clip(upper=segments - 1)
    by_trace = rows.groupby(["unit", "step", "channel"])["time"]
    rows["sample"] = by_trace.cumcount()
    rows = rows[rows["sample"] % (by_trace.transform("size") // MOST_SAMPLES + 1) == 0]
    signals = rows.filter(regex=r"^s\d+$")
    values = signals.to_numpy().T
    filled = ~np.isnan(values)

    def spread(numbers: pd.Series | np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.asarray(numbers, np.int32), values.shape)[filled]

    unit, numbers = pd.factorize(rows["unit"], sort=True)
    signal = np.array([[int(name[1:])] for name in signals], np.int32)
    columns = {
        "unit": pd.Categorical.from_codes(spread(unit), [units[n] for n in numbers]),
        "step": pd.Categorical.from_codes(spread(rows["step"]), steps),
        "sensor": pd.Categorical.from_codes(spread(rows["channel"].to_numpy() + signal), sensors),
        "sample": spread(rows["sample"]),
        "value": values[filled],
    }
    return pd.DataFrame(columns, copy=False)

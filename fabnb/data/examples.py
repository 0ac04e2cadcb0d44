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
    staged: list[pd.DataFrame],
    units: dict[int, str],
    sensors: list[str],
    steps: list[str],
    segments: int | None,
) -> pd.DataFrame:
    """`unit`, `step`, `sensor`, `sample` and `value`, from the `staged` rows of `units`."""
    if not staged:
        return pd.DataFrame()
    rows = pd.concat(staged).sort_values("time", kind="stable", ignore_index=True)
    if segments:
        elapsed = rows["time"] - rows.groupby("unit")["time"].transform("min")
        share = elapsed / elapsed.groupby(rows["unit"]).transform("max").clip(1e-9)
        rows["step"] = (share * segments).astype(int).clip(upper=segments - 1)
    by_trace = rows.groupby(["unit", "step", "channel"])["time"]
    rows["sample"] = by_trace.cumcount()
    rows = rows[rows["sample"] % (by_trace.transform("size") // MOST_SAMPLES + 1) == 0]
    rows = rows.rename(columns=lambda name: int(name[1:]) if name[1:].isdigit() else name)
    long = rows.drop(columns="time").melt(["unit", "step", "channel", "sample"]).dropna()
    return pd.DataFrame(
        {
            "unit": long["unit"].astype("category").cat.rename_categories(units),
            "step": pd.Categorical.from_codes(long["step"], steps),
            "sensor": pd.Categorical.from_codes(
                long["channel"] + long["variable"].astype(int), sensors
            ),
            "sample": long["sample"],
            "value": long["value"],
        }
    ).reset_index(drop=True)

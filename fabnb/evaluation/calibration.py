"""Calibrate each model's chances of failing on its validation rows."""

import pandas as pd

from fabnb.evaluation.predictions import CONSTANT
from fabnb.models.blend import Calibration
from fabnb.study.layout import Layout

type Calibrations = dict[str, dict[str, Calibration]]  # By target, then by model.


def fit_calibrations(validation: pd.DataFrame, layout: Layout) -> Calibrations:
    """One for each model of a pass/fail target, where there are both passes and failures."""
    calibrations: Calibrations = {}
    for (target, model), rows in validation.groupby(["target", "model"]):
        if layout.targets[target].binary and model != CONSTANT and rows["actual"].nunique() > 1:
            predicted, actual, weights = rows[["predicted", "actual", "weight"]].to_numpy().T
            calibrations.setdefault(target, {})[model] = Calibration.fit(predicted, actual, weights)
    return calibrations


def calibrate(table: pd.DataFrame, calibrations: Calibrations) -> pd.DataFrame:
    """A copy of the predictions table. Rows that have no calibration stay as they are."""
    predicted = table["predicted"].to_numpy(copy=True)
    for (target, model), rows in table.groupby(["target", "model"]).indices.items():
        calibration = calibrations.get(target, {}).get(model)
        if calibration:
            predicted[rows] = calibration(predicted[rows])
    return table.assign(predicted=predicted)

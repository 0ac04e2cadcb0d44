"""Calibrate every model and choose the champion, from validation rows alone."""

import pandas as pd

from fabnb.data.study import Layout
from fabnb.evaluation.metrics import lot_weights
from fabnb.models.blend import Blend, Calibration, stack
from fabnb.models.members import Member

Calibrations = dict[str, dict[str, Calibration]]
STACKING_DRAWS = 60


def fit_calibrations(validation: pd.DataFrame, layout: Layout) -> Calibrations:
    calibrations: Calibrations = {}
    for (target, model), rows in validation.groupby(["target", "model"]):
        if layout.targets[target].binary and model != "constant" and rows["actual"].nunique() > 1:
            fitted = Calibration.fit(rows["predicted"].to_numpy(), rows["actual"].to_numpy())
            calibrations.setdefault(target, {})[model] = fitted
    return calibrations


def calibrate(table: pd.DataFrame, calibrations: Calibrations) -> pd.DataFrame:
    predicted = table["predicted"].to_numpy(copy=True)
    for (target, model), rows in table.groupby(["target", "model"]).indices.items():
        if calibration := calibrations.get(target, {}).get(model):
            predicted[rows] = calibration(predicted[rows])
    return table.assign(predicted=predicted)


def choose(
    validation: pd.DataFrame, candidates: dict[str, Member], calibrations: Calibrations, seed: int
) -> Blend:
    """Blend the candidates whose calibrated `validation` rows earn a share."""
    shares = {}
    for target, rows in validation[validation["model"].isin(candidates)].groupby("target"):
        wide = rows.pivot(index="row", columns="model", values="predicted").dropna(axis=1)
        units = rows.drop_duplicates("row").set_index("row").loc[wide.index]
        resamples = lot_weights(units["lot"], seed, STACKING_DRAWS)
        found = pd.Series(
            stack(wide.to_numpy(), units["actual"].to_numpy(), resamples), wide.columns
        )
        shares[target] = found[found > 0].sort_values(ascending=False).to_dict()
    used = {name for by_model in shares.values() for name in by_model}
    members = {name: model for name, model in candidates.items() if name in used}
    return Blend(members=members, shares=shares, calibrations=calibrations, seed=seed)


def champion_rows(table: pd.DataFrame, champion: Blend) -> pd.DataFrame:
    """The blend's rows of the predictions table, from its members' calibrated rows."""
    parts = []
    for target, shares in champion.shares.items():
        members = [table[(table["target"] == target) & (table["model"] == name)] for name in shares]
        weighted = zip(shares.values(), members, strict=True)
        predicted = sum(share * rows["predicted"].to_numpy() for share, rows in weighted)
        parts.append(members[0].assign(model="champion", predicted=predicted))
    return pd.concat(parts, ignore_index=True)

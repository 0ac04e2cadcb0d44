"""Calibrate every model and choose the champion, from validation rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.config.settings import Plan
from fabnb.evaluation.metrics import lot_weights
from fabnb.evaluation.predictions import predict_forward, validation_rows
from fabnb.models.blend import Blend, Calibration, stack
from fabnb.models.members import Member
from fabnb.study.encoding import Outcome
from fabnb.study.history import with_history
from fabnb.study.plausible import natural_limits
from fabnb.study.splits import Fold, judged
from fabnb.study.study import Layout, Study

Calibrations = dict[str, dict[str, Calibration]]
STACKING_DRAWS = 60
FOLLOWS = 0.2  # A target that follows its moving average less than this hardly needs feedback.


def fit_calibrations(validation: pd.DataFrame, layout: Layout) -> Calibrations:
    calibrations: Calibrations = {}
    for (target, model), rows in validation.groupby(["target", "model"]):
        if layout.targets[target].binary and model != "constant" and rows["actual"].nunique() > 1:
            fitted = Calibration.fit(*rows[["predicted", "actual", "weight"]].to_numpy().T)
            calibrations.setdefault(target, {})[model] = fitted
    return calibrations


def calibrate(table: pd.DataFrame, calibrations: Calibrations) -> pd.DataFrame:
    predicted = table["predicted"].to_numpy(copy=True)
    for (target, model), rows in table.groupby(["target", "model"]).indices.items():
        if calibration := calibrations.get(target, {}).get(model):
            predicted[rows] = calibration(predicted[rows])
    return table.assign(predicted=predicted)


@dataclass(frozen=True)
class Choice:
    champion: Blend
    table: pd.DataFrame  # The predictions table, calibrated and with the champion's rows.
    # The champion's validation rows and their study, with the feedback that service will give.
    validation: pd.DataFrame
    timeline: Study
    follows: bool  # Whether it leans on feedback.


def choose_champion(
    table: pd.DataFrame,
    candidates: dict[str, Member],
    study: Study,
    forward: Sequence[Fold],
    seed: int,
    plan: Plan | None = None,
) -> Choice:
    calibrations = fit_calibrations(validation_rows(table, study, forward), study.layout)
    raw, table, earlier = table, calibrate(table, calibrations), study.take(forward[-1].fit)
    validation, timeline = validation_rows(table, study, forward), study
    champion = _blend(validation, candidates, calibrations, seed)
    follows = max(outcome.tracking for outcome in Outcome.fit_all(earlier)) > FOLLOWS
    if plan and plan.budget and follows:
        # Once most units are skipped, errors grow, and most for members that need fresh results.
        timeline = _as_in_service(study, plan.budget, plan.batch_hours)
        fitting, domains = [study.take(fold.fit) for fold in forward[:-1]], table["domain"].unique()
        again = pd.concat(
            predict_forward(name, member.fit_many(fitting), timeline, forward[:-1], list(domains))
            for name, member in champion.members.items()
        )
        validation = calibrate(validation_rows(again, study, forward), calibrations)
        champion = _blend(validation, champion.members, calibrations, seed)
    champion.limits = natural_limits(earlier)
    table = pd.concat([table, _rows(table, champion)], ignore_index=True)
    if judged(study):
        table = _with_folds_as_tests(table, raw, candidates, study, forward, seed)
    return Choice(champion, table, _rows(validation, champion), timeline, follows)


def _with_folds_as_tests(
    table: pd.DataFrame,
    raw: pd.DataFrame,
    candidates: dict[str, Member],
    study: Study,
    forward: Sequence[Fold],
    seed: int,
) -> pd.DataFrame:
    """Each fold gets a champion of its own, chosen on the lots that its models were fitted on."""
    raw, parts = raw[raw["held_out"] & raw["model"].isin(candidates)], []
    for fold in forward[:-1]:
        known, own = raw[fold.fit[raw["row"]]], raw[fold.held[raw["row"]]]
        # The first fold has nothing to choose by, so there every model counts alike.
        models = own.groupby("target")["model"].unique()
        even = {target: dict.fromkeys(names, 1 / len(names)) for target, names in models.items()}
        calibrations = fit_calibrations(known, study.layout)
        blend = _blend(calibrate(known, calibrations), candidates, calibrations, seed)
        blend.shares = {target: blend.shares.get(target, even[target]) for target in even}
        parts += [_rows(calibrate(own, calibrations), blend)] if even else []
    folded = table["held_out"] & (table["split"] != "test")
    table = pd.concat([table[~folded | (table["model"] != "champion")], *parts], ignore_index=True)
    table.loc[table["held_out"], "split"] = "test"
    return table.sort_values("row", kind="stable", ignore_index=True)


def _as_in_service(study: Study, budget: float, batch_hours: float) -> Study:
    """Only the budget's share of results is fed back, and none within its own batch."""
    time, batch = study.units["time"], 3600 * batch_hours
    arrival = np.maximum(study.units["arrival"], (time // batch + 1) * batch)
    late = replace(study, units=study.units.assign(arrival=arrival))
    return with_history(late, every=round(1 / budget))


def _blend(
    validation: pd.DataFrame, candidates: dict[str, Member], calibrations: Calibrations, seed: int
) -> Blend:
    """Blend the candidates whose calibrated `validation` rows earn a share."""
    shares = {}
    for target, rows in validation[validation["model"].isin(candidates)].groupby("target"):
        wide = rows.pivot(index="row", columns="model", values="predicted").dropna(axis=1)
        units = rows.drop_duplicates("row").set_index("row").loc[wide.index]
        resamples = lot_weights(units["lot"], seed, STACKING_DRAWS) * units["weight"].to_numpy()
        found = pd.Series(
            stack(wide.to_numpy(), units["actual"].to_numpy(), resamples), wide.columns
        )
        shares[target] = found[found > 0].sort_values(ascending=False).to_dict()
    used = {name for by_model in shares.values() for name in by_model}
    members = {name: model for name, model in candidates.items() if name in used}
    return Blend(members=members, shares=shares, calibrations=calibrations, seed=seed)


def _rows(table: pd.DataFrame, champion: Blend) -> pd.DataFrame:
    """The blend's rows of the predictions table, from its members' calibrated rows."""
    parts = []
    for target, shares in champion.shares.items():
        members = [table[(table["target"] == target) & (table["model"] == name)] for name in shares]
        weighted = zip(shares.values(), members, strict=True)
        predicted = sum(share * rows["predicted"].to_numpy() for share, rows in weighted)
        predicted = np.clip(predicted, *champion.limits.get(target, (-np.inf, np.inf)))
        parts.append(members[0].assign(model="champion", predicted=predicted))
    return pd.concat(parts, ignore_index=True)

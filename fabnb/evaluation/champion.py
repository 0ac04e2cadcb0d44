"""Choose the champion, a mix of the candidates, from validation rows alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.config.settings import Plan
from fabnb.durations import HOUR
from fabnb.evaluation.calibration import Calibrations, calibrate, fit_calibrations
from fabnb.evaluation.metrics import lot_weights
from fabnb.evaluation.predictions import CHAMPION, predict_forward, rows_of, validation_rows
from fabnb.models.blend import Blend, stack
from fabnb.models.members import Member
from fabnb.models.transfer import Transferred
from fabnb.study.encoding import Outcome
from fabnb.study.folds import Fold
from fabnb.study.history import with_history
from fabnb.study.layout import Layout
from fabnb.study.plausible import natural_limits
from fabnb.study.study import Study

type Shares = dict[str, dict[str, float]]  # By target, then by model.

STACKING_DRAWS = 60
LEAST_TRACKING = 0.2  # A target that tracks its moving average less hardly needs feedback.


@dataclass(frozen=True)
class Choice:
    """The champion of a study, with the predictions that it was chosen from.

    `Analysis.choose_champion` makes one, and `Analysis.run_trial` puts it on trial.

    Attributes
    ----------
    champion : Model
        A weighted mean of calibrated models, fitted on the units before the test.
    shares : dict
        For each target, the share of each model in the champion, with the largest first.
    table : pandas.DataFrame
        The predictions table, calibrated, and with the rows of a model named ``champion``.
    validation : pandas.DataFrame
        The champion's validation rows, given only the feedback that service will give it.

    Methods
    -------
    uses_transfer(target)
        Whether any of a target's models started from another domain's.

    Examples
    --------
    >>> choice = trial.choice
    >>> round(sum(choice.shares["Thick"].values()), 6)
    1.0
    >>> "constant" in choice.shares["Thick"]  # The sensors do say something about thickness.
    False
    """

    champion: Blend
    table: pd.DataFrame
    validation: pd.DataFrame
    timeline: Study  # The study with that feedback, in which `validation` finds its units.
    needs_feedback: bool

    @property
    def shares(self) -> Shares:
        return self.champion.shares

    def uses_transfer(self, target: str) -> bool:
        """Tell whether any of a target's models started from another domain's.

        Parameters
        ----------
        target : str
            The target's name.

        Returns
        -------
        bool
            False also for a model of the transfer chapter that learnt from its own domain alone.

        Examples
        --------
        >>> trial.choice.uses_transfer("Thick")
        False
        """
        members = [self.champion.members[name] for name in self.shares[target]]
        return any(isinstance(member, Transferred) and member.uses_source for member in members)


def choose_champion(
    table: pd.DataFrame,
    candidates: dict[str, Member],
    study: Study,
    folds: Sequence[Fold],
    seed: int,
    plan: Plan | None = None,
) -> Choice:
    """`table` may hold other models beside the `candidates`; they are only calibrated."""
    before_test = study.take(folds[-1].fit)
    calibrations = fit_calibrations(validation_rows(table, folds), study.layout)
    calibrated = calibrate(table, calibrations)
    validation = validation_rows(calibrated, folds)
    champion = _blend(validation, candidates, calibrations, seed)

    timeline = study
    needs_feedback = tracking(before_test) > LEAST_TRACKING
    if plan and plan.budget and needs_feedback:
        # Once most units are skipped, errors grow, and most for members that need fresh results.
        timeline = _with_feedback_as_in_service(study, plan.budget, plan.batch_hours)
        domains = list(table["domain"].unique())
        in_service = _validate_again(champion, study, timeline, folds, domains)
        validation = calibrate(in_service, calibrations)
        champion = _blend(validation, champion.members, calibrations, seed)
    champion = champion.model_copy(update={"limits": natural_limits(before_test)})

    champion_rows = _mixed_rows(calibrated, champion.shares, champion.limits)
    calibrated = pd.concat([calibrated, champion_rows], ignore_index=True)
    if study.judged_on_folds:
        out_of_fold = table[table["held_out"] & table["model"].isin(candidates)]
        calibrated = _with_folds_as_tests(calibrated, out_of_fold, study.layout, folds, seed)
    return Choice(
        champion=champion,
        table=calibrated,
        validation=_mixed_rows(validation, champion.shares, champion.limits),
        timeline=timeline,
        needs_feedback=needs_feedback,
    )


def tracking(study: Study) -> float:
    """How closely results follow their moving average, for the target whose results do most."""
    return max(outcome.tracking for outcome in Outcome.fit_all(study))


def _blend(
    validation: pd.DataFrame, candidates: dict[str, Member], calibrations: Calibrations, seed: int
) -> Blend:
    """Blend the candidates whose calibrated `validation` rows earn a share."""
    shares = _stacked_shares(validation, candidates, seed)
    used = {name for by_model in shares.values() for name in by_model}
    members = {name: model for name, model in candidates.items() if name in used}
    return Blend(members=members, shares=shares, calibrations=calibrations, seed=seed)


def _stacked_shares(validation: pd.DataFrame, models: Collection[str], seed: int) -> Shares:
    """The mix with the least squared error, of those `models` that predicted every unit."""
    shares = {}
    for target, rows in validation[validation["model"].isin(models)].groupby("target"):
        predicted = rows.pivot(index="row", columns="model", values="predicted").dropna(axis=1)
        units = rows.drop_duplicates("row").set_index("row").loc[predicted.index]
        resamples = lot_weights(units["lot"], seed, STACKING_DRAWS) * units["weight"].to_numpy()
        stacked = stack(predicted.to_numpy(), units["actual"].to_numpy(), resamples)
        by_model = pd.Series(stacked, index=predicted.columns)
        shares[target] = by_model[by_model > 0].sort_values(ascending=False).to_dict()
    return shares


def _mixed_rows(
    calibrated: pd.DataFrame, shares: Shares, limits: Mapping[str, tuple[float, float]]
) -> pd.DataFrame:
    """The champion's rows of the predictions table, from those of its members."""
    parts = []
    for target, by_model in shares.items():
        member_rows = {model: rows_of(calibrated, model, target) for model in by_model}
        predicted = sum(
            share * member_rows[model]["predicted"].to_numpy() for model, share in by_model.items()
        )
        if target in limits:
            predicted = np.clip(predicted, *limits[target])
        same_units = next(iter(member_rows.values()))
        parts.append(same_units.assign(model=CHAMPION, predicted=predicted))
    return pd.concat(parts, ignore_index=True)


def _with_feedback_as_in_service(study: Study, budget: float, batch_hours: float) -> Study:
    """Only the budget's share of results is fed back, and none within its own batch."""
    batch_seconds = HOUR * batch_hours
    batch_end = (study.units["time"] // batch_seconds + 1) * batch_seconds
    units = study.units.assign(arrival=np.maximum(study.units["arrival"], batch_end))
    return with_history(replace(study, units=units), every=round(1 / budget))


def _validate_again(
    champion: Blend, study: Study, timeline: Study, folds: Sequence[Fold], domains: list[str]
) -> pd.DataFrame:
    """Each member's validation rows, when it learns from `study` and then meets `timeline`."""
    validation_folds = folds[:-1]
    fitting = [study.take(fold.fit) for fold in validation_folds]
    tables = [
        predict_forward(name, member.fit_many(fitting), timeline, validation_folds, domains)
        for name, member in champion.members.items()
    ]
    return validation_rows(pd.concat(tables), folds)


def _with_folds_as_tests(
    table: pd.DataFrame, out_of_fold: pd.DataFrame, layout: Layout, folds: Sequence[Fold], seed: int
) -> pd.DataFrame:
    """Where lots are few, every held-out row of the table counts as a test row.

    The champion was chosen on those rows, so in each fold another takes its place.
    `out_of_fold` has the candidates' held-out rows, not yet calibrated.
    """
    in_a_fold = table["held_out"] & (table["split"] != "test")
    parts = [table[~(in_a_fold & (table["model"] == CHAMPION))]]
    for fold in folds[:-1]:
        known = out_of_fold[fold.fit[out_of_fold["row"]]]
        held = out_of_fold[fold.held[out_of_fold["row"]]]
        if len(held):
            parts.append(_rows_of_a_folds_champion(known, held, layout, seed))
    table = pd.concat(parts, ignore_index=True)
    table.loc[table["held_out"], "split"] = "test"
    return table.sort_values("row", kind="stable", ignore_index=True)


def _rows_of_a_folds_champion(
    known: pd.DataFrame, held: pd.DataFrame, layout: Layout, seed: int
) -> pd.DataFrame:
    """Mix the `held` rows, with calibrations and shares that rest only on the `known` ones."""
    calibrations = fit_calibrations(known, layout)
    stacked = _stacked_shares(calibrate(known, calibrations), known["model"].unique(), seed)
    shares = {}
    for target, models in held.groupby("target")["model"].unique().items():
        even = dict.fromkeys(models, 1 / len(models))  # The first fold has nothing to choose by.
        shares[target] = stacked.get(target, even)
    return _mixed_rows(calibrate(held, calibrations), shares, limits={})

"""Choose the champion, a mix of the candidates, from validation rows alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.config.settings import Plan
from fabnb.durations import HOUR
from fabnb.evaluation.calibration import calibrate, fit_calibrations
from fabnb.evaluation.metrics import lot_weights
from fabnb.evaluation.predictions import (
    CHAMPION,
    CONSTANT,
    predict_forward,
    rows_of,
    validation_rows,
)
from fabnb.models.blend import Blend, stack
from fabnb.models.forest import Forest
from fabnb.models.members import Member
from fabnb.models.transfer import Transferred
from fabnb.study.encoding import Outcome
from fabnb.study.folds import Fold
from fabnb.study.history import streams, with_history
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
    tested: pd.DataFrame  # The champion's test rows, with that feedback too.
    # Those of the mix that would be chosen if each result were used as soon as it arrived.
    tested_promptly: pd.DataFrame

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
    champion = _blend(table, candidates, study, folds, seed)
    with_champion = _with_champion(table, champion, candidates, study, folds)
    tested_promptly = _test_rows(with_champion)
    tested = tested_promptly
    as_served = table

    needs_feedback = _needs_feedback(study.take(folds[-1].fit))
    timeline = _with_feedback_as_in_service(study, plan) if plan and needs_feedback else study
    if timeline is not study:
        # With fewer and older results, errors grow, and most for members that need fresh ones.
        as_served = _predict_again(table, champion, candidates, study, timeline, folds)
        finalists = {name: candidates[name] for name in as_served["model"].unique()}
        champion = _blend(as_served, finalists, study, folds, seed)
        with_champion = _with_champion(table, champion, candidates, study, folds)
        tested = _test_rows(_with_champion(as_served, champion, finalists, study, folds))
    return Choice(
        champion=champion,
        table=with_champion,
        validation=_champion_rows(validation_rows(as_served, folds), champion),
        timeline=timeline,
        needs_feedback=needs_feedback,
        tested=tested,
        tested_promptly=tested_promptly,
    )


def tracking(study: Study) -> float:
    """How closely results follow their moving average, for the measurement that does most."""
    return max(outcome.tracking for outcome in Outcome.fit_all(study))


def _needs_feedback(study: Study) -> bool:
    """Whether any target follows its moving average, so that late results would cost accuracy."""
    pass_fail = [name for name, spec in study.layout.targets.items() if spec.binary]
    slopes = [tracking(study), *(_tracking_of_failures(study, name) for name in pass_fail)]
    return max(slopes) > LEAST_TRACKING


def _tracking_of_failures(study: Study, target: str) -> float:
    """The slope of a unit's failure on the moving average, both about its chamber's usual rate."""
    level = study.moving_average(target)
    if level is None:
        return 0.0
    failures = study.targets[target]
    usual = failures.groupby(streams(study.units)).transform("mean")
    drift = (level - usual).where(failures.notna())
    spread = (drift**2).sum()
    return ((failures - usual) * drift).sum() / spread if spread else 0.0


def _blend(
    table: pd.DataFrame,
    candidates: dict[str, Member],
    study: Study,
    folds: Sequence[Fold],
    seed: int,
) -> Blend:
    """Blend the candidates whose calibrated validation rows earn a share."""
    validation = validation_rows(table, folds)
    calibrations = fit_calibrations(validation, study.layout)
    shares = _stacked_shares(calibrate(validation, calibrations), candidates, seed)
    used = {name for by_model in shares.values() for name in by_model}
    return Blend(
        members={name: model for name, model in candidates.items() if name in used},
        shares=shares,
        calibrations=calibrations,
        limits=natural_limits(study.take(folds[-1].fit)),
        seed=seed,
    )


def _with_champion(
    table: pd.DataFrame,
    champion: Blend,
    candidates: Collection[str],
    study: Study,
    folds: Sequence[Fold],
) -> pd.DataFrame:
    """The table, calibrated and with the champion's rows."""
    calibrated = calibrate(table, fit_calibrations(validation_rows(table, folds), study.layout))
    joined = pd.concat([calibrated, _champion_rows(table, champion)], ignore_index=True)
    if not study.judged_on_folds:
        return joined
    out_of_fold = table[table["held_out"] & table["model"].isin(candidates)]
    return _with_folds_as_tests(joined, out_of_fold, study.layout, folds, champion.seed)


def _champion_rows(table: pd.DataFrame, champion: Blend) -> pd.DataFrame:
    """From its members' rows, which are not yet calibrated."""
    calibrated = calibrate(table[table["model"].isin(champion.members)], champion.calibrations)
    return _mixed_rows(calibrated, champion.shares, champion.limits)


def _test_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table[(table["model"] == CHAMPION) & (table["split"] == "test")]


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


def _with_feedback_as_in_service(study: Study, plan: Plan) -> Study:
    """No result is fed back within its own batch, and only the budget's share of them at all.

    If no unit would notice, this returns the very same study.
    """
    batch_seconds = HOUR * plan.batch_hours
    batch_end = (study.units["time"] // batch_seconds + 1) * batch_seconds
    units = study.units.assign(arrival=np.maximum(study.units["arrival"], batch_end))
    may_skip = plan.skip_unproven or not study.judged_on_folds
    if plan.budget and may_skip:
        timeline = with_history(replace(study, units=units), every=round(1 / plan.budget))
    else:
        fed_back = study.targets.where(study.units["feedback"], axis=0)
        timeline = with_history(replace(study, units=units, targets=fed_back))
        timeline = replace(timeline, targets=study.targets)

    levels, later_levels = (
        pd.DataFrame({target: each.moving_average(target) for target in study.targets})
        for each in (study, timeline)
    )
    return study if levels.equals(later_levels) else timeline


def _predict_again(
    table: pd.DataFrame,
    champion: Blend,
    candidates: dict[str, Member],
    study: Study,
    timeline: Study,
    folds: Sequence[Fold],
) -> pd.DataFrame:
    """The held-out rows of each member, when it learns from `study` and then meets `timeline`.

    With them are the rows of the candidates that use no feedback, which need no second fit.
    """
    unaffected = [
        name
        for name, model in candidates.items()
        if name == CONSTANT or (isinstance(model, Forest) and not model.feedback)
    ]
    tables = [table[table["held_out"] & table["model"].isin(unaffected)]]

    domains = list(table["domain"].unique())
    fitting = [study.take(fold.fit) for fold in folds[:-1]]
    held_only = [replace(fold, name="") for fold in folds]  # A `test` fold predicts train rows too.
    for name, member in champion.members.items():
        if name not in unaffected:
            fitted = [*member.fit_many(fitting), member]
            tables.append(predict_forward(name, fitted, timeline, held_only, domains))
    return pd.concat(tables, ignore_index=True)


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

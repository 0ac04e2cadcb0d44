"""From a champion to a saved model: judge it, replay it, refit it and check the refit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any

import pandas as pd

from fabnb.config.settings import Advice, Evaluation, Plan
from fabnb.evaluation.assembly import (
    condensed,
    fit_parts,
    fit_rule,
    starting_priorities,
    with_versions,
)
from fabnb.evaluation.champion import Choice
from fabnb.evaluation.predictions import CHAMPION, validation_rows
from fabnb.evaluation.refit import is_no_worse
from fabnb.evaluation.replay_figures import Replay
from fabnb.evaluation.replay_loop import Progress, replay
from fabnb.evaluation.sampling import Proof
from fabnb.evaluation.summary import champion_figures, model_figures, service_figures
from fabnb.evaluation.verdict import Judge, Verdict
from fabnb.models.blend import Blend
from fabnb.policy.intake import Intake
from fabnb.policy.plan import RANKED
from fabnb.policy.policy import TargetRule, unsaved
from fabnb.serving.scorer import Scorer
from fabnb.study.plausible import natural_limits
from fabnb.study.study import Study

# Where a model needs feedback, audits take this much of the budget, up to this share of units.
AUDITS_IN_BUDGET = 0.4
MOST_AUDITED = 0.1
# At worst a model proves better than expected, then poor within its budget, and then poor without.
MOST_REPLAYS = 4


class NextStep(StrEnum):
    """What a trial leaves the engineer to do."""

    GATHER_RESULTS = auto()  # The test was too small to tell.
    SCORE_SOONER = auto()  # The model would be usable if results were fed back sooner.
    ADD_INPUTS = auto()  # The model is not usable.
    START_SKIPPING = auto()
    HOLD_ONLY = auto()  # The model is usable, but its plan did not earn any skipping.
    SET_BUDGET = auto()


@dataclass(frozen=True)
class Trial:
    """A champion that has met the test units, scored as a line will score them.

    `Analysis.run_trial` and `Analysis.evaluate` make one. Validation units set every rule of its
    model. Test units decided only whether it is usable, and whether it may skip.

    Attributes
    ----------
    verdicts : dict of str to Verdict
        How the champion did on each target.
    usable : bool
        Whether it is usable for every target that decides a unit's action.
    replay : Replay
        How it did in service.
    model : Scorer
        The model that was tested. It has not learnt from the test units.
    skipping : bool
        Whether the model may skip measurements.
    next_step : str
        What is left to do: ``"gather_results"``, ``"score_sooner"``, ``"add_inputs"``,
        ``"start_skipping"``, ``"hold_only"`` or ``"set_budget"``.
    needs_every_result : bool
        Whether the model was not usable with only the results that its plan asked for. It was then
        judged again with every unit measured, and it skips nothing.
    main_target : str
        The target that speaks for the study. It is usable only if the whole model is.
    choice : Choice
        The choice that was put on trial.
    study : Study
        The study that it was made for.

    Methods
    -------
    refit(champion=None)
        The model to save, which has learnt from every unit.
    summary(boards)
        The figures for ``metrics.json``.

    Examples
    --------
    >>> trial.verdicts["Thick"].usable
    True
    >>> trial.skipping  # No budget was set.
    False
    """

    model: Scorer
    verdicts: dict[str, Verdict]
    replay: Replay
    choice: Choice
    study: Study
    evaluation: Evaluation
    advice: Advice
    needs_every_result: bool = False

    @property
    def usable(self) -> bool:
        return _all_usable(self.verdicts, self.study)

    @property
    def skipping(self) -> bool:
        return self.model.skipping

    @property
    def main_target(self) -> str:
        layout = self.study.layout
        speaking = layout.deciding
        if self.usable:  # The mean of a map says more to a reader than its lowest site does.
            speaking = [*layout.maps, *speaking]
        agreeing = [name for name in speaking if self.verdicts[name].usable == self.usable]
        return max(agreeing, key=lambda name: self.verdicts[name].units)

    @property
    def next_step(self) -> NextStep:
        deciding = [self.verdicts[target] for target in self.study.layout.deciding]
        unusable = [verdict for verdict in deciding if not verdict.usable]
        if any(verdict.too_few for verdict in deciding):
            return NextStep.GATHER_RESULTS
        if any(verdict.if_scored_sooner is None for verdict in unusable):
            return NextStep.ADD_INPUTS
        if unusable:
            return NextStep.SCORE_SOONER
        if self.skipping:
            return NextStep.START_SKIPPING
        if self.replay.sampling.planned:
            return NextStep.HOLD_ONLY
        return NextStep.SET_BUDGET

    def refit(self, champion: Blend | None = None) -> tuple[Scorer, bool]:
        """Make the model to save, which has learnt from every unit.

        The champion keeps the mix and calibration that validation chose. Its refit is kept only if
        it predicts the newest units about as well as the tested champion, or better.

        Parameters
        ----------
        champion : Model, optional
            The champion, if you have already fitted it on the whole study. That saves fitting it.

        Returns
        -------
        model : Scorer
            The model to save.
        refitted : bool
            False if the refit failed its check, and `model` holds the tested champion.

        Examples
        --------
        >>> model, refitted = trial.refit()
        >>> refitted
        True
        """
        tested = self.model
        refit = champion or tested.champion.fit(self.study)
        refit = refit.model_copy(update={"limits": natural_limits(self.study)})
        is_sound = is_no_worse(refit, tested.champion, self.study, tested.domains)
        kept = refit if is_sound else tested.champion

        newest_priorities = self.replay.units["priority"].dropna().tail(RANKED)
        changes = {
            **fit_parts(kept, self.study, self.study, tested.domains, self.advice),
            "rules": {name: self._after_replay(name, rule) for name, rule in tested.rules.items()},
            "priorities": condensed(newest_priorities) or tested.priorities,
            "version": unsaved(),
        }
        return tested.model_copy(update=changes), is_sound

    def _after_replay(self, target: str, rule: TargetRule) -> TargetRule:
        """A copy of the rule whose intervals also know the errors of the replay."""
        if rule.uncertainty is None:
            return rule.model_copy()
        uncertainty = rule.uncertainty.after(self.replay.known(target))
        return rule.model_copy(update={"uncertainty": uncertainty})

    def summary(self, boards: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
        """Gather the figures that ``metrics.json`` holds.

        Parameters
        ----------
        boards : mapping of str to pandas.DataFrame
            For each target to sum up, `fabnb.metrics.with_intervals` of its test rows.

        Returns
        -------
        dict
            Each target's figures, for `fabnb.metrics.write_summary`.

        Examples
        --------
        >>> rows = predictions.query("split == 'test' and target == 'Thick'")
        >>> board = fabnb.metrics.with_intervals(rows, binary=False, seed=0)
        >>> trial.summary({"Thick": board})["Thick"]["test_units"]
        72
        """
        validation = validation_rows(self.choice.table, self.study.folds())
        alarm_budget = self.evaluation.alarm_budget
        summary = {}
        for target, board in boards.items():
            verdict = self.verdicts[target]
            summary[target] = {
                **champion_figures(self.choice, verdict, alarm_budget, self.replay.seed),
                **model_figures(validation, board, verdict),
                **service_figures(self.replay, verdict),
                "skipping": self.skipping,
            }
        return summary


def run_trial(
    choice: Choice,
    study: Study,
    intake: Intake,
    plan: Plan,
    evaluation: Evaluation,
    advice: Advice,
    provenance: dict[str, Any],
    progress: Progress | None = None,
) -> Trial:
    """Validation units set every rule. Test units decide only whether the rules may be used."""
    before_test = study.take(study.folds()[-1].fit)
    judges = {
        name: Judge(choice.table, study, name, evaluation.alarm_budget, choice.champion.seed)
        for name in study.targets
    }
    expected = {name: judge(choice.tested) for name, judge in judges.items()}
    rules = {
        name: fit_rule(choice, verdict, before_test, evaluation.coverage, advice)
        for name, verdict in expected.items()
    }
    domains = sorted(choice.table["domain"][choice.table["model"] == CHAMPION].unique())
    can_fail = any(spec.binary or spec.has_limits for spec in study.layout.targets.values())

    # The replay skips wherever the plan would, to find out whether the model may.
    on_trial = Scorer(
        provenance=with_versions(provenance),
        intake=intake,
        layout=study.layout,
        plan=_with_audits(plan) if choice.needs_feedback else plan,
        skipping=bool(plan.budget or (plan.measure_cost and can_fail)),
        priorities=starting_priorities(choice, rules),
        domains=domains,
        rules=rules,
        **fit_parts(choice.champion, before_test, study, domains, advice),
    )
    if study.judged_on_folds:  # The replay covers too few of the lots to give a verdict.
        replayed = replay(on_trial, study, choice.needs_feedback, progress)
        served = _Served(on_trial, replayed, expected)
    else:
        served = _serve_until_settled(on_trial, study, choice, judges, progress)

    verdicts = {
        name: _if_scored_sooner(verdict, judges[name], choice)
        for name, verdict in served.verdicts.items()
    }
    return Trial(
        model=_as_earned(served.model, _all_usable(verdicts, study), served.replay),
        verdicts=verdicts,
        replay=served.replay,
        choice=choice,
        study=study,
        evaluation=evaluation,
        advice=advice,
        needs_every_result=on_trial.skipping and not served.model.skipping,
    )


@dataclass(frozen=True)
class _Served:
    """A model, with its replay and the verdicts that its rules hold."""

    model: Scorer
    replay: Replay
    verdicts: dict[str, Verdict]


def _serve_until_settled(
    model: Scorer, study: Study, choice: Choice, judges: dict[str, Judge], progress: Progress | None
) -> _Served:
    """Replay the model, until it has acted on the verdicts that its own replay gives it.

    Its rules start with the verdicts that are expected, so one replay is nearly always enough.
    """
    for _ in range(MOST_REPLAYS):
        replayed = replay(model, study, choice.needs_feedback, progress)
        answers = replayed.answers
        verdicts = {name: judge(answers) for name, judge in judges.items()}
        rules = {
            name: rule.model_copy(update={"usable": verdicts[name].usable})
            for name, rule in model.rules.items()
        }
        judged = model.model_copy(update={"rules": rules})
        if replayed.other_draws and not judged.usable:
            # It may skip nothing, but with every result it may still be good enough to hold units.
            model = model.model_copy(update={"skipping": False})
        elif any(rules[name].usable != model.rules[name].usable for name in model.layout.deciding):
            model = judged
        else:
            break
    return _Served(judged, replayed, verdicts)


def _if_scored_sooner(verdict: Verdict, judge: Judge, choice: Choice) -> Verdict:
    """The verdict, with the score that would make it usable if no result waited for a batch."""
    if verdict.usable or not choice.needs_feedback:
        return verdict
    prompt = judge(choice.tested_promptly)
    return replace(verdict, if_scored_sooner=prompt.score) if prompt.usable else verdict


def _with_audits(plan: Plan) -> Plan:
    """More audits, since they are how a model learns of drift among the low-risk units."""
    if not plan.budget or plan.audit_share is not None:
        return plan
    audit_share = min(AUDITS_IN_BUDGET * plan.budget, MOST_AUDITED)
    return plan.model_copy(update={"audit_share": audit_share})


def _as_earned(model: Scorer, usable: bool, replayed: Replay) -> Scorer:
    """The model with what its replay promises, and with skipping off unless that was earned."""
    earned = usable and (replayed.proof is Proof.YES or model.plan.skip_unproven)
    promised = {target: replayed.promise(target) for target in model.rules}
    changes = {
        "skipping": model.skipping and earned,
        "provenance": model.provenance | {"promised": promised},
    }
    return model.model_copy(update=changes)


def _all_usable(verdicts: dict[str, Verdict], study: Study) -> bool:
    return all(verdicts[target].usable for target in study.layout.deciding)

"""From a champion to a saved model: judge it, replay it, refit it and check the refit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

import fabnb
from fabnb.config.options import Target
from fabnb.config.settings import Advice, Evaluation, Plan
from fabnb.errors import InputError
from fabnb.evaluation.champion import Choice
from fabnb.evaluation.replay import Replay, replay
from fabnb.evaluation.verdict import Verdict, judge
from fabnb.models.blend import Blend
from fabnb.models.normal import SCORE, Normal
from fabnb.policy.advice import Adviser
from fabnb.policy.correction import Correction
from fabnb.policy.intake import Intake
from fabnb.policy.plan import RANKED, priority
from fabnb.policy.policy import Rule, unsaved
from fabnb.policy.reasons import Reasons
from fabnb.policy.recent import TEXT, Recent
from fabnb.policy.shelf import Shelf
from fabnb.policy.trust import Trust
from fabnb.policy.uncertainty import Uncertainty, failed
from fabnb.serving import service
from fabnb.serving.scorer import Scorer
from fabnb.study.audit import Audit
from fabnb.study.encoding import Outcome
from fabnb.study.history import streams
from fabnb.study.plausible import natural_limits
from fabnb.study.splits import folds
from fabnb.study.study import Study

LEAST_JUDGED = 5  # Held-out results that a domain needs.
CHECKED = 500  # The newest test results, on which a refit must not be worse.
WORSE = 1.25
STARTING_RANKS = 100  # Few, so that the line's own risks soon outweigh them.


@dataclass(frozen=True)
class Trial:
    """`model` is the champion as it met the test units, and `replay` is how it did in service."""

    model: Scorer
    verdicts: dict[str, Verdict]
    replay: Replay
    study: Study
    advice: Advice

    def refit(self, champion: Blend | None = None) -> tuple[Scorer, bool]:
        """The model to save, and whether it is the refit: one that fails its check is not kept.

        Give the `champion` if it has already been fitted on the whole study.
        """
        study, tested = self.study, self.model
        champion = champion or tested.champion.fit(study)
        champion.limits = natural_limits(study)
        sound = _no_worse(champion, tested.champion, study, tested.domains)
        rules = {name: rule.model_copy() for name, rule in tested.rules.items()}
        for name, rule in rules.items():
            if rule.uncertainty:
                rule.uncertainty = rule.uncertainty.after(self.replay.known(name))
        priorities = _spread(self.replay.units["priority"].dropna()[-RANKED:]) or tested.priorities
        parts = _beside(champion if sound else tested.champion, study, tested.domains, self.advice)
        parts["trust"].retire(study)
        parts |= {"rules": rules, "priorities": priorities, "version": unsaved()}
        return tested.model_copy(update=parts), sound


def run_trial(
    choice: Choice,
    study: Study,
    intake: Intake,
    plan: Plan,
    evaluation: Evaluation,
    advice: Advice,
    provenance: dict[str, Any],
    progress: Callable[[int, int], None] | None = None,
) -> Trial:
    """Validation units set every rule. Test units decide only whether the rules may be used."""
    champion, table, fitted = choice.champion, choice.table, folds(study)[-1].fit
    chosen, earlier = table[table["model"] == "champion"], study.take(fitted)
    verdicts = {name: judge(table, study, fitted, name, champion.seed) for name in study.targets}
    rules = {}
    for name, verdict in verdicts.items():
        results = chosen["domain"][chosen["held_out"] & (chosen["target"] == name)].value_counts()
        rule = Rule(usable=verdict.usable, domains=sorted(results.index[results >= LEAST_JUDGED]))
        rows = choice.validation[choice.validation["target"] == name]
        rules[name] = _calibrated(rule, rows, choice.timeline, earlier, evaluation.coverage, advice)

    if plan.budget and plan.audit_share is None and choice.follows:
        # Audits are then also how the model learns of drift among the low-risk units.
        plan = plan.model_copy(update={"audit_share": min(0.4 * plan.budget, 0.1)})
    domains = sorted(chosen["domain"].unique())
    can_fail = any(rule.advise_above is not None for rule in rules.values())
    model = Scorer(
        provenance=_with_versions(provenance),
        intake=intake,
        layout=study.layout,
        plan=plan,
        skipping=bool(plan.budget or plan.measure_cost and can_fail),
        priorities=_starting_priorities(choice.validation, choice.timeline, rules),
        domains=domains,
        rules=rules,
        **_beside(champion, earlier, domains, advice),
    )
    model.trust.retire(study)
    replayed = replay(model, study, progress)
    model.provenance["promised"] = {n: replayed.promise(n, v.binary) for n, v in verdicts.items()}
    usable = all(verdicts[name].usable for name in study.layout.deciding)
    model.skipping &= usable and (replayed.proof == "yes" or plan.skip_unproven)
    return Trial(model, verdicts, replayed, study, advice)


def learn_normal(
    study: Study, intake: Intake, recipe: Normal, provenance: dict[str, Any]
) -> tuple[pd.DataFrame, Scorer, Scorer]:
    """For a study with no target: every unit's scores, the model that gave them, which never saw
    the test units, and the model to save, which has seen all."""
    score = {"targets": {SCORE: Target()}}
    intake = intake.model_copy(update={"layout": intake.layout.model_copy(update=score)})
    units, blank = (
        study.units.assign(named=True, warning=""),
        study.targets.assign(**{SCORE: np.nan}),
    )
    study = replace(study, units=units, targets=blank, layout=study.layout.model_copy(update=score))

    def model_of(known: Study) -> Scorer:
        if not (domains := sorted((normal := recipe.fit(known)).domains)):
            raise InputError("No domain has five units before the test. Check `data.domain`.")
        return Scorer(
            provenance=_with_versions(provenance),
            intake=intake,
            layout=study.layout,
            domains=domains,
            champion=Blend(members={SCORE: normal}, shares={}, calibrations={}),
            rules={SCORE: Rule(domains=domains, usable=True)},
            trust=Trust.fit(known.take(known.units["domain"].isin(domains)), []),
        )

    test = (units["split"] == "test").to_numpy()
    tested, scores = model_of(study.take(~test)), []
    for rows in filter(len, map(np.flatnonzero, (~test, test))):
        scores.append(pd.DataFrame(service.score(tested, study.take(rows), None, Audit()), rows))
    decided = pd.concat(scores)[["predicted", "action", "trusted", "doubts", "reasons"]]
    return units[[*TEXT, "split", "period"]].join(decided), tested, model_of(study)


def _with_versions(provenance: dict[str, Any]) -> dict[str, Any]:
    libraries = {name: version(name) for name in ("keras", "lightgbm", "numpy", "pandas")}
    return provenance | {"fabnb": fabnb.__version__, "libraries": libraries}


def _calibrated(
    rule: Rule, rows: pd.DataFrame, study: Study, earlier: Study, coverage: float, advice: Advice
) -> Rule:
    name, units = rows["target"].iat[0], study.units.loc[rows["row"]]
    spec = study.layout.targets[name]
    if spec.binary or spec.has_limits:
        rate = np.average(failed(rows["actual"].to_numpy(), spec), weights=rows["weight"])
        rule.advise_above = advice.risk or max(rate, 0.01)
    rule.correction = Correction(binary=True)
    if not spec.binary:
        errors = (rows["actual"] - rows["predicted"]).to_numpy()
        rule.uncertainty = Uncertainty.fit(units, errors, name, coverage)
        rule.correction = Correction.fit(
            rows.assign(raw=rows["predicted"], stream=streams(units)),
            rule.uncertainty.domain_spreads,
            follows=Outcome.fit(earlier, name).tracking,
        )
    return rule


def _starting_priorities(rows: pd.DataFrame, study: Study, rules: dict[str, Rule]) -> list[float]:
    wide = rows.pivot(index="row", columns="target", values="predicted").sort_index()[-RANKED:]
    units, rules = study.units.loc[wide.index], {n: rules[n] for n in study.layout.deciding}
    risks, widths = np.full((2, len(rules), len(wide)), np.nan)
    for place, (name, rule) in enumerate(rules.items()):
        risks[place] = wide[name]
        if rule.uncertainty:
            risks[place] = rule.uncertainty.out_of_spec(
                units, risks[place], study.layout.targets[name]
            )
            widths[place] = 2 * rule.uncertainty.half_width(units)
    return _spread(np.repeat(priority(risks, widths), units["weight"].round().astype(int)))


def _spread(priorities: np.ndarray | pd.Series) -> list[float]:
    places = (np.arange(STARTING_RANKS) + 0.5) / STARTING_RANKS
    # The oldest leave first, so they are dealt out for what remains to keep the same spread.
    places = np.random.default_rng(0).permutation(places)
    return np.quantile(priorities, places).tolist() if len(priorities) else []


def _beside(champion: Blend, study: Study, domains: list[str], advice: Advice) -> dict[str, Any]:
    """What goes with a champion, from the study that it was fitted on."""
    aside = study.units.filter(like=": set aside").notna().any(axis=1)
    judged = study.take(study.units["domain"].isin(domains) & ~aside)
    reasons, recent = Reasons.fit(champion, judged), Recent.fit(study, champion)
    shelf, follows = None, None
    if study.units["feedback"].any():
        follows = max(outcome.tracking for outcome in Outcome.fit_all(study))
    if study.units["time"].notna().any():
        shelf = Shelf.fit(study.units["time"].to_numpy(), recent, champion, follows)
    return {
        "champion": champion,
        "reasons": reasons,
        "trust": Trust.fit(judged, reasons.relied_on(judged)),
        "recent": recent,
        "period": shelf,
        "adviser": Adviser.fit(study, advice.adjustable) if advice.adjustable else None,
    }


def _no_worse(refit: Blend, tested: Blend, study: Study, domains: list[str]) -> bool:
    """The refit has seen these units, so only a broken one can miss them by more."""
    units = study.units
    judged = (units["split"] == "test") & units["domain"].isin(domains)
    newest = study.take(np.flatnonzero(judged & study.targets.notna().any(axis=1))[-CHECKED:])
    answers = [model.predict(newest, study) for model in (refit, tested)]
    new, old = (((newest.targets - answer) ** 2).mean().fillna(0) for answer in answers)
    return bool(np.isfinite(answers[0]).all() and (new <= WORSE**2 * old).all())

"""Fit the parts that turn a champion into a saved model."""

from importlib.metadata import version
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from fabnb import __version__
from fabnb.config.settings import Advice
from fabnb.evaluation.champion import Choice, tracking
from fabnb.evaluation.predictions import CHAMPION, rows_of
from fabnb.evaluation.verdict import Verdict
from fabnb.models.blend import Blend
from fabnb.policy.advice import Adviser
from fabnb.policy.correction import Correction
from fabnb.policy.period import TrustedPeriod
from fabnb.policy.plan import RANKED, priority
from fabnb.policy.policy import TargetRule
from fabnb.policy.reasons import Reasons
from fabnb.policy.recent import Recent
from fabnb.policy.trust import Trust
from fabnb.policy.uncertainty import Uncertainty
from fabnb.study.encoding import Outcome
from fabnb.study.history import streams
from fabnb.study.scores import failed
from fabnb.study.study import Study

LEAST_RESULTS_TO_JUDGE = 5  # Held-out results that a target needs in a domain.
LEAST_RISK_TO_ADVISE = 0.01
STARTING_PRIORITIES = 100  # Few, so that the line's own risks soon outweigh them.
RECORDED_LIBRARIES = ("keras", "lightgbm", "numpy", "pandas")


class FittedParts(TypedDict):
    """The fields of a policy that are fitted on the same units as its champion."""

    champion: Blend
    reasons: Reasons
    trust: Trust
    recent: Recent
    period: TrustedPeriod | None
    adviser: Adviser | None


def fit_parts(
    champion: Blend, fitted_on: Study, study: Study, domains: list[str], advice: Advice
) -> FittedParts:
    """`fitted_on` is the part of `study` that the champion learnt from."""
    has_gross_result = fitted_on.set_aside.notna().any(axis=1)
    ordinary = fitted_on.take(fitted_on.units["domain"].isin(domains) & ~has_gross_result)
    reasons = Reasons.fit(champion, ordinary)
    trust = Trust.fit(ordinary, reasons.relied_on(ordinary))
    recent = Recent.fit(fitted_on, champion)
    return FittedParts(
        champion=champion,
        reasons=reasons,
        trust=trust.without_retired_sensors(study),
        recent=recent,
        period=_trusted_period(champion, fitted_on, recent),
        adviser=Adviser.fit(fitted_on, advice.adjustable) if advice.adjustable else None,
    )


def _trusted_period(champion: Blend, study: Study, recent: Recent) -> TrustedPeriod | None:
    if study.units["time"].isna().all():
        return None
    follows = tracking(study) if study.units["feedback"].any() else None
    return TrustedPeriod.fit(study.units, recent, champion, follows)


def fit_rule(
    choice: Choice, verdict: Verdict, before_test: Study, coverage: float, advice: Advice
) -> TargetRule:
    """How one target's predictions become risks, from the champion's validation rows."""
    target = verdict.target
    spec = before_test.layout.targets[target]
    rows = rows_of(choice.validation, CHAMPION, target)

    advise_above = None
    if spec.binary or spec.has_limits:
        failure_rate = np.average(failed(rows["actual"].to_numpy(), spec), weights=rows["weight"])
        advise_above = advice.risk or max(failure_rate, LEAST_RISK_TO_ADVISE)

    uncertainty = None
    correction = Correction(binary=True)
    if not spec.binary:
        validated = choice.timeline.take(rows["row"].to_numpy())
        errors = (rows["actual"] - rows["predicted"]).to_numpy()
        uncertainty = Uncertainty.fit(validated, errors, target, coverage)
        correction = Correction.fit(
            rows.assign(raw=rows["predicted"], stream=streams(validated.units)),
            uncertainty.spreads,
            follows=Outcome.fit(before_test, target).tracking,
        )
    return TargetRule(
        domains=_judged_domains(choice.table, target),
        usable=verdict.usable,
        uncertainty=uncertainty,
        correction=correction,
        advise_above=advise_above,
    )


def _judged_domains(table: pd.DataFrame, target: str) -> list[str]:
    rows = rows_of(table, CHAMPION, target)
    results = rows["domain"][rows["held_out"]].value_counts()
    return sorted(results.index[results >= LEAST_RESULTS_TO_JUDGE])


def starting_priorities(choice: Choice, rules: dict[str, TargetRule]) -> list[float]:
    """The priorities of the newest validation units, to rank the first new units among."""
    predicted = choice.validation.pivot(index="row", columns="target", values="predicted")
    predicted = predicted.sort_index().tail(RANKED)
    newest = choice.timeline.take(predicted.index.to_numpy())

    risks = []
    widths = []
    for target in newest.layout.deciding:
        answers = predicted[target].to_numpy(float)
        uncertainty = rules[target].uncertainty
        if uncertainty is None:
            risks.append(answers)
            widths.append(np.full(len(newest), np.nan))
        else:
            risks.append(uncertainty.out_of_spec(newest, answers, newest.layout.targets[target]))
            widths.append(2 * uncertainty.half_width(newest))
    priorities = priority(np.array(risks), np.array(widths))
    return condensed(np.repeat(priorities, newest.units["weight"].round().astype(int)))


def condensed(priorities: np.ndarray | pd.Series) -> list[float]:
    """A few priorities with the same spread as these."""
    if not len(priorities):
        return []
    quantiles = (np.arange(STARTING_PRIORITIES) + 0.5) / STARTING_PRIORITIES
    # The oldest leave first, so they are shuffled for what remains to keep the same spread.
    quantiles = np.random.default_rng(0).permutation(quantiles)
    return np.quantile(priorities, quantiles).tolist()


def with_versions(provenance: dict[str, Any]) -> dict[str, Any]:
    libraries = {name: version(name) for name in RECORDED_LIBRARIES}
    return provenance | {"fabnb": __version__, "libraries": libraries}

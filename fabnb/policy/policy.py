"""What a saved model holds: the champion, and all that turns its answers into actions."""

from secrets import token_hex
from typing import Any

import numpy as np
from pydantic import Field

from fabnb.config.settings import Plan
from fabnb.models.blend import Blend
from fabnb.models.normal import SCORE, Normal
from fabnb.policy.advice import Adviser
from fabnb.policy.correction import Correction
from fabnb.policy.intake import Intake
from fabnb.policy.period import TrustedPeriod
from fabnb.policy.reasons import Reasons
from fabnb.policy.recent import Recent
from fabnb.policy.trust import Trust
from fabnb.policy.uncertainty import Uncertainty
from fabnb.study.stored import Stored
from fabnb.study.study import Layout, Study


def unsaved() -> str:
    return f"unsaved {token_hex(4)}"


class Rule(Stored):
    """How one target's predictions become risks."""

    domains: list[str]  # Those with enough held-out results to judge this target.
    usable: bool
    uncertainty: Uncertainty | None = None  # For a measurement.
    correction: Correction | None = None
    advise_above: float | None = None


class Policy(Stored):
    provenance: dict[str, Any]
    intake: Intake
    layout: Layout  # What the champion sees.
    plan: Plan = Plan()
    skipping: bool = False
    priorities: list[float] = []  # Of the newest units, to rank the first new ones among.
    domains: list[str]  # Those that the champion was judged on.
    champion: Blend
    rules: dict[str, Rule]
    trust: Trust
    reasons: Reasons = Field(default_factory=Reasons)
    recent: Recent = Field(default_factory=Recent)
    period: TrustedPeriod | None = None  # Without times there is none.
    adviser: Adviser | None = None
    version: str = Field(default_factory=unsaved, exclude=True)  # Or from the bytes of its file.

    @property
    def shelf(self) -> TrustedPeriod | None:  # SHIM
        return self.period

    @property
    def normal(self) -> Normal | None:
        """The model of a study with no target."""
        member = None if self.intake.data.targets else self.champion.members.get(SCORE)
        return member if isinstance(member, Normal) else None

    def risk(self, study: Study, target: str, timeline: Study | None = None) -> np.ndarray:
        """The chance of failing, for what-if questions."""
        rule = self.rules[target]
        predicted = self.champion.predict(study, timeline)[:, list(self.rules).index(target)]
        if rule.correction and f"{target}: shift" in study.units:
            predicted = rule.correction.apply(predicted, study.units[f"{target}: shift"].to_numpy())
        if rule.uncertainty is None:
            return predicted
        return rule.uncertainty.out_of_spec(study.units, predicted, self.layout.targets[target])

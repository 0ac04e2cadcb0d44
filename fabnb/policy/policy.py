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
from fabnb.study.layout import Layout
from fabnb.study.stored import Stored
from fabnb.study.study import Study


def unsaved() -> str:
    """A version for a model that has no file yet, so that a log can tell it from any other."""
    return f"unsaved {token_hex(4)}"


class TargetRule(Stored):
    """How one target's predictions become risks."""

    domains: list[str]  # Those with enough held-out results to judge this target.
    usable: bool  # Whether the champion clearly beat a constant guess on the test units.
    uncertainty: Uncertainty | None = None  # Only a measurement has intervals.
    correction: Correction | None = None
    advise_above: float | None = None  # The risk from which a unit gets advice.


class Policy(Stored):
    """All that `decide` needs to know of a study. It is fixed when the book is built."""

    provenance: dict[str, Any]  # Where the model came from, and what its replay promised.
    version: str = Field(default_factory=unsaved, exclude=True)  # A saved model's is its hash.

    # Reading and predicting.
    intake: Intake
    layout: Layout  # What the champion sees.
    champion: Blend
    rules: dict[str, TargetRule]  # By target, in the order of the champion's answers.
    recent: Recent = Field(default_factory=Recent)

    # Whether to trust a prediction.
    domains: list[str]  # Those that the champion was judged on.
    trust: Trust
    period: TrustedPeriod | None = None  # Without times there is none.

    # What to do about it.
    plan: Plan = Plan()
    skipping: bool = False  # Whether the plan may skip units.
    priorities: list[float] = []  # Of the newest units, to rank the first new ones among.
    reasons: Reasons = Field(default_factory=Reasons)
    adviser: Adviser | None = None

    @property
    def normal(self) -> Normal | None:
        """The model of a study with no target."""
        if self.intake.data.targets:
            return None
        member = self.champion.members.get(SCORE)
        return member if isinstance(member, Normal) else None

    @property
    def usable(self) -> bool:
        """Whether the champion is usable for every target that decides a unit's fate."""
        return all(self.rules[target].usable for target in self.layout.deciding)

    def column_of(self, target: str) -> int:
        """A target's place in arrays of `[unit, target]`."""
        return list(self.rules).index(target)

    def risk(
        self,
        study: Study,
        target: str,
        timeline: Study | None = None,
        *,
        shift: np.ndarray | None = None,
    ) -> np.ndarray:
        """Each unit's chance of failing or of being out of spec, for what-if questions.

        It asks the champion once, and neither checks trust nor looks at a log.

        Parameters
        ----------
        study : Study
            Units with the model's layout, such as some of those that it was built from.
        target : str
        timeline : Study, optional
            Units whose results a model that follows feedback may learn from, as they arrive.
        shift : ndarray, optional
            A recalibration for each unit, in the measurement's unit or in log odds.

        Returns
        -------
        ndarray
            NaN for a measurement without spec limits.

        Examples
        --------
        >>> risk = model.risk(analysis.study, "Result")
        >>> hot = (analysis.study.frame()["Temp"] > 405).to_numpy()
        >>> bool(risk[hot].mean() > 2 * risk[~hot].mean())
        True
        """
        predicted = self.champion.predict(study, timeline)[:, self.column_of(target)]
        correction = self.rules[target].correction
        if correction and shift is not None:
            predicted = correction.apply(predicted, shift)
        return self.risk_from(predicted, study, target)

    def risk_from(self, predicted: np.ndarray, study: Study, target: str) -> np.ndarray:
        """The same as `risk`, from predictions of `target` that have been made already."""
        uncertainty = self.rules[target].uncertainty
        if uncertainty is None:  # The target is pass/fail, so the prediction is the risk.
            return predicted
        return uncertainty.out_of_spec(study, predicted, self.layout.targets[target])

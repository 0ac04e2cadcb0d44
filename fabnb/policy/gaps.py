"""Which units' predictions rest on there being no unit missing from the log before them."""

import numpy as np

from fabnb.policy.batch import Batch, History
from fabnb.policy.policy import Policy
from fabnb.study.study import Study

# A pause matters if it moves a chance of failing, or a measurement, by this much.
TELLING_RISK = 0.05
TELLING_SHARE_OF_ERROR = 0.5


def rest_on_a_gap(
    policy: Policy,
    batch: Batch,
    history: History,
    study: Study,
    timeline: Study,
    answers: np.ndarray,
) -> np.ndarray:
    """Whether each unit would be predicted otherwise, had units run in a pause before it.

    `study` is the batch with its derived inputs, and `answers` are the champion's for it.
    """
    if not policy.intake.earlier:
        return np.zeros(len(batch), bool)
    gaps = policy.intake.earlier.gaps_before(study, batch.study, history.preceding_units)

    rows = np.flatnonzero(gaps.may_not_have_waited)
    is_moved = np.zeros(len(batch), bool)
    if len(rows):
        busy = gaps.if_busy.take(rows)
        changes = np.abs(policy.champion.predict(busy, timeline) - answers[rows])
        for change, rule in zip(changes.T, policy.rules.values(), strict=True):
            if rule.uncertainty:
                usual_error = rule.uncertainty.usual_scale(busy)
                is_moved[rows] |= change > TELLING_SHARE_OF_ERROR * usual_error
            else:
                is_moved[rows] |= change > TELLING_RISK
    return is_moved | gaps.lack_readings

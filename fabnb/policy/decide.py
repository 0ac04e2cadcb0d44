"""The one function that decides units' fates, for `fabnb score` and for the book's replay.

It takes three steps:

1. Find what is doubtful about each unit's inputs (here).
2. Predict each target, helped by the results that had arrived by each unit's time (`predict.py`).
   A study with no target gets each unit's abnormality instead (here).
3. Choose one action for each unit, from its risks, its doubts and the budget (`plan.py`).
"""

import numpy as np

from fabnb.models.normal import SCORE, Normal
from fabnb.policy.batch import Batch, History
from fabnb.policy.decisions import Decisions, Predictions
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.explanations import Reason, ReasonKind
from fabnb.policy.plan import choose_actions
from fabnb.policy.policy import Policy
from fabnb.policy.predict import predict_targets


def decide(policy: Policy, batch: Batch, history: History, *, explain: bool = True) -> Decisions:
    """Predict each target for each unit of `batch`, and say whether to skip, measure or hold it.

    The function is pure. It reads and writes nothing, changes nothing that it is given, and its
    random draws come from the units' tickets, so equal arguments give equal decisions.

    A unit is informed only by results that arrived before its time. Those may be the model's own,
    from training, or be in `history`, or belong to earlier units of `batch` itself.

    Without `explain`, the targets get no reasons or advice, which saves time and changes nothing
    else.
    """
    input_doubts = _doubts_about_inputs(policy, batch, history)
    if policy.normal:
        predictions = {SCORE: _abnormality(policy.normal, batch, history, input_doubts)}
    else:
        predictions = predict_targets(policy, batch, history, input_doubts, explain)
    return choose_actions(policy, batch, predictions, history.ledger)


def _doubts_about_inputs(policy: Policy, batch: Batch, history: History) -> list[tuple[Doubt, ...]]:
    """Each unit's doubts that hold for every target."""
    unlike_training = policy.trust.find_doubts(batch.study, history.preceding_units)
    after_a_gap = np.zeros(len(batch), bool)
    if policy.intake.earlier and not policy.normal:
        after_a_gap = policy.intake.earlier.follow_a_gap(batch.study, history.preceding_units)

    doubts = []
    for row, warning in enumerate(batch.warnings):
        found = [warning] if warning else []
        found += unlike_training[row]
        if after_a_gap[row]:
            found.append(Doubt(DoubtKind.EARLIER_UNITS_MISSING))
        doubts.append(tuple(found))
    return doubts


def _abnormality(
    normal: Normal, batch: Batch, history: History, doubts: list[tuple[Doubt, ...]]
) -> Predictions:
    """With no target there is no risk or interval. Over 1, a unit is beyond the limit of normal."""
    abnormality, odd_readings = normal.assess(batch.study, history.preceding_units)
    reasons = [
        tuple(Reason(ReasonKind.READING, *reading) for reading in readings)
        for readings in odd_readings
    ]
    blank = np.full(len(batch), np.nan)
    return Predictions(
        raw=blank,
        predicted=abnormality,
        low=blank,
        high=blank,
        scale=blank,
        risk=blank,
        doubts=doubts,
        reasons=reasons,
        advice=[None] * len(batch),
        set_aside=np.zeros(len(batch), bool),
    )

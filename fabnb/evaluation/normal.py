"""For a study with no target: learn what is normal, and score every unit against it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.evaluation.assembly import with_versions
from fabnb.models.blend import Blend
from fabnb.models.normal import SCORE, Normal
from fabnb.policy.intake import Intake
from fabnb.policy.policy import TargetRule
from fabnb.policy.trust import Trust
from fabnb.serving.scorer import Scorer
from fabnb.serving.scores import in_words
from fabnb.serving.scoring import score
from fabnb.serving.submission import Submission
from fabnb.study.audit import Audit
from fabnb.study.layout import Layout
from fabnb.study.study import Study

LEAST_SHARE_TIMED = 0.5  # To follow drift. Units without a time are then not learnt from.
OF_THE_UNIT = ["unit", "lot", "domain", "chamber", "split", "period"]
OF_THE_SCORE = ["predicted", "action", "trusted", "doubts", "reasons"]


def learn_normal(
    study: Study, intake: Intake, false_alarms: float, provenance: dict[str, Any]
) -> tuple[pd.DataFrame, Scorer, Scorer]:
    """Every unit's scores; the model that gave them, which never saw the test; and one that did."""
    follows_drift = study.units["time"].notna().mean() > LEAST_SHARE_TIMED
    recipe = Normal(false_alarms=false_alarms, follows=follows_drift)
    intake = intake.model_copy(update={"layout": _with_abnormality(intake.layout)})
    no_results = study.targets.assign(**{SCORE: np.nan})
    study = replace(study, targets=no_results, layout=_with_abnormality(study.layout))

    is_test = (study.units["split"] == "test").to_numpy()
    tested = _fit(recipe, study.take(~is_test), intake, provenance)
    parts = []
    for rows in (np.flatnonzero(~is_test), np.flatnonzero(is_test)):
        if len(rows):
            scores = score(tested, Submission.of(study.take(rows)), None, Audit())
            parts.append(in_words(scores[OF_THE_SCORE]).set_axis(rows))
    every_unit = study.units[OF_THE_UNIT].join(pd.concat(parts))
    return every_unit, tested, _fit(recipe, study, intake, provenance)


def _with_abnormality(layout: Layout) -> Layout:
    """Scores have a row for each target and unit, so the abnormality takes a target's place."""
    return layout.model_copy(update={"targets": {SCORE: Target()}})


def _fit(recipe: Normal, study: Study, intake: Intake, provenance: dict[str, Any]) -> Scorer:
    normal = recipe.fit(study)
    domains = sorted(normal.domains)
    if not domains:
        raise InputError("No domain has five units before the test. Check `data.domain`.")
    return Scorer(
        provenance=with_versions(provenance),
        intake=intake,
        layout=study.layout,
        domains=domains,
        champion=Blend(members={SCORE: normal}, shares={}, calibrations={}),
        rules={SCORE: TargetRule(domains=domains, usable=True)},
        trust=Trust.fit(study.take(study.units["domain"].isin(domains)), relied_on=[]),
    )

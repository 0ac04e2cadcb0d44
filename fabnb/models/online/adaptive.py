"""Regression whose weights follow feedback."""

from typing import Literal, Self

import numpy as np

from fabnb.models.base import EncodedModel
from fabnb.models.online.following import Follower
from fabnb.models.simple import Linear
from fabnb.study.encoding import Outcome
from fabnb.study.study import Study


class Adaptive(EncodedModel):
    """A Kalman filter over the columns, added to the outputs of a fixed regression.

    That regression is the `source`, from another domain. Without one, a study with a pass/fail
    target starts from a regression of its own, and a study of measurements from nothing.
    """

    kind: Literal["adaptive"] = "adaptive"
    source: Linear | None = None
    start: Linear | None = None
    follower: Follower | None = None

    def fit(self, study: Study) -> Self:
        outcomes = Outcome.fit_all(study)
        start = self.source
        if start is None and any(outcome.binary for outcome in outcomes):
            start = Linear().fit(study)
        model = self.model_copy(update={"outcomes": outcomes, "start": start})
        model.follower = Follower.fit(study, outcomes, model.forward)
        return model

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        assert self.follower, "Only a fitted model predicts."
        outputs = self.follower.outputs(study, timeline, self.outcomes, self.forward)
        return self.restored(study, outputs, logits=True)

    def forward(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """The start's outputs are features too, so that results can weaken or strengthen them."""
        outputs = self.start.outputs(study) if self.start else np.zeros(study.targets.shape)
        return outputs, outputs

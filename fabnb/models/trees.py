"""Boosted trees, grown by LightGBM and saved in its text format."""

import time
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np

from fabnb.models.base import SMALL, TableModel, TrainingSet
from fabnb.study.study import Study

STYLES: dict[str, dict[str, Any]] = {
    "stump": {"num_iterations": 1, "num_leaves": 2, "learning_rate": 1.0},
    "boosted": {
        "num_iterations": 250,
        "learning_rate": 0.025,
        "num_leaves": 10,
        "min_data_in_leaf": 15,
        "feature_fraction": 0.4,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "lambda_l2": 5.0,
    },
}
DEFAULTS = {"max_bin": 63, "min_data_in_leaf": 20}
REPEATABLE_AND_QUIET = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
LEAST_LEAVES = 8  # That the units must be enough for. A few dozen would otherwise allow no split.
EVERY_CORE = 0  # As LightGBM counts threads.


class Trees(TableModel):
    """Gradient boosting or, as a `stump`, the best single cut on one column."""

    kind: Literal["trees"] = "trees"
    style: Literal["stump", "boosted"]
    boosters: list[str] = []  # By target.

    def inputs(self, study: Study) -> np.ndarray:
        return self.encoding.raw(study)  # LightGBM learns what a gap means.

    def fit(self, study: Study) -> Self:
        started = time.perf_counter()
        model, training_sets = self.prepare(study)
        model.boosters = [self._grow(training) for training in training_sets]
        model.seconds = time.perf_counter() - started
        return model

    def _grow(self, training: TrainingSet) -> str:
        # The stump's leaves are failure rates, which squared error gives directly.
        objective = "binary" if training.binary and self.style == "boosted" else "regression"
        options = STYLES[self.style] | {"objective": objective, "seed": self.seed}
        return grow(training.inputs, training.labels, options)

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        inputs = self.inputs(study)
        outputs = [
            booster(text).predict(inputs, num_threads=threads(inputs)) for text in self.boosters
        ]
        return self.restored(study, outputs)


def grow(inputs: np.ndarray, labels: np.ndarray, options: dict[str, Any]) -> str:
    """Train with these LightGBM options, and give the trees as text."""
    import lightgbm

    options = DEFAULTS | options | REPEATABLE_AND_QUIET
    options["num_threads"] = threads(inputs)
    options["min_data_in_leaf"] = min(options["min_data_in_leaf"], len(labels) // LEAST_LEAVES + 1)
    return lightgbm.train(options, lightgbm.Dataset(inputs, labels)).model_to_string()


def threads(inputs: np.ndarray) -> int:
    return 1 if inputs.size <= SMALL else EVERY_CORE


@lru_cache(maxsize=32)
def booster(text: str) -> Any:
    """LightGBM's model for the text that `grow` gave. Scoring asks for it with every batch."""
    import lightgbm

    return lightgbm.Booster(model_str=text)

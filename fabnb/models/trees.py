"""Boosted trees, grown by LightGBM and saved in its text format."""

import time
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np

from fabnb.models.base import SMALL, Model
from fabnb.study.encoding import Encoding, Outcome, measured
from fabnb.study.study import Study

Style = Literal["stump", "boosted"]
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


class Trees(Model):
    kind: Literal["trees"] = "trees"
    style: Style
    encoding: Encoding | None = None
    outcomes: list[Outcome] = []
    boosters: list[str] = []

    def fit(self, study: Study) -> Self:
        started, study = time.perf_counter(), measured(study)
        encoding, outcomes = Encoding.fit(study), Outcome.fit_all(study)
        inputs = encoding.raw(study)
        boosters = []
        for outcome in outcomes:
            # The stump's leaves are failure rates, which squared error gives directly.
            objective = "binary" if outcome.binary and self.style == "boosted" else "regression"
            options = STYLES[self.style] | {"objective": objective, "seed": self.seed}
            boosters.append(grow(inputs, outcome.learnt(study), options))
        fitted = {"encoding": encoding, "outcomes": outcomes, "boosters": boosters}
        return self.model_copy(update=fitted | {"seconds": time.perf_counter() - started})

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        assert self.encoding is not None
        inputs = self.encoding.raw(study)
        return np.column_stack(
            [
                outcome.restore(study, booster(text).predict(inputs, num_threads=threads(inputs)))
                for outcome, text in zip(self.outcomes, self.boosters, strict=True)
            ]
        )


def grow(inputs: np.ndarray, labels: np.ndarray, options: dict[str, Any]) -> str:
    import lightgbm

    known = ~np.isnan(labels)
    steady = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
    steady["num_threads"] = threads(inputs)
    # A few dozen units would otherwise allow no split at all.
    steady["min_data_in_leaf"] = min(options.get("min_data_in_leaf", 20), known.sum() // 8 + 1)
    rows = lightgbm.Dataset(inputs if known.all() else inputs[known], labels[known])
    return lightgbm.train({"max_bin": 63} | options | steady, rows).model_to_string()


def threads(inputs: np.ndarray) -> int:
    return 1 if inputs.size <= SMALL else 0  # Zero asks for every core.


@lru_cache(maxsize=32)
def booster(text: str) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=text)

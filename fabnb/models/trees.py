"""Boosted trees, grown by LightGBM and saved in its text format."""

import time
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np

from fabnb.models.base import SMALL, TableModel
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


class Trees(TableModel):
    kind: Literal["trees"] = "trees"
    style: Literal["stump", "boosted"]
    boosters: list[str] = []

    def inputs(self, study: Study) -> np.ndarray:
        return self.encoding.raw(study)

    def fit(self, study: Study) -> Self:
        started = time.perf_counter()
        model, lessons = self.prepare(study)
        model.boosters = [self._grow(*lesson) for lesson in lessons]
        model.seconds = time.perf_counter() - started
        return model

    def _grow(self, inputs: np.ndarray, labels: np.ndarray, binary: bool) -> str:
        # The stump's leaves are failure rates, which squared error gives directly.
        loss = "binary" if binary and self.style == "boosted" else "regression"
        return grow(inputs, labels, STYLES[self.style] | {"objective": loss, "seed": self.seed})

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        inputs = self.inputs(study)
        outputs = [booster(b).predict(inputs, num_threads=threads(inputs)) for b in self.boosters]
        return self.restored(study, outputs)


def grow(inputs: np.ndarray, labels: np.ndarray, options: dict[str, Any]) -> str:
    import lightgbm

    steady = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
    steady["num_threads"] = threads(inputs)
    # A few dozen units would otherwise allow no split at all.
    steady["min_data_in_leaf"] = min(options.get("min_data_in_leaf", 20), len(labels) // 8 + 1)
    rows = lightgbm.Dataset(inputs, labels)
    return lightgbm.train({"max_bin": 63} | options | steady, rows).model_to_string()


def threads(inputs: np.ndarray) -> int:
    return 1 if inputs.size <= SMALL else 0  # Zero asks for every core.


@lru_cache(maxsize=32)
def booster(text: str) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=text)

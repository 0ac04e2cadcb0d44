"""What fabnb is compared with. Each predicts the `held` units of a study from the `fit` ones."""

import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product

import lightgbm
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from fabnb import Study

AUTOGLUON_SECONDS = 90
# The adaptive ridge's choices.
PENALTIES = (1, 30, 1000)
MEMORIES = (300, 3000)  # The newest results that it learns from.
HALF_LIVES = (2, 6, 16)  # Of its smoothed earlier readings, in units.
MOST_SMOOTHED = 100  # With this many columns, it does without those.
REFITS = 60
FEW_RESULTS = 10


def predictions(study: Study, fit: np.ndarray, held: np.ndarray) -> dict[str, np.ndarray]:
    """The answers of each peer that suits the study, which has one target."""
    ((target, spec),) = study.layout.targets.items()
    labels = study.targets[target].to_numpy()
    fit = fit & ~np.isnan(labels)

    answers = {"LightGBM": default_lightgbm(study, labels, spec.binary, fit, held)}
    moving_average = study.moving_average(target)
    if moving_average is not None:
        filled = np.where(np.isnan(moving_average), labels[fit].mean(), moving_average)
        answers["Moving average"] = filled[held]
        if not spec.binary:
            answers["Adaptive ridge"] = adaptive_ridge(study, target, fit, held)
    if find_spec("autogluon"):
        answers["AutoGluon"] = autogluon(study, fit, held)
    return answers


def default_lightgbm(
    study: Study, labels: np.ndarray, binary: bool, fit: np.ndarray, held: np.ndarray
) -> np.ndarray:
    domain_codes, _ = study.units["domain"].factorize()
    inputs = np.column_stack([study.table, domain_codes])
    estimator = lightgbm.LGBMClassifier if binary else lightgbm.LGBMRegressor
    trees = estimator(verbosity=-1, n_jobs=1).fit(inputs[fit], labels[fit])
    return trees.booster_.predict(inputs[held])


@dataclass(frozen=True)
class RollingRidge:
    """A ridge regression that is refitted as results arrive."""

    inputs: np.ndarray
    penalty: float
    memory: int

    def predict(
        self, units: pd.DataFrame, labels: np.ndarray, fit: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        may_learn_from = (fit | units["feedback"]) & ~np.isnan(labels)
        answers = []
        for part in np.array_split(rows, min(len(rows), REFITS)):
            arrived = units["arrival"] < units["time"][part].min()
            known = np.flatnonzero(arrived & may_learn_from)[-self.memory :]
            if len(known) <= FEW_RESULTS:
                known = np.flatnonzero(fit)
            ridge = Ridge(self.penalty).fit(self.inputs[known], labels[known])
            answers.append(ridge.predict(self.inputs[part]))
        return np.concatenate(answers)


def adaptive_ridge(study: Study, target: str, fit: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The textbook soft sensor: ridge on a unit's readings, earlier readings and earlier results.

    Its inputs, penalty and memory are chosen on the last third of the units that it is fitted on.
    """
    labels = study.targets[target].to_numpy()
    last_third = np.flatnonzero(fit)[-fit.sum() // 3 :]

    def squared_error(ridge: RollingRidge) -> float:
        answers = ridge.predict(study.units, labels, fit, last_third)
        return np.mean((answers - labels[last_third]) ** 2)

    choices = product(ridge_inputs(study, target, fit), PENALTIES, MEMORIES)
    best = min((RollingRidge(*choice) for choice in choices), key=squared_error)
    return best.predict(study.units, labels, fit, np.flatnonzero(held))


def ridge_inputs(study: Study, target: str, fit: np.ndarray) -> list[np.ndarray]:
    """The inputs without smoothed earlier readings and, unless there are too many, with them."""
    units = study.units
    varies = np.nanstd(study.table[fit], axis=0) > 0
    readings = pd.DataFrame(study.table[:, varies], dtype=float)
    signals = ("moving_average", "latest", "long_average")
    feedback = pd.DataFrame({signal: study.signal(target, signal) for signal in signals})
    domains = pd.get_dummies(units["domain"], dtype=float)

    choices = [[readings, feedback, domains]]
    if readings.shape[1] < MOST_SMOOTHED:
        earlier = [smoothed_before(readings, units, half_life) for half_life in HALF_LIVES]
        choices.append([readings, *earlier, feedback, domains])
    return [standardised(pd.concat(frames, axis=1), fit) for frames in choices]


def smoothed_before(readings: pd.DataFrame, units: pd.DataFrame, half_life: int) -> pd.DataFrame:
    in_order = readings.loc[units["time"].sort_values(kind="stable").index]
    by_domain = in_order.groupby(units["domain"])
    return by_domain.transform(lambda column: column.ewm(halflife=half_life).mean().shift())


def standardised(inputs: pd.DataFrame, fit: np.ndarray) -> np.ndarray:
    scaled = (inputs - inputs[fit].mean()) / inputs[fit].std()
    return scaled.clip(-5, 5).fillna(0).to_numpy()


def autogluon(study: Study, fit: np.ndarray, held: np.ndarray) -> np.ndarray:
    from autogluon.tabular import TabularPredictor

    ((target, spec),) = study.layout.targets.items()
    table = pd.concat([study.frame().dropna(axis=1, how="all"), study.context], axis=1)
    labelled = table[fit].assign(**{target: study.targets[target]})
    problem = "binary" if spec.binary else "regression"
    with tempfile.TemporaryDirectory() as folder:
        model = TabularPredictor(target, problem, path=folder, verbosity=0)
        model.fit(labelled, time_limit=AUTOGLUON_SECONDS)
        if spec.binary:
            return model.predict_proba(table[held], as_multiclass=False).to_numpy()
        return model.predict(table[held]).to_numpy()

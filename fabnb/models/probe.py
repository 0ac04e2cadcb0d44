"""Whether earlier units help to predict a study, judged by two quick models on validation units."""

import numpy as np
import pandas as pd

from fabnb.config.settings import Feedback
from fabnb.models.trees import booster, grow
from fabnb.study.earlier import WINDOWS, Earlier
from fabnb.study.encoding import SAMPLE_ROWS, Encoding, Outcome
from fabnb.study.history import with_history
from fabnb.study.splits import Fold, judged
from fabnb.study.study import Study

QUICK_TREES = {"num_iterations": 60, "num_leaves": 10, "feature_fraction": 0.4, "lambda_l2": 5}
RIDGE_PENALTY = 30
MOST_SENSORS, MOST_COLUMNS = 24, 120
LEAST_GAIN = 0.04  # In squared error. Less is not worth inputs that a gap in the log can upset.


def choose_earlier(study: Study, options: Feedback) -> tuple[Earlier | None, float]:
    """The fewest earlier inputs that clearly help, and the share of the error that they remove."""
    untimed = study.units["time"].isna().all()
    # A study with few lots is judged on its validation units too, so they may choose nothing.
    if not options.earlier_units or study.targets.empty or untimed or judged(study):
        return None, 0.0
    *forward, final = study.folds()
    fitting = study.take(np.flatnonzero(forward[-1].fit)[-SAMPLE_ROWS // 4 :])
    sensors, study = _most_telling(fitting), with_history(study, options.every)
    checks = [Fold(fold.name, fold.fit, fold.held & final.fit) for fold in forward]
    chosen, least = None, _errors(study, checks)
    plain = least.sum()
    for windows in (1, len(WINDOWS)) if sensors else ():
        earlier = Earlier.fit(fitting, sorted(sensors[: MOST_COLUMNS // windows]), windows)
        errors = _errors(earlier.added_to(study), checks)
        gains = least**0.5 - errors**0.5  # Roots, so that no one lot decides.
        if errors.sum() < (1 - LEAST_GAIN) * least.sum() and gains.mean() > 2 * gains.sem():
            chosen, least = earlier, errors
    return chosen, 1 - least.sum() / (plain or 1)


def _most_telling(study: Study) -> list[int]:
    """The sensors whose own or recent readings go most closely with a target."""
    sensors = Encoding.fit(study).sensors
    readings = pd.DataFrame(study.table[:, sensors], columns=sensors, dtype=float)
    views = readings, readings.rolling(8, min_periods=1).mean().shift()
    with np.errstate(all="ignore"):  # A sensor may not vary among the measured units.
        fits = [view.corrwith(labels) for view in views for _, labels in study.targets.items()]
    return pd.concat(fits, axis=1).abs().max(axis=1).nlargest(MOST_SENSORS).index.tolist()


def _errors(study: Study, folds: list[Fold]) -> pd.Series:
    """By lot, the squared errors of the best of boosted trees, ridge regression and the mean."""
    parts = []
    for fold, (name, labels) in ((fold, item) for fold in folds for item in study.targets.items()):
        known = labels.notna().to_numpy()
        fit = study.take(np.flatnonzero(fold.fit & known)[-SAMPLE_ROWS:])
        held = study.take(fold.held & known)
        encoding, outcome = Encoding.fit(fit), Outcome.fit(fit, name)
        if not (len(held) and encoding.names):
            continue
        learnt, inputs = outcome.learnt(fit), encoding.standard(fit).astype(float)
        trees = booster(grow(encoding.raw(fit), learnt, QUICK_TREES)).predict(encoding.raw(held))
        penalised = inputs.T @ inputs + RIDGE_PENALTY * np.eye(inputs.shape[1])
        ridge = encoding.standard(held) @ np.linalg.solve(penalised, inputs.T @ learnt)
        level = learnt.mean()
        misses = np.array([trees, ridge + level, 0 * ridge + level]) - outcome.learnt(held)
        parts.append(pd.DataFrame(misses.T**2, held.units["lot"]))
    by_lot = pd.concat(parts or [pd.DataFrame([0.0])]).groupby(level=0).sum()
    return by_lot[by_lot.sum().idxmin()]

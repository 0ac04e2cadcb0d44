"""Whether earlier units help to predict a study, judged by two quick models on validation units."""

import numpy as np
import pandas as pd

from fabnb.config.settings import Feedback
from fabnb.models.trees import booster, grow
from fabnb.study.earlier import WINDOWS, Earlier
from fabnb.study.encoding import SAMPLE_ROWS, Encoding, Outcome
from fabnb.study.folds import Fold
from fabnb.study.history import with_history
from fabnb.study.study import Study

QUICK_TREES = {"num_iterations": 60, "num_leaves": 10, "feature_fraction": 0.4, "lambda_l2": 5}
RIDGE_PENALTY = 30
ROWS_TO_PICK_SENSORS = 5000
RECENT_UNITS = 8  # Whose mean reading is tried beside a unit's own, in picking sensors.
MOST_SENSORS = 24
MOST_INPUTS = 120  # Sensors times windows.
LEAST_GAIN = 0.04  # In squared error. Less is not worth inputs that a gap in the log can upset.
STANDARD_ERRORS = 2  # By which the gain must stand out across lots.


def choose_earlier(study: Study, options: Feedback) -> tuple[Earlier | None, float]:
    """The fewest earlier inputs that clearly help, and the share of the error that they remove."""
    if not options.earlier_units or study.targets.empty or study.units["time"].isna().all():
        return None, 0.0
    if study.judged_on_folds:  # Its validation units are its test, so they may choose nothing.
        return None, 0.0

    *validation, test = study.folds()
    fitting = study.take(np.flatnonzero(validation[-1].fit)[-ROWS_TO_PICK_SENSORS:])
    # A validation result that arrived after the test began may choose nothing either.
    folds = [Fold(fold.name, fold.fit, fold.held & test.fit) for fold in validation]
    study = with_history(study, options.every)

    errors_without = _errors_by_lot(study, folds)
    best = None
    best_errors = errors_without
    for candidate in _candidates(fitting):
        errors = _errors_by_lot(candidate.added_to(study), folds)
        if _clearly_smaller(errors, best_errors):
            best = candidate
            best_errors = errors
    return best, 1 - best_errors.sum() / (errors_without.sum() or 1)


def _candidates(study: Study) -> list[Earlier]:
    """With the first window alone, and then with them all."""
    sensors = _most_telling_sensors(study)
    if not sensors:
        return []
    return [
        Earlier.fit(study, sorted(sensors[: MOST_INPUTS // windows]), windows)
        for windows in (1, len(WINDOWS))
    ]


def _most_telling_sensors(study: Study) -> list[int]:
    """The columns of `Study.table` whose own or recent readings go most closely with a target."""
    sensors = Encoding.fit(study).sensors
    readings = pd.DataFrame(study.table[:, sensors], columns=sensors, dtype=float)
    recent_readings = readings.rolling(RECENT_UNITS, min_periods=1).mean().shift()
    with np.errstate(all="ignore"):  # A sensor may not vary among the measured units.
        correlations = [
            frame.corrwith(labels)
            for frame in (readings, recent_readings)
            for _, labels in study.targets.items()
        ]
    strongest = pd.concat(correlations, axis=1).abs().max(axis=1)
    return strongest.nlargest(MOST_SENSORS).index.tolist()


def _clearly_smaller(errors: pd.Series, rival_errors: pd.Series) -> bool:
    gains = rival_errors**0.5 - errors**0.5  # Roots, so that no one lot decides.
    is_worthwhile = errors.sum() < (1 - LEAST_GAIN) * rival_errors.sum()
    return is_worthwhile and gains.mean() > STANDARD_ERRORS * gains.sem()


def _errors_by_lot(study: Study, folds: list[Fold]) -> pd.Series:
    """The squared errors of the best quick model, summed over folds and targets."""
    parts = []
    for fold in folds:
        for target, labels in study.targets.items():
            measured = labels.notna().to_numpy()
            fitting = study.take(np.flatnonzero(fold.fit & measured)[-SAMPLE_ROWS:])
            held = study.take(fold.held & measured)
            encoding = Encoding.fit(fitting)
            if len(held) and encoding.names:
                parts.append(_squared_errors(fitting, held, encoding, target))
    if not parts:
        return pd.Series([0.0])
    by_lot = pd.concat(parts).groupby(level=0).sum()
    return by_lot[by_lot.sum().idxmin()]


def _squared_errors(fitting: Study, held: Study, encoding: Encoding, target: str) -> pd.DataFrame:
    """A row for each held unit, under its lot, and a column for each quick model."""
    outcome = Outcome.fit(fitting, target)
    labels = outcome.learnt(fitting)
    trees = booster(grow(encoding.raw(fitting), labels, QUICK_TREES))

    inputs = encoding.standard(fitting).astype(float)
    penalised = inputs.T @ inputs + RIDGE_PENALTY * np.eye(inputs.shape[1])
    ridge_weights = np.linalg.solve(penalised, inputs.T @ labels)

    predicted = pd.DataFrame(
        {
            "trees": trees.predict(encoding.raw(held)),
            "ridge": encoding.standard(held) @ ridge_weights + labels.mean(),
            "mean": labels.mean(),
        },
        index=held.units["lot"],
    )
    return predicted.sub(outcome.learnt(held), axis=0) ** 2

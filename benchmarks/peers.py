"""What fabnb is compared with. Each predicts the `held` units of a study from the `fit` ones."""

import tempfile
from importlib.util import find_spec

import lightgbm
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from fabnb import Study

AUTOGLUON_SECONDS = 90
REFITS = 60


def predictions(study: Study, fit: np.ndarray, held: np.ndarray) -> dict[str, np.ndarray]:
    ((target, kind),) = study.layout.targets.items()
    labels = study.targets[target].to_numpy()
    fit = fit & ~np.isnan(labels)
    inputs = np.column_stack([study.table, study.units["domain"].factorize()[0]])
    plain = lightgbm.LGBMClassifier if kind.binary else lightgbm.LGBMRegressor
    trees = plain(verbosity=-1, n_jobs=1).fit(inputs[fit], labels[fit])
    found = {"LightGBM": trees.booster_.predict(inputs[held])}
    if (average := f"{target}: moving average") in study.units:
        found["Moving average"] = study.units[average].fillna(labels[fit].mean())[held].to_numpy()
        if not kind.binary:
            found["Adaptive ridge"] = adaptive_ridge(study, labels, fit, held)
    if find_spec("autogluon"):
        found["AutoGluon"] = autogluon(study, fit, held)
    return found


def adaptive_ridge(
    study: Study, labels: np.ndarray, fit: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """The textbook soft sensor: ridge on a unit's inputs, smoothed earlier inputs and earlier
    results, refitted as results arrive. Its penalty and memory are chosen on the last third of
    the units that it is fitted on."""
    units = study.units
    own = pd.DataFrame(study.table[:, np.nanstd(study.table[fit], axis=0) > 0], dtype=float)
    by_domain = own.loc[units["time"].sort_values(kind="stable").index].groupby(units["domain"])
    smoothed = [
        by_domain.transform(lambda column, life=life: column.ewm(halflife=life).mean().shift())
        for life in (2, 6, 16)
    ]
    feedback = units.filter(regex=": (moving average|latest|long average)$")
    domains = pd.get_dummies(units["domain"], dtype=float)

    def rolled(inputs: pd.DataFrame, penalty: float, memory: int, rows: np.ndarray) -> np.ndarray:
        scaled = (
            ((inputs - inputs[fit].mean()) / inputs[fit].std()).clip(-5, 5).fillna(0).to_numpy()
        )
        parts = []
        for part in np.array_split(rows, min(len(rows), REFITS)):
            arrived = units["arrival"] < units["time"][part].min()
            known = np.flatnonzero(arrived & (fit | units["feedback"]) & ~np.isnan(labels))[
                -memory:
            ]
            known = known if len(known) > 10 else np.flatnonzero(fit)
            parts.append(Ridge(penalty).fit(scaled[known], labels[known]).predict(scaled[part]))
        return np.concatenate(parts)

    choices = [
        (pd.concat([own, *earlier, feedback, domains], axis=1), penalty, memory)
        for earlier in ([], smoothed)[: 2 if own.shape[1] < 100 else 1]
        for penalty in (1, 30, 1000)
        for memory in (300, 3000)
    ]
    late = np.flatnonzero(fit)[-fit.sum() // 3 :]
    best = min(choices, key=lambda choice: np.mean((rolled(*choice, late) - labels[late]) ** 2))
    return rolled(*best, np.flatnonzero(held))


def autogluon(study: Study, fit: np.ndarray, held: np.ndarray) -> np.ndarray:
    from autogluon.tabular import TabularPredictor

    ((target, kind),) = study.layout.targets.items()
    table = pd.concat([study.frame().dropna(axis=1, how="all"), study.context], axis=1)
    with tempfile.TemporaryDirectory() as folder:
        problem = "binary" if kind.binary else "regression"
        model = TabularPredictor(target, problem, path=folder, verbosity=0)
        model.fit(
            table[fit].assign(**{target: study.targets[target]}), time_limit=AUTOGLUON_SECONDS
        )
        if kind.binary:
            return model.predict_proba(table[held], as_multiclass=False).to_numpy()
        return model.predict(table[held]).to_numpy()

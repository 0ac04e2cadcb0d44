"""Feature selection: forest importance, then correlation."""

import numpy as np
import pandas as pd

from fabnb.config.settings import Selection
from fabnb.study.encoding import SAMPLE_ROWS, Encoding, Outcome
from fabnb.study.study import Study

CLOCK = 0.97
FEW_ROWS = 1000  # Trees this small are grown faster than threads can hand them out.
PAPER_COLUMNS = 14  # The importance cut was set for this many columns; wider data shares it out.


def rank(study: Study, encoding: Encoding, seed: int) -> pd.DataFrame:
    """Each column's normalised importance and its strongest correlation with a target."""
    from sklearn.ensemble import RandomForestRegressor  # Scoring never needs scikit-learn.

    inputs = encoding.standard(study)
    clocks = follows_time(study, inputs)
    inputs[:, clocks] = 0  # Left in, they would take the credit from the real sensors.
    importances, correlations = [], []
    for outcome in Outcome.fit_all(study):
        labels = outcome.learnt(study)
        known = ~np.isnan(labels)
        # On 0/1 labels, variance and Gini impurity choose the same splits.
        forest = RandomForestRegressor(
            100,
            max_features="sqrt",
            min_samples_leaf=5,
            max_samples=min(int(known.sum()), SAMPLE_ROWS // 4),
            n_jobs=-1 if known.sum() > FEW_ROWS else 1,
            random_state=seed,
        )
        importances.append(forest.fit(inputs[known], labels[known]).feature_importances_)
        correlations.append(_correlations(inputs[known], labels[known]))
    ranking = {
        "importance": np.mean(importances, axis=0),
        "target correlation": np.max(correlations, axis=0),
        "follows time": clocks,
    }
    return pd.DataFrame(ranking, index=encoding.names)


def follows_time(study: Study, inputs: np.ndarray) -> np.ndarray:
    """Counters that only grow. They stand in for time, and say nothing about later units."""
    some = slice(None, None, len(inputs) // 2000 + 1)
    ranks = pd.DataFrame(inputs[some]).rank().to_numpy()
    return _correlations(ranks, study.units["time"][some].rank().fillna(0).to_numpy()) > CLOCK


def _correlations(inputs: np.ndarray, other: np.ndarray) -> np.ndarray:
    centred = other - other.mean()
    scale = inputs.std(axis=0) * centred.std() * len(other)
    return np.abs(centred @ inputs) / np.maximum(scale, 1e-12)


def drop_reasons(ranking: pd.DataFrame, inputs: np.ndarray, options: Selection) -> pd.Series:
    """Why each column is dropped, in order of importance; empty for a kept one."""
    cut = options.importance * min(1, PAPER_COLUMNS / len(ranking))
    inputs = inputs[:: len(inputs) // SAMPLE_ROWS + 1].astype(float)
    if options.method == "spearman":
        inputs = pd.DataFrame(inputs).rank().to_numpy()
    spread = inputs.std(axis=0)
    inputs = (inputs - inputs.mean(axis=0)) / np.where(spread > 0, spread, 1)
    reasons = [""] * len(ranking)
    kept: list[int] = []
    names = "importance", "follows time", "target correlation"
    importance, clock, correlation = (ranking[name].to_numpy() for name in names)
    for column in np.argsort(-importance, kind="stable"):
        if kept and clock[column]:
            reasons[column] = "only follows time"
        elif kept and importance[column] <= cut:
            reasons[column] = "low importance"
        elif kept and correlation[column] < options.target_correlation:
            reasons[column] = "weak correlation with the target"
        elif len(kept) == options.most:
            reasons[column] = "past the most features allowed"
        else:
            overlap = np.abs(inputs[:, column] @ inputs[:, kept]) / len(inputs)
            if kept and overlap.max() > options.correlation:
                reasons[column] = f"correlated with {ranking.index[kept[overlap.argmax()]]}"
            else:
                kept.append(column)
    return pd.Series(reasons, index=ranking.index, name="dropped because")


def rank_and_select(study: Study, options: Selection, seed: int) -> tuple[pd.DataFrame, Encoding]:
    """Every column that varies, most important first and with its fate, and the kept ones."""
    study = study.measured()
    encoding = Encoding.fit(study)
    ranking = rank(study, encoding, seed).rename_axis("feature")
    ranking["dropped because"] = drop_reasons(ranking, encoding.filled(study), options)
    kept = encoding.keep(np.flatnonzero(ranking["dropped because"] == ""))
    return ranking.sort_values("importance", ascending=False, kind="stable"), kept


def select(study: Study, options: Selection, seed: int) -> Encoding:
    """Both steps on the units given, so that each fold selects from its own rows."""
    return rank_and_select(study, options, seed)[1]

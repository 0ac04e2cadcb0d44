"""Feature selection: forest importance, then correlation."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from fabnb.config.settings import Selection
from fabnb.study.encoding import SAMPLE_ROWS, Encoding, Outcome
from fabnb.study.forests import ForestOptions, grow_forest, impurity_importance
from fabnb.study.study import Study

CLOCK_CORRELATION = 0.97  # A column whose ranks agree with time's better than this is a clock.
CLOCK_ROWS = 2000  # Enough to tell.
FEW_ROWS = 1000  # Trees this small are grown faster than threads can hand them out.
ROWS_PER_TREE = 5000
PAPER_COLUMNS = 14  # The importance cut was set for this many columns; wider data shares it out.


@dataclass(frozen=True)
class Ranking:
    """What selection goes by, for each column of an encoding."""

    importance: np.ndarray
    target_correlation: np.ndarray  # The strongest, over targets.
    follows_time: np.ndarray


class Drop(Enum):
    """Why a column is not selected."""

    FOLLOWS_TIME = auto()
    LOW_IMPORTANCE = auto()
    WEAK_CORRELATION = auto()
    TOO_MANY = auto()
    REPEATS_ANOTHER = auto()


DROP_LABELS = {
    Drop.FOLLOWS_TIME: "only follows time",
    Drop.LOW_IMPORTANCE: "low importance",
    Drop.WEAK_CORRELATION: "weak correlation with the target",
    Drop.TOO_MANY: "past the most features allowed",
    Drop.REPEATS_ANOTHER: "correlated with {other}",
}


@dataclass(frozen=True)
class Selected:
    """The fate of each column, by its position in the encoding."""

    kept: list[int]  # The most important first.
    dropped: dict[int, Drop]
    repeats: dict[int, int]  # The kept column that a dropped one is correlated with.

    def reasons(self, names: list[str]) -> list[str]:
        """Why each column was dropped, in words; empty for a kept one."""
        reasons = [""] * len(names)
        for column, drop in self.dropped.items():
            other = names[self.repeats[column]] if column in self.repeats else ""
            reasons[column] = DROP_LABELS[drop].format(other=other)
        return reasons


def select(study: Study, options: Selection, seed: int) -> Encoding:
    """Rank and choose on the units given, so that each fold selects from its own rows."""
    return rank_and_select(study, options, seed)[1]


def rank_and_select(study: Study, options: Selection, seed: int) -> tuple[pd.DataFrame, Encoding]:
    """Every column that varies, most important first and with its fate, and the kept ones."""
    study = study.measured()
    encoding = Encoding.fit(study)
    ranking = rank(study, encoding, seed)
    selected = choose(ranking, encoding.filled(study), options)
    table = pd.DataFrame(
        {
            "importance": ranking.importance,
            "target correlation": ranking.target_correlation,
            "follows time": ranking.follows_time,
            "dropped because": selected.reasons(encoding.names),
        },
        index=pd.Index(encoding.names, name="feature"),
    )
    table = table.sort_values("importance", ascending=False, kind="stable")
    return table, encoding.keep(np.array(selected.kept))


def rank(study: Study, encoding: Encoding, seed: int) -> Ranking:
    """Importance is a random forest's, which sums to one, averaged over targets."""
    inputs = encoding.standard(study)
    clocks = follows_time(study, inputs)
    inputs[:, clocks] = 0  # Left in, they would take the credit from the real sensors.
    importances = []
    correlations = []
    for outcome in Outcome.fit_all(study):
        labels = outcome.learnt(study)
        known = ~np.isnan(labels)
        importances.append(_forest_importance(inputs[known], labels[known], seed))
        correlations.append(_correlations(inputs[known], labels[known]))
    return Ranking(np.mean(importances, axis=0), np.max(correlations, axis=0), clocks)


def _forest_importance(inputs: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    options = ForestOptions(least_leaf=5, rows_per_tree=min(len(labels), ROWS_PER_TREE))
    trees = grow_forest(inputs, labels, options, seed, threads=len(labels) > FEW_ROWS)
    return impurity_importance(trees)


def follows_time(study: Study, inputs: np.ndarray) -> np.ndarray:
    """Which inputs are counters. They stand in for time, and say nothing about later units."""
    stride = len(inputs) // CLOCK_ROWS + 1
    input_ranks = pd.DataFrame(inputs[::stride]).rank().to_numpy()
    time_ranks = study.units["time"][::stride].rank().fillna(0).to_numpy()
    return _correlations(input_ranks, time_ranks) > CLOCK_CORRELATION


def _correlations(inputs: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The size of each column's correlation with `other`; zero where either does not vary."""
    centred = other - other.mean()
    scale = inputs.std(axis=0) * centred.std() * len(other)
    return np.abs(centred @ inputs) / np.maximum(scale, 1e-12)


def choose(ranking: Ranking, inputs: np.ndarray, options: Selection) -> Selected:
    """Go through the columns in order of importance. The first is always kept."""
    scores = _standard_scores(inputs, options)
    kept: list[int] = []
    dropped: dict[int, Drop] = {}
    repeats: dict[int, int] = {}
    for column in np.argsort(-ranking.importance, kind="stable").tolist():
        if not kept:
            kept.append(column)
            continue
        drop = _weakness(ranking, column, options)
        if drop is None and len(kept) == options.most:
            drop = Drop.TOO_MANY
        if drop is None:
            correlations = np.abs(scores[:, column] @ scores[:, kept]) / len(scores)
            if correlations.max() > options.correlation:
                drop = Drop.REPEATS_ANOTHER
                repeats[column] = kept[correlations.argmax()]
        if drop is None:
            kept.append(column)
        else:
            dropped[column] = drop
    return Selected(kept, dropped, repeats)


def _standard_scores(inputs: np.ndarray, options: Selection) -> np.ndarray:
    """A sample of rows, scaled so that the mean product of two columns is their correlation."""
    sample = inputs[:: len(inputs) // SAMPLE_ROWS + 1].astype(float)
    if options.method == "spearman":
        sample = pd.DataFrame(sample).rank().to_numpy()
    spread = sample.std(axis=0)
    return (sample - sample.mean(axis=0)) / np.where(spread > 0, spread, 1)


def _weakness(ranking: Ranking, column: int, options: Selection) -> Drop | None:
    """A reason to drop a column, whatever other columns are kept."""
    least_importance = options.importance * min(1, PAPER_COLUMNS / len(ranking.importance))
    if ranking.follows_time[column]:
        return Drop.FOLLOWS_TIME
    if ranking.importance[column] <= least_importance:
        return Drop.LOW_IMPORTANCE
    if ranking.target_correlation[column] < options.target_correlation:
        return Drop.WEAK_CORRELATION
    return None

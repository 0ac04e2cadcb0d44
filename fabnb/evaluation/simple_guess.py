"""The best guess that needs no sensor: from a unit's recipe, its tool and its place in the lot.

The guess is its domain's mean plus a few effects. They are picked one at a time, for as long as
each explains enough of the known results to pay for its size (Schwarz's criterion).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.study.encoding import MOST_CATEGORIES
from fabnb.study.study import Study

MOST_EFFECTS = 3
SWEEPS = 10  # Effects that overlap, such as a recipe and its tool, are fitted in turn this often.
LEAST_RESULTS_IN_A_GROUP = 3  # On average.
FEW_VALUES = 12  # A column with more may be a count or a rounded reading.
THIN_TAIL = 0.1  # So may one whose least or greatest value is this rare, beside its commonest.
ROWS_TO_SEE_VALUES = 500


@dataclass(frozen=True)
class SimpleGuess:
    """A guess for every unit of a study, and what it goes by beside the domain."""

    guesses: np.ndarray
    columns: list[str]
    by_place: bool

    @property
    def is_by_domain(self) -> bool:
        return not (self.columns or self.by_place)


@dataclass(frozen=True)
class _Effect:
    """A level for each group of units, or with `along` a straight line for each."""

    groups: np.ndarray  # Each unit's, numbered from 0.
    column: str | None = None  # The domain and the place in the lot have none.
    along: np.ndarray | None = None

    def fit(self, residuals: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The effect on each unit, by least squares on the `known` ones. A new group has none."""

        def group_mean(values: np.ndarray) -> np.ndarray:
            totals = np.bincount(self.groups, np.where(known, values, 0))
            counts = np.bincount(self.groups, known)
            return (totals / np.maximum(counts, 1))[self.groups]

        level = group_mean(residuals)
        if self.along is None:
            return level
        centred = self.along - group_mean(self.along)
        slope = group_mean(centred * residuals) / np.maximum(group_mean(centred**2), 1e-12)
        return level + slope * centred

    def group_count(self, known: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self.groups, known)))


def best_simple_guess(study: Study, labels: pd.Series) -> SimpleGuess:
    """`labels` is NaN for each unit that the guess may not learn from."""
    known = labels.notna().to_numpy()
    domain = _Effect(pd.factorize(study.units["domain"])[0])
    candidates = [*_column_effects(study, domain, labels), *_place_effects(study, domain)]
    most_groups = known.sum() / LEAST_RESULTS_IN_A_GROUP
    candidates = [each for each in candidates if each.group_count(known) <= most_groups]

    chosen: list[_Effect] = []
    guesses = _fit_together([domain], labels)
    while candidates and len(chosen) < MOST_EFFECTS:
        residuals = labels.to_numpy() - guesses
        worth = [_worth(each, domain, residuals, known) for each in candidates]
        if max(worth) <= 0:
            break
        chosen.append(candidates.pop(int(np.argmax(worth))))
        guesses = _fit_together([domain, *chosen], labels)
    return SimpleGuess(
        guesses=guesses,
        columns=[effect.column for effect in chosen if effect.column is not None],
        by_place=any(effect.column is None for effect in chosen),
    )


def _fit_together(effects: list[_Effect], labels: pd.Series) -> np.ndarray:
    known = labels.notna().to_numpy()
    centred = labels.to_numpy() - labels.mean()
    parts = np.zeros((len(effects), len(labels)))
    for _ in range(SWEEPS):
        for number, effect in enumerate(effects):
            others = parts.sum(axis=0) - parts[number]
            parts[number] = effect.fit(centred - others, known)
    return labels.mean() + parts.sum(axis=0)


def _worth(effect: _Effect, domain: _Effect, residuals: np.ndarray, known: np.ndarray) -> float:
    """How far the effect would improve Schwarz's criterion."""
    before = np.sum(residuals[known] ** 2)
    if not before:
        return 0.0
    after = np.sum((residuals - effect.fit(residuals, known))[known] ** 2)
    numbers_in_a_group = 1 if effect.along is None else 2
    added = numbers_in_a_group * effect.group_count(known) - domain.group_count(known)
    price = max(added, 1) * np.log(known.sum())
    return -known.sum() * np.log(after / before + 1e-12) - price


def _within(domain: _Effect, names: pd.Series | np.ndarray) -> np.ndarray:
    """A group for each name in each domain. A blank is a name too."""
    numbers = pd.factorize(names, use_na_sentinel=False)[0]
    return pd.factorize(domain.groups * len(numbers) + numbers)[0]


def _place_effects(study: Study, domain: _Effect) -> list[_Effect]:
    """The first unit of a lot, a line through the lot, and a level for each place in it."""
    lots = study.real_lots
    earlier_units = study.units["time"].groupby(lots).rank(method="min") - 1
    place = earlier_units.where(lots != "").fillna(0).to_numpy()
    if not place.any():
        return []
    return [
        _Effect(_within(domain, place == 0)),
        _Effect(domain.groups, along=place),
        _Effect(_within(domain, np.minimum(place, MOST_CATEGORIES))),
    ]


def _column_effects(study: Study, domain: _Effect, labels: pd.Series) -> list[_Effect]:
    """A level for each value of a text column, or of a table's column whose numbers are names."""
    known = labels.notna()
    columns = dict(study.context)
    for position, name in study.columns["name"][study.columns["statistic"] == ""].items():
        # Nearly every sensor shows too many values in its first few rows, which saves reading on.
        first_values = study.table[np.flatnonzero(known)[:ROWS_TO_SEE_VALUES], position]
        if len(np.unique(first_values)) > MOST_CATEGORIES:
            continue
        numbers = pd.Series(study.table[:, position])
        if not _is_a_reading(numbers, labels):
            columns[name] = numbers
    return [
        _Effect(_within(domain, names), name)
        for name, names in columns.items()
        if 1 < names[known].nunique() <= MOST_CATEGORIES
    ]


def _is_a_reading(numbers: pd.Series, labels: pd.Series) -> bool:
    """Whether a column's few values are a count or a rounded reading, and so name no groups.

    A reading has many values or a thin tail, and results change smoothly from each to the next.
    """
    by_value = labels.dropna().groupby(numbers)
    counts = by_value.size()
    if len(counts) < 3:
        return False
    tails_off = counts.iloc[[0, -1]].min() < THIN_TAIL * counts.max()
    if len(counts) <= FEW_VALUES and not tails_off:
        return False

    means = by_value.mean()
    between_neighbours = (means.shift(1) + means.shift(-1)) / 2
    weights = counts.rolling(3, center=True).min()
    roughness = (weights * (means - between_neighbours) ** 2).sum()
    spread = (weights * (means - labels.mean()) ** 2).sum()
    # Numbers that are only names have about three times this roughness.
    return bool(roughness <= spread / 2)

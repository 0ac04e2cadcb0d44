"""Conformal intervals for a measurement, and its chance of being out of spec."""

from typing import Self

import numpy as np
import pandas as pd

from fabnb.config.options import Target
from fabnb.policy.recent import NEWEST
from fabnb.study.history import history_name, known_at
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

RECENT_ERRORS = 100
LARGEST_ERROR = 8.0  # In mean errors, so that one typo cannot widen every interval.
HIDDEN_SHIFT = 0.15
PRIOR_UNITS = 20  # A domain's own spread counts for half once it has this many residuals.


class Uncertainty(Stored):
    """Out-of-fold errors, scaled by domain, by the age of the newest measurement, and by how
    large the errors that had lately arrived were."""

    target: str
    coverage: float
    spread: float
    domain_spreads: dict[str, float]
    ageing: float  # Relative growth of the spread per unit of log hours.
    usual_age: float
    errors: Array  # Scaled and sorted.
    past: Array  # [unit, arrival or size of error], in order of arrival.

    @classmethod
    def fit(cls, units: pd.DataFrame, errors: np.ndarray, target: str, coverage: float) -> Self:
        """A unit's error counts as often as its `weight` says."""
        size = pd.Series(np.abs(errors) + (1e-12 * np.abs(errors).max() or 1e-12), units.index)
        by_domain = size.groupby(units["domain"])
        spreads = (by_domain.sum() + PRIOR_UNITS * size.mean()) / (by_domain.size() + PRIOR_UNITS)
        age = _age(units, target, 0.0)
        centred = age - age.mean()
        relative = (size / units["domain"].map(spreads)).to_numpy()
        fitted = cls(
            target=target,
            coverage=coverage,
            spread=spreads.max(),
            domain_spreads=spreads.to_dict(),
            ageing=max(relative @ centred / (centred @ centred + PRIOR_UNITS), 0),
            usual_age=age.mean(),
            errors=np.empty(0),
            past=np.empty((0, 2)),
        )
        if units["feedback"].any():
            sizes = np.abs(errors) / fitted.usual_scale(units)
            fitted = fitted.informed(np.where(units["feedback"], known_at(units), np.nan), sizes)
        scaled = errors / fitted.scale(units)
        fitted.errors = np.sort(np.repeat(scaled, units["weight"].round().astype(int)))
        return fitted

    def informed(self, arrival: np.ndarray, sizes: np.ndarray) -> Self:
        """A copy that also knows these errors, in `usual_scale`, from when each arrived."""
        new = np.column_stack([arrival, np.minimum(sizes, LARGEST_ERROR)])
        new = new[~np.isnan(new).any(axis=1)]
        past = np.vstack([self.past[~np.isin(self.past[:, 0], new[:, 0])], new])
        return self.model_copy(update={"past": past[np.argsort(past[:, 0], kind="stable")]})

    def after(self, rows: pd.DataFrame) -> Self:
        """A copy for the refit, which also knows the errors in these rows of the replay."""
        rows = rows.dropna(subset="raw")
        errors, shifts = rows["actual"] - rows["predicted"], rows["predicted"] - rows["raw"]
        # A refit has partly memorised a shift, so its own errors show too little of it.
        misses = np.hypot(errors, HIDDEN_SHIFT * shifts) / rows["scale"]
        later = self.informed(np.fmax(rows["arrival"], rows["time"]).fillna(0), misses)
        later.past = later.past[-NEWEST:]
        # A shift during validation moved all its errors one way, which the refit will not repeat.
        centred = self.errors - self.errors.mean()
        later.errors = centred * np.abs(self.errors).mean() / (np.abs(centred).mean() or 1)
        return later

    def scale(self, units: pd.DataFrame) -> np.ndarray:
        seen = np.searchsorted(self.past[:, 0], np.nan_to_num(units["time"], nan=-np.inf))
        first, sums = np.maximum(seen - RECENT_ERRORS, 0), np.append(0, self.past[:, 1]).cumsum()
        padding = np.maximum(PRIOR_UNITS - seen, 0)  # Errors of the usual size stand in at first.
        lately = (sums[seen] - sums[first] + padding) / (seen - first + padding)
        return self.usual_scale(units) * lately

    def usual_scale(self, units: pd.DataFrame) -> np.ndarray:
        spread = [self.domain_spreads.get(name, self.spread) for name in units["domain"].tolist()]
        older = _age(units, self.target, self.usual_age) - self.usual_age
        return np.array(spread) * np.maximum(1 + self.ageing * older, 0.5)

    def half_width(self, units: pd.DataFrame) -> np.ndarray:
        level = min(self.coverage * (1 + 1 / len(self.errors)), 1)
        return np.quantile(np.abs(self.errors), level, method="higher") * self.scale(units)

    def out_of_spec(self, units: pd.DataFrame, predicted: np.ndarray, spec: Target) -> np.ndarray:
        """The share of past errors that would carry each prediction over a limit."""
        if spec.lower is None and spec.upper is None:
            return np.full(len(units), np.nan)
        scale, count = self.scale(units), len(self.errors)
        # Ranks are interpolated and given thin tails, so that safe units still differ in risk.
        reach = 10 * np.abs(self.errors).max() + 1e-9
        grid = np.concatenate([[-reach], self.errors, [reach]])
        below = np.arange(count + 2) / (count + 1)
        chance = np.zeros(len(units))
        if spec.lower is not None:
            chance += np.interp((spec.lower - predicted) / scale, grid, below)
        if spec.upper is not None:
            chance += 1 - np.interp((spec.upper - predicted) / scale, grid, below)
        return chance


def _age(units: pd.DataFrame, target: str, default: float) -> np.ndarray:
    age = units.get(history_name(target, "hours since"), np.full(len(units), default))
    return np.nan_to_num(np.asarray(age, float), nan=default)


def failed(actual: np.ndarray, target: Target) -> np.ndarray:
    """Which labels are a fail, or outside the spec limits."""
    if target.binary:
        return actual == 1
    lower = -np.inf if target.lower is None else target.lower
    return (actual < lower) | (actual > (np.inf if target.upper is None else target.upper))


def has_failed(study: Study) -> np.ndarray:
    """Which units fail on any target."""
    results = zip(study.targets.to_numpy().T, study.layout.targets.values(), strict=True)
    return np.any([failed(*pair) for pair in results], axis=0)

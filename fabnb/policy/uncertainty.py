"""Conformal intervals for a measurement, and its chance of being out of spec."""

from typing import Self

import numpy as np
import pandas as pd

from fabnb.config.options import Target
from fabnb.policy.recent import NEWEST
from fabnb.study.features import Signal
from fabnb.study.history import known_at
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

RECENT_ERRORS = 100  # The newest errors, whose mean size scales an interval.
LARGEST_ERROR = 8.0  # In mean errors, so that one typo cannot widen every interval.
HIDDEN_SHIFT = 0.15  # The share of a recalibration that counts as an error of the refit.
PRIOR_UNITS = 20  # A domain's own spread counts for half once it has this many errors.
LEAST_AGE_FACTOR = 0.5  # The freshest result can at best halve the spread.


class Uncertainty(Stored):
    """Out-of-fold errors, and the scale that suits them to each new unit.

    The scale depends on the unit's domain, on the age of its chamber's newest result, and on how
    large the errors that had lately arrived were.
    """

    target: str
    coverage: float
    spread: float  # For a domain that has none of its own.
    domain_spreads: dict[str, float]  # Mean absolute errors.
    ageing: float  # Relative growth of the spread per unit of log hours.
    usual_age: float
    errors: Array  # Scaled and sorted.
    past: Array  # [unit, arrival or size of error], in order of arrival.

    @classmethod
    def fit(cls, study: Study, errors: np.ndarray, target: str, coverage: float) -> Self:
        """A unit's error counts as often as its `weight` says."""
        units = study.units
        floor = 1e-12 * np.abs(errors).max() or 1e-12  # A perfect fit still needs a scale.
        sizes = pd.Series(np.abs(errors) + floor, units.index)
        by_domain = sizes.groupby(units["domain"])
        spreads = (by_domain.sum() + PRIOR_UNITS * sizes.mean()) / (by_domain.size() + PRIOR_UNITS)
        relative_sizes = (sizes / units["domain"].map(spreads)).to_numpy()
        ages = _result_ages(study, target, default=0.0)
        fitted = cls(
            target=target,
            coverage=coverage,
            spread=spreads.max(),
            domain_spreads=spreads.to_dict(),
            ageing=max(_shrunk_slope(ages, relative_sizes), 0),
            usual_age=ages.mean(),
            errors=np.empty(0),
            past=np.empty((0, 2)),
        )
        if units["feedback"].any():
            arrival = np.where(units["feedback"], known_at(units), np.nan)
            fitted = fitted.informed(arrival, np.abs(errors) / fitted.usual_scale(study))
        scaled_errors = errors / fitted.scale(study)
        repeats = units["weight"].round().astype(int)
        return fitted.model_copy(update={"errors": np.sort(np.repeat(scaled_errors, repeats))})

    def informed(self, arrival: np.ndarray, sizes: np.ndarray) -> Self:
        """A copy that also knows these errors, in `usual_scale`, from when each arrived."""
        new = np.column_stack([arrival, np.minimum(sizes, LARGEST_ERROR)])
        new = new[~np.isnan(new).any(axis=1)]
        sent_again = np.isin(self.past[:, 0], new[:, 0])
        past = np.vstack([self.past[~sent_again], new])
        in_order = np.argsort(past[:, 0], kind="stable")
        return self.model_copy(update={"past": past[in_order]})

    def after(self, rows: pd.DataFrame) -> Self:
        """A copy for the refit, which also knows the errors in these rows of the replay."""
        rows = rows.dropna(subset="raw")
        errors = rows["actual"] - rows["predicted"]
        shifts = rows["predicted"] - rows["raw"]
        # A refit has partly memorised a shift, so its own errors show too little of it.
        sizes = np.hypot(errors, HIDDEN_SHIFT * shifts) / rows["scale"]
        arrival = np.fmax(rows["arrival"], rows["time"]).fillna(0)
        past = self.informed(arrival, sizes).past[-NEWEST:]
        # A shift during validation moved all its errors one way, which the refit will not repeat.
        centred = self.errors - self.errors.mean()
        as_large = centred * np.abs(self.errors).mean() / (np.abs(centred).mean() or 1)
        return self.model_copy(update={"past": past, "errors": as_large})

    def usual_scale(self, study: Study) -> np.ndarray:
        """The size of error to expect of each unit, before recent errors have their say."""
        domains = study.units["domain"].tolist()
        spreads = [self.domain_spreads.get(name, self.spread) for name in domains]
        older_by = _result_ages(study, self.target, default=self.usual_age) - self.usual_age
        return np.array(spreads) * np.maximum(1 + self.ageing * older_by, LEAST_AGE_FACTOR)

    def scale(self, study: Study) -> np.ndarray:
        """`usual_scale`, times the mean size of the newest errors that each unit could know of."""
        arrivals, sizes = self.past.T
        end = np.searchsorted(arrivals, np.nan_to_num(study.units["time"], nan=-np.inf))
        start = np.maximum(end - RECENT_ERRORS, 0)
        totals = np.append(0, sizes).cumsum()
        stand_ins = np.maximum(PRIOR_UNITS - end, 0)  # Errors of the usual size, while few are in.
        recent_size = (totals[end] - totals[start] + stand_ins) / (end - start + stand_ins)
        return self.usual_scale(study) * recent_size

    def half_width(self, study: Study) -> np.ndarray:
        level = min(self.coverage * (1 + 1 / len(self.errors)), 1)
        return np.quantile(np.abs(self.errors), level, method="higher") * self.scale(study)

    def out_of_spec(self, study: Study, predicted: np.ndarray, spec: Target) -> np.ndarray:
        """The share of past errors that would carry each prediction over a limit."""
        if spec.lower is None and spec.upper is None:
            return np.full(len(study), np.nan)
        scale = self.scale(study)
        chance = np.zeros(len(study))
        if spec.lower is not None:
            chance += self._share_below((spec.lower - predicted) / scale)
        if spec.upper is not None:
            chance += 1 - self._share_below((spec.upper - predicted) / scale)
        return chance

    def _share_below(self, scaled_errors: np.ndarray) -> np.ndarray:
        # Ranks are interpolated and given thin tails, so that safe units still differ in risk.
        tail_end = 10 * np.abs(self.errors).max() + 1e-9
        grid = np.concatenate([[-tail_end], self.errors, [tail_end]])
        shares = np.arange(len(grid)) / (len(grid) - 1)
        return np.interp(scaled_errors, grid, shares)


def _result_ages(study: Study, target: str, default: float) -> np.ndarray:
    """Log hours since the newest result of each unit's chamber."""
    ages = study.signal(target, Signal.HOURS_SINCE)
    if ages is None:
        return np.full(len(study), default)
    return np.nan_to_num(ages, nan=default)


def _shrunk_slope(x: np.ndarray, y: np.ndarray) -> float:
    centred = x - x.mean()
    return y @ centred / (centred @ centred + PRIOR_UNITS)

"""Conformal intervals for a measurement, and its chance of being out of spec."""

from typing import Self

import numpy as np
import pandas as pd

from fabnb.config.options import Target
from fabnb.policy.recent import NEWEST
from fabnb.study.features import Signal
from fabnb.study.history import known_at, streams
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

RECENT_ERRORS = 100  # The newest errors, whose mean size scales an interval.
LARGEST_ERROR = 8.0  # In mean errors, so that one typo cannot widen every interval.
HIDDEN_SHIFT = 0.15  # The share of a recalibration that counts as an error of the refit.
PRIOR_UNITS = 20  # A domain's own spread counts for half once it has this many errors.
LEAST_AGE_FACTOR = 0.5  # The freshest result can at best halve the spread.
CHAMBER_ERRORS = 50  # A chamber's newest errors, which are compared with all those of their time.
LEAST_PRIOR_UNITS = 3  # However much chambers differ, this many errors of the rest count in each.
# A chamber's recent errors count as its own once their log ratio to all, times the root of their
# number, is over this. That is two or three standard errors.
TELLING_DIFFERENCE = 1.6


class Uncertainty(Stored):
    """Out-of-fold errors, and the scale that suits them to each new unit.

    The scale depends on the unit's domain and chamber, on the age of its chamber's newest result,
    and on how large the errors that had lately arrived were, overall and in its chamber.
    """

    target: str
    coverage: float
    spread: float  # For a domain that has none of its own.
    domain_spreads: dict[str, float]  # Mean absolute errors.
    stream_spreads: dict[str, float]  # The same for each chamber that has errors of its own.
    ageing: float  # Relative growth of the spread per unit of log hours.
    usual_age: float
    errors: Array  # Scaled and sorted.
    past: Array  # [unit, arrival or size of error], in order of arrival.
    past_streams: Array | None  # Whose errors those are. With None, chambers are not told apart.

    @classmethod
    def fit(cls, study: Study, errors: np.ndarray, target: str, coverage: float) -> Self:
        """A unit's error counts as often as its `weight` says."""
        units = study.units
        floor = 1e-12 * np.abs(errors).max() or 1e-12  # A perfect fit still needs a scale.
        sizes = pd.Series(np.abs(errors) + floor, units.index)
        by_domain = sizes.groupby(units["domain"])
        spreads = (by_domain.sum() + PRIOR_UNITS * sizes.mean()) / (by_domain.size() + PRIOR_UNITS)
        unit_spreads = units["domain"].map(spreads) * _chamber_factors(sizes, units)
        relative_sizes = (sizes / unit_spreads).to_numpy()
        ages = _result_ages(study, target, default=0.0)
        fitted = cls(
            target=target,
            coverage=coverage,
            spread=spreads.max(),
            domain_spreads=spreads.to_dict(),
            stream_spreads=dict(zip(streams(units), unit_spreads, strict=True)),
            ageing=max(_shrunk_slope(ages, relative_sizes), 0),
            usual_age=ages.mean(),
            errors=np.empty(0),
            past=np.empty((0, 2)),
            past_streams=np.empty(0, str),
        )
        if units["feedback"].any():
            arrival = np.where(units["feedback"], known_at(units), np.nan)
            sizes = np.abs(errors) / fitted.usual_scale(study)
            fitted = fitted.informed(arrival, sizes, streams(units))
        scaled_errors = errors / fitted.scale(study)
        repeats = units["weight"].round().astype(int)
        return fitted.model_copy(update={"errors": np.sort(np.repeat(scaled_errors, repeats))})

    @property
    def spreads(self) -> dict[str, float]:
        """By stream, and for any other chamber by domain."""
        return self.domain_spreads | self.stream_spreads

    def informed(self, arrival: np.ndarray, sizes: np.ndarray, stream: np.ndarray) -> Self:
        """A copy that also knows these errors, in `usual_scale`, from when each arrived."""
        new = np.column_stack([arrival, np.minimum(sizes, LARGEST_ERROR)])
        is_known = ~np.isnan(new).any(axis=1)
        sent_again = np.isin(self.past[:, 0], new[is_known, 0])
        past = np.vstack([self.past[~sent_again], new[is_known]])
        in_order = np.argsort(past[:, 0], kind="stable")
        changes = {"past": past[in_order]}
        if self.past_streams is not None:
            names = np.append(self.past_streams[~sent_again], stream[is_known].astype(str))
            changes["past_streams"] = names[in_order]
        return self.model_copy(update=changes)

    def after(self, rows: pd.DataFrame) -> Self:
        """A copy for the refit, which also knows the errors in these rows of the replay."""
        rows = rows.dropna(subset="raw")
        errors = rows["actual"] - rows["predicted"]
        shifts = rows["predicted"] - rows["raw"]
        # A refit has partly memorised a shift, so its own errors show too little of it.
        sizes = np.hypot(errors, HIDDEN_SHIFT * shifts) / rows["scale"]
        arrival = np.fmax(rows["arrival"], rows["time"]).fillna(0)
        informed = self.informed(arrival, sizes, streams(rows))
        # A shift during validation moved all its errors one way, which the refit will not repeat.
        centred = self.errors - self.errors.mean()
        as_large = centred * np.abs(self.errors).mean() / (np.abs(centred).mean() or 1)
        changes = {"past": informed.past[-NEWEST:], "errors": as_large}
        if informed.past_streams is not None:
            changes["past_streams"] = informed.past_streams[-NEWEST:]
        return self.model_copy(update=changes)

    def usual_scale(self, study: Study) -> np.ndarray:
        """The size of error to expect of each unit, before recent errors have their say."""
        places = zip(streams(study.units), study.units["domain"].tolist(), strict=True)
        spreads = [
            self.stream_spreads.get(stream) or self.domain_spreads.get(domain, self.spread)
            for stream, domain in places
        ]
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
        return self.usual_scale(study) * recent_size * self._lately_in_chamber(study, end)

    def _lately_in_chamber(self, study: Study, errors_known: np.ndarray) -> np.ndarray:
        """How many times larger than everyone's the newest errors of each unit's chamber were."""
        factors = np.ones(len(study))
        if self.past_streams is None:
            return factors
        stream = streams(study.units)
        for name in set(stream):
            rows = stream == name
            places = np.flatnonzero(self.past_streams == name)
            factors[rows] = _relative_size(self.past[:, 1], places, errors_known[rows])
        return factors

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


def _chamber_factors(sizes: pd.Series, units: pd.DataFrame) -> pd.Series:
    """For each unit, its chamber's mean error over its domain's, by Bühlmann's credibility.

    Where chambers differ no more than chance explains, every factor is 1.
    """
    relative = sizes / sizes.groupby(units["domain"]).transform("mean")
    by_stream = relative.groupby(streams(units))
    means = by_stream.transform("mean")
    counts = by_stream.transform("size")
    contrasts = by_stream.ngroups - units["domain"].nunique()
    within = ((relative - means) ** 2).sum() / max(len(sizes) - by_stream.ngroups, 1)
    by_chance = (contrasts + 2 * np.sqrt(2 * contrasts)) * within  # A chi-square's mean and 2 SD.
    between = (((means - 1) ** 2).sum() - by_chance) / len(sizes)
    if not contrasts or between <= 0:
        return pd.Series(1.0, sizes.index)
    prior_units = max(within / between, LEAST_PRIOR_UNITS)
    return (counts * means + prior_units) / (counts + prior_units)


def _relative_size(sizes: np.ndarray, places: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The mean of the newest `sizes` at `places`, over the mean of all since the first of them.

    It is given for each count of `known` sizes, and is 1 unless it is telling.
    """
    end = np.searchsorted(places, known)
    start = np.maximum(end - CHAMBER_ERRORS, 0)
    count = end - start
    first = np.minimum(np.append(places, len(sizes))[start], known)
    totals = np.append(0, sizes).cumsum()
    chamber_totals = np.append(0, sizes[places]).cumsum()

    overall = (totals[known] - totals[first]) / np.maximum(known - first, 1)
    chamber_total = chamber_totals[end] - chamber_totals[start]
    in_overall_means = np.divide(chamber_total, overall, out=1.0 * count, where=overall > 0)
    log_ratio = np.log((in_overall_means + LEAST_PRIOR_UNITS) / (count + LEAST_PRIOR_UNITS))
    evidence = np.maximum(np.sqrt(count) * np.abs(log_ratio), TELLING_DIFFERENCE)
    fade = 1 - (TELLING_DIFFERENCE / evidence) ** 4  # Fading in avoids a jump at the threshold.
    return np.exp(fade * log_ratio)


def _result_ages(study: Study, target: str, default: float) -> np.ndarray:
    """Log hours since the newest result of each unit's chamber."""
    ages = study.signal(target, Signal.HOURS_SINCE)
    if ages is None:
        return np.full(len(study), default)
    return np.nan_to_num(ages, nan=default)


def _shrunk_slope(x: np.ndarray, y: np.ndarray) -> float:
    centred = x - x.mean()
    return y @ centred / (centred @ centred + PRIOR_UNITS)

"""Partial dependence: the champion's mean answer as one or two readings are set to other values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.evaluation.causes.evidence import Evidence, failures_in_percent
from fabnb.evaluation.causes.importance import Ranking
from fabnb.evaluation.causes.suspects import MOVE_TOGETHER
from fabnb.evaluation.causes.weights import sensor_weights
from fabnb.evaluation.places import Column
from fabnb.study.study import Study

LEAST_UNITS = 30  # Measured test units that a domain needs for a curve.
MOST_COLUMNS = 4
UNITS_ON_A_CURVE = 100  # Each point is a mean over this many units.
UNITS_ON_A_SURFACE = 50
SURFACE_POINTS = 9  # Along each side.
UNITS_FOR_SLOPES = 2000
TIMELINE_UNITS = 10_000  # Enough results for a model to follow the level.
MOST_BINS = 8
LEAST_IN_A_BIN = 15


@dataclass(frozen=True)
class Curve:
    """The response to one column in one domain. Each series is indexed by the column's value."""

    column: Column
    domain: str
    units: Study  # The domain's measured test units.
    risk: pd.Series | None  # In percent, for a target that can fail.
    result: pd.Series | None  # For a measurement.
    seen: pd.Series  # The real units in bins: their mean result, or else failures in percent.

    @property
    def predicted(self) -> pd.Series:
        """The curve that can be set beside `seen`."""
        return self.risk if self.result is None else self.result


@dataclass(frozen=True)
class Response:
    """How a target responds to its claimed sensors, as `response_curves` returns it.

    Attributes
    ----------
    target : str
        The target.
    pass_fail : bool
        Whether it is pass/fail.
    can_fail : bool
        Whether it is pass/fail or has limits, so that it has process windows.
    domains : list of str
        The domains that have a curve.
    least_units : int
        The measured test units that a domain needs for one.
    """

    target: str
    pass_fail: bool
    can_fail: bool
    curves: dict[Column, list[Curve]]  # One for each domain.
    study_has_domains: bool
    least_units: int = LEAST_UNITS

    @property
    def domains(self) -> list[str]:
        return sorted({curve.domain for curves in self.curves.values() for curve in curves})


@dataclass(frozen=True)
class Surface:
    """A target's response to two columns at once, as `response_surface` returns it.

    Attributes
    ----------
    domain : str
        The domain that it is for.
    values : numpy.ndarray
        ``[y, x]``: the mean risk in percent, or for a measurement the mean result.
    x, y : numpy.ndarray
        The values that the two columns were set to.
    """

    target: str
    pass_fail: bool
    domain: str
    x_column: Column
    y_column: Column
    x: np.ndarray
    y: np.ndarray
    values: np.ndarray


def response_curves(evidence: Evidence, ranking: Ranking) -> Response | None:
    """Trace the champion's mean answer as each claimed sensor is set to the values seen.

    Up to four sensors are traced, each by the column that the champion leans on most. Columns that
    move with that one follow it. Set points differ between domains, so each has its own curves,
    and each curve costs about 1,500 predictions.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    ranking : Ranking
        From `rank`.

    Returns
    -------
    Response or None
        None if no sensor is claimed, or no domain has 30 test results.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Thick")
    >>> ranking = fabnb.causes.rank(evidence, "Thick", suspects, np.random.default_rng(0))
    >>> fabnb.causes.response_curves(evidence, ranking).can_fail  # Thick has limits.
    True
    """
    target = ranking.target
    units = evidence.test_units_of(target)
    weights = sensor_weights(evidence, target, units)
    heaviest = weights.groupby(["sensor", "step"])["share"].idxmax()
    leaders = [group.leader for group in ranking.claimed_groups[:MOST_COLUMNS]]
    columns = [Column.at(units, heaviest[place]) for place in leaders]

    timeline = _timeline(evidence)
    curves: dict[Column, list[Curve]] = {}
    for rows in units.units.groupby("domain").indices.values():
        if len(rows) < LEAST_UNITS:
            continue
        domain_units = units.take(rows)
        for column in columns:
            if pd.Series(domain_units.table[:, column.position]).nunique() > 1:
                curve = _curve(evidence, target, domain_units, column, timeline)
                curves.setdefault(column, []).append(curve)
    if not curves:
        return None
    return Response(
        target=target,
        pass_fail=evidence.is_pass_fail(target),
        can_fail=evidence.can_fail(target),
        curves=curves,
        study_has_domains=evidence.study.units["domain"].nunique() > 1,
    )


def response_surface(evidence: Evidence, response: Response) -> Surface | None:
    """Trace the champion's mean answer as the two leading columns change together.

    Two drivers may matter only in combination, which their separate curves hide. The surface is
    for the largest domain that has both curves, and costs about 4,000 predictions.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    response : Response
        From `response_curves`.

    Returns
    -------
    Surface or None
        None if no domain has curves for two columns.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Thick")
    >>> ranking = fabnb.causes.rank(evidence, "Thick", suspects, np.random.default_rng(0))
    >>> response = fabnb.causes.response_curves(evidence, ranking)
    >>> thickness = fabnb.causes.response_surface(evidence, response).values
    >>> bool(thickness[0, 0] < 100 < thickness[-1, -1])  # Both low, and both high.
    True
    """
    pair = _leading_pair(response)
    if pair is None:
        return None
    across, up = pair
    x = np.linspace(across.predicted.index[0], across.predicted.index[-1], SURFACE_POINTS)
    y = np.linspace(up.predicted.index[0], up.predicted.index[-1], SURFACE_POINTS)
    settings = {across.column.position: np.tile(x, len(y)), up.column.position: y.repeat(len(x))}
    copies = _changed_copies(across.units, pd.DataFrame(settings), UNITS_ON_A_SURFACE)

    predicted = evidence.predict(copies, response.target, _timeline(evidence))
    answers = 100 * predicted if response.pass_fail else predicted
    return Surface(
        target=response.target,
        pass_fail=response.pass_fail,
        domain=across.domain,
        x_column=across.column,
        y_column=up.column,
        x=x,
        y=y,
        values=answers.reshape(len(y), len(x), -1).mean(axis=2),
    )


def _leading_pair(response: Response) -> tuple[Curve, Curve] | None:
    """The first two columns' curves, in the largest domain that has both."""
    if len(response.curves) < 2:
        return None
    first, second, *_ = response.curves.values()
    pairs = [(one, other) for one in first for other in second if one.domain == other.domain]
    return max(pairs, key=lambda pair: len(pair[0].units), default=None)


def _timeline(evidence: Evidence) -> Study:
    return evidence.study.measured().sample(TIMELINE_UNITS)


def _curve(evidence: Evidence, target: str, units: Study, column: Column, timeline: Study) -> Curve:
    """The curve of one domain's units."""
    readings = pd.Series(units.table[:, column.position])
    grid = _grid(readings)
    copies = _changed_copies(units, pd.DataFrame({column.position: grid}), UNITS_ON_A_CURVE)
    predicted = evidence.predict(copies, target, timeline)

    def mean_by_value(answers: np.ndarray) -> pd.Series:
        return pd.Series(answers.reshape(len(grid), -1).mean(axis=1), grid)

    risk = None
    if evidence.can_fail(target):
        risk = mean_by_value(100 * evidence.model.risk_from(predicted, copies, target))
    pass_fail = evidence.is_pass_fail(target)
    outcomes = failures_in_percent(units, target) if pass_fail else units.targets[target]
    return Curve(
        column=column,
        domain=units.units["domain"][0],
        units=units,
        risk=risk,
        result=None if pass_fail else mean_by_value(predicted),
        seen=_binned(readings, outcomes),
    )


def _grid(readings: pd.Series) -> np.ndarray:
    """Values that were seen: at even shares of the units, and across any wide gap between those."""
    quantiles = np.unique(readings.quantile(np.linspace(0.01, 0.99, 15)))
    evenly_spaced = np.linspace(quantiles[0], quantiles[-1], 7)
    half_step = (evenly_spaced[1] - evenly_spaced[0]) / 2
    in_gaps = [value for value in evenly_spaced if np.abs(quantiles - value).min() > half_step]
    nearest_seen = [readings[(readings - value).abs().idxmin()] for value in in_gaps]
    return np.union1d(quantiles, nearest_seen)


def _binned(readings: pd.Series, outcomes: pd.Series) -> pd.Series:
    """The mean outcome by the mean reading, in bins of equally many units."""
    bin_count = min(MOST_BINS, len(readings) // LEAST_IN_A_BIN)
    bins = readings.rank(method="first") * bin_count // (readings.count() + 1)
    return outcomes.groupby(bins).mean().set_axis(readings.groupby(bins).mean())


def _changed_copies(units: Study, settings: pd.DataFrame, most_units: int) -> Study:
    """A sample of the units for each row of `settings`, whose columns are positions in `table`."""
    sample = units.sample(most_units)
    copies = sample.take(np.tile(np.arange(len(sample)), len(settings)))
    table = np.array(copies.table)
    wanted = settings.to_numpy().repeat(len(sample), axis=0)
    readings = pd.DataFrame(units.table[:UNITS_FOR_SLOPES], dtype=float)
    for position, values in zip(settings.columns, wanted.T, strict=True):
        change = np.nan_to_num(values - table[:, position])
        table += change[:, None] * _slopes_on(readings, position)
    table[:, settings.columns] = wanted
    return copies.with_table(table)


def _slopes_on(readings: pd.DataFrame, position: int) -> np.ndarray:
    """How far each column follows this one, such as its other statistics do. 0 for the others."""
    with np.errstate(divide="ignore", invalid="ignore"):  # A constant column has no correlation.
        correlation = readings.corrwith(readings[position])
    slopes = correlation * readings.std() / readings[position].std()
    return slopes.where(correlation.abs() > MOVE_TOGETHER, 0).to_numpy()

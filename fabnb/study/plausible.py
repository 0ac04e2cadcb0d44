"""Tell gross values, such as typos and sentinels, from the tails and from real shifts."""

import numpy as np
import pandas as pd

from fabnb.study.history import streams
from fabnb.study.study import Study

GAP = 1.5  # A value this many ranges beyond all nearer ones is cut off from them.
LEAST_RESULTS = 12  # With fewer, chance alone leaves such gaps.
LEAST_ALIKE = 5  # This many far results may be a real way to fail,
EXPLAINED_BY_CHANCE = 1e-3  # if some sensor is extreme on them with a p-value under this.
NEIGHBOURS = 7  # The median of this many earlier results shows whether a shift persists.
NEW_DOMAIN_REACH = 20  # Median absolute deviations that a result may stray in a new domain.
STRAY_MAGNITUDE = 5  # Where a column is constant, a stray lies this many times its value away.
UNITS_PER_STRAY = 500
NEAR_ITS_LEVEL = 1 / 3  # The share of the believable range by which a result may miss a new level.

# Results have a long tail if they reach down towards zero, and much further up than down.
NEAR_ZERO = 1 / 4  # The lowest results, as a share of the highest.
LOPSIDED = 2.0  # Times further above the median than below it. For a count, any further is enough.
TAIL_REACH = 20  # Such a result is believable up to this many times the next largest,
LIMIT_REACH = 10  # and up to this many times its upper spec limit.

type Ranges = dict[str, tuple[float, float]]  # By domain.


def bulk(values: np.ndarray, core: float, gap: float = GAP) -> tuple[np.ndarray, np.ndarray]:
    """Each column's range, grown from its middle `core` share until it meets a wide `gap`."""
    return -_top_of_bulk(-values, core, gap), _top_of_bulk(values, core, gap)


def _top_of_bulk(values: np.ndarray, core: float, gap: float) -> np.ndarray:
    ordered = np.sort(values, axis=0)  # NaN sorts last.
    columns = np.arange(values.shape[1])
    rank = np.arange(len(values))[:, None]
    last_rank = np.sum(~np.isnan(values), axis=0) - 1
    core_start = ((1 - core) / 2 * last_rank).round().astype(int)
    past_core = rank >= (1 + core) / 2 * last_rank - 0.5

    width_so_far = ordered - ordered[core_start, columns]
    step_to_next = np.diff(ordered, axis=0, append=np.nan)
    # Beside a constant every step is wide, so there only a rare and far larger value is cut off.
    before_stray = (
        (last_rank - rank <= 1 + last_rank // UNITS_PER_STRAY)
        & (step_to_next > STRAY_MAGNITUDE * np.abs(ordered))
        & (ordered != 0)
    )
    ends = past_core & (step_to_next > gap * width_so_far) & ((width_so_far > 0) | before_stray)
    return ordered[np.where(ends.any(axis=0), ends.argmax(axis=0), last_rank), columns]


def result_ranges(labels: np.ndarray, domain: np.ndarray, inputs: np.ndarray) -> Ranges:
    """The results that are believable in each domain, with room to spare."""
    ranges = {}
    for name in np.unique(domain):
        rows = np.flatnonzero((domain == name) & ~np.isnan(labels))
        if len(rows) < LEAST_RESULTS:
            continue
        results = labels[rows]
        low, high = _bulk_of_one(results, core=0.8)
        for far in (results < low, results > high):
            if far.sum() >= LEAST_ALIKE and _a_sensor_explains(inputs[rows], far):
                far_low, far_high = _bulk_of_one(results[far], core=0.5)
                low = min(low, far_low)
                high = max(high, far_high)
        if high > low:
            room = GAP * (high - low)
            ranges[str(name)] = (low - room, high + room)
    return ranges


def with_long_tails(
    ranges: Ranges, labels: np.ndarray, domain: np.ndarray, upper_limit: float | None
) -> Ranges:
    """The ranges, raised where results are like particle counts, whose excursions are multiples."""
    raised = {}
    for name, (low, high) in ranges.items():
        results = labels[(domain == name) & (labels >= low)]
        if _has_long_tail(results[results <= high]):
            of_limit = LIMIT_REACH * (upper_limit or 0)
            largest = results[results <= max(high, of_limit)].max()
            for further in np.sort(results[results > largest]):
                if further <= TAIL_REACH * largest:
                    largest = further
            raised[name] = (low, max(high, of_limit, TAIL_REACH * largest))
    return ranges | raised


def _has_long_tail(results: np.ndarray) -> bool:
    lowest, median, highest = np.quantile(results, [0.01, 0.5, 0.99])
    is_count = (results % 1 == 0).all()
    lopsided = 1 if is_count else LOPSIDED
    reaches_zero = 0 <= lowest <= NEAR_ZERO * highest
    return bool(reaches_zero and highest - median >= lopsided * (median - lowest))


def _bulk_of_one(values: np.ndarray, core: float) -> tuple[float, float]:
    low, high = bulk(values[:, None], core)
    return low[0], high[0]


def _a_sensor_explains(inputs: np.ndarray, far: np.ndarray) -> bool:
    """Whether some sensor is extreme on these very units, by Fisher's method on its ranks."""
    from scipy.stats import gamma

    readings = pd.DataFrame(inputs)
    share_as_low = readings.rank(pct=True, method="max")
    share_as_high = readings.rank(pct=True, method="max", ascending=False)
    p_values = pd.concat([share_as_low[far], share_as_high[far]], axis=1).fillna(1)
    evidence = -np.log(p_values).sum()
    smallest_p_value = gamma.sf(evidence.max(), far.sum())
    return bool(smallest_p_value * len(evidence) < EXPLAINED_BY_CHANCE)


def gross(units: pd.DataFrame, results: np.ndarray, ranges: Ranges) -> np.ndarray:
    """Which results are outside their domain's range, unless earlier ones had moved there.

    `units` has `domain`, `chamber`, `time` and `arrival`.
    """
    if not ranges:
        return np.zeros(len(results), bool)
    as_arrived = np.argsort(np.asarray(np.fmax(units["arrival"], units["time"])), kind="stable")
    as_arrived = as_arrived[~np.isnan(results[as_arrived])]

    domains = np.asarray(units["domain"])
    low = np.full(len(results), -np.inf)
    high = np.full(len(results), np.inf)
    for name in set(domains[as_arrived]):
        rows = as_arrived[domains[as_arrived] == name]
        low[rows], high[rows] = ranges.get(name) or _running_range(results[rows], ranges)
    outside = (results < low) | (results > high)
    if not outside.any():
        return outside

    by_stream = pd.Series(results[as_arrived]).groupby(streams(units)[as_arrived])
    level = np.full(len(results), np.nan)
    level[as_arrived] = by_stream.transform(_median_of_those_before)
    distance = np.abs(results - level)
    # A sentinel repeats exactly, which a real level does not.
    at_a_new_level = (distance > 0) & (distance < NEAR_ITS_LEVEL * (high - low))
    return outside & ~at_a_new_level


def _median_of_those_before(results: pd.Series) -> pd.Series:
    return results.shift().rolling(NEIGHBOURS).median()


def _running_range(results: np.ndarray, ranges: Ranges) -> tuple[np.ndarray, np.ndarray]:
    """For a domain with no range, a wide one around the results that came before each."""
    level = pd.Series(results).shift().expanding().median()
    # In medians, so that a typo among the first few does not widen the range for the next.
    deviation = (results - level).abs().shift().expanding(LEAST_ALIKE).median()
    reach = NEW_DOMAIN_REACH * deviation
    for low, high in ranges.values():
        # A thicker film may vary more, in proportion.
        times_thicker = (level.abs() / max(-low, high)).clip(lower=1)
        reach = np.fmax(reach, (high - low) * times_thicker)
    return (level - reach).to_numpy(), (level + reach).to_numpy()


def natural_limits(study: Study) -> dict[str, tuple[float, float]]:
    """Zero for results that are never negative, and 1 or 100 for shares that press against it."""
    limits = {}
    for name, spec in study.layout.targets.items():
        results = study.targets[name]
        never_negative = results.min() >= 0 and (spec.lower or 0) >= 0
        if spec.binary or not never_negative:
            continue
        top = max(results.max(), spec.upper or 0)
        ceilings = [full for full in (1, 100) if top <= full < results.max() + results.std()]
        limits[name] = (0.0, min(ceilings, default=np.inf))
    return limits

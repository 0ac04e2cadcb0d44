"""Tell gross values, such as typos and sentinels, from the tails and from real shifts."""

import numpy as np
import pandas as pd

from fabnb.study.history import streams
from fabnb.study.study import Columns, Study

GAP = 1.5  # A value this many ranges beyond all nearer ones is not of their kind.
LEAST_RESULTS = 12  # With fewer, chance alone leaves such gaps.
LEAST_ALIKE = 5  # This many far results may be a real way to fail.
NEIGHBOURS = 7  # The median of this many earlier results shows whether a shift persists.
Ranges = dict[str, tuple[float, float]]  # By domain.


def bulk(values: np.ndarray, core: float, gap: float = GAP) -> tuple[np.ndarray, np.ndarray]:
    """Each column's range, grown from its middle `core` share until it meets a wide `gap`."""
    return -_top(-values, core, gap), _top(values, core, gap)


def _top(values: np.ndarray, core: float, gap: float) -> np.ndarray:
    ordered = np.sort(values, axis=0)  # NaN sorts last.
    last = np.sum(~np.isnan(values), axis=0) - 1
    place, columns = np.arange(len(values))[:, None], np.arange(values.shape[1])
    width = ordered - ordered[((1 - core) / 2 * last).round().astype(int), columns]
    step = np.diff(ordered, axis=0, append=np.nan)
    # Beside a constant every step is wide, so there only a stray of another magnitude is cut off.
    stray = (last - place <= 1 + last // 500) & (step > 5 * np.abs(ordered)) & (ordered != 0)
    telling = (width > 0) | stray
    ends = (place >= (1 + core) / 2 * last - 0.5) & (step > gap * width) & telling
    return ordered[np.where(ends.any(axis=0), ends.argmax(axis=0), last), columns]


def result_ranges(labels: np.ndarray, domain: np.ndarray, inputs: np.ndarray) -> Ranges:
    """The results that are believable in each domain, with room to spare."""
    ranges = {}
    for name in np.unique(domain):
        rows = np.flatnonzero((domain == name) & ~np.isnan(labels))
        if len(rows) < LEAST_RESULTS:
            continue
        own = labels[rows]
        (low,), (high,) = bulk(own[:, None], core=0.8)
        for far in (own < low, own > high):
            if far.sum() >= LEAST_ALIKE and _explained(inputs[rows], far):
                (least,), (most,) = bulk(own[far, None], core=0.5)
                low, high = min(low, least), max(high, most)
        if high > low:
            ranges[str(name)] = (low - GAP * (high - low), high + GAP * (high - low))
    return ranges


def _explained(inputs: np.ndarray, far: np.ndarray) -> bool:
    """Whether some sensor is extreme on these very units, by Fisher's method on its ranks."""
    from scipy.stats import gamma

    columns = pd.DataFrame(inputs)
    shares = [columns.rank(pct=True, method="max", ascending=way)[far] for way in (True, False)]
    evidence = -np.log(pd.concat(shares, axis=1).fillna(1)).sum()
    return bool(gamma.sf(evidence.max(), far.sum()) * len(evidence) < 1e-3)


def gross(units: pd.DataFrame | Columns, labels: np.ndarray, ranges: Ranges) -> np.ndarray:
    """Results outside their domain's range, unless the chamber's earlier ones had moved there."""
    domains = np.asarray(units["domain"])
    low, high = np.full(len(labels), -np.inf), np.full(len(labels), np.inf)
    order = np.argsort(np.fmax(units["arrival"], units["time"]), kind="stable")
    order = order[~np.isnan(labels[order])]
    for name in set(domains[order]) if ranges else ():
        own = order[domains[order] == name]
        low[own], high[own] = ranges.get(name) or _borrowed(labels[own], ranges)
    outside = (labels < low) | (labels > high)
    if not outside.any():
        return outside
    results = pd.Series(labels[order], order)
    before = results.groupby(streams(units)[results.index])
    level = before.transform(lambda own: own.shift().rolling(NEIGHBOURS).median())
    distance = np.abs(labels - level.reindex(range(len(labels))).to_numpy())
    # A sentinel repeats exactly, which a real level does not.
    return outside & ~((distance > 0) & (distance < (high - low) / 3))


def _borrowed(results: np.ndarray, ranges: Ranges) -> tuple[np.ndarray, np.ndarray]:
    """For a domain with no range, a wide one around the results that came before each."""
    before = pd.Series(results).shift().expanding()
    level = before.median()
    # A typo among the first few must not widen the range for the next.
    reach = 20 * (results - level).abs().shift().expanding(LEAST_ALIKE).median()
    for low, high in ranges.values():  # A thicker film may vary more, in proportion.
        reach = np.fmax(reach, (high - low) * (level.abs() / max(-low, high)).clip(lower=1))
    return (level - reach).to_numpy(), (level + reach).to_numpy()


def natural_limits(study: Study) -> dict[str, tuple[float, float]]:
    """Zero for results that are never negative, and 1 or 100 for shares that press against it."""
    limits = {}
    for name, spec in study.layout.targets.items():
        results = study.targets[name]
        if spec.binary or not results.min() >= 0 or (spec.lower or 0) < 0:
            continue
        top = max(results.max(), spec.upper or 0)
        near = [full for full in (1, 100) if top <= full < results.max() + results.std()]
        limits[name] = (0.0, min(near, default=np.inf))
    return limits

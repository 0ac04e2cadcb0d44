"""The ways in which the maps of units differ: principal components that allow for gaps."""

import numpy as np
import pandas as pd

MOST_PATTERNS = 3
LEAST_SHARE = 0.05  # Of the variation in shape; a fainter pattern is not worth a model.
MOST_UNITS = 1000  # That the patterns are fitted on.
FILLING_ROUNDS = 8
ROUNDING_ERROR = 1e-9  # As a share of the values' spread.
RIDGE = 0.05  # Keeps an amount near zero where the sites that show its pattern are missing.
# Gavish and Donoho's threshold for a component that stands clear of the noise is the median
# singular value, times this polynomial in the ratio of the matrix's sides.
NOISE_POLYNOMIAL = [0.56, -0.95, 1.82, 1.43]


def find_patterns(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The typical shape `[place]` and the patterns `[pattern, place]` of maps `[unit, place]`.

    Gaps start at the median shape, and each round fills them from the last round's components.
    """
    maps = maps[:: len(maps) // MOST_UNITS + 1]
    gaps = np.isnan(maps)
    shapes = maps - np.nanmean(maps, axis=1, keepdims=True)
    estimate = pd.DataFrame(shapes).median().fillna(0).to_numpy()
    shapes = _without_outliers(shapes, estimate)
    for _ in range(FILLING_ROUNDS if gaps.any() else 1):
        filled = np.where(gaps, estimate, shapes)
        level = filled.mean(axis=1, keepdims=True)
        typical = (filled - level).mean(axis=0)
        amounts, patterns = _clear_components(filled - level - typical, np.nanstd(maps))
        estimate = level + typical + amounts @ patterns
    # A component's sign is arbitrary, so let a larger amount mean more of the typical shape.
    signs = np.where(patterns @ typical < 0, -1, 1)
    return typical, patterns * signs[:, None] * np.sqrt(len(typical))


def pattern_amounts(departures: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """`[unit, pattern]`: how much of each pattern is in each map less the typical shape.

    Each unit gets a least-squares fit of a level and the patterns, on the places that it has.
    """
    is_measured = ~np.isnan(departures)
    shapes = np.array([np.ones(departures.shape[1]), *patterns])
    gram = np.einsum("up,ip,jp->uij", is_measured, shapes, shapes, optimize=True)
    gram += np.diag([0, *[RIDGE] * len(patterns)])
    projections = np.where(is_measured, departures, 0) @ shapes.T
    level_and_amounts = np.linalg.solve(gram, projections[..., None])
    return level_and_amounts[:, 1:, 0]


def _without_outliers(shapes: np.ndarray, median_shape: np.ndarray) -> np.ndarray:
    """Wild values are pulled in, or one typo would become a pattern."""
    reach = 3 * np.nanquantile(np.abs(shapes - median_shape), 0.99)
    return shapes.clip(median_shape - reach, median_shape + reach)


def _clear_components(centred: np.ndarray, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """The amounts `[unit, component]` and the components that are more than noise."""
    left_vectors, sizes, components = np.linalg.svd(centred, full_matrices=False)
    noise_factor = np.polyval(NOISE_POLYNOMIAL, min(centred.shape) / max(centred.shape))
    above_noise = sizes > noise_factor * np.median(sizes)
    large_enough = sizes**2 > LEAST_SHARE * sizes @ sizes
    above_rounding = sizes > ROUNDING_ERROR * spread
    count = min(int((above_noise & large_enough & above_rounding).sum()), MOST_PATTERNS)
    return (left_vectors * sizes)[:, :count], components[:count]

"""The Cholesky factor of the drift tracker's covariance, extended from one batch to the next.

Each batch meets the last one's measurements with a few more, and a factor's first rows do not
depend on later ones. So the last few factors are kept, and only the new rows are worked out.
"""

from typing import NamedTuple

import numpy as np

from fabnb.models.online.kernel import Kernel, Points

MOST_KEPT = 4


class _Factored(NamedTuple):
    points: np.ndarray  # A row of everything about each point.
    factor: np.ndarray


# By kernel and the time of the first point, and from the least to the most recently used.
_kept: dict[tuple[str, float], _Factored] = {}


def cholesky_factor(kernel: Kernel, past: Points) -> np.ndarray:
    """The lower factor of the covariance of `past`, with its noise."""
    points = np.column_stack([past.hours, past.domain, past.stream, past.inputs])
    key = kernel.model_dump_json(), past.hours[0]
    before = _kept.pop(key, _Factored(points[:0], np.empty((0, 0))))
    shared = _rows_in_common(before.points, points)
    factor = _extended(before.factor[:shared, :shared], kernel, past)

    _kept[key] = _Factored(points, factor)
    if len(_kept) > MOST_KEPT:
        del _kept[next(iter(_kept))]
    return factor


def _rows_in_common(one: np.ndarray, other: np.ndarray) -> int:
    """How many rows are the same before the first that differs."""
    count = min(len(one), len(other))
    different = np.flatnonzero((one[:count] != other[:count]).any(axis=1))
    return int(different[0]) if len(different) else count


def _extended(first_rows: np.ndarray, kernel: Kernel, past: Points) -> np.ndarray:
    """The factor for all of `past`, from the one for its first points."""
    from scipy.linalg import cholesky, solve_triangular

    done = len(first_rows)
    factor = np.pad(first_rows, (0, len(past) - done))
    if done == len(past):
        return factor
    new = past[done:]
    covariance = kernel.covariance(new, past)
    with_old = covariance[:, :done].T
    cross = solve_triangular(factor[:done, :done], with_old, lower=True, check_finite=False).T
    unexplained = covariance[:, done:] + np.diag(kernel.noise(new)) - cross @ cross.T
    factor[done:] = np.hstack([cross, cholesky(unexplained, lower=True)])
    return factor

"""Trace samples as plain arrays, and how to take and group their rows."""

from typing import Any

import numpy as np
import pandas as pd

# `KEYS`, `time`, and each signal's readings. Units, steps and sensors are numbered by a hash of
# their names, so that separate readers agree. A sensor is its `channel` in the long layout, where
# the one signal is 0, and its signal in the wide layout, where the one channel is 0.
Samples = dict[Any, np.ndarray]
KEYS = ["unit", "step", "channel"]


def signals(rows: Samples) -> list[int]:
    return [name for name in rows if not isinstance(name, str)]


def taken(rows: Samples, chosen: np.ndarray) -> Samples:
    """The rows where `chosen` is true, uncopied if they are most rows and lie together."""
    at = np.flatnonzero(chosen)
    together = 2 * len(at) > len(chosen) and at[-1] - at[0] < len(at)
    return {name: rows[name][slice(at[0], at[-1] + 1) if together else at] for name in rows}


def joined(parts: list[Samples]) -> Samples:
    def filled(part: Samples, name: Any) -> np.ndarray:
        return part[name] if name in part else np.full(len(part["unit"]), np.nan)

    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([filled(part, name) for part in parts]) for name in names}


class Groups:
    """Rows with equal keys, each group in the order of its rows."""

    def __init__(self, *keys: np.ndarray) -> None:
        mixed = keys[0]
        for own in keys[1:]:
            mixed = mixed * 1_000_003 + own
        self.order: Any = slice(None)
        self.starts = np.flatnonzero(np.diff(mixed, prepend=~mixed[:1]))
        if len(pd.unique(mixed[self.starts])) < len(self.starts):
            codes, found = pd.factorize(mixed)
            self.order = np.argsort(codes.astype(np.min_scalar_type(len(found))), kind="stable")
            self.starts = np.flatnonzero(np.diff(codes[self.order], prepend=-1))
        self.sizes = np.diff(self.starts, append=len(mixed))

    def first(self, column: np.ndarray) -> np.ndarray:
        return column[self.starts if isinstance(self.order, slice) else self.order[self.starts]]

    def reduce(self, how: np.ufunc, ordered: np.ndarray) -> np.ndarray:
        """A value for each group, from values that are in `order` along their last axis."""
        return how.reduceat(ordered, self.starts, axis=-1)

    def range(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ordered = column[self.order]
        return self.reduce(np.fmin, ordered), self.reduce(np.fmax, ordered)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Each group's value for each of its rows, in `order`."""
        return np.repeat(values, self.sizes, axis=-1)

    def restored(self, ordered: np.ndarray) -> np.ndarray:
        column = np.empty_like(ordered)
        column[self.order] = ordered
        return column

    def places(self) -> np.ndarray:
        """Each row's place in its group."""
        return self.restored(np.arange(self.sizes.sum()) - self.spread(self.starts))

"""A group-by for NumPy arrays, which sorts nothing when each group's rows already adjoin."""

import numpy as np
import pandas as pd

MIXER = 1_000_003  # The keys are hashes, so any odd multiplier combines them.


class Groups:
    """Rows with equal keys. Groups are in order of first appearance, and keep their rows' order.

    `column[groups.order]` puts a column in *grouped order*, where each group's rows adjoin.
    """

    def __init__(self, *keys: np.ndarray) -> None:
        mixed = keys[0]
        for further in keys[1:]:
            mixed = mixed * MIXER + further
        self.order: np.ndarray | slice = slice(None)
        self.starts = np.flatnonzero(np.diff(mixed, prepend=~mixed[:1]))
        is_scattered = len(pd.unique(mixed[self.starts])) < len(self.starts)
        if is_scattered:
            codes, distinct = pd.factorize(mixed)
            small_codes = codes.astype(np.min_scalar_type(len(distinct)))  # These sort faster.
            self.order = np.argsort(small_codes, kind="stable")
            self.starts = np.flatnonzero(np.diff(codes[self.order], prepend=-1))
        self.sizes = np.diff(self.starts, append=len(mixed))

    def first(self, column: np.ndarray) -> np.ndarray:
        """Each group's first value."""
        rows = self.starts if isinstance(self.order, slice) else self.order[self.starts]
        return column[rows]

    def extremes(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's lowest value and highest value, NaN aside."""
        grouped = column[self.order]
        return self.reduce(np.fmin, grouped), self.reduce(np.fmax, grouped)

    def reduce(self, how: np.ufunc, grouped: np.ndarray) -> np.ndarray:
        """A value for each group, from values whose last axis is in grouped order."""
        return how.reduceat(grouped, self.starts, axis=-1)

    def repeat(self, per_group: np.ndarray) -> np.ndarray:
        """Each group's value for each of its rows, in grouped order."""
        return np.repeat(per_group, self.sizes, axis=-1)

    def in_row_order(self, grouped: np.ndarray) -> np.ndarray:
        column = np.empty_like(grouped)
        column[self.order] = grouped
        return column

    def for_each_row(self, per_group: np.ndarray) -> np.ndarray:
        """Each group's value for each of its rows, in the rows' own order."""
        return self.in_row_order(self.repeat(per_group))

    def row_numbers(self) -> np.ndarray:
        """Each row's place in its group, from 0."""
        return self.in_row_order(np.arange(self.sizes.sum()) - self.repeat(self.starts))

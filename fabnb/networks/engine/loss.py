"""The masked, class-balanced loss.

`xp` is `keras.ops` inside a training step, and NumPy for the stop rows.
"""

from types import ModuleType
from typing import Any

import numpy as np


def label_losses(
    xp: ModuleType, outputs: Any, targets: Any, binary: tuple[bool, ...], squared_error: bool
) -> Any:
    """Each label's loss: cross-entropy for pass/fail and Huber for measurements, unless
    `squared_error` is to be used for both."""
    is_binary = np.array(binary)
    if squared_error:
        chances = 0.5 + 0.5 * xp.tanh(0.5 * outputs)
        return xp.square(xp.where(is_binary, chances, outputs) - targets)
    huber = _huber(xp, outputs - targets)
    cross_entropy = _softplus(xp, outputs) - outputs * targets
    return xp.where(is_binary, cross_entropy, huber)


def _huber(xp: ModuleType, error: Any) -> Any:
    clipped = xp.clip(error, -1.0, 1.0)
    return clipped * (error - 0.5 * clipped)


def _softplus(xp: ModuleType, x: Any) -> Any:
    """`log(1 + exp(x))`, written so that it cannot overflow and has the right slope at zero."""
    size = xp.abs(x)
    return 0.5 * (x + size) + xp.log1p(xp.exp(-size))


def label_shares(targets: np.ndarray, binary: tuple[bool, ...], balanced: bool) -> np.ndarray:
    """Each label's share of the loss, which is zero where it is missing.

    Every target weighs the same. If `balanced`, so do the two classes of a pass/fail target.
    """
    shares = np.zeros(targets.shape, "float32")
    for column, labels in enumerate(targets.T):
        by_class = balanced and binary[column]
        groups = [labels == 0, labels == 1] if by_class else [~np.isnan(labels)]
        groups = [group for group in groups if group.any()]
        for group in groups:
            shares[group, column] = 1 / (group.sum() * len(groups))
    labelled_targets = int(shares.any(0).sum())
    return shares / max(1, labelled_targets)

"""The masked, class-balanced loss."""

from types import ModuleType
from typing import Any

import numpy as np


def losses(
    xp: ModuleType, outputs: Any, targets: Any, binary: tuple[bool, ...], literal: bool
) -> Any:
    """Cross-entropy for pass/fail and Huber for measurements, or squared error if `literal`.

    `xp` is `keras.ops` inside a training step and NumPy for the stop rows.
    """
    if literal:
        probability = 0.5 + 0.5 * xp.tanh(0.5 * outputs)
        return xp.square(xp.where(np.array(binary), probability, outputs) - targets)
    error = outputs - targets
    clipped = xp.clip(error, -1.0, 1.0)
    huber = clipped * (error - 0.5 * clipped)
    # Softplus, written so that it cannot overflow and has the right slope at zero.
    size = xp.abs(outputs)
    entropy = 0.5 * (outputs + size) + xp.log1p(xp.exp(-size)) - outputs * targets
    return xp.where(np.array(binary), entropy, huber)


def label_shares(targets: np.ndarray, binary: tuple[bool, ...], balanced: bool) -> np.ndarray:
    """Each label's share of the loss: equal for every target, and within one for both classes."""
    shares = np.zeros(targets.shape, "float32")
    for column, labels in enumerate(targets.T):
        groups = [labels == 0, labels == 1] if balanced and binary[column] else [~np.isnan(labels)]
        groups = [group for group in groups if group.any()]
        for group in groups:
            shares[group, column] = 1 / (group.sum() * len(groups))
    return shares / max(1, int(shares.any(0).sum()))

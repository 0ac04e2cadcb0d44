"""What the training loop is given and what it returns. Importing this does not import Keras."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fabnb.networks.spec import Weights

Progress = Callable[[int, int], None] | None


class Examples(NamedTuple):
    """`values [n, tokens, features]`, `mask [n, tokens]`, `targets [n, targets]` (NaN if
    unmeasured; measurements standardised)."""

    values: np.ndarray
    mask: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True, eq=False)
class Job:
    """One model to fit: a fold, a seed or a transfer arm.

    Weights missing from `start` are drawn from `seed`. Those whose names begin with a `frozen`
    prefix never change. `anchor` weighs the squared distance from `start` in the loss.
    """

    train: Examples
    stop: Examples
    seed: int
    start: Weights = field(default_factory=dict)
    frozen: tuple[str, ...] = ()
    anchor: float = 0.0


@dataclass(frozen=True)
class Schedule:
    """`warmup` is a share of all steps. `literal` trains on squared error and stops on accuracy."""

    learning_rate: float
    batch_size: int
    epochs: int
    patience: int
    warmup: float = 0.0
    literal: bool = False

    def rates(self, steps: np.ndarray, total: int) -> np.ndarray:
        """The learning rate at `steps`, which count from 1 to `total`."""
        if not self.warmup:
            return np.full(len(steps), self.learning_rate)
        peak = max(1.0, self.warmup * total)
        return self.learning_rate * np.minimum(steps / peak, np.sqrt(peak / steps))


@dataclass(frozen=True, eq=False)
class Trained:
    """The best epoch's weights, and `loss`, `stop_loss`, `alpha` and `seconds` for each epoch."""

    weights: Weights
    history: dict[str, list[float]]

"""What the training loop is given and what it returns. Importing this does not import Keras."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from fabnb.networks.spec import Weights

# Is told the epochs that are done or skipped, and their total.
type Progress = Callable[[int, int], None] | None


class Examples(NamedTuple):
    """Rows that a network trains or stops on.

    Attributes
    ----------
    values : ndarray
        `[row, token, feature]`, scaled and without gaps.
    mask : ndarray
        `[row, token]`: one where a token is present, and otherwise zero.
    targets : ndarray
        `[row, target]`: 0 or 1, or a standardised measurement. NaN means unmeasured.

    Methods
    -------
    take

    Examples
    --------
    >>> from fabnb.training import Examples
    >>> rows = Examples(np.zeros((10, 4, 3)), np.ones((10, 4)), np.zeros((10, 1)))
    >>> rows.take(np.arange(10) < 8).values.shape
    (8, 4, 3)
    """

    values: np.ndarray
    mask: np.ndarray
    targets: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Self:
        """Keep some of the rows.

        Parameters
        ----------
        rows : ndarray or slice
            Their numbers, or a boolean mask.

        Returns
        -------
        Examples
            Those rows.
        """
        return type(self)(self.values[rows], self.mask[rows], self.targets[rows])


@dataclass(frozen=True, eq=False)
class Job:
    """One network to fit: a fold, a seed or a transfer arm.

    Attributes
    ----------
    train : Examples
        The rows to learn from.
    stop : Examples
        The rows that choose the best epoch. If they cannot, the training rows do.
    seed : int
        Decides the initial weights, the order of the rows, and dropout.
    start : dict of str to ndarray, optional
        Weights to start from. Those that it lacks are drawn from `seed`.
    frozen : tuple of str, optional
        Weights whose names begin with one of these, such as `"block_0."`, never change.
    anchor : float, default 0
        The weight in the loss of the squared distance from `start`.

    Examples
    --------
    >>> from fabnb.training import Examples, Job
    >>> rows = Examples(np.zeros((10, 4, 3)), np.ones((10, 4)), np.zeros((10, 1)))
    >>> job = Job(train=rows.take(slice(8)), stop=rows.take(slice(8, None)), seed=0)
    >>> len(job.stop.values)
    2
    """

    train: Examples
    stop: Examples
    seed: int
    start: Weights = field(default_factory=dict)
    frozen: tuple[str, ...] = ()
    anchor: float = 0.0


@dataclass(frozen=True)
class Schedule:
    """How fast and for how long jobs train.

    Attributes
    ----------
    learning_rate : float
        Adam's rate, or its peak if there is a warm-up.
    batch_size : int
        The most rows in a step.
    epochs : int
        The most epochs.
    patience : int
        Epochs without improvement before a job stops.
    warmup : float, default 0
        The share of all steps over which the rate rises. It then falls as the inverse square
        root of the step. With 0, the rate is constant.
    literal : bool, default False
        Whether to train on squared error and stop on accuracy, as the HN Sparse Transformer's
        paper does, rather than on class-balanced cross-entropy and Huber loss.

    Examples
    --------
    >>> from fabnb.training import Schedule
    >>> Schedule(learning_rate=0.003, batch_size=64, epochs=30, patience=8).warmup
    0.0
    """

    learning_rate: float
    batch_size: int
    epochs: int
    patience: int
    warmup: float = 0.0
    literal: bool = False


class Epoch(NamedTuple):
    """How one epoch of a job went.

    Attributes
    ----------
    loss : float
        The mean loss of its steps, without penalties.
    stop_loss : float
        The loss on the stop rows after it.
    alpha : float
        BatchNorm's share in the HN Sparse Transformer's normalisation.
    seconds : float
        Its time, which jobs that train together share equally.

    Examples
    --------
    >>> from fabnb.training import Epoch
    >>> pd.DataFrame([Epoch(0.7, 0.6, 0.0, 0.1)]).columns.tolist()
    ['loss', 'stop_loss', 'alpha', 'seconds']
    """

    loss: float
    stop_loss: float
    alpha: float
    seconds: float


@dataclass(frozen=True, eq=False)
class Trained:
    """What `train` returns for a job.

    Attributes
    ----------
    weights : dict of str to ndarray
        The weights at the best epoch, by name.
    history : list of Epoch
        Every epoch that was run.
    """

    weights: Weights
    history: list[Epoch]

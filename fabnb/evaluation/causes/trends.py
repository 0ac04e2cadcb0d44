"""Which way a measurement moves with each of its drivers."""

from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
import pandas as pd

from fabnb.evaluation.causes.curves import Curve, Response
from fabnb.evaluation.places import Column


class Shape(StrEnum):
    RISING = auto()
    FALLING = auto()
    PEAK = auto()
    TROUGH = auto()


@dataclass(frozen=True)
class Trend:
    """How a measurement moves as one column rises, in the domain where it moves most.

    Attributes
    ----------
    target, domain : str
        The measurement, and that domain.
    start, end : float
        The lowest and the highest value that the column was set to.
    shape : str
        ``"rising"``, ``"falling"``, ``"peak"`` or ``"trough"``.
    size : float
        The change from end to end or, for a curve that turns, from its lowest to its highest.
    turn : float or None
        Where the peak or trough lies.
    """

    target: str
    column: Column
    domain: str
    start: float
    end: float
    shape: Shape
    size: float
    turn: float | None


def trends(response: Response) -> list[Trend]:
    """Sum up each curve of a measurement by its direction and size.

    Parameters
    ----------
    response : Response
        From `response_curves`.

    Returns
    -------
    list of Trend
        One for each traced column, and none for a pass/fail target.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Thick")
    >>> ranking = fabnb.causes.rank(evidence, "Thick", suspects, np.random.default_rng(0))
    >>> response = fabnb.causes.response_curves(evidence, ranking)
    >>> print(fabnb.causes.trends(response)[0].shape)
    rising
    """
    if response.pass_fail:
        return []
    return [
        _trend(response.target, max(curves, key=lambda curve: np.ptp(curve.predicted)))
        for curves in response.curves.values()
    ]


def _trend(target: str, curve: Curve) -> Trend:
    result = curve.predicted
    shape = shape_of(result)
    turn = {Shape.PEAK: result.idxmax(), Shape.TROUGH: result.idxmin()}.get(shape)
    size = abs(result.iloc[-1] - result.iloc[0]) if turn is None else np.ptp(result)
    return Trend(
        target=target,
        column=curve.column,
        domain=curve.domain,
        start=result.index[0],
        end=result.index[-1],
        shape=shape,
        size=size,
        turn=turn,
    )


def shape_of(result: pd.Series) -> Shape:
    """A curve turns if its ends differ by under half of its range."""
    change = result.iloc[-1] - result.iloc[0]
    if abs(change) < np.ptp(result) / 2:
        ends = result.iloc[[0, -1]]
        above_the_ends = result.max() - ends.max()
        below_the_ends = ends.min() - result.min()
        return Shape.PEAK if above_the_ends > below_the_ends else Shape.TROUGH
    return Shape.RISING if change > 0 else Shape.FALLING

"""Process windows: the range of one reading in which the risk stays low."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.evaluation.causes.curves import Curve, Response
from fabnb.evaluation.places import Column

LEAST_SHARE = 0.2  # Of the units. A window that hardly any unit is in cannot be kept to.
LEAST_GAIN = 5  # Points of risk that a window must save to be worth a trial.
MOST_ADVISED = 2


@dataclass(frozen=True)
class Window:
    """The range of one column that holds the mean risk under a level, in one domain.

    Attributes
    ----------
    target, domain : str
        The target and the domain.
    risk_level : float or None
        The level, in percent. None if no range holds the risk under any of those tried.
    low, high : float or None
        The limits. Where the data ends is no limit, so that side is None.
    worst_risk : float
        The highest risk on the curve, in percent.
    seen_from, seen_to : float
        The values that the curve covers.
    """

    target: str
    column: Column
    domain: str
    worst_risk: float
    seen_from: float
    seen_to: float
    risk_level: float | None = None
    low: float | None = None
    high: float | None = None


def process_windows(response: Response, risk_levels: Sequence[float]) -> list[Window]:
    """Find, on each curve, the unbroken stretch around its lowest risk.

    The stretch is for the lowest of the levels at which it holds a fifth of the test units.

    Parameters
    ----------
    response : Response
        From `response_curves`.
    risk_levels : sequence of float
        Risks in percent, the lowest first.

    Returns
    -------
    list of Window
        One for each column and domain, and none for a measurement without limits.

    Examples
    --------
    Wafers fail when they run hot, so Temp has an upper limit only.

    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Result")
    >>> ranking = fabnb.causes.rank(evidence, "Result", suspects, np.random.default_rng(0))
    >>> response = fabnb.causes.response_curves(evidence, ranking)
    >>> window = fabnb.causes.process_windows(response, [10, 20])[0]
    >>> window.low is None and 390 < window.high < 405
    True
    """
    return [
        _window(response.target, curve, curve.risk, risk_levels)
        for curves in response.curves.values()
        for curve in curves
        if curve.risk is not None
    ]


def windows_worth_a_trial(windows: Sequence[Window]) -> list[Window]:
    """Pick the windows that make the largest difference.

    Parameters
    ----------
    windows : sequence of Window
        One target's, from `process_windows`.

    Returns
    -------
    list of Window
        For up to two columns, the window of the domain with the worst risk outside it. A window
        that saves five points of risk or less is left out.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Result")
    >>> ranking = fabnb.causes.rank(evidence, "Result", suspects, np.random.default_rng(0))
    >>> response = fabnb.causes.response_curves(evidence, ranking)
    >>> windows = fabnb.causes.process_windows(response, [10, 20])
    >>> fabnb.causes.windows_worth_a_trial(windows)[0].worst_risk > 50
    True
    """
    worthwhile = [
        window
        for window in windows
        if window.risk_level is not None and window.worst_risk > window.risk_level + LEAST_GAIN
    ]
    by_column: dict[Column, Window] = {}
    for window in sorted(worthwhile, key=lambda window: window.worst_risk, reverse=True):
        by_column.setdefault(window.column, window)
    return list(by_column.values())[:MOST_ADVISED]


def _window(target: str, curve: Curve, risk: pd.Series, risk_levels: Sequence[float]) -> Window:
    window = Window(
        target=target,
        column=curve.column,
        domain=curve.domain,
        worst_risk=float(risk.max()),
        seen_from=float(risk.index[0]),
        seen_to=float(risk.index[-1]),
    )
    readings = curve.units.table[:, curve.column.position]
    for level in risk_levels:
        stretch = (risk > level).cumsum()  # Each point over the level begins a new one.
        inside = risk[(stretch == stretch[risk.idxmin()]) & (risk <= level)].index
        if inside.empty:
            continue
        low = inside[0]
        high = inside[-1]
        if np.mean((readings >= low) & (readings <= high)) >= LEAST_SHARE:
            return replace(
                window,
                risk_level=level,
                low=float(low) if low > window.seen_from else None,
                high=float(high) if high < window.seen_to else None,
            )
    return window

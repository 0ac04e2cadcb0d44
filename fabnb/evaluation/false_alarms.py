"""How many units a model of normal behaviour holds, beside the rate that it was set to."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from fabnb.evaluation.metrics import interval, lot_weights
from fabnb.policy.decisions import Action

MOST_TIMES_STATED = 5  # An interval that reaches further above the stated rate confirms nothing.
ALMOST_ZERO = 1e-9  # The beta distribution is not defined for a count of zero.


class AsStated(StrEnum):
    """Whether the share that is held fits the stated rate. `metrics.json` holds the value."""

    YES = "yes"
    NO = "no"
    TOO_LITTLE_TO_TELL = "too little to tell"


@dataclass(frozen=True)
class FalseAlarms:
    """The share of test units that were held, which is the most that false alarms can be.

    Attributes
    ----------
    units, held : int
        The test units that could be checked, and how many of them were held.
    share : pandas.Series
        Its ``value``, ``low`` and ``high``: the wider of an exact interval and a bootstrap over
        whole lots.
    stated : float
        The rate that the limit was set to.
    as_stated : str
        Whether the share fits that rate: ``"yes"``, ``"no"`` or ``"too little to tell"``.

    Methods
    -------
    summary()
        The figures for ``metrics.json``.

    Examples
    --------
    >>> scores = pd.DataFrame({"lot": range(10), "split": "test", "predicted": 0.5})
    >>> alarms = fabnb.metrics.false_alarms(scores.assign(action="measure"), stated=0.01, seed=0)
    >>> print(alarms.held, alarms.as_stated)
    0 too little to tell
    """

    units: int
    held: int
    share: pd.Series
    stated: float
    as_stated: AsStated

    def summary(self) -> dict[str, Any]:
        """Gather the figures that ``metrics.json`` holds.

        Returns
        -------
        dict
            The figures, for `fabnb.metrics.write_summary`.

        Examples
        --------
        >>> scores = pd.DataFrame({"lot": range(10), "split": "test", "predicted": 2.0})
        >>> alarms = fabnb.metrics.false_alarms(scores.assign(action="hold"), stated=0.01, seed=0)
        >>> alarms.summary()["abnormality"]["test_held"]
        10
        """
        figures = {
            "test_units": self.units,
            "test_held": self.held,
            "as_stated": self.as_stated.value,
            "held_share": self.share.round(4).to_dict(),
        }
        return {"abnormality": figures}


def false_alarms(scores: pd.DataFrame, stated: float, seed: int) -> FalseAlarms:
    """Check the share of test units that are held against the stated false-alarm rate.

    With no labels, nobody can say which held units were bad. So a share above the stated rate
    means either that the limit is too tight or that something happened.

    Parameters
    ----------
    scores : pandas.DataFrame
        Every unit's scores, from `Analysis.learn_normal`.
    stated : float
        The rate that the limit was set to: the setting ``evaluation.false_alarms``.
    seed : int
        Seeds the bootstrap.

    Returns
    -------
    FalseAlarms
        The counts, the share with its interval, and the answer.

    Examples
    --------
    >>> scores = pd.DataFrame({"lot": range(100), "split": "test", "predicted": [0.5, 2.0] * 50})
    >>> scores["action"] = ["measure", "hold"] * 50
    >>> print(fabnb.metrics.false_alarms(scores, stated=0.01, seed=0).as_stated)
    no
    """
    checked = scores[(scores["split"] == "test") & scores["predicted"].notna()]
    is_held = checked["action"] == Action.HOLD
    share = _held_share(is_held, checked["lot"], seed)
    if share["low"] > stated:
        as_stated = AsStated.NO
    elif checked.empty or share["high"] > MOST_TIMES_STATED * stated:
        as_stated = AsStated.TOO_LITTLE_TO_TELL
    else:
        as_stated = AsStated.YES
    return FalseAlarms(len(checked), int(is_held.sum()), share, stated, as_stated)


def _held_share(is_held: pd.Series, lots: pd.Series, seed: int) -> pd.Series:
    from scipy.stats import beta

    if is_held.empty:
        return pd.Series({"value": np.nan, "low": 0.0, "high": 1.0})
    resamples = lot_weights(lots, seed)
    by_lot = interval(pd.Series(resamples @ is_held / resamples.sum(axis=1)))

    held = is_held.sum()
    passed = len(is_held) - held
    exact_low = beta.ppf(0.025, held + ALMOST_ZERO, passed + 1)  # Clopper and Pearson's.
    exact_high = beta.ppf(0.975, held + 1, passed + ALMOST_ZERO)
    return pd.Series(
        {
            "value": by_lot["value"],
            "low": np.nan_to_num(min(by_lot["low"], exact_low)),
            "high": max(by_lot["high"], exact_high),
        }
    )

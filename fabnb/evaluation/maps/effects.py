"""The test behind every claim about a map.

Dies of one wafer, and wafers of one lot, are not independent. So a claim rests on a t-test over
lots, with Bonferroni's correction when several are tried, and needs a size that matters.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

import pandas as pd
from scipy import stats

from fabnb.study.scores import enough_to_judge

FALSE_CLAIM_RATE = 0.01  # The chance allowed, for each question, that a claim is luck.
SCATTERS_PER_EFFECT = 5  # A measurement's effect matters from a fifth of its scatter,
RATES_PER_EFFECT = 10  # and a failure rate's from a tenth of that rate.


class Finding(StrEnum):
    """Whether the data show an effect.

    Attributes
    ----------
    YES
        It is clear over lots, and large enough to matter.
    NO
        It is unclear, or too small to matter.
    TOO_FEW_LOTS
        There are too few lots to tell.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study.take(np.arange(16)))
    >>> fabnb.maps.edge_effect(cd).finding is fabnb.maps.Finding.TOO_FEW_LOTS
    True
    """

    YES = auto()
    NO = auto()
    TOO_FEW_LOTS = auto()


@dataclass(frozen=True)
class Effect:
    """The size of a difference or a correlation, and whether it can be claimed.

    Attributes
    ----------
    value : float
        The mean of the lots' means.
    low, high : float
        Its 99% interval over lots, which is wider where several effects were tried.
    finding : Finding
        Whether it is clear and large enough to matter.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> effect = fabnb.maps.edge_effect(cd)
    >>> 0 < effect.low < effect.value < effect.high
    True
    """

    value: float
    low: float
    high: float
    finding: Finding


def effect_over_lots(
    values: pd.Series, lots: pd.Series | pd.Index, least_size: float, tries: int = 1
) -> Effect:
    """Whether the mean of `values` differs from zero, where that is asked `tries` times."""
    lot_means = values.groupby(lots).mean().dropna()
    mean = float(lot_means.mean())
    t_value = stats.t.ppf(1 - FALSE_CLAIM_RATE / 2 / tries, len(lot_means) - 1)
    half_width = float(t_value * lot_means.sem())
    if not enough_to_judge(len(lot_means)):
        finding = Finding.TOO_FEW_LOTS
    elif abs(mean) > max(half_width, least_size):
        finding = Finding.YES
    else:
        finding = Finding.NO
    return Effect(mean, mean - half_width, mean + half_width, finding)


def overall_finding(effects: Iterable[Effect]) -> Finding:
    """Whether any of several effects was found."""
    findings = {effect.finding for effect in effects}
    if Finding.YES in findings:
        return Finding.YES
    return Finding.TOO_FEW_LOTS if findings == {Finding.TOO_FEW_LOTS} else Finding.NO


def least_size_that_matters(sites: pd.DataFrame) -> float:
    """A tenth of the failure rate, or a fifth of the usual scatter over a wafer."""
    values = sites["value"]
    if values.nunique() <= 2:
        rarer_outcome_rate = min(values.mean(), values.max() - values.mean())
        return rarer_outcome_rate / RATES_PER_EFFECT
    return sites.groupby("unit")["value"].std().median() / SCATTERS_PER_EFFECT

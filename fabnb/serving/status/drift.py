"""Sensors that have moved since training. That is no alarm, but it may explain one."""

import numpy as np
import pandas as pd

from fabnb.policy.trust import Trust
from fabnb.study.scores import enough_to_judge
from fabnb.study.study import Study

MOST_SENSORS = 10
UNITS_PER_BLOCK = 10  # Blocks stand in for lots where units have none.


def drifting_sensors(trust: Trust, study: Study) -> dict[str, float] | None:
    """The shifts, in standard deviations, that are clearly over one, with the largest first.

    It is None if no domain has enough lots to tell.
    """
    units = study.units
    blocks = np.arange(len(units)) // UNITS_PER_BLOCK
    lots = np.where(units["lot"] == "", blocks, units["lot"]).astype(str)
    is_level = study.columns["statistic"].isin(["", "mean"]).to_numpy()
    by_domain = []
    for domain, usual in trust.domains.items():
        rows = (units["domain"] == domain).to_numpy()
        if not enough_to_judge(lots=len(set(lots[rows]))):
            continue
        z_scores = (study.frame()[rows] - usual.centre) / usual.spread
        shifts = _clear_shifts(z_scores.loc[:, is_level], lots[rows])
        by_domain.append(shifts.add_suffix(f" in {domain}") if domain else shifts)
    if not by_domain:
        return None
    largest_first = pd.concat(by_domain).sort_values(key=abs).iloc[::-1]
    return largest_first.head(MOST_SENSORS).to_dict()


def _clear_shifts(z_scores: pd.DataFrame, lots: np.ndarray) -> pd.Series:
    """Each sensor's typical lot, where that is over 1 by two standard errors."""
    by_lot = z_scores.groupby(lots).median()
    typical = by_lot.median()
    return typical[typical.abs() - 2 * by_lot.sem() > 1]

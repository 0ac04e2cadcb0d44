"""A decision that was made before the units ahead of it were known does not stand."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fabnb.serving.log import Log
from fabnb.serving.log.keys import NOT_LOGGED, KeyedUnits
from fabnb.serving.recall import Recalled
from fabnb.study.earlier import REACH, RECALLED
from fabnb.study.study import Study


def reopen_after_late_units(recalled: Recalled, sent: Study, log: Log) -> Recalled:
    """Unsettle the units, sent with readings, that ran soon after one which came later than they.

    The late unit may be in any of their chambers, since it may also be what a gap in the numbers
    of another was waiting for.
    """
    has_readings = ~np.isnan(sent.table).all(axis=1)
    rows = np.flatnonzero(recalled.settled & has_readings)
    if not len(rows):
        return recalled
    units = recalled.units
    places = set(zip(units.domain[rows], units.chamber[rows], strict=True))
    logged = _logged_before(places, float(units.time[rows].max()), len(rows) + RECALLED, log)

    # A run is numbered by its first decision, so the numbers tell which of two came first.
    is_new = (recalled.decision == NOT_LOGGED) & has_readings
    after_all = recalled.decision.max() + 1
    came = pd.concat(
        [pd.Series(logged.run, logged.time, float), pd.Series(after_all, units.time[is_new])]
    ).sort_index()
    last_to_come = came.rolling(REACH * len(places), min_periods=1).max()
    units_before = np.searchsorted(came.index, units.time[rows])

    settled = recalled.settled.copy()
    settled[rows] = np.append(0, last_to_come)[units_before] < recalled.decision[rows]
    return replace(recalled, settled=settled)


def _logged_before(places: set[tuple[str, str]], time: float, most: int, log: Log) -> KeyedUnits:
    """The units that ran last before `time`, in each of these domains and chambers."""
    numbers = [
        number
        for domain, chamber in places
        for number in log.decisions.before(domain, chamber, time, most)
    ]
    return log.decisions.read(np.array(numbers, int)).units

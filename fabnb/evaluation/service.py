"""Which of the control charts of a model in service are worth a look."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fabnb.serving.scorer import Scorer
from fabnb.serving.status import Status

ALL_CHAMBERS = "all"  # As `Status.charts` documents it.
LIMIT = 1
MOST_CHAMBERS = 4


@dataclass(frozen=True)
class ServiceCharts:
    """The control charts of one target, over all chambers or in one.

    Attributes
    ----------
    target : str
    chamber : str or None
        None for all chambers together.
    lines : pandas.DataFrame
        A row for each result in time order, and a column for each way to go wrong.
    dates : pandas.Series or None
        When each of those units ran, if the study has dates.
    first_signal : int or None
        The position of the first result at which any chart reached its limit.
    first_signal_date : pandas.Timestamp or None
        Its date.

    Examples
    --------
    >>> too_thick = wafers.tail(60).assign(Wafer=range(60), Thick=wafers["Thick"] + 3)
    >>> _ = model.predict(too_thick, log="log.sqlite")
    >>> charts = fabnb.monitoring.service_charts(model, model.status(log="log.sqlite"))
    >>> next(each for each in charts if each.target == "Thick").first_signal < 10
    True
    """

    target: str
    chamber: str | None
    lines: pd.DataFrame = field(repr=False)
    dates: pd.Series | None = field(repr=False)

    @property
    def first_signal(self) -> int | None:
        signals = np.flatnonzero(_is_signalling(self.lines))
        return int(signals[0]) if len(signals) else None

    @property
    def first_signal_date(self) -> pd.Timestamp | None:
        if self.dates is None or self.first_signal is None:
            return None
        return self.dates.iloc[self.first_signal]


def service_charts(model: Scorer, status: Status) -> list[ServiceCharts]:
    """Each target's control charts, followed by those of the chambers that signalled.

    At most four chambers are given for a target: those that spent most results at a limit.

    Parameters
    ----------
    model : Scorer
        A saved model.
    status : Status
        What its ``status()`` returned.

    Returns
    -------
    list of ServiceCharts
        Empty if the log has no results for this model.

    Examples
    --------
    >>> too_thick = wafers.tail(60).assign(Wafer=range(60), Thick=wafers["Thick"] + 3)
    >>> _ = model.predict(too_thick, log="log.sqlite")
    >>> charts = fabnb.monitoring.service_charts(model, model.status(log="log.sqlite"))
    >>> sorted(str(each.chamber) for each in charts if each.target == "Thick")
    ['A', 'B', 'None']
    """
    if status.charts.empty:
        return []
    charts = []
    for target, rows in status.charts.groupby("target", sort=False):
        is_overall = rows["chamber"] == ALL_CHAMBERS
        charts.append(_charts_of(target, None, rows[is_overall], model.layout.dated))
        signalling = rows.loc[_is_signalling(_lines(rows)) & ~is_overall, "chamber"]
        for chamber in signalling.value_counts().index[:MOST_CHAMBERS]:
            in_chamber = rows[rows["chamber"] == chamber]
            charts.append(_charts_of(target, chamber, in_chamber, model.layout.dated))
    return charts


def _charts_of(target: str, chamber: str | None, rows: pd.DataFrame, dated: bool) -> ServiceCharts:
    dates = pd.to_datetime(rows["time"], unit="s") if dated else None
    return ServiceCharts(target, chamber, _lines(rows), dates)


def _lines(rows: pd.DataFrame) -> pd.DataFrame:
    """The charts that apply to these results."""
    return rows.drop(columns=["time", "target", "chamber"]).dropna(axis=1, how="all")


def _is_signalling(lines: pd.DataFrame) -> pd.Series:
    return (lines >= LIMIT).any(axis=1)

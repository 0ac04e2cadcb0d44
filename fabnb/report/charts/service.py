"""The figures and tables of the chapter on the model in service."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fabnb.evaluation.service import LIMIT, ServiceCharts
from fabnb.report.style import FAIL, MUTED
from fabnb.report.words import LABELS, number

LONG_NAME = 30  # Characters. A legend with such a name has one column.
MOST_CHAMBERS_ACROSS = 6
FIGURE_NAMES = {
    "units": "Units scored",
    "results": "Results recorded",
    "measured": "Sent to be measured (%)",
    "held": "Held (%)",
    "distrusted": "Not trusted (%)",
    "set_aside": "Results set aside as gross",
    "rmse": LABELS["rmse"],
    "rmse_promised": f"{LABELS['rmse']} promised",
    "rmse_moving_average": f"{LABELS['rmse']} of the moving average",
    "roc_auc": LABELS["roc_auc"],
    "roc_auc_promised": f"{LABELS['roc_auc']} promised",
    "roc_auc_moving_average": f"{LABELS['roc_auc']} of the moving average",
    "bias": "Bias",
    "level_shift": "Newest results, less their level before service",
    "level_noise": "Standard error of that shift",
    "recalibration": "Recalibration of the newest predictions",
    "coverage": "Inside the interval (%)",
    "failures": "Failures seen",
    "expected": "Failures expected",
    "escapes": "Escapes, estimated",
    "escapes_at_most": "Escapes, upper 95% bound",
}
SHARES = {"measured", "held", "distrusted", "coverage"}
COUNTS = {"failures", "expected", "escapes", "escapes_at_most"}


def plot_service_charts(charts: ServiceCharts, planted_fault: pd.Timestamp | None = None) -> Figure:
    """A target's control charts, with their limit.

    Parameters
    ----------
    charts : ServiceCharts
        One of `monitoring.service_charts`.
    planted_fault : pandas.Timestamp, optional
        In a simulation, when a fault began. The time from then on is shaded.

    Returns
    -------
    matplotlib.figure.Figure
        For `show`.

    Examples
    --------
    >>> _ = model.predict(wafers.tail(30).assign(Wafer=range(30)), log="log.sqlite")
    >>> charts = fabnb.monitoring.service_charts(model, model.status(log="log.sqlite"))
    >>> fabnb.report.plot_service_charts(charts[0]).axes[0].get_xlabel()
    'Time'
    """
    if charts.dates is None:
        when = pd.Series(np.arange(1, len(charts.lines) + 1), name="Result")
    else:
        when = charts.dates.rename("Time")
    figure, axis = plt.subplots(figsize=(6, 4.4))
    for name, line in charts.lines.items():
        axis.plot(when, line, label=name.capitalize(), linewidth=1.2)
    axis.axhline(LIMIT, color=FAIL, linestyle="--", linewidth=1)
    if planted_fault is not None:
        axis.axvspan(planted_fault, when.max(), color=MUTED, alpha=0.15, label="Planted fault")
    axis.set(xlabel=when.name, ylabel="Evidence", ylim=(0, 1.6))
    has_long_name = any(len(name) >= LONG_NAME for name in charts.lines.columns)
    figure.legend(loc="outside lower center", frameon=False, ncols=1 if has_long_name else 2)
    return figure


def service_tables(figures: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The figures of a model in service, named and rounded for reading.

    Parameters
    ----------
    figures : pandas.DataFrame
        The ``figures`` of a model's ``status()``.

    Returns
    -------
    dict of str to pandas.DataFrame
        A table of text for each target, with a column for each chamber. With many chambers, it has
        a row for each instead.

    Examples
    --------
    >>> _ = model.predict(wafers.tail(30).assign(Wafer=range(30)), log="log.sqlite")
    >>> tables = fabnb.report.service_tables(model.status(log="log.sqlite").figures)
    >>> tables["Thick"].loc["Units scored", "all"]
    '30'
    """
    if figures.empty:
        return {}
    tables = {}
    for target, rows in figures.groupby("target", sort=False):
        values = rows.set_index("chamber").drop(columns="target").dropna(axis=1, how="all")
        table = values.apply(_rounded).map(_as_text, na_action="ignore")
        table = table.rename(columns=FIGURE_NAMES)
        fits_across = len(table) <= MOST_CHAMBERS_ACROSS
        tables[target] = table.T.rename_axis(target) if fits_across else table
    return tables


def _rounded(figure: pd.Series) -> pd.Series:
    if figure.name in SHARES:
        return (100 * figure).round()
    return figure.round() if figure.name in COUNTS else figure


def _as_text(value: float) -> str:
    return f"{value:,.0f}" if value % 1 == 0 else number(value)

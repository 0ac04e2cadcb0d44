"""The figures that watch a process over time: a control chart, and a reading inside its band."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fabnb.evaluation.monitoring.control_chart import ControlChart
from fabnb.evaluation.monitoring.faults import Band
from fabnb.report.charts.explain import column_label
from fabnb.report.style import FAIL, MUTED, PASS

BAND_COLOR = "#C9D6E3"


def plot_control_chart(chart: ControlChart) -> Figure:
    """Draw a control chart, with validation points in grey and signals in orange.

    Parameters
    ----------
    chart : ControlChart
        From `monitoring.control_chart`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> rows = predictions.query("model == 'champion' and target == 'Thick'")
    >>> chart = fabnb.monitoring.control_chart(rows, False, fabnb.report.times(analysis.study))
    >>> fabnb.report.plot_control_chart(chart).axes[0].get_ylabel()
    'Measured minus predicted'
    """
    points = chart.points
    colors = np.select([points["signal"], points["is_test"]], [FAIL, PASS], MUTED)
    figure, axis = plt.subplots()
    axis.scatter(points["time"], points["error"], c=colors, s=16)
    for limit in (-chart.limit, chart.limit):
        axis.axhline(limit, color=FAIL, linestyle="--", linewidth=1)
    axis.axhline(0, color=MUTED, linewidth=1)
    label = "Failures minus expected (%)" if chart.pass_fail else "Measured minus predicted"
    axis.set(xlabel=chart.time_label, ylabel=label)
    return figure


def plot_fault_band(band: Band, times: pd.Series, units_of: Mapping[str, str]) -> Figure:
    """Draw a reading over time inside the band that the model expected, with held units in orange.

    Parameters
    ----------
    band : Band
        From `monitoring.fault_band`.
    times : pandas.Series
        The time of every unit of the study, from `times`.
    units_of : mapping of str to str
        The unit of measure of any sensor, as under `about.units`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> wafers.loc[200::8, "Flow"] += 20
    >>> unlabelled = fabnb.analyse(wafers[["Time", "Temp", "Flow"]], time="Time")
    >>> study = unlabelled.study
    >>> scores, tested, _ = unlabelled.learn_normal()
    >>> fault = fabnb.monitoring.find_faults(tested, study.take(scores["split"] == "test"))[0]
    >>> band = fabnb.monitoring.fault_band(tested, study, fault)
    >>> figure = fabnb.report.plot_fault_band(band, fabnb.report.times(study), {"Flow": "sccm"})
    >>> figure.axes[0].get_ylabel()
    'Flow, sccm'
    """
    units = band.units.assign(time=times)
    held = units[units["held_for_it"]]
    others = units[~units["held_for_it"]]

    figure, axis = plt.subplots(figsize=(6, 3))
    axis.fill_between(
        units["time"], units["low"], units["high"], color=BAND_COLOR, linewidth=0, label="Usual"
    )
    axis.plot(others["time"], others["reading"], ".", color=PASS, markersize=4, label="Unit")
    axis.plot(held["time"], held["reading"], ".", color=FAIL, markersize=4, label="Held for it")
    axis.set(xlabel=times.name, ylabel=column_label(band.column, units_of, line=24))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure

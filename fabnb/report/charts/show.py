"""The figures of one unit's page."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fabnb.evaluation.monitoring.comparison import TraceView, UnitMaps, View
from fabnb.report.style import FAIL, PASS
from fabnb.report.words import shorten

AXIS_LABELS = {
    View.RAW: "Sample",
    View.SMOOTHED: "Sample, smoothed over a cycle",
    View.CYCLE_MEANS: "Cycle, as its mean",
    View.MEAN_CYCLE: "Sample of the mean cycle",
}
SHORT_TRACE = 20  # Samples. A shorter trace shows each one as a dot.
LONG_TRACE = 500  # A longer one gets a thinner line.


def plot_unit_maps(maps: UnitMaps, unit_of_measure: str = "") -> Figure:
    """Draw a unit's maps on one colour scale, and its difference from normal on another.

    Parameters
    ----------
    maps : UnitMaps
        From `monitoring.unit_maps`. A map that is empty is left out.
    unit_of_measure : str, optional
        Labels the colour bars.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    A unit that was not measured has only the normal map and its prediction.

    >>> sites = pd.MultiIndex.from_product([[-1, 1], [-1, 1]], names=["x", "y"])
    >>> normal = pd.Series([99.0, 100, 100, 101], sites)
    >>> maps = fabnb.monitoring.UnitMaps("Thick", False, normal[:0], normal, normal + 1)
    >>> [axis.get_title() for axis in fabnb.report.plot_unit_maps(maps, "nm").axes[:2]]
    ['Mean of normal units', 'Predicted']
    """
    levels = {
        "Measured": maps.measured,
        "Mean of normal units": maps.normal,
        "Predicted": maps.predicted,
    }
    levels = {title: values for title, values in levels.items() if len(values)}
    every_value = pd.concat(levels.values(), ignore_index=True)
    scale: dict[str, Any] = {"vmin": every_value.min(), "vmax": every_value.max()}
    panels = [(title, values, scale) for title, values in levels.items()]

    difference = (maps.measured - maps.normal).dropna()
    if len(difference):
        largest = difference.abs().max()
        diverging = {"cmap": "vlag", "vmin": -largest, "vmax": largest}
        panels.append(("Measured less normal", difference, diverging))

    rows = math.ceil(len(panels) / 2)
    figure, axes = plt.subplots(rows, 2, figsize=(7, 2.9 * rows))
    for axis, (title, values, colors) in zip(axes.flat, panels, strict=False):
        _draw_map(axis, values, colors, unit_of_measure)
        axis.set_title(title)
    for axis in axes.flat[len(panels) :]:
        axis.remove()
    return figure


def _draw_map(axis: Axes, values: pd.Series, colors: dict[str, Any], unit_of_measure: str) -> None:
    sites = values.reset_index(name="value")
    area = min(15_000 / len(sites), 300)
    squares = axis.scatter(sites["x"], sites["y"], area, sites["value"], marker="s", lw=0, **colors)
    axis.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
    axis.margins(0.08)
    axis.figure.colorbar(squares, label=unit_of_measure, shrink=0.8)


def plot_trace_views(views: Sequence[TraceView], unit_of_measure: str = "") -> Figure:
    """Draw one sensor of a unit in orange, over the band and the median of normal units in blue.

    Parameters
    ----------
    views : sequence of TraceView
        One sensor's, from `monitoring.trace_views`. Each gets a panel.
    unit_of_measure : str, optional
        Labels the vertical axis.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> samples = wafers.loc[wafers.index.repeat(4), ["Wafer", "Flow"]].assign(Step="Etch")
    >>> study = fabnb.analyse(wafers[["Wafer"]], samples, id="Wafer", traces={"step": "Step"}).study
    >>> long = samples.set_axis(["unit", "value", "step"], axis=1).assign(sensor="Flow")
    >>> case = fabnb.monitoring.UnitCase(study.take([0]), study, study.units[:1], long)
    >>> figure = fabnb.report.plot_trace_views(fabnb.monitoring.trace_views(case)["Flow"])
    >>> [axis.get_title("left") for axis in figure.axes]
    ['Etch']
    """
    fits_three_across = len(views) in (3, 5, 6, 9)
    across = 3 if fits_three_across else min(len(views), 2)
    down = math.ceil(len(views) / across)
    figure, axes = plt.subplots(down, across, figsize=(7, 0.3 + 1.9 * down), squeeze=False)
    for axis, view in zip(axes.flat, views, strict=False):
        _draw_view(axis, view)
    for axis in axes.flat[len(views) :]:
        axis.remove()
    if unit_of_measure:
        figure.supylabel(unit_of_measure, size=10)
    return figure


def _draw_view(axis: Axes, view: TraceView) -> None:
    band = view.band
    axis.fill_between(band.index, band["low"], band["high"], color=PASS, alpha=0.25, linewidth=0)
    axis.plot(band["median"], color=PASS, linewidth=0.8)
    if view.unit is not None:
        marker = "." if len(view.unit) < SHORT_TRACE else ""
        width = 0.7 if len(view.unit) > LONG_TRACE else 1.2
        axis.plot(view.unit, color=FAIL, marker=marker, linewidth=width)

    title = f"Step {view.step}" if view.step.isdigit() else view.step
    axis.set_title(shorten(title, 26), loc="left", size=10)
    axis.set_xlabel(AXIS_LABELS[view.view], size=9)
    axis.tick_params(labelsize=8)
    axis.locator_params(axis="x", integer=True, nbins=5)

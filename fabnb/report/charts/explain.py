"""The figures of the chapter on causes and settings, and its table of windows."""

import math
from collections.abc import Mapping, Sequence
from textwrap import fill

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fabnb.evaluation.causes.curves import Curve, Response, Surface
from fabnb.evaluation.causes.examples import TraceExamples
from fabnb.evaluation.causes.windows import Window
from fabnb.evaluation.places import Column
from fabnb.report.style import COLORS, FAIL, PASS
from fabnb.report.words import shorten


def plot_response_curves(response: Response, units_of: Mapping[str, str]) -> Figure:
    """Draw a panel for each traced column: predictions as lines, and test units as dots.

    A measurement is drawn about its domain's mean, so that domains can share an axis. Only as many
    domains are drawn as `COLORS` has colours.

    Parameters
    ----------
    response : Response
        From `causes.response_curves`.
    units_of : mapping of str to str
        The unit of measure of any sensor or target, as under `about.units`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Thick")
    >>> ranking = fabnb.causes.rank(evidence, "Thick", suspects, np.random.default_rng(0))
    >>> response = fabnb.causes.response_curves(evidence, ranking)
    >>> figure = fabnb.report.plot_response_curves(response, {"Temp": "°C"})
    >>> [axis.get_xlabel() for axis in figure.axes]
    ['Temp, °C', 'Pressure']
    """
    count = len(response.curves)
    rows = math.ceil(count / 2)
    size = (6, 0.8 + 2.2 * rows)
    figure, axes = plt.subplots(rows, min(count, 2), figsize=size, sharey=True, squeeze=False)
    colors = dict(zip(response.domains, COLORS, strict=False))
    for axis, (column, curves) in zip(axes.flat, response.curves.items(), strict=False):
        for curve in curves:
            if curve.domain in colors:
                _draw_curve(axis, response, curve, colors[curve.domain])
        axis.set_xlabel(column_label(column, units_of, line=28), size=10)
        axis.locator_params(axis="x", nbins=4)
    for axis in axes.flat[count:]:
        axis.remove()
    figure.supylabel(_response_label(response, units_of), size=11, multialignment="center")
    if len(colors) > 1:
        _add_legend(figure, colors, columns=3)
    return figure


def _draw_curve(axis: Axes, response: Response, curve: Curve, color: str) -> None:
    level = 0
    if response.study_has_domains and not response.pass_fail:
        level = curve.units.targets[response.target].mean()
    axis.plot(curve.predicted - level, color=color)
    axis.plot(curve.seen - level, "o", color=color, alpha=0.5, markersize=5)


def _response_label(response: Response, units_of: Mapping[str, str]) -> str:
    if response.pass_fail:
        return "Failures (%)"
    label = shorten(response.target, 24)
    if response.target in units_of:
        label += f" ({units_of[response.target]})"
    if response.study_has_domains:
        label += "\nless the domain's mean"
    return label


def plot_response_surface(
    surface: Surface, risk_levels: Sequence[float], units_of: Mapping[str, str]
) -> Figure:
    """Draw a response surface as filled contours.

    Parameters
    ----------
    surface : Surface
        From `causes.response_surface`.
    risk_levels : sequence of float
        Risks in percent, the lowest first. A pass/fail target gets a line at each.
    units_of : mapping of str to str
        The unit of measure of any sensor, as under `about.units`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Thick")
    >>> ranking = fabnb.causes.rank(evidence, "Thick", suspects, np.random.default_rng(0))
    >>> response = fabnb.causes.response_curves(evidence, ranking)
    >>> surface = fabnb.causes.response_surface(evidence, response)
    >>> fabnb.report.plot_response_surface(surface, [5, 10], {}).axes[0].get_ylabel()
    'Pressure'
    """
    figure, axis = plt.subplots()
    filled = axis.contourf(surface.x, surface.y, surface.values, 10, cmap="Oranges")
    figure.colorbar(filled, label="Risk (%)" if surface.pass_fail else shorten(surface.target, 30))
    if surface.pass_fail and surface.values.min() < risk_levels[-1]:
        lines = axis.contour(surface.x, surface.y, surface.values, risk_levels, colors=COLORS[2])
        axis.clabel(lines, fmt="%g%%")
    axis.set_xlabel(column_label(surface.x_column, units_of, line=48))
    axis.set_ylabel(column_label(surface.y_column, units_of, line=30))
    return figure


def plot_trace_examples(examples: TraceExamples) -> Figure:
    """Draw the raw traces of good and bad units, in a panel for each claimed sensor.

    Parameters
    ----------
    examples : TraceExamples
        From `causes.trace_examples`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    Suppose that Temp had been traced in a step, and claimed there.

    >>> samples = pd.DataFrame({"unit": ["W1", "W1", "W2", "W2"], "value": [399, 400, 407, 409]})
    >>> samples = samples.assign(sensor="Temp", step="Bake", sample=[0, 1, 0, 1])
    >>> places = [fabnb.causes.Place("Temp", "Bake")]
    >>> examples = fabnb.causes.TraceExamples(True, "", places, ["W1"], ["W2"], samples)
    >>> axis = fabnb.report.plot_trace_examples(examples).axes[0]
    >>> axis.get_title("left"), len(axis.lines)
    ('Temp @ Bake', 2)
    """
    count = len(examples.places)
    figure, axes = plt.subplots(count, figsize=(6, 0.8 + 1.9 * count), squeeze=False)
    samples = examples.samples
    for axis, place in zip(axes.flat, examples.places, strict=True):
        in_place = samples[(samples["sensor"] == place.sensor) & (samples["step"] == place.step)]
        for units, color in ((examples.low_units, PASS), (examples.high_units, FAIL)):
            for _, trace in in_place[in_place["unit"].isin(units)].groupby("unit"):
                axis.plot(trace["sample"] + 1, trace["value"], color=color, alpha=0.5, linewidth=1)
        axis.set_title(shorten(place.label, 56), loc="left")
    axes.flat[-1].set_xlabel("Sample within the step")
    if examples.pass_fail:
        _add_legend(figure, {"Passed": PASS, "Failed": FAIL}, columns=2)
    else:
        _add_legend(figure, {"Lowest results": PASS, "Highest results": FAIL}, columns=2)
    return figure


def window_table(windows: Sequence[Window], units_of: Mapping[str, str]) -> pd.DataFrame:
    """Set out process windows for `table`.

    Parameters
    ----------
    windows : sequence of Window
        From `causes.process_windows`.
    units_of : mapping of str to str
        The unit of measure of any sensor, as under `about.units`.

    Returns
    -------
    pandas.DataFrame
        A row for each window, with its limits in words under `keep it`.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Result")
    >>> ranking = fabnb.causes.rank(evidence, "Result", suspects, np.random.default_rng(0))
    >>> response = fabnb.causes.response_curves(evidence, ranking)
    >>> windows = fabnb.causes.process_windows(response, [10, 20])
    >>> fabnb.report.window_table(windows, {"Temp": "°C"})["keep it"][0]  # doctest: +ELLIPSIS
    'below ... °C'
    """
    return pd.DataFrame(
        {
            "parameter": window.column.name,
            "domain": window.domain,
            "keep it": _limits(window, units_of.get(window.column.sensor, "")),
            "risk under (%)": np.nan if window.risk_level is None else window.risk_level,
            "worst risk (%)": window.worst_risk,
            "seen from": window.seen_from,
            "to": window.seen_to,
        }
        for window in windows
    )


def _limits(window: Window, unit: str) -> str:
    if window.risk_level is None:
        return "no window"
    if window.low is None and window.high is None:
        return "anywhere"
    if window.high is None:
        limits = f"above {window.low:.4g}"
    elif window.low is None:
        limits = f"below {window.high:.4g}"
    else:
        limits = f"between {window.low:.4g} and {window.high:.4g}"
    return f"{limits} {unit}".rstrip()


def column_label(column: Column, units_of: Mapping[str, str], line: int) -> str:
    """An axis label, wrapped to `line` characters."""
    unit = units_of.get(column.sensor)
    return fill(f"{column.name}, {unit}" if unit else column.name, line)


def _add_legend(figure: Figure, colors: Mapping[str, str], columns: int) -> None:
    handles = [Line2D([], [], color=color, label=label) for label, color in colors.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=columns, frameon=False)

"""Figures that several chapters share."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from fabnb.durations import DAY
from fabnb.report.style import FAIL, MUTED, PASS, WIDTH
from fabnb.report.words import LABELS, shorten
from fabnb.study.study import Study

LABEL_SIZE = 10  # Points.
# Characters of that size:
LONGEST_LABEL = 56
ROW_LABEL_LINE = 30
UPRIGHT_LABEL_LINE = 16
ACROSS_A_HEAT_MAP = 53


def times(study: Study) -> pd.Series:
    """Place each unit on a time axis.

    Parameters
    ----------
    study : Study
        The units.

    Returns
    -------
    pandas.Series
        Dates where the study has them; otherwise days since the first unit, or without any times
        the row numbers. Its name is the label for the axis.

    Examples
    --------
    >>> when = fabnb.report.times(analysis.study)
    >>> when.name, when.min()
    ('Date', Timestamp('2026-01-01 00:00:00'))
    """
    time = study.units["time"]
    if time.isna().all():
        return pd.Series(np.arange(len(study)), name="Row in the file")
    if study.layout.dated:
        return pd.to_datetime(time, unit="s").rename("Date")
    return ((time - time.min()) / DAY).rename("Days since the first unit")


def intervals(frame: pd.DataFrame, label: str, reference: float | None = None) -> Figure:
    """Draw each row as a dot on the bar of its interval.

    Parameters
    ----------
    frame : pandas.DataFrame
        Has ``value``, ``low`` and ``high``, and its index names the rows. In a frame from
        `readable`, the champion and the simulator's ceiling get colours of their own.
    label : str
        What the values are.
    reference : float, optional
        Where to draw a dashed line, such as at a constant guess's score.

    Returns
    -------
    matplotlib.figure.Figure
        A figure for `show`, which is as tall as its rows need.

    Examples
    --------
    >>> board = pd.DataFrame({"value": 0.8, "low": 0.7, "high": 0.9}, index=["LightGBM"])
    >>> figure = fabnb.report.intervals(board, "ROC-AUC", reference=0.5)
    >>> figure.axes[0].get_xlabel()
    'ROC-AUC'
    """
    labels = _row_labels(frame.index)
    places = np.arange(len(frame))
    special_colors = {LABELS["champion"]: FAIL, LABELS["simulator ceiling"]: MUTED}
    colors = [special_colors.get(name, PASS) for name in frame.index]

    figure, axis = plt.subplots(figsize=(WIDTH, 0.9 + _inches_for(labels)))
    axis.hlines(places, frame["low"], frame["high"], colors=colors, linewidth=2)
    axis.scatter(frame["value"], places, c=colors, zorder=3)
    if reference is not None:
        axis.axvline(reference, color=MUTED, linestyle="--")
    axis.set_yticks(places, labels, size=LABEL_SIZE)
    axis.set_ylim(len(frame) - 0.5, -0.5)
    axis.set_xlabel(label, loc="right")  # Beside long names, a centred label would be cut off.
    return figure


def learning_curves(curves: Mapping[str, Mapping[str, list[float]]]) -> Figure:
    """Draw the loss of networks by epoch, on their training lots and on those held back.

    Parameters
    ----------
    curves : mapping
        Each network's ``curves``, under the name that it has in the legend.

    Returns
    -------
    matplotlib.figure.Figure
        A figure of two panels, for `show`.

    Examples
    --------
    >>> curves = {"ConFormer": {"loss": [0.9, 0.5, 0.4], "stop_loss": [0.9, 0.6, 0.7]}}
    >>> [axis.get_title() for axis in fabnb.report.learning_curves(curves).axes]
    ['Training lots', 'Lots held back for stopping']
    """
    figure, axes = plt.subplots(1, 2, sharey=True)
    titles = {"loss": "Training lots", "stop_loss": "Lots held back for stopping"}
    for axis, (key, title) in zip(axes, titles.items(), strict=True):
        for name, history in curves.items():
            epochs = np.arange(len(history[key])) + 1
            axis.plot(epochs, history[key], label=name)
        axis.set(title=title, xlabel="Epoch")
        axis.xaxis.get_major_locator().set_params(integer=True)
    axes[0].set_ylabel("Loss")
    handles, names = axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False)
    return figure


def heat_map(frame: pd.DataFrame, label: str, limit: float | None = None) -> Figure:
    """Draw a frame of numbers as coloured cells.

    Parameters
    ----------
    frame : pandas.DataFrame
        The numbers. Its index and columns name the cells, and long names are wrapped.
    label : str
        What the colours mean.
    limit : float, optional
        If given, colours diverge from zero to this size either way.

    Returns
    -------
    matplotlib.figure.Figure
        A figure for `show`, which is as tall as its rows need.

    Examples
    --------
    >>> correlations = wafers[["Temp", "Pressure", "Thick"]].corr()
    >>> figure = fabnb.report.heat_map(correlations, "Correlation", limit=1)
    >>> [name.get_text() for name in figure.axes[0].get_yticklabels()]
    ['Temp', 'Pressure', 'Thick']
    """
    row_labels = _row_labels(frame.index)
    height = 1 + _inches_for(row_labels)

    # Column labels are wrapped to a column's width, or stood upright if a word is wider than that.
    margin = min(max(map(len, row_labels)), ROW_LABEL_LINE)
    line = max((ACROSS_A_HEAT_MAP - margin) // len(frame.columns), 1)
    rotation = 0
    if any(len(word) > line for name in frame.columns for word in str(name).split(" ")):
        line = UPRIGHT_LABEL_LINE
        rotation = 90
        height += 1.2
    column_labels = [shorten(name, line=line) for name in frame.columns]

    figure, axis = plt.subplots(figsize=(WIDTH, height))
    colors = {"cmap": "vlag", "vmin": -limit, "vmax": limit} if limit else {"cmap": "Blues"}
    mesh = axis.pcolormesh(frame.to_numpy(float), edgecolors="white", linewidth=0.5, **colors)
    axis.set_xticks(_middles(column_labels), column_labels, rotation=rotation, size=LABEL_SIZE)
    axis.set_yticks(_middles(row_labels), row_labels, size=LABEL_SIZE)
    axis.invert_yaxis()
    sns.despine(ax=axis, left=True, bottom=True)
    figure.colorbar(mesh, label=label)
    return figure


def _middles(cells: list[str]) -> np.ndarray:
    return np.arange(len(cells)) + 0.5


def _row_labels(names: pd.Index) -> list[str]:
    return [shorten(name, LONGEST_LABEL, line=ROW_LABEL_LINE) for name in names]


def _inches_for(row_labels: list[str]) -> float:
    """The height of the rows, when each is as tall as the label with the most lines."""
    lines = max((label.count("\n") + 1 for label in row_labels), default=1)
    return (0.12 + 0.15 * lines) * len(row_labels)

"""Figures that several chapters share."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from fabnb.report.style import FAIL, MUTED, PASS
from fabnb.report.words import LABELS, shorten
from fabnb.study.study import Study

LABEL_LINE = 30  # Characters.


def times(study: Study) -> pd.Series:
    """Each unit's place on a time axis, named for the axis label."""
    time = study.units["time"]
    if time.isna().all():
        return pd.Series(np.arange(len(study)), name="Row in the file")
    if study.layout.dated:
        return pd.to_datetime(time, unit="s").rename("Date")
    return ((time - time.min()) / 86400).rename("Days since the first unit")


def _row_labels(names: pd.Index) -> tuple[list[str], float]:
    """Wrapped names, and the inches that they take together."""
    labels = [shorten(name, 56, line=LABEL_LINE) for name in names]
    lines = max((label.count("\n") + 1 for label in labels), default=1)
    return labels, (0.12 + 0.15 * lines) * len(labels)


def intervals(frame: pd.DataFrame, label: str, reference: float | None = None) -> Figure:
    """One line per row: a dot at `value` on a bar from `low` to `high`."""
    labels, height = _row_labels(frame.index)
    figure, axis = plt.subplots(figsize=(6, 0.9 + height))
    places = np.arange(len(frame))
    special = {"Champion": FAIL, LABELS["simulator ceiling"]: MUTED}
    colors = [special.get(name, PASS) for name in frame.index]
    axis.hlines(places, frame["low"], frame["high"], colors=colors, linewidth=2)
    axis.scatter(frame["value"], places, c=colors, zorder=3)
    if reference is not None:
        axis.axvline(reference, color=MUTED, linestyle="--")
    axis.set_yticks(places, labels, size=10)
    axis.set_ylim(len(frame) - 0.5, -0.5)
    axis.set_xlabel(label, loc="right")  # Beside long names, a centred label would be cut off.
    return figure


def learning_curves(curves: Mapping[str, Mapping[str, list[float]]]) -> Figure:
    figure, axes = plt.subplots(1, 2, sharey=True)
    titles = {"loss": "Training lots", "stop_loss": "Lots held back for stopping"}
    for axis, (key, title) in zip(axes, titles.items(), strict=True):
        for name, history in curves.items():
            axis.plot(np.arange(len(history[key])) + 1, history[key], label=name)
        axis.set(title=title, xlabel="Epoch")
        axis.xaxis.get_major_locator().set_params(integer=True)
    axes[0].set_ylabel("Loss")
    handles, names = axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False)
    return figure


def heat_map(frame: pd.DataFrame, label: str, limit: float | None = None) -> Figure:
    """With a `limit`, colours diverge from zero to that size either way."""
    labels, height = _row_labels(frame.index)
    room = (53 - min(max(map(len, labels)), LABEL_LINE)) // frame.shape[1] or 1  # For a column.
    tall_labels = max(len(word) for name in frame.columns for word in str(name).split(" ")) > room
    across = [shorten(name, line=16 if tall_labels else room) for name in frame.columns]
    figure, axis = plt.subplots(figsize=(6, 1 + height + 1.2 * tall_labels))
    colors = {"cmap": "vlag", "vmin": -limit, "vmax": limit} if limit else {"cmap": "Blues"}
    mesh = axis.pcolormesh(frame.to_numpy(float), edgecolors="white", linewidth=0.5, **colors)
    axis.set_xticks(np.arange(frame.shape[1]) + 0.5, across, rotation=90 * tall_labels, size=10)
    axis.set_yticks(np.arange(frame.shape[0]) + 0.5, labels, size=10)
    axis.invert_yaxis()
    sns.despine(ax=axis, left=True, bottom=True)
    figure.colorbar(mesh, label=label)
    return figure

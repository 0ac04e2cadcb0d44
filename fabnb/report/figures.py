"""Figures that several chapters share."""

import textwrap
from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from fabnb.report.style import FAIL, MUTED, PASS
from fabnb.report.words import LABELS, shorten
from fabnb.study.study import Study


def times(study: Study) -> pd.Series:
    """Each unit's place on a time axis, named for the axis label."""
    time = study.units["time"]
    if time.isna().all():
        return pd.Series(np.arange(len(study)), name="Row in the file")
    if study.layout.dated:
        return pd.to_datetime(time, unit="s").rename("Date")
    return ((time - time.min()) / 86400).rename("Days since the first unit")


def intervals(frame: pd.DataFrame, label: str, reference: float | None = None) -> Figure:
    """One line per row: a dot at `value` on a bar from `low` to `high`."""
    figure, axis = plt.subplots(figsize=(7, 1 + 0.3 * len(frame)))
    places = np.arange(len(frame))
    special = {"Champion": FAIL, LABELS["simulator ceiling"]: MUTED}
    colors = [special.get(name, PASS) for name in frame.index]
    axis.hlines(places, frame["low"], frame["high"], colors=colors, linewidth=2)
    axis.scatter(frame["value"], places, c=colors, zorder=3)
    if reference is not None:
        axis.axvline(reference, color=MUTED, linestyle="--")
    axis.set_yticks(places, [shorten(name) for name in frame.index])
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
    figure.legend(handles, names, loc="outside lower center", ncols=3, frameon=False)
    return figure


def heat_map(frame: pd.DataFrame, label: str, limit: float | None = None) -> Figure:
    """With a `limit`, colours diverge from zero to that size either way."""
    across = [textwrap.fill(shorten(name), 16) for name in frame.columns]
    tall_labels = max(len(line) for name in across for line in name.split("\n")) * len(across) > 50
    figure, axis = plt.subplots(figsize=(7, 1.3 + 0.27 * len(frame) + 1.5 * tall_labels))
    colors = {"cmap": "vlag", "vmin": -limit, "vmax": limit} if limit else {"cmap": "Blues"}
    mesh = axis.pcolormesh(frame.to_numpy(float), edgecolors="white", linewidth=0.5, **colors)
    axis.set_xticks(np.arange(frame.shape[1]) + 0.5, across, rotation=90 * tall_labels, size=9)
    axis.set_yticks(
        np.arange(frame.shape[0]) + 0.5, [shorten(name) for name in frame.index], size=9
    )
    axis.invert_yaxis()
    sns.despine(ax=axis, left=True, bottom=True)
    figure.colorbar(mesh, label=label)
    return figure

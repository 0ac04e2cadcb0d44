"""Figures of the chapters that train networks."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fabnb.report.style import MUTED
from fabnb.report.words import LABELS

SWITCHING_LOSS = 0.5


def plot_alpha(curves: dict[str, list[float]]) -> Figure:
    """Draw the hybrid normalisation's switch beside the training loss that sets it.

    Parameters
    ----------
    curves : dict
        A fitted network's `curves`.

    Returns
    -------
    matplotlib.figure.Figure
        Both, by epoch.

    Examples
    --------
    >>> figure = fabnb.report.plot_alpha({"alpha": [0, 0, 1], "loss": [0.7, 0.4, 0.3]})
    >>> figure.axes[0].get_xlabel()
    'Epoch'
    """
    figure, axis = plt.subplots(figsize=(6, 2.8))
    epochs = np.arange(len(curves["alpha"])) + 1
    axis.step(epochs, curves["alpha"], where="mid", label="Alpha (0 LayerNorm, 1 BatchNorm)")
    axis.plot(epochs, curves["loss"], label="Training loss")
    axis.axhline(SWITCHING_LOSS, color=MUTED, linestyle="--")
    axis.set(xlabel="Epoch")
    axis.locator_params(axis="x", integer=True)
    axis.legend()
    return figure


def plot_domain_scores(scores: pd.DataFrame) -> Figure:
    """Draw bars of each model's scores in each domain, with a panel for each kind of score.

    Parameters
    ----------
    scores : pandas.DataFrame
        A row for each `domain`, and columns by model and then by score.

    Returns
    -------
    matplotlib.figure.Figure
        The panels, one above the other.

    Examples
    --------
    >>> scores = pd.DataFrame({("target", "RMSE"): [2.0], ("transfer", "RMSE"): [1.5]})
    >>> len(fabnb.report.plot_domain_scores(scores.rename_axis("domain")).axes)
    1
    """
    long = scores.rename_axis(columns=["model", "metric"]).melt(ignore_index=False).reset_index()
    panels = long.groupby("metric", sort=False)
    height = 5.5 if len(panels) > 1 else 3
    figure, axes = plt.subplots(len(panels), figsize=(6, height), sharex=True, squeeze=False)
    top = axes[0, 0]
    for axis, (metric, rows) in zip(axes[:, 0], panels, strict=True):
        legend = axis is top
        sns.barplot(rows, x="domain", y="value", hue="model", errorbar=None, legend=legend, ax=axis)
        axis.set(ylabel=metric, xlabel="Target domain")
    _put_legend_above(top, columns=3)
    return figure


def plot_label_curve(curve: pd.Series, label: str) -> Figure:
    """Draw each model's test score against the results that it had, with a standard error.

    Parameters
    ----------
    curve : pandas.Series
        Test scores, by `model`, `measured units` and `draw`.
    label : str
        The score's name on its axis.

    Returns
    -------
    matplotlib.figure.Figure
        A line for each model.

    Examples
    --------
    >>> names = ["model", "measured units", "draw"]
    >>> index = pd.MultiIndex.from_product([["prior"], [16, 32], [0]], names=names)
    >>> fabnb.report.plot_label_curve(pd.Series([3, 2], index), "Test MSE").axes[0].get_ylabel()
    'Test MSE'
    """
    figure, axis = plt.subplots(figsize=(6, 4.4))
    rows = curve.rename(label).rename(index=LABELS).reset_index()
    sns.lineplot(rows, x="measured units", y=label, hue="model", marker="o", errorbar="se", ax=axis)
    counts = rows["measured units"].unique()
    axis.set(xscale="log", xlabel="Measured units in each target domain")
    axis.set_xticks(counts, counts)
    axis.minorticks_off()
    _put_legend_above(axis, columns=2)
    return figure


def _put_legend_above(axis: Axes, columns: int) -> None:
    sns.move_legend(
        axis, "lower center", ncols=columns, bbox_to_anchor=(0.5, 1), title=None, frameon=False
    )

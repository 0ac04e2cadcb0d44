"""The figures of the chapter on feature selection."""

from collections.abc import Collection
from string import ascii_lowercase

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fabnb.report.figures import heat_map
from fabnb.report.style import MUTED, PASS
from fabnb.report.words import shorten


def plot_importance(importance: pd.Series, error_rise: pd.Series, kept: Collection[str]) -> Figure:
    """Columns' impurity importance, beside the rise in error when each is shuffled.

    Parameters
    ----------
    importance, error_rise : pandas.Series
        Indexed by the same columns, in the order to draw them from the top.
    kept : collection of str
        The columns to draw in blue. The others are grey.

    Returns
    -------
    matplotlib.figure.Figure
        For `show`.

    Examples
    --------
    >>> importance = pd.Series({"Temp": 0.7, "Flow": 0.3})
    >>> figure = fabnb.report.plot_importance(importance, 100 * importance, kept=["Temp"])
    >>> [axis.get_xlabel() for axis in figure.axes]
    ['Importance', 'Error rise (%)']
    """
    labels = [shorten(name, 54, line=30) for name in importance.index]
    row_inches = 0.4 if any("\n" in label for label in labels) else 0.27
    size = (6, 1 + row_inches * len(labels))
    figure, (by_impurity, by_shuffling) = plt.subplots(1, 2, figsize=size, sharey=True)
    colors = np.where(importance.index.isin(kept), PASS, MUTED)
    places = np.arange(len(labels))
    by_impurity.barh(places, importance, color=colors)
    by_impurity.set_yticks(places, labels, size=10)
    by_impurity.set(xlabel="Importance", ylim=(len(labels) - 0.5, -0.5))
    by_shuffling.barh(places, error_rise, color=colors)
    by_shuffling.set(xlabel="Error rise (%)")
    return figure


def plot_correlations(correlations: pd.DataFrame, label: str) -> Figure:
    """A heat map of correlations, with letters across in place of the long names.

    Parameters
    ----------
    correlations : pandas.DataFrame
        A square table of at most 26 columns.
    label : str
        The colour bar's label.

    Returns
    -------
    matplotlib.figure.Figure
        For `show`.

    Examples
    --------
    >>> figure = fabnb.report.plot_correlations(wafers[["Temp", "Flow"]].corr(), "Correlation")
    >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
    ['Temp  a', 'Flow  b']
    """
    letters = list(ascii_lowercase[: len(correlations)])
    pairs = zip(correlations.index, letters, strict=True)
    names = [f"{shorten(name, 45)}  {letter}" for name, letter in pairs]
    return heat_map(pd.DataFrame(correlations.to_numpy(), names, letters), label, limit=1)

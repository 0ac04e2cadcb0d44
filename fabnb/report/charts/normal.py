"""The figures of the chapter on normal behaviour."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fabnb.policy.decisions import Action
from fabnb.report.figures import times
from fabnb.report.style import FAIL, MUTED, PASS
from fabnb.study.study import Study

# On a log axis, a few very ordinary units would take up most of the room.
LEAST_ABNORMALITY = 0.03
LEAST_DISTANCE = 0.01


def plot_abnormality(scores: pd.DataFrame, study: Study) -> Figure:
    """Draw every unit's abnormality over time, with the limit and the test period.

    Parameters
    ----------
    scores : pandas.DataFrame
        Every unit's scores, from `Analysis.learn_normal`.
    study : Study
        The same units, which give the time axis.

    Returns
    -------
    matplotlib.figure.Figure
        A figure for `show`.

    Examples
    --------
    >>> unlabelled = fabnb.analyse(wafers[["Time", "Temp", "Flow"]], time="Time")
    >>> scores, _, _ = unlabelled.learn_normal()
    >>> fabnb.report.plot_abnormality(scores, unlabelled.study).axes[0].get_yscale()
    'log'
    """
    when = times(study)
    abnormality = scores["predicted"].clip(LEAST_ABNORMALITY)
    held = scores["action"] == Action.HOLD

    figure, axis = plt.subplots()
    for label, shown, color in [("Normal", ~held, PASS), ("Held", held, FAIL)]:
        axis.plot(when[shown], abnormality[shown], ".", color=color, markersize=4, label=label)
    axis.axhline(1, color=MUTED, linestyle="--", label="Limit")
    if study.units["time"].notna().any():
        test = when[scores["split"] == "test"]
        axis.axvspan(
            test.min(), test.max(), color=MUTED, alpha=0.15, linewidth=0, label="Test period"
        )
    axis.set(xlabel=when.name, ylabel="Abnormality", yscale="log")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def plot_distances(distances: pd.DataFrame) -> Figure:
    """Draw each unit's Q against its T², with both limits.

    Parameters
    ----------
    distances : pandas.DataFrame
        As from `fabnb.metrics.distances`.

    Returns
    -------
    matplotlib.figure.Figure
        A figure for `show`.

    Examples
    --------
    >>> distances = pd.DataFrame({"t_squared": [0.2, 3.0], "q": [0.4, 0.1]})
    >>> fabnb.report.plot_distances(distances).axes[0].get_ylabel()
    'Q as a multiple of its limit'
    """
    colors = np.where(distances.max(axis=1) > 1, FAIL, PASS)
    shown = distances.clip(LEAST_DISTANCE)
    figure, axis = plt.subplots()
    axis.scatter(shown["t_squared"], shown["q"], s=10, c=colors)
    axis.axhline(1, color=MUTED, linestyle="--")
    axis.axvline(1, color=MUTED, linestyle="--")
    axis.set(
        xlabel="T² as a multiple of its limit",
        ylabel="Q as a multiple of its limit",
        xscale="log",
        yscale="log",
    )
    return figure

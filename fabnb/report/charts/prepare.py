"""The figures of the chapter on the data."""

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fabnb.report.figures import times
from fabnb.report.style import COLORS, FAIL, MUTED
from fabnb.study.study import Study

WINDOWS = 15  # A moving failure rate spans this part of the measured units,
LEAST_WINDOW = 5  # and at least this many.
MOST_DOTS = 5000


def plot_results(study: Study, target: str) -> Figure:
    """A target's results over time, with the test period shaded.

    A pass/fail target is drawn as a moving failure rate, and a measurement as dots between its
    limits.

    Parameters
    ----------
    study : Study
        A study that has been split.
    target : str
        One of its targets.

    Returns
    -------
    matplotlib.figure.Figure
        For `show`.

    Examples
    --------
    >>> fabnb.report.plot_results(analysis.study, "Result").axes[0].get_ylabel()
    'Failures in 16 measured units (%)'
    """
    when = times(study)
    results = study.targets[target].dropna()
    figure, axis = plt.subplots()
    if study.layout.targets[target].binary:
        _draw_failure_rate(axis, when, results)
    else:
        _draw_measurements(axis, when, results, study)
    if study.units["time"].notna().any():
        tested = when[study.units["split"] == "test"]
        axis.axvspan(tested.min(), tested.max(), color=MUTED, alpha=0.15, linewidth=0)
    axis.set(xlabel=when.name)
    return figure


def _draw_failure_rate(axis: Axes, when: pd.Series, failed: pd.Series) -> None:
    window = max(len(failed) // WINDOWS, LEAST_WINDOW)
    axis.plot(when[failed.index], 100 * failed.rolling(window, center=True).mean(), color=FAIL)
    axis.set(ylabel=f"Failures in {window} measured units (%)", ylim=(0, None))


def _draw_measurements(axis: Axes, when: pd.Series, results: pd.Series, study: Study) -> None:
    shown = results.index[:: len(results) // MOST_DOTS + 1]
    domains = study.units["domain"]
    hue = domains[shown] if 1 < domains.nunique() <= len(COLORS) else None
    sns.scatterplot(x=when[shown], y=results[shown], hue=hue, s=8, linewidth=0, ax=axis)
    spec = study.layout.targets[results.name]
    for limit in (spec.lower, spec.upper):
        if limit is not None:
            axis.axhline(limit, color=FAIL, linestyle="--")

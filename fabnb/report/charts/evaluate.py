"""The figures of the evaluation chapter, which show the replay of the test period."""

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from fabnb.evaluation.replay_figures import Replay, is_inside
from fabnb.report.figures import times
from fabnb.report.style import FAIL, MUTED, PASS
from fabnb.report.words import shorten
from fabnb.study.study import Study

INTERVAL_COLOR = "#C9D6E3"
FEW_RESULTS = 100
LONGEST_AXIS_NAME = 26  # Characters.


def plot_risk_by_tenth(replay: Replay, target: str) -> Figure:
    """Draw the failures that were seen against the risk that was predicted, by tenth of units.

    Points on the diagonal mean that a risk can be taken at its word.

    Parameters
    ----------
    replay : Replay
        A trial's replay.
    target : str
        A pass/fail target.

    Returns
    -------
    matplotlib.figure.Figure
        A figure for `show`.

    Examples
    --------
    >>> figure = fabnb.report.plot_risk_by_tenth(trial.replay, "Result")
    >>> len(figure.axes[0].lines[0].get_xdata())
    10
    """
    rows = replay.known(target)
    tenths = rows.groupby(rows["risk"].rank(method="first") * 10 // (len(rows) + 1))
    figure, axis = plt.subplots()
    axis.plot(100 * tenths["risk"].mean(), 100 * tenths["actual"].mean(), "o-")
    axis.axline((0, 0), slope=1, color=MUTED, linestyle="--")
    axis.set(xlabel="Predicted risk, by tenth of units (%)", ylabel="Failures seen (%)")
    return figure


def plot_results_in_intervals(replay: Replay, target: str, study: Study, unit: str = "") -> Figure:
    """Draw each result on the interval that was predicted for it, with any spec limits.

    A failure that was set aside as far from all others is drawn as an upright line.

    Parameters
    ----------
    replay : Replay
        A trial's replay.
    target : str
        A target that is a measurement.
    study : Study
        The trial's study, which gives the time axis.
    unit : str, optional
        The unit of measurement, such as ``"nm"``.

    Returns
    -------
    matplotlib.figure.Figure
        A figure for `show`.

    Examples
    --------
    >>> figure = fabnb.report.plot_results_in_intervals(trial.replay, "Thick", trial.study, "nm")
    >>> figure.axes[0].get_ylabel()
    'Thick (nm)'
    """
    rows = replay.rows[replay.rows["target"] == target]
    rows = rows[rows["actual"].notna() | (rows["failed"] == 1)]
    when = times(study).set_axis(study.units["unit"])[rows["unit"]]
    if len(rows) <= FEW_RESULTS:  # By time, each of a few lots would be drawn on one line.
        when = when.rank(method="first").rename("Test unit, in order")
    places = when.to_numpy()
    inside = is_inside(rows)

    figure, axis = plt.subplots()
    axis.vlines(places, rows["low"], rows["high"], color=INTERVAL_COLOR, label="Predicted interval")
    for label, shown, color in [("Inside", inside, PASS), ("Outside", ~inside, FAIL)]:
        axis.plot(places[shown], rows["actual"][shown], ".", color=color, markersize=4, label=label)
    set_aside = places[rows["actual"].isna()]
    if len(set_aside):
        whole_height = axis.get_xaxis_transform()
        label = "Far out of spec"
        axis.vlines(set_aside, 0, 1, transform=whole_height, color=FAIL, linewidth=0.5, label=label)
    spec = study.layout.targets[target]
    for limit in (spec.lower, spec.upper):
        if limit is not None:
            axis.axhline(limit, color=MUTED, linestyle="--")
    axis.set(xlabel=when.name, ylabel=_axis_label(target, unit))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def _axis_label(target: str, unit: str) -> str:
    name = shorten(target, LONGEST_AXIS_NAME)
    return f"{name} ({unit})" if unit else name


def plot_failures_caught(replay: Replay) -> Figure:
    """Draw the failures caught against the units measured: riskiest first, at random, and by plan.

    Parameters
    ----------
    replay : Replay
        A trial's replay, in which some units failed.

    Returns
    -------
    matplotlib.figure.Figure
        A figure for `show`. The plan is on it only if it skipped any unit.

    Examples
    --------
    >>> figure = fabnb.report.plot_failures_caught(trial.replay)
    >>> [line.get_label() for line in figure.axes[0].lines]
    ['Riskiest first', 'Random']
    """
    curve = replay.riskiest_first()
    sampling = replay.sampling
    figure, axis = plt.subplots()
    axis.plot(100 * curve.index, 100 * curve.to_numpy(), label="Riskiest first")
    axis.plot([0, 100], [0, 100], color=MUTED, linestyle="--", label="Random")
    if sampling.saved:
        caught = sampling.by_plan.caught / sampling.failures
        axis.plot(100 * sampling.share, 100 * caught, "o", color=FAIL, label="The plan")
    axis.set(xlabel="Units measured (%)", ylabel="Failures caught (%)")
    axis.legend()
    return figure

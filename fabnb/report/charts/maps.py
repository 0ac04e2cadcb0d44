"""The figures of measurements at sites."""

from dataclasses import asdict

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fabnb.evaluation.maps.edge import edge_less_centre
from fabnb.evaluation.maps.groups import GroupMaps
from fabnb.evaluation.maps.links import SensorLinks
from fabnb.evaluation.maps.places import as_map
from fabnb.evaluation.maps.prediction import MapScore
from fabnb.evaluation.maps.results import QuantityKind, SiteResults
from fabnb.evaluation.maps.tester_sites import SiteComparison
from fabnb.report.figures import heat_map, intervals, times
from fabnb.report.style import MUTED
from fabnb.report.wafer import map_panels
from fabnb.report.words import shorten
from fabnb.study.study import Study

LESS_TYPICAL = "Less the typical map"
RINGS = 10
MOST_CHAMBER_LINES = 6
WINDOWS_PER_HISTORY = 12  # A moving mean spans a twelfth of a chamber's wafers.
EXAMPLE_WAFERS = 4
CLEAR_LINKS_PER_PATTERN = 2
STRONGEST_COLUMNS = 6


def plot_map(values: pd.Series, label: str | SiteResults, title: str = "") -> Figure:
    """One map, in the colours of its values.

    Parameters
    ----------
    values : pandas.Series
        A map, such as ``results.typical_map()``.
    label : str or SiteResults
        The colour bar's label, or the results whose name and unit it takes.
    title : str, optional
        Goes above the map.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> figure = fabnb.maps.plot_map(cd.typical_map(), cd)
    >>> figure.axes[-1].get_ylabel()
    'CD'
    """
    return map_panels([(title, values)], label if isinstance(label, str) else _axis_label(label))


def plot_edge(results: SiteResults, study: Study) -> Figure:
    """The radial profile, and beside it the edge less the centre over time, by chamber.

    Parameters
    ----------
    results : SiteResults
        One target's results.
    study : Study
        The study that they are from.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> profile, history = fabnb.maps.plot_edge(cd, die_study).axes
    >>> history.get_legend_handles_labels()[1]
    ['A', 'B']
    """
    figure, (profile, history) = plt.subplots(1, 2, width_ratios=[2, 3])
    rows = results.rows
    rings = rows.groupby((rows["r"] * RINGS).round())[["r", "value"]].mean()
    profile.plot(100 * rings["r"], rings["value"], "o-")
    profile.set(xlabel="Radius (% of the outermost)", ylabel=_axis_label(results), xlim=(-5, 105))
    _draw_edge_history(history, edge_less_centre(results), study)
    return figure


def plot_groups(groups: GroupMaps) -> Figure:
    """Each group's map less the typical map, on one colour scale.

    Parameters
    ----------
    groups : GroupMaps
        From `compare_groups`.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> groups = fabnb.maps.compare_groups(cd, fabnb.maps.tool_groups(die_study))
    >>> figure = fabnb.maps.plot_groups(groups)
    >>> [axis.get_title() for axis in figure.axes[:2]]
    ['A', 'B']
    """
    maps = [(shorten(group, 18), shift) for group, shift in groups.shifts.items()]
    return map_panels(maps, LESS_TYPICAL, diverging=True)


def plot_predicted_maps(results: SiteResults, score: MapScore) -> Figure:
    """Measured maps above predicted ones, for four wafers from the most typical to the least.

    A measurement is drawn less the typical map, which would otherwise hide the differences.

    Parameters
    ----------
    results : SiteResults
        One target's results.
    score : MapScore
        From `score_predicted_map`.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> perfect = die_study.targets.set_axis(die_study.units["unit"])
    >>> score = fabnb.maps.score_predicted_map(cd, die_study, perfect)
    >>> fabnb.maps.plot_predicted_maps(cd, score).axes[-1].get_ylabel()
    'Less the typical map'
    """
    most_typical_first = ((score.measured - score.typical) ** 2).mean(axis=1).sort_values().index
    positions = np.linspace(0, len(most_typical_first) - 1, EXAMPLE_WAFERS).astype(int)
    wafers = most_typical_first[positions].unique()
    is_percentage = results.quantity.is_percentage
    baseline = 0 if is_percentage else score.typical
    maps = [
        (f"{shorten(wafer, 16)}\n{kind}", as_map(table.loc[wafer] - baseline))
        for kind, table in (("measured", score.measured), ("predicted", score.predicted))
        for wafer in wafers
    ]
    label = _axis_label(results) if is_percentage else LESS_TYPICAL
    return map_panels(maps, label, diverging=not is_percentage, across=len(wafers))


def plot_patterns(results: SiteResults, patterns: list[pd.Series]) -> Figure:
    """A measurement's patterns side by side.

    Parameters
    ----------
    results : SiteResults
        One target's results.
    patterns : list of pandas.Series
        From `pattern_maps`.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> figure = fabnb.maps.plot_patterns(cd, fabnb.maps.pattern_maps(cd, die_study))
    >>> figure.axes[0].get_title()
    'Pattern 1'
    """
    maps = [(_pattern_label(number), values) for number, values in enumerate(patterns, start=1)]
    return map_panels(maps, _axis_label(results), diverging=True)


def plot_links(links: SensorLinks) -> Figure:
    """The correlations with each pattern, for the columns that are most clearly linked.

    Parameters
    ----------
    links : SensorLinks
        From `link_sensors`.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> figure = fabnb.maps.plot_links(fabnb.maps.link_sensors(cd, die_study))
    >>> figure.axes[0].get_yticklabels()[0].get_text()
    'Flow'
    """
    by_pattern: dict[str, dict[str, float]] = {}
    for link in links.links:
        by_pattern.setdefault(_pattern_label(link.pattern), {})[link.column] = link.effect.value
    correlations = pd.DataFrame(by_pattern).sort_index()
    strongest = correlations.abs().max(axis=1).nlargest(STRONGEST_COLUMNS).index
    columns = list(dict.fromkeys([*_clearest_columns(links), *strongest]))
    return heat_map(correlations.loc[columns], "Rank correlation", limit=1)


def plot_test_sites(results: SiteResults, comparison: SiteComparison) -> Figure:
    """Each test site against the others: over all wafers, and in the group that is at fault.

    Parameters
    ----------
    results : SiteResults
        One of `results_at_test_sites`.
    comparison : SiteComparison
        From `compare_test_sites`.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> first_pass = fabnb.maps.results_at_test_sites([], fabnb.maps.dies_of(die_study))[0]
    >>> figure = fabnb.maps.plot_test_sites(first_pass, fabnb.maps.compare_test_sites(first_pass))
    >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
    ['Site 0', 'Site 1', 'Site 2', 'Site 3']
    """
    group_at_fault = comparison.worst.group if comparison.worst else None
    shown = [site for site in comparison.effects if site.group in (None, group_at_fault)]
    labels = []
    for site in shown:
        label = f"Site {site.test_site}"
        if group_at_fault is not None:
            label = f"{'All' if site.group is None else site.group}: {label}"
        labels.append(label)
    table = pd.DataFrame([asdict(site.effect) for site in shown], index=labels)
    return intervals(table, f"{_axis_label(results)}, less the other sites", 0)


def _axis_label(results: SiteResults) -> str:
    quantity = results.quantity
    if quantity.kind is QuantityKind.FAILURE_RATE:
        return "Sites that fail (%)"
    if quantity.kind is QuantityKind.FIRST_PASS_FAILURES:
        return "First-pass failures (%)"
    name = shorten(quantity.name, 24)
    return f"{name} ({quantity.unit})" if quantity.unit else name


def _pattern_label(pattern: int | None) -> str:
    return "Edge less centre" if pattern is None else f"Pattern {pattern}"


def _clearest_columns(links: SensorLinks) -> list[str]:
    """The columns that are most clearly linked to the edge, and then to each pattern."""
    clear = links.clear
    columns = []
    for pattern in sorted({link.pattern for link in clear}, key=lambda number: number or 0):
        linked = [link.column for link in clear if link.pattern == pattern]
        columns += linked[:CLEAR_LINKS_PER_PATTERN]
    return columns


def _draw_edge_history(axis: Axes, differences: pd.Series, study: Study) -> None:
    when = times(study)
    wafers = study.units.assign(when=when).set_index("unit").loc[differences.index]
    wafers = wafers.assign(difference=differences).sort_values("when")
    if wafers["chamber"].nunique() > MOST_CHAMBER_LINES:
        wafers = wafers.assign(chamber="")
    for chamber, history in wafers.groupby("chamber"):
        window = max(len(history) // WINDOWS_PER_HISTORY, 1)
        moving_mean = history["difference"].rolling(window, center=True).mean()
        style = ".-" if window < 3 else "-"
        axis.plot(history["when"], moving_mean, style, label=shorten(chamber, 16))
    axis.axhline(0, color=MUTED, linestyle="--")
    axis.set(xlabel=when.name, ylabel="Edge less centre, moving mean")
    axis.tick_params(axis="x", labelsize=9)
    if wafers["chamber"].nunique() > 1:
        axis.legend()

"""The figures of dies that pass or fail."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fabnb.evaluation.maps.dies import Dies
from fabnb.evaluation.maps.places import by_place
from fabnb.report.style import COLORS, MUTED
from fabnb.report.wafer import draw_map, map_panels
from fabnb.report.words import shorten

MOST_BARS = 12
MOST_BIN_COLORS = 7
MOST_BIN_MAPS = 4
PASS_COLOR = "#E3E6EA"
OTHER_BINS_COLOR = "black"


def plot_pareto(dies: Dies) -> Figure:
    """The dies lost to each of the twelve largest bins.

    Parameters
    ----------
    dies : Dies
        From `dies_of`.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> dies = fabnb.maps.dies_of(die_study)
    >>> fabnb.maps.plot_pareto(dies).axes[0].get_yticklabels()[0].get_text()
    'Leak'
    """
    bins = dies.pareto().head(MOST_BARS)[::-1]  # Bars are drawn from the bottom up.
    figure, axis = plt.subplots(figsize=(6, 1 + 0.3 * len(bins)))
    bars = axis.barh(bins.index.map(shorten), bins["of all dies (%)"])
    running_shares = [f"{share:.0f}%" for share in bins["of failures, running (%)"]]
    axis.bar_label(bars, running_shares, padding=3, size=10)
    axis.set(xlabel="Dies lost (%), with the running share of failures", ylabel="Bin", xmargin=0.1)
    return figure


def plot_bin_maps(dies: Dies) -> Figure:
    """The bin of every die, on the two worst wafers and on a median one.

    Parameters
    ----------
    dies : Dies
        From `dies_of`.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> dies = fabnb.maps.dies_of(die_study)
    >>> [key.get_text() for key in fabnb.maps.plot_bin_maps(dies).legends[0].get_texts()]
    ['Pass', 'Leak']
    """
    all_bins = dies.pareto().index
    bins = all_bins[:MOST_BIN_COLORS]
    colors = [PASS_COLOR, *COLORS[: len(bins)], OTHER_BINS_COLOR]
    rows = dies.rows.assign(value=_color_numbers(dies, bins))
    yields = (100 - 100 * rows.groupby("unit")["failed"].mean()).sort_values()
    chosen = yields.iloc[[0, 1, len(yields) // 2]]
    figure, axes = plt.subplots(1, 3, figsize=(6, 3.3))
    for axis, (wafer, wafer_yield) in zip(axes, chosen.items(), strict=True):
        numbers = by_place(rows[rows["unit"] == wafer], "max")
        draw_map(axis, numbers, cmap=ListedColormap(colors), vmin=-0.5, vmax=len(colors) - 0.5)
        axis.set_title(f"{shorten(wafer, 20)}\n{wafer_yield:.1f}% yield", size=10)
    keys = ["Pass", *(shorten(name, 18) for name in bins)]
    if len(all_bins) > len(bins):
        keys.append("Other")
    patches = [Rectangle((0, 0), 1, 1, color=color) for color in colors[: len(keys)]]
    figure.legend(patches, keys, loc="outside lower center", ncols=3, frameon=False)
    return figure


def plot_bin_places(dies: Dies) -> Figure:
    """Where on the wafer each of the four largest bins falls.

    Parameters
    ----------
    dies : Dies
        From `dies_of`.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> dies = fabnb.maps.dies_of(die_study)
    >>> fabnb.maps.plot_bin_places(dies).axes[0].get_title()
    'Bin Leak'
    """
    rows = dies.rows
    maps = []
    for name in dies.pareto().index[:MOST_BIN_MAPS]:
        is_in_bin = (rows["bin"] == name) & (rows["failed"] == 1)
        maps.append((f"Bin {shorten(name, 14)}", by_place(rows.assign(value=100.0 * is_in_bin))))
    return map_panels(maps, "Wafers in this bin (%)")


def plot_retests(dies: Dies, by: str = "unit") -> Figure:
    """Final yield against first-pass yield. What lies above the line was recovered by retests.

    Parameters
    ----------
    dies : Dies
        From `dies_of`.
    by : {"unit", "lot"}, default "unit"
        What a dot is. Where each unit is one part, use lots.

    Returns
    -------
    matplotlib.figure.Figure
        For `report.show`.

    Examples
    --------
    >>> dies = fabnb.maps.dies_of(die_study)
    >>> len(fabnb.maps.plot_retests(dies).axes[0].lines[0].get_xdata())
    120
    """
    yields = 100 - 100 * dies.rows.groupby(by)[["failed_first", "failed"]].mean()
    figure, axis = plt.subplots()
    axis.plot(yields["failed_first"], yields["failed"], ".")
    on_the_line = (dies.final_yield, dies.final_yield)
    axis.axline(on_the_line, slope=1, color=MUTED, linestyle="--", label="No recovery")
    axis.set(xlabel="First-pass yield (%)", ylabel="Final yield (%)")
    axis.legend()
    return figure


def _color_numbers(dies: Dies, bins: pd.Index) -> pd.Series:
    """For each die: 0 for a pass, its bin's place in `bins` from 1, or one more for another bin."""
    numbers = dies.rows["bin"].map({name: number for number, name in enumerate(bins, start=1)})
    return numbers.fillna(len(bins) + 1) * dies.rows["failed"]

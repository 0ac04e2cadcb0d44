"""Draw maps. Each spot takes the colour of its nearest site, so nothing is smoothed or invented.

A map is a series indexed by `u` and `v` on a wafer of radius 1, or else by the sites' names.
"""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from fabnb.report.style import MUTED
from fabnb.report.words import shorten

IMAGE_RADIUS = 1.2
WAFER_RADIUS = 1.1  # A margin beyond the outermost site.
PIXELS = 400
LEAST_DIES = 21  # Fewer sites are not taken for a grid of dies.
HALF_A_DIE = 0.52  # A little more, so that rounding leaves no seams.
COLOUR_TAIL = 0.002  # The share of values that lies beyond each end of the colour scale.
TITLE_CHARACTERS = 42  # Across the whole figure.


def map_panels(
    maps: Sequence[tuple[str, pd.Series]], label: str, diverging: bool = False, across: int = 4
) -> Figure:
    """Maps side by side under their titles, on one colour scale."""
    down = math.ceil(len(maps) / across)
    across = min(across, len(maps))
    size = (6, 0.3 + down * min(5 / across + 0.35, 3))
    figure, axes = plt.subplots(down, across, figsize=size, squeeze=False, sharex=True, sharey=True)
    figure.set_layout_engine("compressed")
    colors = _color_scale(np.concatenate([values for _, values in maps]), diverging)
    for axis, (title, values) in zip(axes.flat, maps, strict=False):
        image = draw_map(axis, values, **colors)
        axis.set_title(shorten(title, line=TITLE_CHARACTERS // across), size=10)
    for axis in axes.flat[len(maps) :]:
        axis.set_axis_off()
    figure.colorbar(image, ax=axes, label=label, shrink=0.9)
    return figure


def draw_map(axis: Axes, values: pd.Series, **colors: Any) -> ScalarMappable:
    """Draw one map. Sites with no known place are dots beside their names."""
    if values.index.nlevels == 1:
        axis.tick_params(labelsize=9)
        names = values.index.map(lambda name: shorten(name, 14))
        return axis.scatter(values, names, c=values, edgecolors=MUTED, **colors)
    points = values.index.to_frame().to_numpy()
    ticks = np.linspace(-IMAGE_RADIUS, IMAGE_RADIUS, PIXELS)
    pixels = np.stack(np.meshgrid(ticks, ticks), axis=-1)
    die_size = _die_size(points)
    if die_size is None:
        _, nearest = KDTree(points).query(pixels)
        is_blank = np.hypot(*pixels.T) > WAFER_RADIUS
        axis.plot(*points.T, ".", color="black", markersize=2)
    else:
        distance, nearest = KDTree(points / die_size).query(pixels / die_size, p=np.inf)
        is_blank = distance > HALF_A_DIE
    image = np.ma.array(values.to_numpy(float)[nearest], mask=is_blank)
    extent = (-IMAGE_RADIUS, IMAGE_RADIUS, -IMAGE_RADIUS, IMAGE_RADIUS)
    axis.set_axis_off()
    return axis.imshow(image, extent=extent, origin="lower", interpolation="nearest", **colors)


def _die_size(points: np.ndarray) -> np.ndarray | None:
    """The width and height of a die, if the points are a grid that covers most of the wafer."""
    size = np.array([np.diff(np.unique(along.round(3))).min(initial=2) for along in points.T])
    covered_area = len(points) * size.prod()  # The whole wafer's is pi.
    return size if len(points) >= LEAST_DIES and covered_area > 2 else None


def _color_scale(values: np.ndarray, diverging: bool) -> dict[str, Any]:
    low, high = np.nanquantile(values, [COLOUR_TAIL, 1 - COLOUR_TAIL])
    if diverging:
        reach = max(-low, high)
        return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    return {"cmap": "viridis", "vmin": low, "vmax": high}

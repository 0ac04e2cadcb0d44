"""Wafer maps: where results differ, what moves them there, and whether that can be predicted.

Start with `site_results`, and with `dies_of` for bins and retests.
"""

from fabnb.evaluation.maps.dies import Dies, dies_of
from fabnb.evaluation.maps.edge import CENTRE_RADIUS, EDGE_RADIUS, edge_effect
from fabnb.evaluation.maps.effects import FALSE_CLAIM_RATE, Effect, Finding
from fabnb.evaluation.maps.groups import Gap, GroupMaps, compare_groups, periods, tool_groups
from fabnb.evaluation.maps.links import Link, SensorLinks, link_sensors, pattern_maps
from fabnb.evaluation.maps.prediction import MapScore, score_predicted_map
from fabnb.evaluation.maps.results import OutOfSpec, SiteResults, site_results
from fabnb.evaluation.maps.tester_sites import (
    SiteComparison,
    SiteEffect,
    compare_test_sites,
    results_at_test_sites,
)
from fabnb.report.charts.dies import plot_bin_maps, plot_bin_places, plot_pareto, plot_retests
from fabnb.report.charts.maps import (
    plot_edge,
    plot_groups,
    plot_links,
    plot_map,
    plot_patterns,
    plot_predicted_maps,
    plot_test_sites,
)
from fabnb.study.maps import SiteMap

__all__ = [
    "CENTRE_RADIUS",
    "EDGE_RADIUS",
    "FALSE_CLAIM_RATE",
    "Dies",
    "Effect",
    "Finding",
    "Gap",
    "GroupMaps",
    "Link",
    "MapScore",
    "OutOfSpec",
    "SensorLinks",
    "SiteComparison",
    "SiteEffect",
    "SiteMap",
    "SiteResults",
    "compare_groups",
    "compare_test_sites",
    "dies_of",
    "edge_effect",
    "link_sensors",
    "pattern_maps",
    "periods",
    "plot_bin_maps",
    "plot_bin_places",
    "plot_edge",
    "plot_groups",
    "plot_links",
    "plot_map",
    "plot_pareto",
    "plot_patterns",
    "plot_predicted_maps",
    "plot_retests",
    "plot_test_sites",
    "results_at_test_sites",
    "score_predicted_map",
    "site_results",
    "tool_groups",
]

"""What notebooks show results with."""

from fabnb.report.charts.evaluate import (
    plot_failures_caught,
    plot_results_in_intervals,
    plot_risk_by_tenth,
)
from fabnb.report.charts.explain import (
    plot_response_curves,
    plot_response_surface,
    plot_trace_examples,
    window_table,
)
from fabnb.report.charts.monitor import plot_control_chart, plot_fault_band
from fabnb.report.charts.normal import plot_abnormality, plot_distances
from fabnb.report.charts.prepare import plot_results
from fabnb.report.charts.select import plot_correlations, plot_importance
from fabnb.report.charts.service import plot_service_charts, service_tables
from fabnb.report.charts.show import plot_trace_views, plot_unit_maps
from fabnb.report.charts.training import plot_alpha, plot_domain_scores, plot_label_curve
from fabnb.report.figures import heat_map, intervals, learning_curves, times
from fabnb.report.outputs import answer, heading, say, show, table
from fabnb.report.sentences import Sentence, sentences
from fabnb.report.style import COLORS, FAIL, MUTED, PASS
from fabnb.report.words import LABELS, listed, mix, number, readable, shorten
from fabnb.serving.spreadsheet import as_csv

__all__ = [
    "COLORS",
    "FAIL",
    "LABELS",
    "MUTED",
    "PASS",
    "Sentence",
    "answer",
    "as_csv",
    "heading",
    "heat_map",
    "intervals",
    "learning_curves",
    "listed",
    "mix",
    "number",
    "plot_abnormality",
    "plot_alpha",
    "plot_control_chart",
    "plot_correlations",
    "plot_distances",
    "plot_domain_scores",
    "plot_failures_caught",
    "plot_fault_band",
    "plot_importance",
    "plot_label_curve",
    "plot_response_curves",
    "plot_response_surface",
    "plot_results",
    "plot_results_in_intervals",
    "plot_risk_by_tenth",
    "plot_service_charts",
    "plot_trace_examples",
    "plot_trace_views",
    "plot_unit_maps",
    "readable",
    "say",
    "sentences",
    "service_tables",
    "shorten",
    "show",
    "table",
    "times",
    "window_table",
]

"""What notebooks show results with."""

from fabnb._io.spreadsheet import as_csv
from fabnb.report.figures import (
    LABELS,
    heat_map,
    intervals,
    learning_curves,
    listed,
    readable,
    shorten,
    times,
)
from fabnb.report.outputs import answer, heading, say, show, table
from fabnb.report.style import COLORS, FAIL, MUTED, PASS, setup
from fabnb.report.tables import number

__all__ = [
    "COLORS",
    "FAIL",
    "LABELS",
    "MUTED",
    "PASS",
    "answer",
    "as_csv",
    "heading",
    "heat_map",
    "intervals",
    "learning_curves",
    "listed",
    "number",
    "readable",
    "say",
    "setup",
    "shorten",
    "show",
    "table",
    "times",
]

"""What notebooks show results with."""

from fabnb._io.spreadsheet import as_csv
from fabnb.report.figures import heat_map, intervals, learning_curves, times
from fabnb.report.outputs import answer, heading, say, show, table
from fabnb.report.style import COLORS, FAIL, MUTED, PASS
from fabnb.report.words import LABELS, listed, number, readable, shorten

"""STDF V4 tester files, whose records the `stdf-convert` library decodes.

A *part* is one test of one die or package, and a *die* is all the tests of it: the first and any
retests. From each file, `parts` reads the parts and `results` their measurements. `dies` merges the
retests over all files, and `table` makes of the dies a study's table, with a row for each wafer.
"""

from fabnb.read.stdf.dies import read_stdf
from fabnb.read.stdf.table import SITE_COLUMNS, read_stdf_table

__all__ = ["SITE_COLUMNS", "read_stdf", "read_stdf_table"]

"""STDF V4 tester files, whose records the `stdf-convert` library decodes.

A *part* is one test of one die or package, and a *die* is all the tests of it: the first and any
retests. From each file, `parts` reads the parts and `results` their measurements. `retests` merges
them over all files, `dies` gathers the outcome, and `table` makes a study's table of that.
"""

from fabnb.read.stdf.dies import read_stdf
from fabnb.read.stdf.table import SITE_COLUMNS, read_stdf_table

__all__ = ["SITE_COLUMNS", "read_stdf", "read_stdf_table"]

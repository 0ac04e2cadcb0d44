"""From export files to a study."""

from fabnb.read.reading import read_results, read_study, read_units
from fabnb.read.stdf import read_stdf

__all__ = ["read_results", "read_stdf", "read_study", "read_units"]

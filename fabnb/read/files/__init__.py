"""Open files of any format, and give their data rows as batches of named columns.

This deals with a file's structure: its encoding, its header, and rows such as totals that hold no
data. It does not yet turn cells into values.
"""

from fabnb.read.files.batches import Source, find_source, read_batches

__all__ = ["Source", "find_source", "read_batches"]

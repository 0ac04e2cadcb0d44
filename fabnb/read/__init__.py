"""From export files to a `Study`. Other packages import only the four names below.

**Infer once, then read strictly.** `read_study` reads a study for training. It first infers a
`Schema` for the table and another for the traces: which columns hold numbers and in what unit, the
decimal mark, the encoding, and how times are written. Every cell is then read by that schema, so an
odd cell changes only itself. The schemas are saved in the study's `Layout`. `read_units` and
`read_results` read new files by the saved schemas, through the same code, so a wafer gets the same
features in scoring as it would have had in training. Where a file is ambiguous, reading stops and
names the option that settles it. Every row and column is accounted for in an `Audit`.

**A file passes through four steps.**

1. `files` opens it, finds its header, and drops totals and footers. That gives a `RowBatch`
   for each run of rows whose cells are as they were written. `stdf` makes one of tester files.
2. A `ColumnReader` turns a batch's columns into labels, numbers or times, by their roles in the
   options and by the schema. `cells` knows the spellings, and `inference` finds the schema.
3. `tables` merges the rows of each id, and `traces` reduces the samples of each id to statistics.
   Both give a `Contribution`, which has one row for each unit.
4. `joining` joins the contributions by id, as a `Study` of a given layout.

`training` and `scoring` run those steps. Only training decides the `layout`, gives a measurement
with sites its `site_targets`, and drops units that cannot be learnt from. NumPy `arrays` need none
of the steps.
"""

from fabnb.read.scoring import read_results, read_units
from fabnb.read.stdf import read_stdf
from fabnb.read.training import read_study

__all__ = ["read_results", "read_stdf", "read_study", "read_units"]

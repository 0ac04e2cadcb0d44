"""Tables of units: from their batches to a `TableContribution` each, with one row for each id.

`schema` infers how the files are written, `rows` reads every row by that schema, and `merging`
makes one unit of the rows that share an id. `verdicts` deals with the words of a pass/fail target,
and `sites` with results that are measured at several places on a unit.
"""

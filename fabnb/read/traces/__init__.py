"""Tool traces: from millions of samples to a few statistics for each unit, step and sensor.

Traces are never all in memory. `reader` turns each batch of rows into `samples`, and `reduction`
passes them on as soon as a unit's seem complete. `repair` then deals with repeats, clock jumps and
reruns, `summaries` works out the statistics, and `table` lays them out as a `TraceContribution`.
The work is shared among cores or Spark's executors by `engines`.
"""

from fabnb.read.traces.table import read_traces, units_to_draw

__all__ = ["read_traces", "units_to_draw"]

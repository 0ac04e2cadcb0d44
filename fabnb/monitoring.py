"""Whether a process has moved, whether its model has suffered, and which units are abnormal.

With a target: `sensor_drift`, `control_chart` and `judge_retraining`. With none: `find_faults` and
`lasting_changes`. For one unit: a `UnitCase`, and the functions that compare it with normal units.
For a model in service: `service_charts`.
"""

from fabnb.evaluation.monitoring.case import UnitCase
from fabnb.evaluation.monitoring.comparison import (
    TraceView,
    UnitMaps,
    compare_readings,
    trace_views,
    unit_maps,
)
from fabnb.evaluation.monitoring.control_chart import ControlChart, control_chart, watched_target
from fabnb.evaluation.monitoring.drift import Drift, level_shifts, sensor_drift
from fabnb.evaluation.monitoring.faults import (
    Band,
    Fault,
    LastingChange,
    fault_band,
    fault_table,
    find_faults,
    lasting_changes,
)
from fabnb.evaluation.monitoring.retraining import (
    Retraining,
    judge_retraining,
    known_before,
    quick_members,
)
from fabnb.evaluation.service import ServiceCharts, service_charts

__all__ = [
    "Band",
    "ControlChart",
    "Drift",
    "Fault",
    "LastingChange",
    "Retraining",
    "ServiceCharts",
    "TraceView",
    "UnitCase",
    "UnitMaps",
    "compare_readings",
    "control_chart",
    "fault_band",
    "fault_table",
    "find_faults",
    "judge_retraining",
    "known_before",
    "lasting_changes",
    "level_shifts",
    "quick_members",
    "sensor_drift",
    "service_charts",
    "trace_views",
    "unit_maps",
    "watched_target",
]

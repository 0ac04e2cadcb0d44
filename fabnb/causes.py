"""Which sensors, steps and chambers are linked to bad results, and what is worth a trial.

Start with `gather`, then `nominate` and `rank` the suspects. The rest describes what was claimed.
"""

from fabnb.evaluation.causes.advice import (
    AdviceTrial,
    ControlExperiment,
    control_experiment,
    try_advice,
)
from fabnb.evaluation.causes.commonality import Commonality, compare_groups
from fabnb.evaluation.causes.curves import Response, Surface, response_curves, response_surface
from fabnb.evaluation.causes.evidence import Evidence, gather
from fabnb.evaluation.causes.examples import TraceExamples, trace_examples
from fabnb.evaluation.causes.idle import IdleEffect, idle_effect
from fabnb.evaluation.causes.importance import Cause, Ranking, rank
from fabnb.evaluation.causes.suspects import nominate
from fabnb.evaluation.causes.trends import Trend, trends
from fabnb.evaluation.causes.weights import sensor_weights, weight_fidelity, weight_grids
from fabnb.evaluation.causes.windows import Window, process_windows, windows_worth_a_trial
from fabnb.evaluation.places import Place

__all__ = [
    "AdviceTrial",
    "Cause",
    "Commonality",
    "ControlExperiment",
    "Evidence",
    "IdleEffect",
    "Place",
    "Ranking",
    "Response",
    "Surface",
    "TraceExamples",
    "Trend",
    "Window",
    "compare_groups",
    "control_experiment",
    "gather",
    "idle_effect",
    "nominate",
    "process_windows",
    "rank",
    "response_curves",
    "response_surface",
    "sensor_weights",
    "trace_examples",
    "trends",
    "try_advice",
    "weight_fidelity",
    "weight_grids",
    "windows_worth_a_trial",
]

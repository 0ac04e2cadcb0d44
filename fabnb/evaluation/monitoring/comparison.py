"""One unit beside normal ones: its readings, its maps and its traces."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from fabnb.evaluation.monitoring.case import UnitCase
from fabnb.evaluation.monitoring.cycles import cycles_of, one_cycle, period_of
from fabnb.models.normal import WATCHED
from fabnb.study.study import Study

NORMAL_RANGE = (0.05, 0.95)
MOST_SENSORS = 24
MOST_STEPS = 8


@dataclass(frozen=True)
class UnitMaps:
    """One target over the sites of a unit. Each series is indexed by `x` and `y`, and may be empty.

    Attributes
    ----------
    target : str
        The target.
    pass_fail : bool
        Whether it is pass/fail, with 1 for a fail.
    measured, normal, predicted : pandas.Series
        The unit's own map, the mean map of the normal units, and the model's prediction.
    """

    target: str
    pass_fail: bool
    measured: pd.Series
    normal: pd.Series
    predicted: pd.Series


class View(Enum):
    RAW = auto()
    SMOOTHED = auto()  # Over one cycle.
    CYCLE_MEANS = auto()
    MEAN_CYCLE = auto()


@dataclass(frozen=True)
class TraceView:
    """One way to draw one step of one sensor, as `trace_views` returns it.

    Attributes
    ----------
    step : str
        The step, which is empty if the traces have none.
    unit : pandas.Series or None
        The unit's own trace, indexed from 1.
    band : pandas.DataFrame
        The `low`, `median` and `high` of the normal units, wherever five of them have a sample.
    """

    step: str
    view: View
    unit: pd.Series | None
    band: pd.DataFrame


def compare_readings(case: UnitCase) -> pd.DataFrame:
    """Place each of a unit's readings among those of the normal units.

    Parameters
    ----------
    case : UnitCase
        The unit and its peers.

    Returns
    -------
    pandas.DataFrame
        Indexed by column name: the `sensor` and `step`; the unit's `reading`; the `low` and `high`
        of the middle 90% of peers; and `z`, its distance from their median in standard deviations.
        Columns that the reasons name come first, and then those furthest from normal. Of a trace's
        statistics that the reasons do not name, only the mean and the spread are kept.

    Examples
    --------
    >>> study = analysis.study
    >>> hottest = wafers["Temp"].idxmax()
    >>> case = fabnb.monitoring.UnitCase(study.take([hottest]), study, pd.DataFrame())
    >>> fabnb.monitoring.compare_readings(case).index[0]
    'Temp'
    """
    readings = case.unit.frame().iloc[0]
    peers = case.peers.frame()
    # A setting that never moved is given a spread of 1% of its value.
    spread = peers.std().where(lambda size: size > 0, peers.mean().abs() / 100)
    columns = case.peers.columns.set_index("name").assign(
        reading=readings,
        low=peers.quantile(NORMAL_RANGE[0]),
        high=peers.quantile(NORMAL_RANGE[1]),
        z=(readings - peers.median()) / spread,
    )
    columns["named"] = columns.index.isin(case.named)
    columns["distance"] = columns["z"].abs()
    columns = columns[columns["named"] | columns["statistic"].isin(WATCHED)]
    columns = columns.sort_values(["named", "distance"], ascending=False)
    return columns[["sensor", "step", "reading", "low", "high", "z"]]


def unit_maps(case: UnitCase) -> list[UnitMaps]:
    """Give a unit's measured and predicted maps, beside the mean map of the normal units.

    Parameters
    ----------
    case : UnitCase
        The unit and its peers.

    Returns
    -------
    list of UnitMaps
        One for each target whose sites have coordinates.

    Examples
    --------
    These wafers are measured once each, so they have no map.

    >>> study = analysis.study
    >>> case = fabnb.monitoring.UnitCase(study.take([239]), study, model.predict(wafers[239:]))
    >>> fabnb.monitoring.unit_maps(case)
    []
    """
    every = [
        UnitMaps(
            target=target,
            pass_fail=case.peers.layout.targets[target].binary,
            measured=_mean_map(case.unit, target),
            normal=_mean_map(case.peers, target),
            predicted=_predicted_map(case, target),
        )
        for target in case.peers.sites["target"].unique()
    ]
    return [maps for maps in every if len(maps.measured) or len(maps.normal) or len(maps.predicted)]


def _mean_map(units: Study, target: str) -> pd.Series:
    sites = units.sites[units.sites["target"] == target]
    return sites.groupby(["x", "y"])["value"].mean().dropna()


def _predicted_map(case: UnitCase, target: str) -> pd.Series:
    site_map = case.peers.layout.maps.get(target)
    predicted = case.scores.set_index("target")[["predicted"]].T
    # Scores from the log may be an earlier model's, with other patterns.
    if site_map is None or not {target, *site_map.amounts} <= set(predicted):
        return pd.Series(dtype=float)
    by_site = site_map.predicted(predicted).iloc[0].reset_index(name="value")
    return by_site.dropna(subset=["x", "y", "value"]).set_index(["x", "y"])["value"]


def trace_views(case: UnitCase) -> dict[str, list[TraceView]]:
    """Set a unit's raw traces over the band of the normal units' traces.

    A trace that repeats one cycle many times would be a block of ink, so it gets three views:
    smoothed over one cycle, as its mean in each cycle, and as the mean shape of a cycle.

    Parameters
    ----------
    case : UnitCase
        The unit and its peers, with their samples.

    Returns
    -------
    dict of str to list of TraceView
        For the 24 sensors that differ most, the views of their eight steps that differ most. It is
        empty if the unit has no samples.

    Examples
    --------
    >>> samples = wafers.loc[wafers.index.repeat(4), ["Wafer", "Flow"]].assign(Step="Etch")
    >>> study = fabnb.analyse(wafers[["Wafer"]], samples, id="Wafer", traces={"step": "Step"}).study
    >>> long = samples.set_axis(["unit", "value", "step"], axis=1).assign(sensor="Flow")
    >>> case = fabnb.monitoring.UnitCase(study.take([0]), study, study.units[:1], long)
    >>> [(view.step, len(view.band)) for view in fabnb.monitoring.trace_views(case)["Flow"]]
    [('Etch', 4)]
    """
    if case.samples.empty or not (case.samples["unit"] == case.name).any():
        return {}
    samples = case.samples.astype({"unit": str})
    by_sensor = dict(list(samples.groupby("sensor", observed=True)))
    readings = compare_readings(case)
    sensors = [sensor for sensor in readings["sensor"].unique() if sensor in by_sensor]

    views: dict[str, list[TraceView]] = {}
    for sensor in sensors[:MOST_SENSORS]:
        leading = readings.loc[readings["sensor"] == sensor, "step"].unique()[:MOST_STEPS]
        views[sensor] = [
            _over_the_band(step, view, traces, case.name)
            for step, rows in _by_step(case, by_sensor[sensor], set(leading)).items()
            for view, traces in _ways_to_draw(rows).items()
        ]
    return views


def _by_step(case: UnitCase, samples: pd.DataFrame, wanted: set[str]) -> dict[str, pd.DataFrame]:
    """One sensor's samples in each step, in the recipe's order. Segments are joined up again."""
    steps = case.peers.layout.steps
    if case.segmented:
        segment = samples["step"].astype(str).map(steps.index).to_numpy()
        return {"": samples.iloc[np.argsort(segment, kind="stable")]}
    in_step = {step: samples[samples["step"] == step] for step in steps if step in wanted}
    return {step: rows for step, rows in in_step.items() if len(rows)}


def _ways_to_draw(samples: pd.DataFrame) -> dict[View, dict[str, np.ndarray]]:
    """For each view of one step of one sensor, each unit's trace."""
    traces = {unit: values.to_numpy() for unit, values in samples.groupby("unit")["value"]}
    lengths = pd.Series({unit: len(trace) for unit, trace in traces.items()}).sort_values()
    typical = traces[lengths.index[len(lengths) // 2]]
    period = period_of(typical)
    if period is None:
        return {View.RAW: traces}

    shape = one_cycle(typical, period)
    cycles = {unit: cycles_of(trace, shape) for unit, trace in traces.items()}
    return {
        View.SMOOTHED: {
            unit: pd.Series(trace).rolling(period).mean().to_numpy()
            for unit, trace in traces.items()
        },
        View.CYCLE_MEANS: {unit: folded.mean(axis=1) for unit, folded in cycles.items()},
        View.MEAN_CYCLE: {unit: folded.mean(axis=0) for unit, folded in cycles.items()},
    }


def _over_the_band(step: str, view: View, traces: dict[str, np.ndarray], name: str) -> TraceView:
    frame = pd.DataFrame({unit: pd.Series(trace) for unit, trace in traces.items()})
    frame.index += 1
    least_peers = min(5, len(traces) - 1)
    peers = frame.drop(columns=name, errors="ignore").dropna(thresh=least_peers)
    band = peers.quantile([NORMAL_RANGE[0], 0.5, NORMAL_RANGE[1]], axis=1).T
    return TraceView(step, view, frame.get(name), band.set_axis(["low", "median", "high"], axis=1))

"""Repair traces whose samples repeat, tie, go back in time or come from several runs.

A *stream* is the samples of one unit and channel, which should follow one another in time. Each
unit is judged by its own samples alone, so that it is read alike in training and in scoring. Most
need nothing, so a fast look at the intervals between samples picks out those that may.
"""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Self

import numpy as np
import pandas as pd

from fabnb.durations import DAY, HOUR
from fabnb.read.traces.groups import Groups
from fabnb.read.traces.reader import Inventory
from fabnb.read.traces.samples import Samples, concatenate
from fabnb.study.audit import Audit
from fabnb.study.schema import FileKind

CLOCK_JUMPS = (HOUR, DAY // 2, DAY)  # Summer time ends, or a clock without a date starts over.
IDLE_SECONDS = 300  # A gap between two runs is longer than this,
IDLE_INTERVALS = 20  # and than so many of the usual intervals between samples.
COARSE_SHARE = 0.25  # With more samples than this tied with the one before, a clock is coarse.
SHUFFLED_SHARE = 0.2  # With more than this going back in time, the rows are simply not sorted.
TICK = 2.0**-20  # Orders tied samples. As a power of two, it adds exactly to any time.


class Irregularity(Enum):
    """What was found in a unit's trace. The values complete the audit's "Traces ..."."""

    COARSE_CLOCK = "with times too coarse to order their samples, so that the row order does"
    CLOCK_JUMP = "whose clock goes back by an hour or a day, which is added again"
    OUT_OF_ORDER = "whose clock goes back, and which are put in order of time"
    SEVERAL_RUNS = "of several runs, of which the last counts"
    UNEXPLAINED = "that pause or repeat steps, unlike most, and are read as one run"


class Surplus(Enum):
    """Why a sample was dropped, in the audit's words."""

    REPEAT = "repeated sample"
    OTHER_RUN = "another run"


@dataclass(frozen=True)
class Timing:
    """How each unit's samples lay in time before any repair."""

    unit: np.ndarray
    samples: np.ndarray
    shortest_interval: np.ndarray
    longest_interval: np.ndarray
    revisits_a_step: np.ndarray

    def without(self, units: np.ndarray) -> Self:
        kept = ~np.isin(self.unit, units)
        return type(self)(**{name: values[kept] for name, values in vars(self).items()})


@dataclass(frozen=True)
class Repairs:
    irregular_units: dict[Irregularity, np.ndarray] = field(default_factory=dict)
    dropped: dict[Surplus, np.ndarray] = field(default_factory=dict)  # The unit of each sample.

    def without(self, units: np.ndarray) -> Self:
        def others[Kind](found: dict[Kind, np.ndarray]) -> dict[Kind, np.ndarray]:
            return {kind: unit[~np.isin(unit, units)] for kind, unit in found.items()}

        return type(self)(others(self.irregular_units), others(self.dropped))


def repair(samples: Samples) -> tuple[Samples, Timing, Repairs]:
    units = Groups(samples.unit)
    timing = _timing(samples, units)
    has_pause = timing.longest_interval > IDLE_INTERVALS * timing.shortest_interval
    may_be_rerun = has_pause & (timing.revisits_a_step | (timing.longest_interval > IDLE_SECONDS))
    is_suspect = (timing.shortest_interval <= 0) | may_be_rerun
    if not is_suspect.any():
        return samples, timing, Repairs()
    of_suspect = units.for_each_row(is_suspect)
    repaired, repairs = _repair_suspects(samples.where(of_suspect))
    return concatenate([samples.where(~of_suspect), repaired]), timing, repairs


def _timing(samples: Samples, units: Groups) -> Timing:
    streams = Groups(samples.unit, samples.channel)
    intervals = np.diff(samples.time[streams.order], prepend=np.nan)
    intervals[streams.starts] = np.nan
    shortest, longest = units.extremes(streams.in_row_order(intervals))

    # If the spans of a unit's steps add up to more than its own, they overlap: one came twice.
    visits = Groups(samples.unit, samples.step)
    visit_spans = np.ptp(visits.extremes(samples.time), axis=0)
    visits_by_unit = Groups(visits.first(samples.unit))
    summed_spans = visits_by_unit.reduce(np.add, visit_spans[visits_by_unit.order])
    unit_spans = np.ptp(units.extremes(samples.time), axis=0)
    revisits = summed_spans > unit_spans + 1e-3
    return Timing(units.first(samples.unit), units.sizes, shortest, longest, revisits)


def _repair_suspects(samples: Samples) -> tuple[Samples, Repairs]:
    """Each stage adds columns to `rows`, or drops some. The index is the sample's place."""
    rows = pd.DataFrame({"unit": samples.unit, "step": samples.step, "time": samples.time})
    rows["stream"] = rows.groupby([samples.unit, samples.channel]).ngroup()
    rows = _with_ties(_oldest_first(rows), samples)
    coarse = rows["unit"][rows["coarse"]]
    repeats = rows["unit"][rows["repeat"]]

    rows = _with_steady_clock(rows[~rows["repeat"]])
    jumped = rows["unit"][rows["jumped"]]
    out_of_order = rows["unit"][rows["out_of_order"]]

    rows = _with_runs_after_pauses(rows.sort_values(["unit", "run", "time"], kind="stable"))
    is_last_run = _is_last_run_of_its_step(rows)
    other_runs = rows["unit"][~is_last_run]
    rows = rows[is_last_run]

    place_among_ties = rows.groupby(["stream", "time"]).cumcount()
    time = rows["time"] + place_among_ties * rows["coarse"] * TICK
    repairs = Repairs(
        irregular_units={
            Irregularity.COARSE_CLOCK: coarse.unique(),
            Irregularity.CLOCK_JUMP: jumped.unique(),
            Irregularity.OUT_OF_ORDER: out_of_order.unique(),
            Irregularity.SEVERAL_RUNS: other_runs.unique(),
        },
        dropped={Surplus.REPEAT: repeats.to_numpy(), Surplus.OTHER_RUN: other_runs.to_numpy()},
    )
    return replace(samples.take(rows.index.to_numpy()), time=time.to_numpy()), repairs


def _intervals(rows: pd.DataFrame) -> pd.Series:
    """The time since the row before in the same stream."""
    return rows.groupby("stream")["time"].diff()


def _per_unit(rows: pd.DataFrame, values: pd.Series, how: str) -> pd.Series:
    """For each row, a statistic of the values of all its unit's rows."""
    return values.groupby(rows["unit"]).transform(how)


def _per_stream(rows: pd.DataFrame, values: pd.Series, how: str) -> pd.Series:
    return values.groupby(rows["stream"]).transform(how)


def _oldest_first(rows: pd.DataFrame) -> pd.DataFrame:
    """Reverse the rows of each unit that was exported newest first."""
    is_newest_first = _per_unit(rows, np.sign(_intervals(rows)), "sum") < 0
    return rows.iloc[np.argsort(np.where(is_newest_first, -rows.index, rows.index))]


def _with_ties(rows: pd.DataFrame, samples: Samples) -> pd.DataFrame:
    """Adds `coarse`, for a unit whose clock cannot tell its samples apart, and `repeat`."""
    tied = rows.index[rows.duplicated(["stream", "time"], keep=False)].to_numpy()
    readings = {signal: values[tied] for signal, values in samples.signals.items()}
    whole_rows = pd.concat([rows.loc[tied], pd.DataFrame(readings, tied)], axis=1)
    is_copy = whole_rows.duplicated().reindex(rows.index, fill_value=False)
    is_coarse = _per_unit(rows, (_intervals(rows) == 0) & ~is_copy, "mean") > COARSE_SHARE
    # Under a coarse clock, a steady signal gives equal rows that are all real samples.
    return rows.assign(coarse=is_coarse, repeat=is_copy & ~is_coarse)


def _with_steady_clock(rows: pd.DataFrame) -> pd.DataFrame:
    """Explain each step back in time: the clock `jumped`, a new `run` began, or `out_of_order`."""
    interval = _intervals(rows)
    goes_back = (interval < 0) & (_per_unit(rows, interval < 0, "mean") < SHUFFLED_SHARE)
    slack = (10 * _per_stream(rows, interval, "median")).clip(lower=60)
    jump = pd.Series(0, rows.index)
    for size in CLOCK_JUMPS:
        jump += size * (goes_back & (interval + size).between(0, slack))

    at_first_time = rows["time"] == _per_stream(rows, rows["time"], "first")
    at_first_step = rows["step"] == _per_stream(rows, rows["step"], "first")
    starts_anew = goes_back & at_first_time & at_first_step
    # A clock that restarts with each step, and not only with the first, shows no new run.
    starts_anew &= _per_unit(rows, goes_back & ~starts_anew, "sum") == 0
    return rows.assign(
        time=rows["time"] + _per_stream(rows, jump, "cumsum"),
        run=_per_stream(rows, starts_anew, "cumsum"),
        jumped=jump > 0,
        out_of_order=goes_back & ~starts_anew & (jump == 0),
    )


def _with_runs_after_pauses(rows: pd.DataFrame) -> pd.DataFrame:
    """Begin a further `run` after each long pause. The rows are in order of unit, run and time."""
    gap = rows.groupby(["unit", "run"])["time"].diff()
    usual = _per_unit(rows, _intervals(rows), "median")
    changes_step = rows["step"] != rows["step"].shift(fill_value=0)
    is_first_step = rows["step"] == _per_unit(rows, rows["step"], "first")
    starts_over = changes_step & is_first_step & (usual > 0)

    is_pause = ((gap > IDLE_SECONDS) | starts_over) & (gap > IDLE_INTERVALS * usual)
    is_pause &= gap != DAY  # That is midnight, on a clock that gives only the date.
    busy_time = _per_unit(rows, gap.mask(is_pause), "sum")
    ends_a_run = is_pause & (gap > busy_time / 2) & ((gap > HOUR) | changes_step)
    return rows.assign(run=rows["run"] + _per_unit(rows, ends_a_run, "cumsum"))


def _is_last_run_of_its_step(rows: pd.DataFrame) -> pd.Series:
    """A run with under half the samples of the step's longest does not count as one."""
    visit = [rows["unit"], rows["step"]]
    samples = rows.groupby(["unit", "step", "run"])["time"].transform("size")
    is_full = 2 * samples >= samples.groupby(visit).transform("max")
    return rows["run"] == rows["run"].where(is_full).groupby(visit).transform("max")


def note_repairs(
    timings: list[Timing], all_repairs: list[Repairs], inventory: Inventory, audit: Audit
) -> None:
    """Tell the audit what was repaired, and of traces that look odd but were left alone."""
    irregular: dict[Irregularity, set[int]] = {kind: set() for kind in Irregularity}
    for repairs in all_repairs:
        for kind, units in repairs.irregular_units.items():
            irregular[kind].update(units.tolist())
        for reason, units in repairs.dropped.items():
            # They were counted as summarised when they were read.
            audit.count(FileKind.TRACES, "summarised", -len(units))
            audit.dropped(FileKind.TRACES, reason.value, len(units))
    irregular[Irregularity.UNEXPLAINED] = _unlike_most(timings).difference(*irregular.values())
    for kind, found in irregular.items():
        if found:
            example = min(map(inventory.unit_id, found))
            audit.note(f"Traces {kind.value}: {len(found):,}, such as '{example}'.")


def _unlike_most(timings: list[Timing]) -> set[int]:
    """The units that pause or come back to a step, when most do not."""
    unit = np.concatenate([timing.unit for timing in timings])
    pause = np.concatenate([timing.longest_interval for timing in timings])
    revisits = np.concatenate([timing.revisits_a_step for timing in timings])
    usual_pause = np.nanmedian(pause) if np.isfinite(pause).any() else np.inf
    is_unusual = (revisits & (revisits.mean() < 0.5)) | (pause > IDLE_INTERVALS * usual_pause)
    return set(unit[is_unusual].tolist())

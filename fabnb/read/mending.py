"""Mend traces whose samples repeat, tie, go back in time or come from several runs."""

import re
from collections import Counter
from difflib import get_close_matches

import numpy as np
import pandas as pd

from fabnb.read.groups import KEYS, Groups, Samples, joined, taken
from fabnb.read.samples import Sampler, numbered
from fabnb.spelling import key

CLOCK_JUMPS = (3600, 43200, 86400)  # Summer time ends; a clock without a date starts over.
IDLE_SECONDS, IDLE_INTERVALS = 300, 20  # A gap between runs is longer than both.
TICK = 2.0**-20  # Orders tied samples, and adds exactly to any time.


Marks = dict[str, np.ndarray]  # The units that a note is about, or that of each dropped sample.


def respelt_steps(sampler: Sampler, visits: np.ndarray, known: list[str]) -> dict[int, int]:
    """The number of a usual step, for that of each rare one that is a slip of the hand away.
    `visits` has a step for each unit that took it."""
    steps, respelt, units = sampler.steps, {}, Counter(visits.tolist())
    common = [steps[step] for step in steps if units[step] > max(1, max(units.values()) / 50)]
    usual = {key(step): step for step in known or common}
    for number, step in [(n, step) for n, step in steps.items() if key(step) not in usual]:
        for close in get_close_matches(key(step), usual, 1, 0.65):
            own, other = Counter(key(step)), Counter(close)
            # `Etch 2` and `Etch B` are steps of their own.
            marks = {tuple(re.findall(r"\d+|\b\w\b", name)) for name in (key(step), close)}
            if len(marks) == 1 and max((own - other).total(), (other - own).total()) <= 1:
                respelt[number] = int(numbered(0, [usual[close]], steps))
                sampler.columns.audit.note(f"The step '{step}' is read as '{usual[close]}'.")
    return respelt


def mend(rows: Samples) -> tuple[Samples, Samples, Marks]:
    """The mended rows; each `unit`'s `size`, longest `pause` and whether it `returns` to a step;
    and what was done."""
    unit, time = rows["unit"], rows["time"]
    streams, visits, units = Groups(unit, rows["channel"]), Groups(unit, rows["step"]), Groups(unit)
    gaps = np.diff(time[streams.order], prepend=np.nan)
    gaps[streams.starts] = np.nan
    least, most = units.range(streams.restored(gaps))
    by_unit = Groups(visits.first(unit))
    spans = by_unit.reduce(np.add, np.ptp(visits.range(time), axis=0)[by_unit.order])
    returns = spans > np.ptp(units.range(time), axis=0) + 1e-3  # Steps overlap, so some came twice.
    odd = (least <= 0) | ((most > IDLE_INTERVALS * least) & (returns | (most > IDLE_SECONDS)))
    facts = {"unit": units.first(unit), "size": units.sizes, "pause": most, "returns": returns}
    marks: Marks = {}
    if odd.any():
        odd = units.restored(units.spread(odd))
        mended = _mended(pd.DataFrame(taken(rows, odd), copy=False), marks)
        rows = joined([taken(rows, ~odd), {name: mended[name].to_numpy() for name in rows}])
    return rows, facts, marks


def note_mending(sampler: Sampler, facts: Samples, parts: list[Marks]) -> None:
    kinds = dict.fromkeys(what for part in parts for what in part)
    marks = {what: np.concatenate([part[what] for part in parts if what in part]) for what in kinds}
    audit, pause, returns = sampler.columns.audit, facts["pause"], facts["returns"]
    usual = np.nanmedian(pause) if np.isfinite(pause).any() else np.inf
    unusual = (returns & (returns.mean() < 0.5)) | (pause > IDLE_INTERVALS * usual)
    notes = {what: units for what, units in marks.items() if not what.startswith("dropped")}
    unexplained = np.setdiff1d(facts["unit"][unusual], np.concatenate([[0], *notes.values()]))
    notes["that pause or repeat steps, unlike most, and are read as one run"] = unexplained
    for what in marks.keys() - notes:
        audit.count("traces", "summarised", -len(marks[what]))
        audit.count("traces", what, len(marks[what]))
    for what, units in notes.items():
        if len(units):
            audit.note(f"Traces {what}: {len(units):,}, such as '{min(map(sampler.name, units))}'.")


def _mended(whole: pd.DataFrame, marks: Marks) -> pd.DataFrame:
    """Each unit is judged by its own samples alone, so that scoring treats it alike."""
    # A stream's samples should follow one another in time.
    rows = whole[[*KEYS, "time"]].assign(stream=whole.groupby(["unit", "channel"]).ngroup())

    def over(values: pd.Series, how: str, *by: str) -> pd.Series:
        return values.groupby([rows[name] for name in by or ["unit"]]).transform(how)

    def note(what: str, marked: pd.Series) -> pd.Series:
        marks[what] = rows["unit"][marked].unique()
        return marked

    def without(what: str, marked: pd.Series) -> pd.DataFrame:
        marks[f"dropped: {what}"] = rows["unit"][marked].to_numpy()
        return rows[~marked]

    newest_first = over(np.sign(over(rows["time"], "diff", "stream")), "sum") < 0
    rows = rows.iloc[np.argsort(np.where(newest_first, -rows.index, rows.index))]
    tied = rows.index[rows.duplicated(["stream", "time"], keep=False)]
    repeated = whole.loc[tied].duplicated().reindex(rows.index, fill_value=False)
    coarse = over((over(rows["time"], "diff", "stream") == 0) & ~repeated, "mean") > 0.25
    note("with times too coarse to order their samples, so that the row order does", coarse)
    # Under a coarse clock, a steady signal gives equal rows that are all real samples.
    rows = without("repeated sample", repeated & ~coarse)

    gap = over(rows["time"], "diff", "stream")
    back = (gap < 0) & (over(gap < 0, "mean") < 0.2)  # More than that, and the rows are shuffled.
    slack = (10 * over(gap, "median", "stream")).clip(60)
    jump = sum(size * (back & (gap + size).between(0, slack)) for size in CLOCK_JUMPS)
    place = rows[["time", "step"]]
    anew = back & (place == over(place, "first", "stream")).all(axis=1)
    anew &= over(back & ~anew, "sum") == 0  # A clock that restarts with each step is no new run.
    note("whose clock goes back by an hour or a day, which is added again", jump > 0)
    note("whose clock goes back, and which are put in order of time", back & ~anew & (jump == 0))
    rows["time"] += over(jump, "cumsum", "stream")
    rows["run"] = over(anew, "cumsum", "stream")

    rows = rows.sort_values(["unit", "run", "time"], kind="stable")
    gap = over(rows["time"], "diff", "unit", "run")
    usual = over(over(rows["time"], "diff", "stream"), "median")
    moves_on = rows["step"] != rows["step"].shift(fill_value=0)
    starts_over = (rows["step"] == over(rows["step"], "first")) & moves_on & (usual > 0)
    idle = ((gap > IDLE_SECONDS) | starts_over) & (gap > IDLE_INTERVALS * usual) & (gap != 86400)
    idle &= (gap > over(gap.mask(idle), "sum") / 2) & ((gap > 3600) | moves_on)
    rows["run"] += over(idle, "cumsum")
    # A few stray samples are no run of a step.
    size = over(rows["time"], "size", "unit", "step", "run")
    full = rows["run"].where(2 * size >= over(size, "max", "unit", "step"))
    other = rows["run"] != over(full, "max", "unit", "step")
    rows = without("another run", note("of several runs, of which the last counts", other))
    ticks = rows.groupby(["stream", "time"]).cumcount() * coarse[rows.index] * TICK
    return whole.loc[rows.index].assign(time=rows["time"] + ticks)

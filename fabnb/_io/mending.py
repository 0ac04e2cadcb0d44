"""Mend staged traces whose samples repeat, tie, go back in time or come from several runs."""

import re
from collections import Counter
from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from fabnb._io.staging import Staging, write_samples
from fabnb._io.summaries import KEYS, on_duckdb
from fabnb._io.values import key
from fabnb.study.audit import Audit

ROWS_AT_ONCE = 1_000_000
CLOCK_JUMPS = (3600, 43200, 86400)  # Summer time ends; a clock without a date starts over.
IDLE_SECONDS, IDLE_INTERVALS = 300, 20  # A gap between runs is longer than both.
TICK = 2.0**-20  # Orders tied samples, and adds exactly to any time.


def _respelt_steps(staging: Staging, visits: pd.DataFrame, known: list[str]) -> dict[int, int]:
    """The number of a usual step, for that of each rare one that is a slip of the hand away."""
    steps, respelt = staging.steps, {}
    units = visits.groupby("step")["unit"].nunique()
    common = units.index[units > max(1, units.max() / 50)]
    usual = {key(step): step for step in known or [s for s in steps if steps[s] in common]}
    for step in [step for step in steps if key(step) not in usual]:
        for close in get_close_matches(key(step), usual, 1, 0.65):
            own, other = Counter(key(step)), Counter(close)
            # `Etch 2` and `Etch B` are steps of their own.
            marks = {tuple(re.findall(r"\d+|\b\w\b", name)) for name in (key(step), close)}
            if len(marks) == 1 and max((own - other).total(), (other - own).total()) <= 1:
                respelt[steps[step]] = steps.setdefault(usual[close], len(steps))
                staging.columns.audit.note(f"The step '{step}' is read as '{usual[close]}'.")
    return respelt


def _irregular(staging: Staging, visits: pd.DataFrame) -> pd.DataFrame:
    """Each unit's `size`, whether it is `odd` and needs mending, and whether it is `unusual`."""
    streams = pd.concat(staging.streams, ignore_index=True)
    between = streams["first"] - streams.groupby(["unit", "channel"])["last"].shift()
    least = np.fmin(streams["least"], between).groupby(streams["unit"]).min()
    most = np.fmax(streams["most"], between).groupby(streams["unit"]).max()
    by_step, by_unit = (visits.groupby(by)["time"] for by in (["unit", "step"], "unit"))
    spans = (by_step.max() - by_step.min()).groupby("unit").sum()
    returns = spans > by_unit.max() - by_unit.min() + 1e-3  # Steps overlap, so some came twice.
    odd = (least <= 0) | ((most > IDLE_INTERVALS * least) & (returns | (most > IDLE_SECONDS)))
    unusual = (returns & (returns.mean() < 0.5)) | (most > IDLE_INTERVALS * most.median())
    return streams.groupby("unit")[["size"]].sum().assign(odd=odd, unusual=unusual)


def mend(staging: Staging, known_steps: list[str]) -> None:
    """Rewrite the units that need it, a bounded number of rows at a time."""
    files, audit = list(staging.files), staging.columns.audit
    visits = pd.concat(staging.edges).index.to_frame(False)
    respelt, traces = _respelt_steps(staging, visits, known_steps), _irregular(staging, visits)
    misspelt = traces.index.isin(visits["unit"][visits["step"].isin(respelt)])
    sizes = traces["size"][traces["odd"] | misspelt]
    found: dict[str, list[int]] = {}
    for number, units in sizes.groupby(sizes.cumsum() // ROWS_AT_ONCE):
        rows = on_duckdb(files, f"SELECT * FROM staged WHERE unit IN {units.index.tolist()}")
        rows = _mended(rows.replace({"step": respelt}), found, audit)
        staging.files.append(f"{files[0]}-{number}.parquet")
        write_samples(dict(rows.items()), staging.files[-1])
    for file in files if len(sizes) else ():
        rows = pq.read_table(file)
        rows = rows.filter(~np.isin(rows["unit"], sizes.index))
        write_samples(dict(zip(rows.column_names, rows.columns, strict=True)), file)
    unexplained = traces.index[traces["unusual"]].difference(sum(found.values(), []))
    found["that pause or repeat steps, unlike most, and are read as one run"] = list(unexplained)
    for what, marked in found.items():
        if marked:
            audit.note(f"Traces {what}: {len(marked):,}, such as '{staging.names[marked[0]]}'.")


def _mended(whole: pd.DataFrame, found: dict[str, list[int]], audit: Audit) -> pd.DataFrame:
    """Each unit is judged by its own samples alone, so that scoring treats it alike."""
    # A stream's samples should follow one another in time.
    rows = whole[[*KEYS, "time"]].assign(stream=whole.groupby(["unit", "channel"]).ngroup())

    def over(values: pd.Series, how: str, *by: str) -> pd.Series:
        return values.groupby([rows[name] for name in by or ["unit"]]).transform(how)

    def note(what: str, marked: pd.Series) -> pd.Series:
        found.setdefault(what, []).extend(rows["unit"][marked].unique())
        return marked

    def without(what: str, marked: pd.Series) -> pd.DataFrame:
        audit.count("traces", "summarised", -marked.sum())
        audit.count("traces", f"dropped: {what}", marked.sum())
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
    moves_on = rows["step"].diff() != 0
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

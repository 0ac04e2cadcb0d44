"""Mend staged traces whose samples repeat, tie, go back in time or come from several runs."""

import re
from collections import Counter
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fabnb._io.columns import ID_JOIN
from fabnb._io.staging import MOST_SENSORS, write_samples
from fabnb._io.summaries import KEYS
from fabnb._io.values import key
from fabnb.study.audit import Audit

ROWS_AT_ONCE = 2_000_000
STREAM = ["unit", "channel"]  # The samples that should follow one another in time.
CLOCK_JUMPS = (3600, 43200, 86400)  # Summer time ends; a clock without a date starts over.
IDLE_SECONDS, IDLE_INTERVALS = 300, 20  # A gap between runs is longer than both.
TICK = 2.0**-20  # Orders tied samples, and adds exactly to any time.


def respelt_steps(
    steps: dict[str, int], visits: pd.DataFrame, known: list[str], audit: Audit
) -> np.ndarray:
    """For each step's number, itself, or that of a usual step of which it is a rare misspelling."""
    units = visits.groupby("step")["unit"].nunique()
    rare = [
        s for s in steps if units.get(steps[s], 0) <= max(1, units.max() / 50) < units.max() / 5
    ]
    usual = {key(step): step for step in known or steps if known or step not in rare}
    spelling = np.arange(max(len(steps), 1) + len(known), dtype=np.int32)
    for step in [step for step in steps if key(step) not in usual]:
        for close in get_close_matches(key(step), usual, 1, 0.65):
            own, other = Counter(key(step)), Counter(close)
            # `Etch 2` and `Etch B` are steps of their own.
            marks = {tuple(re.findall(r"\d+|\b\w\b", name)) for name in (key(step), close)}
            if len(marks) == 1 and max((own - other).total(), (other - own).total()) <= 1:
                spelling[steps[step]] = steps.setdefault(usual[close], len(steps))
                audit.note(f"The step '{step}' is read as a misspelling of '{usual[close]}'.")
    return spelling


def staged_rows(folder: Path, filters: list[Any], columns: list[str] | None = None) -> pd.DataFrame:
    files = sorted(folder.glob("*.parquet"))
    fields = {f.name: f.with_nullable(True) for file in files for f in pq.read_schema(file)}
    schema = pa.schema(fields.values())
    return pq.read_table(files, columns=columns, filters=filters, schema=schema).to_pandas()


def mend(folder: Path, ids: np.ndarray, spelling: np.ndarray, audit: Audit) -> None:
    """Rewrite the units that need it, a bounded number of rows at a time."""
    files, irregular = sorted(folder.glob("*.parquet")), np.zeros(len(ids), bool)
    at_once = len(ids) * ROWS_AT_ONCE // sum(pq.read_metadata(f).num_rows for f in files) + 1
    found: dict[str, list[int]] = {}
    for low in range(0, len(ids), at_once):
        among = [("unit", ">=", low), ("unit", "<", low + at_once)]
        if len(units := _irregular(staged_rows(folder, among, [*KEYS, "time"]), spelling)):
            rows = staged_rows(folder, [*among, ("unit", "in", units)])
            rows = _mended(rows.assign(step=spelling[rows["step"]]), found, audit)
            write_samples(
                {name: rows[name].to_numpy() for name in rows}, folder / f"{low}m.parquet"
            )
            irregular[units] = True
    for file in files if irregular.any() else ():
        if (gone := irregular[pq.read_table(file, columns=["unit"])["unit"].to_numpy()]).any():
            rest = pq.read_table(file).filter(~gone)
            write_samples({name: rest[name].to_numpy() for name in rest.column_names}, file)
    for what, units in found.items():
        if units:
            audit.note(
                f"Traces {what}: {len(units):,}, such as '{ids[units[0]].replace(ID_JOIN, '/')}'."
            )


def _irregular(keys: pd.DataFrame, spelling: np.ndarray) -> np.ndarray:
    unit, step, channel, time = keys.to_numpy().T
    order = np.argsort(stream := unit * MOST_SENSORS + channel, kind="stable")
    gaps = np.where(np.diff(stream[order]) == 0, np.diff(time[order]), np.nan)
    idle = max(IDLE_SECONDS, IDLE_INTERVALS * gaps[gaps > 0].min(initial=1e18))
    odd = unit[order][1:][(gaps <= 0) | (gaps > idle)]
    return np.union1d(odd, unit[spelling[keys["step"]] != step]).astype(np.int32)


def _mended(rows: pd.DataFrame, found: dict[str, list[int]], audit: Audit) -> pd.DataFrame:
    """Each unit is judged by its own samples alone, so that scoring treats it alike."""

    def over(values: pd.Series, how: str, by: Any = "unit") -> pd.Series:
        return values.groupby([rows[name] for name in np.atleast_1d(by)]).transform(how)

    def note(what: str, marked: pd.Series) -> pd.Series:
        found.setdefault(what, []).extend(rows["unit"][marked].unique().tolist())
        return marked

    def without(what: str, marked: pd.Series) -> pd.DataFrame:
        audit.count("traces", "summarised", -marked.sum())
        audit.count("traces", f"dropped: {what}", marked.sum())
        return rows[~marked]

    newest_first = over(np.sign(over(rows["time"], "diff", STREAM)), "sum") < 0
    rows = rows.iloc[np.argsort(np.where(newest_first, -rows.index, rows.index))]
    tied = rows.duplicated([*KEYS, "time"], keep=False)
    repeated = rows[tied].duplicated().reindex(rows.index, fill_value=False)
    ties = rows[~repeated].groupby(STREAM)["time"].diff().reindex(rows.index)
    coarse = over((ties == 0).astype(float).where(ties.notna()), "mean") > 0.25
    note("with times too coarse to order their samples, so that the row order does", coarse)
    # Under a coarse clock, a steady signal gives equal rows that are all real samples.
    late = rows["time"] < over(rows["time"], "cummax", STREAM)
    rows = without("repeated sample", repeated & (late | ~coarse))

    gap = over(rows["time"], "diff", STREAM)
    back = (gap < 0) & (over(gap < 0, "mean") < 0.2)  # More than that, and the rows are shuffled.
    slack = (10 * over(gap, "median", STREAM)).clip(60)
    jump = sum(size * (back & (gap + size).between(0, slack)) for size in CLOCK_JUMPS)
    anew = back & (
        rows[["time", "step"]] == rows.groupby(STREAM)[["time", "step"]].transform("first")
    ).all(axis=1)
    anew &= over(back & ~anew, "sum") == 0  # A clock that restarts with each step is no new run.
    note("whose clock goes back by an hour or a day, which is added again", jump > 0)
    note("whose clock goes back, and which are put in order of time", back & ~anew & (jump == 0))
    rows = rows.assign(
        time=rows["time"] + over(jump, "cumsum", STREAM), run=over(anew, "cumsum", STREAM)
    )

    rows = rows.sort_values(["unit", "run", "time"], kind="stable")
    gap = over(rows["time"], "diff", ["unit", "run"])
    usual = over(over(rows["time"], "diff", STREAM), "median")
    idle = (gap > IDLE_SECONDS) & (gap > IDLE_INTERVALS * usual) & (gap != 86400)
    idle &= (gap > over(gap.mask(idle), "sum") / 2) & ((gap > 3600) | (rows["step"].diff() != 0))
    rows["run"] += over(idle, "cumsum")
    size = over(rows["time"], "size", ["unit", "step", "run"])
    whole = rows["run"].where(2 * size >= over(size, "max", ["unit", "step"]))
    other = rows["run"] != over(whole, "max", ["unit", "step"])
    rows = without(
        "another run of the unit", note("of several runs, of which the last counts", other)
    )
    ticks = rows.groupby([*STREAM, "time"]).cumcount() * coarse[rows.index] * TICK
    return rows.assign(time=rows["time"] + ticks).drop(columns="run")

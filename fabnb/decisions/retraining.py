"""Join the units and results of a log to a study's own, as the log stood at a stated time."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.decisions.log import UNTIMED, Log, keyed, target_columns
from fabnb.errors import InputError
from fabnb.study.audit import Audit
from fabnb.study.study import Study, take

# The log only grows, so its past can be read again. A date takes in its whole day.
BY_THEN = "(?1 = 'latest' OR substr({}, 1, length(?1)) <= ?1)"
DECISIONS = f"FROM decisions WHERE {BY_THEN.format('scored_at')}"
RESULTS = f"FROM results WHERE run IS NOT NULL AND {BY_THEN.format('recorded_at')}"


def extent(path: Path, until: str) -> list[int]:
    """How many decisions and results had been logged, which is all that DVC needs to know."""
    with Log(path if path.is_file() else None) as log:
        counts = [log.run(f"SELECT count(*) {rows}", until)[0][0] for rows in (DECISIONS, RESULTS)]
    if not counts[0]:
        raise InputError(
            f"`data.log_until` is {until}, but {path} has no unit that was scored by then. It "
            "goes by when `fabnb score` ran, in UTC, and not by the units' own times."
        )
    return counts


def with_logged(study: Study, data: Data, path: Path, audit: Audit) -> Study:
    """A unit that is in both keeps the export's readings, and any result that the export has."""
    if not data.log_until:
        return study
    extent(path, data.log_until)
    with Log(path) as log:
        query = f"SELECT *, max(decision) {DECISIONS} GROUP BY run"
        rows = log.columns(query, data.log_until)
        query = f"SELECT *, max(result) {RESULTS} GROUP BY run, target"
        results = log.columns(query, data.log_until)
        query = f"SELECT key, measured FROM sites WHERE {BY_THEN.format('recorded_at')}"
        sites = dict(log.run(f"{query} ORDER BY rowid", data.log_until))
        rows = take(rows, rows["warning"] != UNTIMED)
        logged = log.study_of(rows, study.layout)
    timed = study.units["time"].notna().any()
    row, column = pd.Index(rows["run"]).get_indexer(results["run"]), target_columns(results, study)
    actual, arrival = np.full((2, len(logged), study.targets.shape[1]), np.nan)
    fits = (row >= 0) & (column >= 0)
    for cells, name in ((actual, "actual"), (arrival, "arrival")):
        cells[row[fits], column[fits]] = results[name][fits]
    units = pd.DataFrame(rows).assign(arrival=np.fmax.reduce(arrival, axis=1, initial=np.nan))
    units["time"] = units["time"] if timed else np.nan
    units["arrival"] = units["arrival"] if data.has_feedback else np.nan
    units["unit"] = units["unit"] if data.id else "logged " + units["run"].astype(str)

    own = study.units.assign(key=keyed(study, bool(data.id))["key"])
    both = pd.concat([own, units.reindex(columns=own.columns)], ignore_index=True)
    same = ["key", "time"] if data.id or not timed else ["time", "domain", "chamber"]
    both["pass"] = both.groupby([both.index < len(own), *same], dropna=False).cumcount()
    unit = both.groupby([*same, "pass"], dropna=False, sort=False).ngroup()
    targets = pd.DataFrame(np.vstack([study.targets, actual]), columns=study.targets.columns)
    arrived = both["arrival"].where(targets.notna().any(axis=1)).groupby(unit).transform("first")
    both["arrival"] = arrived.fillna(both["arrival"])
    unsited = both[~unit.duplicated() & ~both["unit"].isin(study.sites["unit"])]
    named = zip(unsited["unit"], unsited["key"], strict=True)
    added = [
        site | {"unit": name} for name, key in named for site in json.loads(sites.get(key, "[]"))
    ]
    joined = replace(
        study,
        _sites=pd.concat([study.sites, pd.DataFrame(added)], ignore_index=True).astype(
            study.sites.dtypes
        ),
        units=both[study.units.columns].astype(study.units.dtypes),
        context=pd.concat([study.context, logged.context], ignore_index=True),
        targets=targets.groupby(unit).transform("first"),
        values=np.vstack([study.values, logged.values]),
    )
    joined = joined.take(both["time"][~unit.duplicated()].sort_values(kind="stable").index)
    audit.count("log", f"units scored until {data.log_until}", len(logged))
    audit.count("log", "joined to the study", len(joined) - len(study))
    audit.count("log", "already in the exports", len(both) - len(joined))
    return joined

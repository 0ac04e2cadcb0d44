"""Join the units and results of a log to a study's own, as the log stood at a stated time."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.serving.log import UNTIMED, Log, keyed, target_columns
from fabnb.study.audit import Audit
from fabnb.study.study import Study

# The log only grows, so its past can be read again. A date takes in its whole day.
BY_THEN = "(?1 = 'latest' OR substr({}, 1, length(?1)) <= ?1)"
DECISIONS = f"FROM decisions WHERE {BY_THEN.format('scored_at')}"
RESULTS = f"FROM results WHERE run IS NOT NULL AND {BY_THEN.format('recorded_at')}"
SITES = f"SELECT key, measured FROM sites WHERE {BY_THEN.format('recorded_at')} ORDER BY rowid"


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
        logged = _logged(log, data, study)
        sites = dict(log.run(SITES, data.log_until))
    own = study.units.assign(key=keyed(study, bool(data.id))["key"])
    both = pd.concat([own, logged.units.reindex(columns=own.columns)], ignore_index=True)
    timed = own["time"].notna().any()
    both["time"] = both["time"] if timed else np.nan
    same = ["key", "time"] if data.id or not timed else ["time", "domain", "chamber"]
    both["copy"] = both.groupby([both.index < len(own), *same], dropna=False).cumcount()
    unit = both.groupby([*same, "copy"], dropna=False).ngroup()
    targets = pd.concat([study.targets, logged.targets], ignore_index=True)
    arrived = both["arrival"].where(targets.notna().any(axis=1)).groupby(unit).transform("first")
    kept = both.assign(arrival=arrived.fillna(both["arrival"]))[~unit.duplicated()]
    again = kept.groupby("unit").cumcount()  # Later stages need each id only once.
    kept.loc[again > 0, "unit"] += " (run " + (again[again > 0] + 1).astype(str) + ")"
    kept = kept.sort_values("time", kind="stable")

    unsited = kept.loc[~kept["unit"].isin(study.sites["unit"]), ["unit", "key"]].to_numpy()
    added = [s | {"unit": name} for name, key in unsited for s in json.loads(sites.get(key, "[]"))]
    audit.count("log", f"units scored until {data.log_until}", len(logged))
    audit.count("log", "joined to the study", len(kept) - len(study))
    audit.count("log", "already in the exports", len(both) - len(kept))
    parts = (
        kept[study.units.columns].astype(study.units.dtypes),
        pd.concat([study.context, logged.context]).iloc[kept.index],
        targets.groupby(unit).transform("first").iloc[kept.index],
    )
    units, context, targets = (part.reset_index(drop=True) for part in parts)
    values = np.vstack([study.values, logged.values])[kept.index]
    whole = pd.concat([study.sites, pd.DataFrame(added)], ignore_index=True)
    return Study(units, context, targets, values, study.layout, whole.astype(study.sites.dtypes))


def _logged(log: Log, data: Data, like: Study) -> Study:
    """Each run's last decision by then, with its last results, if it has a time and a reading."""
    rows = log.columns(f"SELECT *, max(decision) {DECISIONS} GROUP BY run", data.log_until)
    results = log.columns(f"SELECT *, max(result) {RESULTS} GROUP BY run, target", data.log_until)
    row, column = pd.Index(rows["run"]).get_indexer(results["run"]), target_columns(results, like)
    actual, arrival = np.full((2, len(rows["run"]), like.targets.shape[1]), np.nan)
    fits = (row >= 0) & (column >= 0)
    for cells, name in ((actual, "actual"), (arrival, "arrival")):
        cells[row[fits], column[fits]] = results[name][fits]
    units = pd.DataFrame(rows).assign(arrival=pd.DataFrame(arrival).max(axis=1))
    units["arrival"] = units["arrival"] if data.has_feedback else np.nan
    units["unit"] = units["unit"] if data.id else "logged " + units["run"].astype(str)
    targets = pd.DataFrame(actual, columns=like.targets.columns)
    study = replace(log.study_of(rows, like.layout), units=units, targets=targets)
    return study.take(study.mask.any(axis=1) & (rows["warning"] != UNTIMED))

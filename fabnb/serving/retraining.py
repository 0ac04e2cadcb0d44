"""Join the units and results of a log to a study's own, as the log stood at a stated time."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.serving.log import Log
from fabnb.serving.log.keys import unit_keys
from fabnb.study.audit import Audit
from fabnb.study.layout import Layout
from fabnb.study.study import Study


def extent(path: Path, until: str) -> list[int]:
    """How many decisions and results had been logged by `until`.

    A log only grows, so this is all that DVC needs to tell whether its past is the same.
    """
    with Log(path if path.is_file() else None) as log:
        decisions = log.decisions.count_as_of(until)
        results = log.results.count_as_of(until)
    if not decisions:
        raise InputError(
            f"`data.log_until` is {until}, but {path} has no unit that was scored by then. It "
            "goes by when `fabnb score` ran, in UTC, and not by the units' own times."
        )
    return [decisions, results]


def with_logged(study: Study, data: Data, path: Path, audit: Audit) -> Study:
    """The study with the units that had been logged by `data.log_until`, in time order.

    A unit that is in both keeps the export's readings, and any result that the export has.
    """
    if not data.log_until:
        return study
    extent(path, data.log_until)  # It refuses a log that had nothing by then.
    with Log(path) as log:
        logged = _logged_units(log, data.log_until, data, study.layout)
        logged_sites = log.sites.as_of(data.log_until)

    # These have a row for each exported unit and then for each logged one.
    rows = _rows_of_both(study, logged, named=bool(data.id))
    targets = pd.concat([study.targets, logged.targets], ignore_index=True)
    context = pd.concat([study.context, logged.context], ignore_index=True)
    run = _number_runs(rows, exported=len(study), named=bool(data.id))

    kept = _one_row_per_run(rows, run, has_result=targets.notna().any(axis=1))
    audit.count("log", f"units scored until {data.log_until}", len(logged))
    audit.count("log", "joined to the study", len(kept) - len(study))
    audit.count("log", "already in the exports", len(rows) - len(kept))
    first_results = targets.groupby(run).transform("first")
    return Study(
        units=kept[study.units.columns].astype(study.units.dtypes).reset_index(drop=True),
        context=context.loc[kept.index].reset_index(drop=True),
        targets=first_results.loc[kept.index].reset_index(drop=True),
        values=np.vstack([study.values, logged.values])[kept.index],
        layout=study.layout,
        site_rows=_with_logged_sites(study.sites, kept, logged_sites),
    )


def _logged_units(log: Log, until: str, data: Data, layout: Layout) -> Study:
    """Each run's last inputs and results by then, if it has a reading and a true time."""
    decisions = log.decisions.read(log.decisions.as_of(until))
    results = log.results.as_of(until, decisions.units.run, layout)

    units = decisions.units.frame().assign(key=decisions.units.key, arrival=np.nan)
    if data.has_feedback:
        units["arrival"] = np.fmax.reduce(results.arrival, axis=1)
    if not data.id:  # The ids were row numbers of many files.
        units["unit"] = [f"logged {run}" for run in decisions.units.run]
    targets = pd.DataFrame(results.actual, columns=list(layout.targets))
    study = replace(log.decisions.inputs(decisions.number, layout), units=units, targets=targets)
    return study.take(study.mask.any(axis=1) & ~decisions.untimed)


def _rows_of_both(study: Study, logged: Study, named: bool) -> pd.DataFrame:
    exported = study.units.assign(key=unit_keys(study, named))
    rows = pd.concat([exported, logged.units.reindex(columns=exported.columns)], ignore_index=True)
    if exported["time"].isna().all():  # The log's times are then made up.
        rows["time"] = np.nan
    return rows


def _number_runs(rows: pd.DataFrame, exported: int, named: bool) -> pd.Series:
    """A number for each row, which an exported and a logged row share if they are the same run."""
    identity = ["key", "time"]
    if not named and rows["time"].notna().any():
        identity = ["time", "domain", "chamber"]
    # Where one side has several rows that are alike, they pair off with the other's in order.
    is_exported = rows.index < exported
    occurrence = rows.groupby([is_exported, *identity], dropna=False).cumcount()
    return rows.groupby([*identity, occurrence], dropna=False).ngroup()


def _one_row_per_run(rows: pd.DataFrame, run: pd.Series, has_result: pd.Series) -> pd.DataFrame:
    """Each run's first row, in time order, with the arrival of its result and an id of its own."""
    arrival = rows["arrival"].where(has_result).groupby(run).transform("first")
    kept = rows.assign(arrival=arrival.fillna(rows["arrival"]))[~run.duplicated()]
    occurrence = kept.groupby("unit").cumcount() + 1
    renamed = kept["unit"] + " (run " + occurrence.astype(str) + ")"
    kept = kept.assign(unit=kept["unit"].where(occurrence == 1, renamed))
    return kept.sort_values("time", kind="stable")


def _with_logged_sites(
    sites: pd.DataFrame, units: pd.DataFrame, logged: dict[str, list[dict[str, Any]]]
) -> pd.DataFrame:
    """The export's sites, and the log's for each of `units` that has none there."""
    lacking = units[~units["unit"].isin(sites["unit"])]
    added = [
        site | {"unit": unit}
        for unit, key in zip(lacking["unit"], lacking["key"], strict=True)
        for site in logged.get(key, [])
    ]
    return pd.concat([sites, pd.DataFrame(added)], ignore_index=True).astype(sites.dtypes)

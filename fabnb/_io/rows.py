"""A table's rows, and how a unit's sites, repeats and tables become one."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fabnb._io.batch import Batch
from fabnb._io.columns import ID_JOIN, Columns, without_zeros
from fabnb.errors import InputError


@dataclass
class Rows:
    ids: np.ndarray
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    times: dict[str, np.ndarray] = field(default_factory=dict)  # `time` and `arrival`.
    targets: dict[str, np.ndarray] = field(default_factory=dict)
    sensors: list[str] = field(default_factory=list)
    values: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    tables: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    runs: np.ndarray | None = None  # By unit, once rows have been merged.

    def take(self, rows: np.ndarray) -> "Rows":
        taken: dict[str, Any] = {
            part: {name: column[rows] for name, column in getattr(self, part).items()}
            for part in ("labels", "times", "targets")
        }
        taken |= {part: getattr(self, part)[rows] for part in ("ids", "values", "tables")}
        return replace(self, **taken)


def table_numbers(parts: list[Batch], columns: Columns) -> list[int]:
    """Files that share most of their readings continue one table. Others are joined to it."""
    shared = {name for name, role in columns.roles.items() if role != "target"}
    tables: list[set[str]] = []
    numbers = []
    for own in (set(batch.names) - shared for batch in parts):
        alike = (i for i, t in enumerate(tables) if 2 * len(own & t) > min(len(own), len(t)))
        numbers.append(next(alike, len(tables)))
        tables += [own] * (numbers[-1] == len(tables))
    return numbers


def _joinable(rows: Rows, columns: Columns) -> np.ndarray:
    """The ids by which several tables are joined, once it is clear that nothing is lost."""
    frame = pd.DataFrame({"table": rows.tables, "id": rows.ids, "bare": without_zeros(rows.ids)})
    ids = frame["bare" if frame.groupby(["table", "bare"])["id"].nunique().max() == 1 else "id"]
    alone = frame.groupby(ids)["table"].transform("nunique") == 1
    for _, apart in alone.groupby(rows.tables):
        example = rows.ids[apart.idxmax()].replace(ID_JOIN, "/")
        if apart.all() and apart.size > 1:
            raise InputError(
                f"The files have different columns, so they are joined by `id` (--id). But no id "
                f"of one of them, such as '{example}', is in another. Do they belong together?"
            )
        if apart.any():
            columns.audit.note(f"Rows of one table only: {apart.sum():,}, such as '{example}'.")
    readings = pd.DataFrame(rows.values, columns=rows.sensors).groupby([ids, rows.tables]).last()
    clashes = readings.groupby(level=0).nunique().max()
    for name in clashes.index[clashes > 1]:
        raise InputError(f"Two of the tables differ in '{name}'. Rename one of those columns.")
    return ids.to_numpy()


def one_per_unit(rows: Rows, columns: Columns) -> Rows:
    """At each site the latest value counts; then sites are averaged, and any fail fails."""
    data, size = columns.data, len(rows.ids)
    unit = pd.factorize(_joinable(rows, columns) if rows.tables.any() else rows.ids)[0]
    ids = rows.ids[np.unique(unit, return_index=True)[1]]
    if data.lot in rows.labels:
        lots = pd.Series(rows.labels[data.lot]).replace("", None).groupby(unit).nunique()
        if lots.max() > 1:
            raise InputError(
                f"The id '{ids[lots.idxmax()].replace(ID_JOIN, '/')}' is in several lots, so it "
                f"names several units. Add '{data.lot}' to `id` (--id)."
            )
    site = pd.factorize(rows.labels.get(data.site or "", np.zeros(size)))[0]
    site = site * (rows.tables.max() + 1) + rows.tables  # No table's row replaces another's.
    time, arrival = rows.times["time"], rows.times["arrival"]
    order = np.lexsort((np.nan_to_num(time, nan=-np.inf), np.nan_to_num(arrival, nan=-np.inf)))

    def latest(frame: pd.DataFrame) -> Any:
        return frame.iloc[order].groupby([unit[order], site[order]]).last().groupby(level=0)

    targets, texts = pd.DataFrame(rows.targets), pd.DataFrame(rows.labels, dtype=object)
    everything = pd.concat(
        [targets, texts, pd.DataFrame(rows.times), pd.DataFrame(rows.values)], axis=1
    )
    copies = int(pd.util.hash_pandas_object(everything, index=False).duplicated().sum())
    places = len(set(zip(unit, site, strict=True)))
    columns.audit.count("table", "dropped: exact duplicate", copies)
    columns.audit.count("table", "replaced by a later row of the unit", size - copies - places)
    further = "site or table" if rows.tables.any() else "site"
    columns.audit.count("table", f"merged: a further {further}", places - len(ids))
    if size - copies - places > len(ids) / 2:
        columns.audit.note(
            "Many ids have several rows, and only the latest counts. If the rows are sites, set "
            "`site` (--site); if they are different units, add a column to `id` (--id)."
        )
    by_unit = latest(targets)
    used = np.where(targets.notna().any(axis=1), arrival, np.nan)
    times = latest(pd.DataFrame({"time": time, "arrival": used})).agg(
        {"time": "min", "arrival": "max"}
    )
    first = latest(texts.replace("", None)).first().fillna("")
    readings = pd.util.hash_pandas_object(pd.DataFrame(rows.values).assign(_=0), index=False)
    runs = pd.DataFrame({"time": time, "readings": readings})[~np.isnan(rows.values).all(axis=1)]
    runs = runs.groupby([unit[runs.index], site[runs.index]]).nunique().min(axis=1)
    return replace(
        rows,
        runs=runs.groupby(level=0).max().reindex(range(len(ids)), fill_value=1).clip(1).to_numpy(),
        ids=ids,
        labels={name: first[name].to_numpy(object) for name in first},
        times={role: times[role].to_numpy() for role in rows.times},
        targets={
            name: by_unit[name].agg("max" if data.targets[name].binary else "mean").to_numpy()
            for name in rows.targets
        },
        values=latest(pd.DataFrame(rows.values)).mean().to_numpy(np.float32),
    )

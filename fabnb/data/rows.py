"""A table's rows, and how a unit's sites and repeats become one."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fabnb.data.columns import Columns
from fabnb.data.options import Target
from fabnb.errors import InputError

ID_JOIN = "\x1f"  # Stands for "/" until the join is done, since an id's parts may hold one.


@dataclass
class Rows:
    ids: np.ndarray
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    times: dict[str, np.ndarray] = field(default_factory=dict)  # `time` and `arrival`.
    targets: dict[str, np.ndarray] = field(default_factory=dict)
    sensors: list[str] = field(default_factory=list)
    values: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    kinds: dict[str, Target] = field(default_factory=dict)  # With the passing word filled in.
    runs: np.ndarray | None = None  # By unit, once rows have been merged.

    def take(self, rows: np.ndarray) -> "Rows":
        taken: dict[str, Any] = {
            part: {name: column[rows] for name, column in getattr(self, part).items()}
            for part in ("labels", "times", "targets")
        }
        return replace(self, ids=self.ids[rows], values=self.values[rows], **taken)


def one_per_unit(rows: Rows, columns: Columns) -> Rows:
    """At each site the latest value counts; then sites are averaged, and any fail fails."""
    data, size = columns.data, len(rows.ids)
    unit, ids = pd.factorize(rows.ids)
    if data.lot in rows.labels:
        lots = pd.Series(rows.labels[data.lot]).replace("", None).groupby(unit).nunique()
        if lots.max() > 1:
            raise InputError(
                f"The id '{ids[lots.idxmax()].replace(ID_JOIN, '/')}' is in several lots, so it "
                f"names several units. Add '{data.lot}' to `id` (--id)."
            )
    site = pd.factorize(rows.labels.get(data.site or "", np.zeros(size)))[0]
    blank = np.full(size, np.nan)
    time, arrival = (rows.times.get(role, blank) for role in ("time", "arrival"))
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
    columns.audit.count("table", "merged: a further site", places - len(ids))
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
        ids=np.asarray(ids, object),
        labels={name: first[name].to_numpy(object) for name in first},
        times={role: times[role].to_numpy() for role in rows.times},
        targets={
            name: by_unit[name].agg("max" if rows.kinds[name].binary else "mean").to_numpy()
            for name in rows.targets
        },
        values=latest(pd.DataFrame(rows.values)).mean().to_numpy(np.float32),
    )

"""Read tables of units, and make one row of a unit's sites and repeats."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fabnb._io.assembly import Part, joined
from fabnb._io.batch import Batch
from fabnb._io.columns import ID_JOIN, Columns
from fabnb._io.schema import Schema
from fabnb._io.sites import site_rows
from fabnb._io.values import key, label
from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.study.study import UNIT_STEP, check_size

PASS_MARK = "\x1e"


def read_tables(
    batches: list[Batch], columns: Columns, schema: Schema, kinds: dict[str, Target]
) -> list[Part]:
    """Files that share most of their readings continue one table. Others are joined to it."""
    shared = {name for name, role in columns.roles.items() if role != "target"}
    tables: dict[tuple[frozenset[str], bool], list[Batch]] = {}
    for batch in batches:
        own = frozenset(batch.names.keys() - shared if columns.data.id else ())
        by_site = any(name in batch for name in [*columns.data.site, columns.data.x])
        alike = (other for other, _ in tables if 2 * len(own & other) > min(len(own), len(other)))
        tables.setdefault((next(alike, own), by_site), []).append(batch)
    return [_read_table(table, columns, schema, kinds) for table in tables.values()]


def _read_table(
    batches: list[Batch], columns: Columns, schema: Schema, kinds: dict[str, Target]
) -> Part:
    """A row for each of the files' rows. Its id is empty if any part of it is."""
    data, size = columns.data, sum(batch.size for batch in batches)
    present = {name for batch in batches for name in batch.names}
    check_size(size, 1, len(schema.numbers))
    numbers = [(columns.numbers(batch, schema), np.full(batch.size, np.nan)) for batch in batches]

    def stacked(names: list[str]) -> np.ndarray:
        blocks = [
            np.reshape([found.get(name, blank) for name in names], (len(names), len(blank)))
            for found, blank in numbers
        ]
        return columns.screened(names, np.concatenate(blocks, axis=1))

    labels = {name: words(batches, columns, name) for name in [*data.labels, *schema.texts]}
    ids = np.arange(1, size + 1).astype(str).astype(object)
    if data.id and present.issuperset(map(key, data.id)):
        whole = np.all([labels[name] != "" for name in data.id], axis=0)
        ids = np.where(whole, joined([labels[name] for name in data.id], size, ID_JOIN), "")
    targets = {
        name: _failures(batches, columns, name, kind) if kind.binary else stacked([name])[0]
        for name, kind in kinds.items()
        if key(name) in present
    }
    targets |= {name: stacked([name])[0] for name in schema.sites if key(name) in present}
    times = {
        role: np.concatenate([columns.seconds(batch, name, schema) for batch in batches])
        for role, name in (("time", data.time), ("arrival", data.measured_at))
    }
    if data.x and data.y and key(data.x) in present:
        times |= dict(zip("xy", stacked([data.x, data.y]), strict=True))
    others = {*kinds, *schema.sites, data.x, data.y}
    sensors = [name for name in schema.numbers if name not in others and key(name) in present]
    values, features = stacked(sensors).T[:, None].astype(np.float32), [(s, "") for s in sensors]
    part = Part(schema, ids, labels, targets, times, [UNIT_STEP], features, values)
    if (dies := batches[-1].sites) is not None:
        units = ids[size - batches[-1].size :][dies["row"]]
        part.sites = dies.drop(columns="row").assign(unit=units)[units != ""]
    return part


def one_per_unit(rows: Part, columns: Columns, passes: bool = False) -> Part:
    """At each site the latest value counts. The unit has the sites' mean, and fails if any does."""
    data, audit, named = columns.data, columns.audit, rows.ids != ""
    wide = {name: rows.schema.sites[name] for name in rows.targets if name in rows.schema.sites}
    labels = {"site": next(iter(data.site), None), "test_site": data.test_site, "bin": data.bin}
    about = {role: rows.labels[name] for role, name in labels.items() if name and not wide}
    about = {role: cells for role, cells in about.items() if cells.any()}
    about |= {axis: rows.facts.pop(axis) for axis in "xy" if axis in rows.facts}
    has_sites = bool(wide or about and rows.targets) and rows.sites is None
    if named.all() and len(set(rows.ids)) == len(rows.ids) and not has_sites:
        audit.count("table", "became a unit", len(rows.ids))
        return rows
    places = pd.DataFrame({"unit": rows.ids, "site": "", "x": np.nan, "y": np.nan} | about)
    site = places.groupby(["site", "x", "y"], dropna=False).ngroup()
    if passes:
        later = pd.Series(rows.facts["time"]).groupby([rows.ids, site]).rank(method="dense") - 1
        places["unit"] += later.fillna(0).astype(int).map(PASS_MARK.__mul__)
    unit, ids = pd.factorize(np.where(named, places["unit"], np.nan))
    audit.count("table", "became a unit", len(ids))
    index = pd.MultiIndex.from_arrays([unit, site])
    order = np.lexsort([np.nan_to_num(rows.facts[t], nan=-np.inf) for t in ("time", "arrival")])
    texts, targets, times, values, places = (
        pd.DataFrame(cells, range(len(unit))).set_axis(index).iloc[order[named[order]]]
        for cells in (rows.labels, rows.targets, rows.facts, rows.values[:, 0], places)
    )
    texts = texts.astype(object).replace("", None)
    if data.lot and (lots := texts[data.lot].groupby(level=0).nunique()).max() > 1:
        raise InputError(
            f"The id '{ids[lots.idxmax()].replace(ID_JOIN, '/')}' is in several lots, so it "
            f"names several units. Add '{data.lot}' to `id` (--id)."
        )
    readings = pd.util.hash_pandas_object(values)
    is_copy = pd.concat([texts, targets, times, readings], axis=1).reset_index(names=[-1, -2])
    is_copy = is_copy.duplicated().to_numpy()
    copies, sites = is_copy.sum(), len(times.index.unique())
    audit.count("table", "dropped: no id", len(unit) - len(times))
    audit.count("table", "dropped: exact duplicate", copies)
    audit.count("table", "replaced by a later row of the unit", len(times) - copies - sites)
    audit.count("table", "merged: a further site", sites - len(ids))
    if len(times) - copies - sites > sites / 2:
        if data.has_sites and rows.targets and not has_sites:
            raise InputError("Units have several results, but no site. Add the sites' columns.")
        audit.note(
            "Many ids have several rows, and only the latest counts. If the rows are sites, set "
            "`site` (--site); if they are different units, add a column to `id` (--id)."
        )

    def latest(frame: pd.DataFrame) -> Any:
        return frame.groupby(level=[0, 1]).last().groupby(level=0)

    times["arrival"] = times["arrival"].where(targets.notna().any(axis=1))
    runs = pd.DataFrame({"time": times["time"], "readings": readings})[values.notna().any(axis=1)]
    facts = latest(times).agg({"time": "min", "arrival": "max"})
    facts["runs"] = runs.groupby(level=[0, 1]).nunique().min(axis=1).groupby(level=0).max()
    by_site = targets.groupby(level=[0, 1])
    results = {
        name: cells.groupby(level=0).agg("max" if data.targets[name].binary else "mean")
        for name, cells in by_site.last().drop(columns=list(wide)).items()
    }
    if has_sites:
        tests = places[~is_copy].groupby(level=[0, 1])
        places = tests.last().assign(retests=tests.size() - 1)
        places.update(tests.first().filter(["test_site"]))  # A retest often moves to another.
        rows.sites = site_rows(places, by_site.last(), by_site.first(), data, wide)
        means = rows.sites.groupby(["target", "unit"])["value"].mean()
        for name in set(wide.values()) & set(rows.sites["target"]):
            mean = means[name].reindex(ids).reset_index(drop=True)
            stated = results.get(name, mean)
            if (stated - mean).abs().median() > rows.sites["value"].std() / 2:
                raise InputError(
                    f"'{name}' is not the mean of its sites. Give the target a new name."
                )
            results[name] = mean.fillna(stated)
    return replace(
        rows,
        ids=ids,
        labels={name: c.to_numpy(object) for name, c in latest(texts).first().fillna("").items()},
        targets={name: column.to_numpy() for name, column in results.items()},
        facts={name: column.to_numpy() for name, column in facts.items()},
        values=latest(values).mean().to_numpy(np.float32)[:, None],
    )


def words(batches: list[Batch], columns: Columns, name: str) -> np.ndarray:
    return np.concatenate([columns.labels(batch, name) for batch in batches])


def seen(cells: np.ndarray) -> str:
    counts = Counter(filter(None, cells))
    shown = ", ".join(f"'{word}' ({count:,})" for word, count in counts.most_common(8))
    return shown + ", ..." * (len(counts) > 8) or "no value"


def with_passing(batches: list[Batch], columns: Columns, name: str, target: Target) -> Target:
    """The target, with the one word that passes filled in."""
    if not target.binary or target.passing:
        return target
    cells, meanings = words(batches, columns, name), _meanings(target, columns)
    others = [word for word in dict.fromkeys(cells) if key(word) not in meanings]
    if not any(meanings.get(key(word)) == 1 for word in set(cells)):
        remedy = f"none is {target.fail}. Correct `fail` (--fail), or add data with failures"
    elif len(others) > 1:
        remedy = "which of them pass? List those under `passing` (--pass), or more under `fail`"
    elif not others:
        remedy = "none passes. Add data with passes, or name them under `passing` (--pass)"
    else:
        return target.model_copy(update={"passing": others})
    raise InputError(f"{batches[0].where(name)} holds {seen(cells)}: {remedy}.")


def _meanings(target: Target, columns: Columns) -> dict[str, float]:
    words = {np.nan: [*columns.missing, *columns.data.missing], 0: target.passing, 1: target.fail}
    return {key(label(word)): meaning for meaning in words for word in words[meaning]}


def _failures(batches: list[Batch], columns: Columns, name: str, target: Target) -> np.ndarray:
    cells, meanings = words(batches, columns, name), _meanings(target, columns)
    if others := [word for word in dict.fromkeys(cells) if key(word) not in meanings]:
        columns.audit.note(f"In '{name}', neither pass nor fail, so unmeasured: {others[:8]}.")
    return np.array([meanings.get(key(word), np.nan) for word in cells], float)

"""Read tables of units, a row for each of their rows."""

from collections import Counter

import numpy as np

from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.read.assembly import Part, joined_labels
from fabnb.read.batch import Batch
from fabnb.read.columns import ID_JOIN, ColumnReader
from fabnb.read.values import label
from fabnb.spelling import key
from fabnb.study.schema import Schema
from fabnb.study.study import UNIT_STEP, check_size

PASS_MARK = "\x1e"  # Ends the id of a unit's later pass through the tool.


def read_tables(
    batches: list[Batch], columns: ColumnReader, schema: Schema, kinds: dict[str, Target]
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
    batches: list[Batch], columns: ColumnReader, schema: Schema, kinds: dict[str, Target]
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
        ids = np.where(whole, joined_labels([labels[name] for name in data.id], size, ID_JOIN), "")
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


def words(batches: list[Batch], columns: ColumnReader, name: str) -> np.ndarray:
    return np.concatenate([columns.labels(batch, name) for batch in batches])


def seen(cells: np.ndarray) -> str:
    counts = Counter(filter(None, cells))
    shown = ", ".join(f"'{word}' ({count:,})" for word, count in counts.most_common(8))
    return shown + ", ..." * (len(counts) > 8) or "no value"


def with_passing(batches: list[Batch], columns: ColumnReader, name: str, target: Target) -> Target:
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


def _meanings(target: Target, columns: ColumnReader) -> dict[str, float]:
    words = {np.nan: [*columns.missing, *columns.data.missing], 0: target.passing, 1: target.fail}
    return {key(label(word)): meaning for meaning in words for word in words[meaning]}


def _failures(batches: list[Batch], columns: ColumnReader, name: str, target: Target) -> np.ndarray:
    cells, meanings = words(batches, columns, name), _meanings(target, columns)
    if others := [word for word in dict.fromkeys(cells) if key(word) not in meanings]:
        columns.audit.note(f"In '{name}', neither pass nor fail, so unmeasured: {others[:8]}.")
    return np.array([meanings.get(key(word), np.nan) for word in cells], float)

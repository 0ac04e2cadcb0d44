"""Read the table of units."""

from collections import Counter

import numpy as np

from fabnb._io.batch import Batch
from fabnb._io.columns import ID_JOIN, Columns, joined
from fabnb._io.inference import infer_columns, infer_decimal, infer_times
from fabnb._io.numbers import UNREAD
from fabnb._io.rows import Rows, one_per_unit, table_numbers
from fabnb._io.schema import Schema
from fabnb._io.values import key, label
from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.study.study import check_size


def infer_table(parts: list[Batch], columns: Columns) -> tuple[Schema, dict[str, Target]]:
    """The table's schema, and its targets with the passing word filled in."""
    data, kinds = columns.data, dict(columns.data.targets)
    for batch in parts:
        columns.require(batch, data.id)
    for name, target in data.targets.items():
        if key(name) not in columns.seen:
            raise columns.absent(name, parts[0].file, columns.seen)
        if target.binary and not target.passing:
            kinds[name] = target.model_copy(update={"passing": _passing(parts, columns, name)})
    measured = [name for name, target in kinds.items() if not target.binary]
    schema = infer_columns(parts, columns, Schema(given=data.format, firm=True), measured)
    times = [name for name in (data.time, data.measured_at) if name]
    return infer_times(parts, times, infer_decimal(parts[0], schema), whole=True), kinds


def read_table(
    parts: list[Batch], columns: Columns, schema: Schema, kinds: dict[str, Target]
) -> Rows:
    """A row for each of the files' rows. Its id is empty if any part of it is."""
    data, size = columns.data, sum(batch.size for batch in parts)
    check_size(size, 1, len(schema.numbers))
    numbers = [columns.numbers(batch, schema) for batch in parts]

    def stacked(names: list[str], dtype: type) -> np.ndarray:
        blocks: list[np.ndarray] = []
        for batch, found in zip(parts, numbers, strict=True):
            blank = np.full(batch.size, np.nan)
            block = np.array([found.get(name, blank) for name in names]).reshape(
                len(names), batch.size
            )
            blocks.append(columns.screened(names, block).astype(dtype))
        return np.concatenate(blocks, axis=1).T

    def words(name: str) -> np.ndarray:
        return np.concatenate([columns.labels(batch, name) for batch in parts])

    labels = {
        name: words(name)
        for name in dict.fromkeys([*data.labels, *schema.texts])
        if any(columns.source(batch, name) is not None for batch in parts)
    }
    ids = np.arange(1, size + 1).astype(str).astype(object)
    if data.id and all(name in labels for name in data.id):
        whole = np.all([labels[name] != "" for name in data.id], axis=0)
        ids = np.where(whole, joined([labels[name] for name in data.id], size, ID_JOIN), "")
    targets = {
        name: _failures(words(name), name, kind, columns)
        if kind.binary
        else stacked([name], float)[:, 0]
        for name, kind in kinds.items()
    }
    times = {
        role: np.concatenate([columns.seconds(batch, name, schema) for batch in parts])
        for role, name in (("time", data.time), ("arrival", data.measured_at))
    }
    sensors = [name for name in schema.numbers if name not in kinds and key(name) in columns.seen]
    tables = np.repeat(table_numbers(parts, columns), [batch.size for batch in parts])
    return Rows(ids, labels, times, targets, sensors, stacked(sensors, np.float32), tables)


def as_units(rows: Rows, columns: Columns) -> Rows:
    columns.audit.count("table", "dropped: no id", np.count_nonzero(rows.ids == ""))
    rows = rows if rows.ids.all() else rows.take(rows.ids != "")
    if rows.tables.any() or len(set(rows.ids)) < len(rows.ids):
        rows = one_per_unit(rows, columns)
    columns.audit.count("table", "became a unit", len(rows.ids))
    return rows


def refuse_unread_targets(parts: list[Batch], columns: Columns) -> None:
    for name in columns.data.targets:
        if cell := columns.audit.odd_cells.get((UNREAD, name)):
            raise InputError(
                f"{parts[0].where(name)}: the target holds '{cell}', which is not a number. If it "
                "means a failure, name it with `fail` (--fail); if it means not measured, with "
                f"`missing` (--missing). Values seen: {_seen(_words(parts, columns, name))}."
            )


def _words(parts: list[Batch], columns: Columns, name: str) -> Counter[str]:
    return Counter(word for batch in parts for word in columns.labels(batch, name) if word)


def _seen(counts: Counter[str]) -> str:
    shown = ", ".join(f"'{word}' ({count:,})" for word, count in counts.most_common(8))
    return shown + ", ..." * (len(counts) > 8) or "no value"


def _meanings(target: Target, columns: Columns) -> dict[str, float]:
    words = {np.nan: [*columns.missing, *columns.data.missing], 0: target.passing, 1: target.fail}
    return {key(label(word)): meaning for meaning in words for word in words[meaning]}


def _passing(parts: list[Batch], columns: Columns, name: str) -> list[str]:
    target, counts = columns.data.targets[name], _words(parts, columns, name)
    meanings = _meanings(target, columns)
    others = [word for word in counts if key(word) not in meanings]
    if not any(meanings.get(key(word)) == 1 for word in counts):
        remedy = f"none is {target.fail}. Correct `fail` (--fail), or add data with failures"
    elif len(others) > 1:
        remedy = "which of them pass? List those under `passing` (--pass), or more under `fail`"
    elif not others:
        remedy = "none passes. Add data with passes, or name them under `passing` (--pass)"
    else:
        return others
    raise InputError(f"{parts[0].where(name)} holds {_seen(counts)}: {remedy}.")


def _failures(words: np.ndarray, name: str, target: Target, columns: Columns) -> np.ndarray:
    meanings = _meanings(target, columns)
    if others := [word for word in dict.fromkeys(words) if key(word) not in meanings]:
        columns.audit.note(f"In '{name}', neither pass nor fail, so unmeasured: {others[:8]}.")
    return np.array([meanings.get(key(word), np.nan) for word in words], float)

"""Read the table of units."""

from collections import Counter

import numpy as np
import pyarrow as pa

from fabnb.data.batch import Batch
from fabnb.data.columns import Columns, joined
from fabnb.data.options import Target
from fabnb.data.rows import ID_JOIN, Rows, one_per_unit
from fabnb.data.study import UNIT_STEP, check_size
from fabnb.data.tables import Source, batches
from fabnb.data.times import AmbiguousDates, Clock
from fabnb.data.values import key, label
from fabnb.errors import InputError


def read_table(source: Source, columns: Columns, clock: Clock, *, needs_id: bool) -> Rows:
    data, layout = columns.data, columns.layout
    measured = [name for name, target in data.targets.items() if not target.binary]
    known = layout.features if layout and UNIT_STEP in layout.steps else []
    sensors = [feature.sensor for feature in known if not feature.statistic]
    expected = [*columns.named, *sensors]
    parts: list[Batch] = []
    numbers: list[dict[str, np.ndarray]] = []
    unnamed: dict[str, None] = {}
    for batch in batches(source, data.format, expected, columns.audit, "table"):
        columns.require(batch, data.id if needs_id else [])
        parts.append(batch)
        check_size(sum(part.size for part in parts), 1, len(batch.columns))
        met = columns.meet(batch)
        unnamed |= dict.fromkeys([] if layout else met)
        found = columns.numbers(batch, [*sensors, *measured], list(unnamed), data.format)
        # The text takes far more room than its numbers.
        batch.columns |= {key(n): column for n, column in found.items() if n not in measured}
        numbers.append(found)
    for name in data.targets if not layout else ():
        lacking = [batch for batch in parts if key(name) not in batch.columns]
        if len(lacking) == len(parts):
            raise columns.absent(name, parts[0].file, parts[0].names)
        if lacking:
            columns.audit.note(f"{lacking[0].file} has no column '{name}', so measures no unit.")
    for name in sorted(set(measured) & set(columns.unreadable)) if not layout else ():
        raise InputError(
            f"{parts[0].where(name)}: the target holds '{columns.unreadable[name]}', which is not "
            "a number. If it means a failure, name it with `fail` (--fail); if it means not "
            f"measured, with `missing` (--missing). Values seen: {_seen(parts, columns, name)}."
        )
    # A column is text if the files that say so hold most of its rows.
    votes: Counter[str] = Counter()
    for batch, found in zip(parts, numbers, strict=True):
        for name in unnamed:
            if name in found:
                votes[name] += int((~np.isnan(found[name])).sum())
            elif key(name) in batch.columns:
                votes[name] -= int((columns.labels(batch, name) != "").sum())
    texts = layout.context if layout else [name for name in unnamed if votes[name] < 0]
    for batch, found in zip(parts, numbers, strict=True):
        outvoted = [name for name in unnamed if votes[name] > 0 and name not in found]
        found |= columns.numbers(batch, outvoted, [], data.format) if outvoted else {}
    sensors = [n for n in sensors if key(n) in columns.seen] + [n for n in unnamed if votes[n] > 0]

    def stacked(names: list[str], dtype: type) -> np.ndarray:
        blocks: list[np.ndarray] = []
        for batch, found in zip(parts, numbers, strict=True):
            blank = np.full(batch.size, np.nan)
            block = np.array([found.pop(name, blank) for name in names])
            blocks.append(
                columns.screened(names, block.reshape(len(names), batch.size)).astype(dtype)
            )
        return np.concatenate(blocks, axis=1).T

    binary = [name for name in data.targets if name not in measured]
    wanted = [*data.id, data.lot, data.site, *data.domain, *data.chamber, *data.context]
    labels = {
        name: np.concatenate([columns.labels(batch, name) for batch in parts])
        for name in dict.fromkeys([*wanted, *data.derive, *texts, *binary])
        if name and any(columns.has(batch, name) for batch in parts)
    }
    values = stacked(sensors, np.float32)
    rows = Rows(_ids(labels, data.id, len(values), bool(layout)), labels, {}, {}, sensors, values)
    rows.targets = dict(zip(measured, stacked(measured, float).T, strict=True))
    rows.kinds = dict(layout.targets if layout else data.targets)
    for name in binary:
        words = labels.pop(name, np.full(len(values), "", object))
        rows.targets[name] = _failures(words, name, rows.kinds, columns, parts)
    named = {"time": data.time, "arrival": data.measured_at}
    timing = {role: name for role, name in named.items() if name and key(name) in columns.seen}
    rows.times = _times(parts, timing, clock)
    columns.audit.count("table", "dropped: no id", np.count_nonzero(rows.ids == ""))
    if not rows.ids.all():
        rows = rows.take(rows.ids != "")
    return rows if len(set(rows.ids)) == len(rows.ids) else one_per_unit(rows, columns)


def _ids(labels: dict[str, np.ndarray], names: list[str], size: int, scoring: bool) -> np.ndarray:
    """Empty for a row without an id, unless it is to be scored: then none may be lost."""
    if not names or not all(name in labels for name in names):
        return np.arange(1, size + 1).astype(str).astype(object)
    ids = joined([labels[name] for name in names], size, ID_JOIN).copy()
    for row in np.flatnonzero(np.any([labels[name] == "" for name in names], axis=0)):
        ids[row] = f"row {row + 1}" if scoring else ""
    return ids


def _times(parts: list[Batch], names: dict[str, str], clock: Clock) -> dict[str, np.ndarray]:
    def seconds(batch: Batch, name: str) -> np.ndarray:
        column = batch.columns.get(key(name), pa.chunked_array([[""] * batch.size], pa.string()))
        return clock.seconds(column, batch.where(name))

    pieces: dict[tuple[str, int], np.ndarray] = {}
    for last_try in (False, True):  # One file or column may settle the date order for another.
        for role in names:
            for i, batch in enumerate(parts):
                try:
                    if (role, i) not in pieces:
                        pieces[role, i] = seconds(batch, names[role])
                except AmbiguousDates:
                    if last_try:
                        raise
    return {role: np.concatenate([pieces[role, i] for i in range(len(parts))]) for role in names}


def _seen(parts: list[Batch], columns: Columns, name: str) -> str:
    counts = Counter(word for batch in parts for word in columns.labels(batch, name) if word)
    shown = ", ".join(f"'{word}' ({count:,})" for word, count in counts.most_common(8))
    return shown + ", ..." * (len(counts) > 8) or "no value"


def _failures(
    words: np.ndarray, name: str, kinds: dict[str, Target], columns: Columns, parts: list[Batch]
) -> np.ndarray:
    target, found = kinds[name], dict.fromkeys(words)
    meaning = {key(label(word)): 0.0 for word in target.passing}
    meaning |= {key(label(word)): 1.0 for word in target.fail}
    absent = columns.missing | {key(label(word)) for word in columns.data.missing}
    others = [word for word in found if key(word) not in meaning and key(word) not in absent]
    if not columns.layout and not target.passing:
        any_fail = any(key(word) in meaning for word in found)
        if len(others) != 1 or not any_fail:
            remedy = (
                f"none is {target.fail}. Correct `fail` (--fail), or add data with failures"
                if not any_fail
                else "which of them pass? List those under `passing` (--pass), or more under `fail`"
                if others
                else "none passes. Add data with passes, or name them under `passing` (--pass)"
            )
            raise InputError(
                f"{parts[0].where(name)} holds {_seen(parts, columns, name)}: {remedy}."
            )
        kinds[name] = target.model_copy(update={"passing": others})
        meaning[key(others[0])] = 0.0
    elif others:
        columns.audit.note(f"In '{name}', neither pass nor fail, so unmeasured: {others[:8]}.")
    outcome = {word: meaning.get(key(word), np.nan) for word in found}
    return np.array([outcome[word] for word in words], float)

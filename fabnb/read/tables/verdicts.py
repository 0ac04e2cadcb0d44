"""Read a pass/fail target from its words."""

from collections import Counter

import numpy as np

from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.read.batch import RowBatch
from fabnb.read.cells.text import as_label
from fabnb.read.columns import ColumnReader
from fabnb.spelling import key

PASSED = 0.0
FAILED = 1.0
MOST_LISTED = 8


def with_passing_word(
    name: str, target: Target, batches: list[RowBatch], columns: ColumnReader
) -> Target:
    """Where the options give only the words that fail, the one other word in the column passes."""
    if not target.binary or target.passing:
        return target
    cells = columns.labels(batches, name)
    meanings = _meanings(target, columns)
    others = _unknown_words(cells, meanings)
    if not any(meanings.get(key(word)) == FAILED for word in set(cells)):
        remedy = f"none is {target.fail}. Correct `fail` (--fail), or add data with failures"
    elif len(others) > 1:
        remedy = "which of them pass? List those under `passing` (--pass), or more under `fail`"
    elif not others:
        remedy = "none passes. Add data with passes, or name them under `passing` (--pass)"
    else:
        return target.model_copy(update={"passing": others})
    first = next(batch for batch in batches if name in batch)
    raise InputError(f"{first.where(name)} holds {describe_values(cells)}: {remedy}.")


def read_verdicts(
    name: str, target: Target, batches: list[RowBatch], columns: ColumnReader
) -> np.ndarray:
    """1 for a fail and 0 for a pass. Any other word is NaN: unmeasured, and never a pass."""
    cells = columns.labels(batches, name)
    meanings = _meanings(target, columns)
    unknown = _unknown_words(cells, meanings)[:MOST_LISTED]
    if unknown:
        columns.audit.note(f"In '{name}', neither pass nor fail, so unmeasured: {unknown}.")
    return np.array([meanings.get(key(word), np.nan) for word in cells], float)


def describe_values(cells: np.ndarray) -> str:
    """The commonest values with their counts, for a message."""
    counts = Counter(filter(None, cells))
    listed = [f"'{word}' ({count:,})" for word, count in counts.most_common(MOST_LISTED)]
    if len(counts) > MOST_LISTED:
        listed.append("...")
    return ", ".join(listed) or "no value"


def _meanings(target: Target, columns: ColumnReader) -> dict[str, float]:
    """By each word's key. The target's own words win over those that usually mean no value."""
    vocabulary = [
        ([*columns.missing, *columns.data.missing], np.nan),
        (target.passing, PASSED),
        (target.fail, FAILED),
    ]
    return {key(as_label(word)): meaning for words, meaning in vocabulary for word in words}


def _unknown_words(cells: np.ndarray, meanings: dict[str, float]) -> list[str]:
    return [word for word in dict.fromkeys(cells) if key(word) not in meanings]

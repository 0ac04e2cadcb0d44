"""Join tables and traces by id, as a `Study` of a given layout."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.read.columns import ID_JOIN, ColumnReader
from fabnb.spelling import key
from fabnb.study.schema import Schema
from fabnb.study.study import UNIT_STEP, Layout, Study, check_size

LEADING_ZEROS = re.compile(f"(^|{ID_JOIN})0+(?=\\d+(?:$|{ID_JOIN}))")


@dataclass
class Part:
    """One table, or the traces, with a row for each id."""

    schema: Schema
    ids: np.ndarray
    labels: dict[str, np.ndarray]
    targets: dict[str, np.ndarray]
    facts: dict[str, np.ndarray]  # A table's `time`, `arrival` and `runs`, or `start` and `end`.
    steps: list[str]
    features: list[tuple[str, str]]  # The sensor and the statistic.
    values: np.ndarray
    sites: pd.DataFrame | None = None  # As in a study, with the id as `unit`.


def joined_labels(labels: list[np.ndarray], size: int, separator: str = "/") -> np.ndarray:
    """Labels joined row by row; empty where all of them are."""
    if len(labels) < 2:
        return labels[0] if labels else np.full(size, "", object)
    rows = zip(*labels, strict=True)
    return np.array([separator.join(row) if any(row) else "" for row in rows], object)


def places(parts: list[Part]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Every id, in the order of first appearance, and the place among them of each part's rows."""
    if len(parts) == 1:
        return parts[0].ids, [np.arange(len(parts[0].ids))]
    ids = np.concatenate([part.ids for part in parts])
    # Spreadsheets strip leading zeros, so they are overlooked unless they tell units apart.
    bare = [[LEADING_ZEROS.sub(r"\1", text) for text in part.ids] for part in parts]
    distinct = all(len(set(own)) == len(own) for own in bare)
    codes = pd.factorize(np.array(sum(bare, []), object) if distinct else ids)[0]
    ends = np.cumsum([len(part.ids) for part in parts])
    return ids[np.unique(codes, return_index=True)[1]], np.split(codes, ends[:-1])


def assemble(parts: list[Part], layout: Layout, columns: ColumnReader) -> Study:
    data, (ids, rows) = columns.data, places(parts)

    def gathered(kind: str, name: str, pick: Callable[..., np.ndarray] = np.fmax) -> np.ndarray:
        whole = np.full(len(ids), "", object) if kind == "labels" else np.full(len(ids), np.nan)
        for part, own in zip(parts, rows, strict=True):
            if name in getattr(part, kind):
                whole[own] = pick(whole[own], getattr(part, kind)[name])
        return whole

    def text(names: list[str]) -> np.ndarray:
        return joined_labels([gathered("labels", name, _first) for name in names], len(ids))

    time = end = gathered("facts", "time", np.fmin)
    if "start" in parts[-1].facts:
        first, last = gathered("facts", "start"), gathered("facts", "end")
        if len(lacking := ids[np.isnan(first)]):
            example = lacking[0].replace(ID_JOIN, "/")
            columns.audit.note(f"Units without a trace: {len(lacking):,}, such as '{example}'.")
        # Traces may keep the units' clock, or count from their own start.
        clock, span = parts[-1].schema.clock, last - first
        restarts = clock != "dates" and np.nanmedian(np.abs(first)) <= np.nanmedian(span) / 2
        if clock == ("dates" if layout.dated else "seconds") and not restarts:
            time = np.where(np.isnan(time), first, time)
            end = np.fmax(time, last)
        elif clock:
            columns.audit.note("Trace times are not on the units' clock; they only order samples.")
            end = time + np.nan_to_num(span)
    measured_at = gathered("facts", "arrival")
    delay = np.nan if data.delay_hours is None else data.delay_hours * 3600
    texts = {
        "unit": [name.replace(ID_JOIN, "/") for name in ids],
        "lot": text([data.lot] if data.lot else []),
        "domain": text(data.domain),
        "chamber": text(data.chamber or data.domain),
    }
    units = {name: pd.array(cells, "str") for name, cells in texts.items()} | {
        "named": np.all([text([name]) != "" for name in data.id or [""]], axis=0),
        "runs": np.fmax(gathered("facts", "runs"), 1).astype(int),
        "time": time,
        # No result is known before its unit ends, whatever a date without a time of day says.
        "arrival": np.where(np.isnan(measured_at), end + delay, np.fmax(measured_at, end)),
    }
    context = {name: pd.array(text([name]), "str") for name in layout.context}
    targets = {name: gathered("targets", name) for name in layout.targets}
    frames = [pd.DataFrame(own, range(len(ids)), copy=False) for own in (units, context, targets)]
    sites = [
        part.sites.assign(
            unit=units["unit"][own[pd.Index(part.ids).get_indexer(part.sites["unit"])]]
        )
        for part, own in zip(parts, rows, strict=True)
        if part.sites is not None
    ]
    study = Study(frames[0], frames[1], frames[2], _values(parts, rows, len(ids), layout), layout)
    return study.with_sites(pd.concat(sites, ignore_index=True)) if sites else study


def _first(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    return np.where(earlier == "", later, earlier)


def _values(parts: list[Part], rows: list[np.ndarray], size: int, layout: Layout) -> np.ndarray:
    check_size(size, len(layout.steps), len(layout.features))
    values = np.full((size, len(layout.steps), len(layout.features)), np.nan, np.float32)
    position = {(f.sensor, f.statistic): i for i, f in enumerate(layout.features)}
    steps = {key(step): i for i, step in enumerate(layout.steps)}
    for part, own in zip(parts, rows, strict=True):
        target = np.array([position.get(feature, -1) for feature in part.features], int)
        for i, step in enumerate(map(key, part.steps)):
            if step in steps:
                place = own[:, None], steps[step], target[target >= 0]
                block = part.values[:, i, target >= 0]
                if part is not parts[0] and step == UNIT_STEP:
                    for clash in place[2][(np.abs(block - values[place]) > 0).any(axis=0)]:
                        name = layout.features[clash].name
                        raise InputError(f"Two tables differ in '{name}'. Rename one of them.")
                    block = np.fmax(block, values[place])
                values[place] = block
    return values

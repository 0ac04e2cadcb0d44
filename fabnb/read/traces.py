"""Lay the summaries of tool traces out by unit and step."""

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.read.assembly import Part
from fabnb.read.columns import ID_JOIN, ColumnReader
from fabnb.read.groups import Samples, joined, signals, taken
from fabnb.read.mending import note_mending
from fabnb.read.reduction import reduce
from fabnb.read.samples import Sampler
from fabnb.read.summaries import STATISTICS, Summariser, Summary
from fabnb.read.tables import Source
from fabnb.spelling import key
from fabnb.study.schema import Schema
from fabnb.study.study import UNIT_STEP, Layout, check_size

MOST_FAILED, MOST_OTHERS = 100, 200  # Units whose samples are drawn.


def read_traces(
    source: Source, columns: ColumnReader, schema: Schema, saved: Layout | None, tables: list[Part]
) -> Part:
    """The samples of some units that `tables` has results for go to the audit, to be drawn."""
    known = [f.sensor for f in saved.features if f.statistic] if saved else []
    sampler, audit = Sampler(columns, schema, known), columns.audit
    options = sampler.options
    summarise = Summariser({*audit.shown, *_drawn(tables)}, thinned=not audit.shown)
    engine, known_steps = ("local", saved.steps) if saved else (options.engine, [])
    summaries = reduce(source, sampler, summarise, engine, known_steps)
    if not summaries or not sampler.sensors:
        raise InputError(
            "The traces have no sample with an id, a time, a step and a known sensor. If a "
            f"column names the sensor, set `traces.sensor` and `traces.value`.\n{audit.text()}"
        )
    summaries = _final(summaries, sampler)
    note_mending(sampler, joined([each.units for each in summaries]), [s.marks for s in summaries])
    steps = sampler.steps or {n: f"segment {n + 1}" for n in range(options.segments)}
    steps = {n: f"{step} step" if key(step) == UNIT_STEP else step for n, step in steps.items()}
    check_size(len(sampler.sizes), len(steps), len(sampler.sensors) * len(STATISTICS))
    if summarise.drawn:
        audit.examples = _examples(sampler, steps, joined([each.examples for each in summaries]))
    sensors = list(sampler.sensors.values())
    if len(sensors) == 1 and sampler.schema.texts and not options.sensor:
        audit.note(
            f"The traces have one sensor, '{sensors[0]}'. If another column says which sensor "
            "each row is for, set `traces.sensor` and `traces.value` (--sensor, --value)."
        )
    return _laid_out(sampler, steps, [summary.groups for summary in summaries])


def _drawn(tables: list[Part]) -> list[str]:
    """Failed units, and a spread of the others."""
    for ids, results in ((table.ids, own) for table in tables for own in table.targets.values()):
        failed, measured = ids[results == 1], ids[~np.isnan(results)]
        shown = [*failed[:: len(failed) // MOST_FAILED + 1]]
        shown += [*measured[:: len(measured) // MOST_OTHERS + 1]]
        return [unit.replace(ID_JOIN, "/") for unit in shown]
    return []


def _final(summaries: list[Summary], sampler: Sampler) -> list[Summary]:
    """Less what they say of part of a unit, or of one that was summarised again."""
    if len(summaries) == 1:
        return summaries
    last = {
        unit: number
        for number, summary in enumerate(summaries)
        for unit, size in zip(summary.units["unit"].tolist(), summary.units["size"], strict=True)
        if size == sampler.sizes[unit]
    }
    for number, each in enumerate(summaries):
        if old := [unit for unit in each.units["unit"].tolist() if last[unit] != number]:
            each.marks = {what: units[~np.isin(units, old)] for what, units in each.marks.items()}
            each.units, each.groups, each.examples = (
                taken(rows, ~np.isin(rows["unit"], old))
                for rows in (each.units, each.groups, each.examples)
            )
    return summaries


def _places(numbers: np.ndarray | list[int], among: dict) -> np.ndarray:
    return pd.Index(np.fromiter(among, int)).get_indexer(numbers)


def _laid_out(sampler: Sampler, steps: dict[int, str], found: list[Samples]) -> Part:
    units = {unit: name for unit, name in sampler.units.items() if unit in sampler.sizes}
    keys = joined([{name: own[name] for name in own if isinstance(name, str)} for own in found])
    unit, step = _places(keys["unit"], units), _places(keys["step"], steps)
    start, end = np.full((2, len(units), len(steps)), np.nan)
    np.fmin.at(start, (unit, step), keys["start"])
    np.fmax.at(end, (unit, step), keys["finish"])
    facts = {"start": np.nanmin(start, axis=1), "end": np.nanmax(end, axis=1)}
    visits = (~np.isnan(start)).sum(axis=0)
    offsets = np.nanmedian((start - facts["start"][:, None])[:, visits > 0], axis=0)
    order, names = np.flatnonzero(visits)[np.argsort(offsets, kind="stable")], [*steps.values()]
    listed = ", ".join(f"{names[i]} ({visits[i]:,})" for i in order)
    sampler.columns.audit.note(f"Steps, with the units that took each: {listed}.")

    features = [(sensor, name) for sensor in sampler.sensors.values() for name in STATISTICS]
    values = np.full((len(units), len(steps), len(features) + 1), np.nan, np.float32)
    values[:, :, -1], first = end - start, 0
    for own in found:
        rows, first = slice(first, first + len(own["unit"])), first + len(own["unit"])
        if signals(own):
            sensors = own["channel"][:, None] + signals(own)
            sensors = _places(sensors.ravel(), sampler.sensors).reshape(*sensors.shape, 1)
            places: np.ndarray = sensors * len(STATISTICS) + np.arange(len(STATISTICS))
            statistics = np.stack([own[signal] for signal in signals(own)], 1)
            values[unit[rows, None, None], step[rows, None, None], places] = statistics
    ids, labels = np.array([*units.values()], object), _labels(sampler, units, facts["start"])
    features.append(("duration", ""))
    ordered = [names[i] for i in order]
    return Part(sampler.schema, ids, labels, {}, facts, ordered, features, values[:, order])


def _labels(sampler: Sampler, units: dict[int, str], start: np.ndarray) -> dict[str, np.ndarray]:
    """Each unit's first. An earlier run that was dropped may have been in another chamber."""
    unit, time = (np.concatenate([edge[i] for edge in sampler.edges]) for i in (0, 1))
    unit = _places(unit, units)
    order, labels = np.lexsort((time, time < start[unit] - 1))[::-1], {}
    for name in [*sampler.columns.data.labels, *sampler.schema.texts]:
        parts = [own.get(name, np.full(len(at), "", object)) for at, _, own in sampler.edges]
        cells, spellings = np.concatenate(parts), dict[str, str]()
        filled, labels[name] = order[cells[order] != ""], np.full(len(units), "", object)
        labels[name][unit[filled]] = cells[filled]  # Of a unit's cells, the last assigned stays.
        labels[name][:] = [spellings.setdefault(key(text), text) for text in labels[name]]
    return labels


def _examples(sampler: Sampler, steps: dict[int, str], rows: Samples) -> pd.DataFrame:
    """`unit`, `step`, `sensor`, `sample` and `value`, so that the book can overlay traces."""
    values = np.stack([rows[signal] for signal in signals(rows)])
    filled = ~np.isnan(values)

    def spread(places: np.ndarray) -> np.ndarray:
        return np.broadcast_to(places.astype(np.int32), filled.shape)[filled]

    sensors = rows["channel"] if sampler.options.sensor else np.array(signals(rows))[:, None]
    names = {"unit": {unit: sampler.name(unit) for unit in sampler.units}, "step": steps}
    frame = {}
    for what, among in (names | {"sensor": sampler.sensors}).items():
        numbers = rows.get(what, sensors)
        places = _places(numbers.ravel(), among).reshape(numbers.shape)
        frame[what] = pd.Categorical.from_codes(spread(places), [*among.values()])
    frame |= {"sample": spread(rows["sample"]), "value": values[filled]}
    return pd.DataFrame(frame, copy=False)

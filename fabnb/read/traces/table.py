"""Read traces, and lay their statistics out by unit, step and feature."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.read.columns import ColumnReader
from fabnb.read.contribution import FeatureName, TableContribution, TraceContribution, shown_id
from fabnb.read.files import Source
from fabnb.read.traces.engines import Local, Spark
from fabnb.read.traces.reader import Inventory, SampleReader
from fabnb.read.traces.reduction import summarise_traces
from fabnb.read.traces.repair import note_repairs
from fabnb.read.traces.samples import Samples, concatenate, sensor_numbers
from fabnb.read.traces.summaries import STATISTICS, Statistics, Summariser
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.layout import DURATION, UNIT_STEP, Layout, check_size
from fabnb.study.schema import Schema

MOST_FAILED_DRAWN = 100
MOST_OTHERS_DRAWN = 200


def units_to_draw(tables: list[TableContribution]) -> list[str]:
    """By the first target: the ids of failed units, and of an even spread of measured ones."""
    table = next((table for table in tables if table.results), None)
    if table is None:
        return []
    results = next(iter(table.results.values()))
    failed = table.ids[results == 1]
    measured = table.ids[~np.isnan(results)]
    chosen = [
        *failed[:: len(failed) // MOST_FAILED_DRAWN + 1],
        *measured[:: len(measured) // MOST_OTHERS_DRAWN + 1],
    ]
    return [shown_id(unit) for unit in chosen]


def read_traces(
    source: Source,
    columns: ColumnReader,
    schema: Schema,
    *,
    saved: Layout | None = None,
    drawn: Iterable[str] = (),
) -> TraceContribution:
    """With a `saved` layout, only its sensors are read, and always on this machine.

    The raw samples of the units in `drawn` and in `audit.shown` are left in `audit.examples`.
    """
    audit = columns.audit
    sensors = [feature.sensor for feature in saved.features if feature.statistic] if saved else []
    reader = SampleReader(columns, schema, known_sensors=sensors)
    summariser = Summariser(frozenset([*audit.shown, *drawn]), thins_examples=not audit.shown)
    engine = Spark() if reader.options.engine == "spark" and not saved else Local()
    summaries = summarise_traces(source, reader, summariser, engine, saved.steps if saved else [])
    inventory = reader.inventory
    if not summaries or not inventory.sensors:
        raise InputError(
            "The traces have no sample with an id, a time, a step and a known sensor. If a "
            f"column names the sensor, set `traces.sensor` and `traces.value`.\n{audit.text()}"
        )
    timings = [summary.timing for summary in summaries]
    note_repairs(timings, [summary.repairs for summary in summaries], inventory, audit)
    steps = _step_names(reader)
    check_size(len(inventory.sample_counts), len(steps), len(inventory.sensors) * len(STATISTICS))
    if summariser.drawn:
        examples = concatenate([summary.examples for summary in summaries])
        audit.examples = _examples_frame(examples, steps, inventory)
    _note_possible_long_layout(reader)
    return _as_contribution([summary.statistics for summary in summaries], steps, reader)


def _step_names(reader: SampleReader) -> dict[int, str]:
    """By number. A step may not take the name of the one that holds the table's columns."""
    if not reader.options.step:
        return {number: f"segment {number + 1}" for number in range(reader.options.segments)}
    return {
        number: f"{name} step" if key(name) == UNIT_STEP else name
        for number, name in reader.inventory.steps.items()
    }


def _note_possible_long_layout(reader: SampleReader) -> None:
    sensors = list(reader.inventory.sensors.values())
    if len(sensors) == 1 and reader.schema.texts and not reader.options.sensor:
        reader.columns.audit.note(
            f"The traces have one sensor, '{sensors[0]}'. If another column says which sensor "
            "each row is for, set `traces.sensor` and `traces.value` (--sensor, --value)."
        )


def _positions(numbers: np.ndarray, names: dict[int, str]) -> np.ndarray:
    """Where each of the numbers is among the names, in an array of the same shape."""
    known = pd.Index(np.fromiter(names, int))
    return known.get_indexer(numbers.ravel()).reshape(numbers.shape)


def _as_contribution(
    found: list[Statistics], steps: dict[int, str], reader: SampleReader
) -> TraceContribution:
    inventory = reader.inventory
    units = {unit: id for unit, id in inventory.units.items() if unit in inventory.sample_counts}
    features = [
        FeatureName(sensor, statistic)
        for sensor in inventory.sensors.values()
        for statistic in STATISTICS
    ]
    features.append(FeatureName(DURATION))
    values, starts, ends = _laid_out(found, units, steps, inventory.sensors)
    _account_for_blank_traces(values, units, reader)
    start = np.nanmin(starts, axis=1)
    names = list(steps.values())
    order = _order_of_steps(starts - start[:, None], names, reader.columns.audit)
    return TraceContribution(
        schema=reader.schema,
        ids=np.array(list(units.values()), object),
        labels=_labels(reader, units, start),
        results={},
        steps=[names[step] for step in order],
        features=features,
        values=values[:, order],
        start=start,
        end=np.nanmax(ends, axis=1),
    )


def _account_for_blank_traces(
    values: np.ndarray, units: dict[int, str], reader: SampleReader
) -> None:
    """Samples give a unit its steps' durations, even if none of their cells is a number."""
    audit = reader.columns.audit
    is_blank = np.isnan(values[:, :, : -1 : len(STATISTICS)]).all(axis=(1, 2))
    if is_blank.all():
        raise InputError(f"No reading in the traces is a number.\n{audit.text()}")
    if is_blank.any():
        example = reader.inventory.unit_id(list(units)[is_blank.argmax()])
        audit.note(
            f"Traces in which no reading is a number: {is_blank.sum():,}, such as '{example}'."
        )


def _laid_out(
    found: list[Statistics], units: dict[int, str], steps: dict[int, str], sensors: dict[int, str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `[unit, step, feature]` values, and the `[unit, step]` start and end of each step."""
    shape = (len(units), len(steps))
    values = np.full((*shape, len(sensors) * len(STATISTICS) + 1), np.nan, np.float32)
    starts = np.full(shape, np.nan)
    ends = np.full(shape, np.nan)
    unit_positions = pd.Index(np.fromiter(units, int))  # Made once, as there may be millions.
    for statistics in found:
        unit = unit_positions.get_indexer(statistics.unit)
        step = _positions(statistics.step, steps)
        np.fmin.at(starts, (unit, step), statistics.start)
        np.fmax.at(ends, (unit, step), statistics.end)
        if statistics.signals:
            # These are `[row, signal]`, and then `[row, signal, statistic]`.
            numbers = sensor_numbers(statistics.channel, list(statistics.signals))
            sensor = _positions(numbers, sensors)
            feature = sensor[:, :, None] * len(STATISTICS) + np.arange(len(STATISTICS))
            place = (unit[:, None, None], step[:, None, None], feature)
            values[place] = np.stack(list(statistics.signals.values()), axis=1)
    values[:, :, -1] = ends - starts
    return values, starts, ends


def _order_of_steps(offsets: np.ndarray, names: list[str], audit: Audit) -> np.ndarray:
    """The steps that any unit took, by when they usually begin. `offsets` is `[unit, step]`."""
    units_per_step = (~np.isnan(offsets)).sum(axis=0)
    taken = np.flatnonzero(units_per_step)
    order = taken[np.argsort(np.nanmedian(offsets[:, taken], axis=0), kind="stable")]
    listed = ", ".join(f"{names[step]} ({units_per_step[step]:,})" for step in order)
    audit.note(f"Steps, with the units that took each: {listed}.")
    return order


def _labels(
    reader: SampleReader, units: dict[int, str], start: np.ndarray
) -> dict[str, np.ndarray]:
    """Each unit's earliest label in each column, such as its chamber."""
    labelled = reader.inventory.labelled
    unit = _positions(np.concatenate([samples.unit for samples in labelled]), units)
    time = np.concatenate([samples.time for samples in labelled])
    # An earlier run that was dropped may have been in another chamber, so it is the last resort.
    is_of_dropped_run = time < start[unit] - 1
    worst_first = np.lexsort((time, is_of_dropped_run))[::-1]

    labels = {}
    for name in [*reader.columns.data.labels, *reader.schema.texts]:
        cells = np.concatenate(
            [some.labels.get(name, np.full(len(some.unit), "", object)) for some in labelled]
        )
        filled = worst_first[cells[worst_first] != ""]
        chosen = np.full(len(units), "", object)
        chosen[unit[filled]] = cells[filled]  # Of a unit's cells, the last to be assigned stays.
        labels[name] = _with_one_spelling(chosen)
    return labels


def _with_one_spelling(labels: np.ndarray) -> np.ndarray:
    """Separate workers may each have kept another spelling of one label."""
    spellings: dict[str, str] = {}
    return np.array([spellings.setdefault(key(label), label) for label in labels], object)


def _examples_frame(examples: Samples, steps: dict[int, str], inventory: Inventory) -> pd.DataFrame:
    """A row for each reading: `unit`, `step`, `sensor`, `sample` and `value`."""
    readings = np.stack(list(examples.signals.values()))  # `[signal, sample]`.
    is_filled = ~np.isnan(readings)

    def for_each_reading(numbers: np.ndarray) -> np.ndarray:
        return np.broadcast_to(numbers.astype(np.int32), readings.shape)[is_filled]

    def named(numbers: np.ndarray, names: dict[int, str]) -> pd.Categorical:
        codes = for_each_reading(_positions(numbers, names))
        return pd.Categorical.from_codes(codes, list(names.values()))

    sensors = sensor_numbers(examples.channel, list(examples.signals)).T
    frame = {
        "unit": named(examples.unit, {unit: inventory.unit_id(unit) for unit in inventory.units}),
        "step": named(examples.step, steps),
        "sensor": named(sensors, inventory.sensors),
        "sample": for_each_reading(examples.time),
        "value": readings[is_filled],
    }
    return pd.DataFrame(frame, copy=False)

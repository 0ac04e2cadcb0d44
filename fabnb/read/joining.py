"""Join tables and traces by id, as a `Study` of a given layout."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.durations import DAY, HOUR
from fabnb.errors import InputError
from fabnb.read.contribution import (
    ID_SEPARATOR,
    Contribution,
    FeatureName,
    TableContribution,
    TraceContribution,
    joined_labels,
    shown_id,
)
from fabnb.spelling import key, without_leading_zeros
from fabnb.study.audit import Audit
from fabnb.study.layout import UNIT_STEP, Layout, check_size
from fabnb.study.schema import Clock
from fabnb.study.study import Study

# Every model needs a column of numbers. This one serves a study that has no sensor.
TIME_IN_THE_WEEK = "time in the week"
WEEKDAY_OF_1970 = 3  # It began on a Thursday.


class Join:
    """The units of all contributions: those of the tables in order, then any of the traces."""

    def __init__(
        self, tables: list[TableContribution], traces: TraceContribution | None = None
    ) -> None:
        self.tables = tables
        self.traces = traces
        self.contributions: list[Contribution] = [*tables, traces] if traces else [*tables]
        self.ids, self._positions = _match_ids(self.contributions)

    def __len__(self) -> int:
        return len(self.ids)

    def positions(self, contribution: Contribution) -> np.ndarray:
        """Where each of the contribution's units is among all."""
        number = next(
            number for number, other in enumerate(self.contributions) if other is contribution
        )
        return self._positions[number]

    def is_in(self, contributions: Iterable[Contribution]) -> np.ndarray:
        """Which units any of these contributions has."""
        found = np.zeros(len(self), bool)
        for contribution in contributions:
            found[self.positions(contribution)] = True
        return found

    def numbers(
        self, given: Iterable[tuple[Contribution, np.ndarray]], pick: np.ufunc
    ) -> np.ndarray:
        """One number for each unit. Where several contributions give one, `pick` chooses."""
        numbers = np.full(len(self), np.nan)
        for contribution, values in given:
            units = self.positions(contribution)
            numbers[units] = pick(numbers[units], values)
        return numbers

    def labels(self, name: str) -> np.ndarray:
        """Each unit's label in this column, from the first contribution that gives one."""
        labels = np.full(len(self), "", object)
        for contribution in self.contributions:
            if name in contribution.labels:
                units = self.positions(contribution)
                labels[units] = np.where(
                    labels[units] == "", contribution.labels[name], labels[units]
                )
        return labels

    def results(self, target: str) -> np.ndarray:
        """The highest, so that a unit fails if any table says that it does."""
        given = [
            (contribution, contribution.results[target])
            for contribution in self.contributions
            if target in contribution.results
        ]
        return self.numbers(given, np.fmax)


def _match_ids(contributions: list[Contribution]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Every id in the order of first appearance, and where each contribution's are among them."""
    if len(contributions) == 1:
        return contributions[0].ids, [np.arange(len(contributions[0].ids))]
    ids = np.concatenate([contribution.ids for contribution in contributions])
    # Spreadsheets strip leading zeros, so those are overlooked unless they tell units apart.
    stripped = [
        [without_leading_zeros(unit, ID_SEPARATOR) for unit in contribution.ids]
        for contribution in contributions
    ]
    zeros_matter = any(len(set(units)) < len(units) for units in stripped)
    compared = ids if zeros_matter else np.array(sum(stripped, []), object)
    positions, _ = pd.factorize(compared)
    _, first_mentions = np.unique(positions, return_index=True)
    ends = np.cumsum([len(contribution.ids) for contribution in contributions])
    return ids[first_mentions], np.split(positions, ends[:-1])


def as_study(join: Join, layout: Layout, data: Data, audit: Audit) -> Study:
    """Steps and features that the layout lacks are left out, and those it alone has are NaN.

    Beside the usual columns, `units` has `named` and `conflicting_rows`: see `read_units`.
    """
    units = _units(join, layout, data, audit)
    context = {name: pd.array(join.labels(name), "str") for name in layout.context}
    results = {name: join.results(name) for name in layout.targets}
    values = _values(join, layout)
    if [feature.sensor for feature in layout.features] == [TIME_IN_THE_WEEK]:
        values[:, 0, 0] = (units["time"] / DAY + WEEKDAY_OF_1970) % 7
    study = Study(
        units,
        pd.DataFrame(context, units.index, copy=False),
        pd.DataFrame(results, units.index, copy=False),
        values,
        layout,
    )
    sites = [
        table.sites.assign(unit=units["unit"].array[join.positions(table)[table.sites["unit"]]])
        for table in join.tables
        if table.sites is not None
    ]
    return study.with_sites(pd.concat(sites, ignore_index=True)) if sites else study


def _units(join: Join, layout: Layout, data: Data, audit: Audit) -> pd.DataFrame:
    def text(names: list[str]) -> pd.api.extensions.ExtensionArray:
        return pd.array(joined_labels([join.labels(name) for name in names], len(join)), "str")

    time, end = _time_and_end(join, layout, audit)
    measured_at = join.numbers([(table, table.arrival) for table in join.tables], np.fmax)
    delay = np.nan if data.delay_hours is None else data.delay_hours * HOUR
    conflicts = join.numbers([(table, table.conflicting_rows) for table in join.tables], np.fmax)
    is_named = np.full(len(join), bool(data.id))
    for name in data.id:
        is_named &= join.labels(name) != ""
    units = {
        "unit": pd.array([shown_id(unit) for unit in join.ids], "str"),
        "lot": text([data.lot] if data.lot else []),
        "domain": text(data.domain),
        "chamber": text(data.chamber or data.domain),
        "named": is_named,
        "conflicting_rows": np.fmax(conflicts, 1).astype(int),
        "time": time,
        # No result is known before its unit ends, whatever a date without a time of day says.
        "arrival": np.where(np.isnan(measured_at), end + delay, np.fmax(measured_at, end)),
    }
    return pd.DataFrame(units, range(len(join)), copy=False)


def _time_and_end(join: Join, layout: Layout, audit: Audit) -> tuple[np.ndarray, np.ndarray]:
    """When each unit's processing began and ended. Only traces can tell the two apart."""
    time = join.numbers([(table, table.time) for table in join.tables], np.fmin)
    traces = join.traces
    if not traces:
        return time, time
    first = join.numbers([(traces, traces.start)], np.fmax)
    last = join.numbers([(traces, traces.end)], np.fmax)
    untraced = join.ids[np.isnan(first)]
    if len(untraced):
        audit.note(f"Units without a trace: {len(untraced):,}, such as '{shown_id(untraced[0])}'.")

    if _is_on_the_units_clock(traces, layout):
        time = np.where(np.isnan(time), first, time)
        return time, np.fmax(time, last)
    if traces.schema.clock:
        audit.note("Trace times are not on the units' clock; they only order samples.")
        return time, time + np.nan_to_num(last - first)
    return time, time


def _is_on_the_units_clock(traces: TraceContribution, layout: Layout) -> bool:
    if layout.dated:
        return traces.schema.clock is Clock.DATES
    if traces.schema.clock is not Clock.SECONDS:
        return False
    usual_length = np.nanmedian(traces.end - traces.start)
    starts_near_zero = np.nanmedian(np.abs(traces.start)) <= usual_length / 2
    return not starts_near_zero  # If it does, each trace counts from its own start.


def _values(join: Join, layout: Layout) -> np.ndarray:
    shape = (len(join), len(layout.steps), len(layout.features))
    check_size(*shape)
    values = np.full(shape, np.nan, np.float32)
    step_numbers = {key(step): number for number, step in enumerate(layout.steps)}
    feature_numbers = {
        FeatureName(feature.sensor, feature.statistic): number
        for number, feature in enumerate(layout.features)
    }
    for contribution in join.contributions:
        features = np.array(
            [feature_numbers.get(feature, -1) for feature in contribution.features], int
        )
        is_used = features >= 0
        for number, step in enumerate(map(key, contribution.steps)):
            if step not in step_numbers:
                continue
            place = (join.positions(contribution)[:, None], step_numbers[step], features[is_used])
            block = contribution.values[:, number, is_used]
            if step == UNIT_STEP and contribution is not join.contributions[0]:
                block = _combined(values[place], block, features[is_used], layout)
            values[place] = block
    return values


def _combined(
    earlier: np.ndarray, later: np.ndarray, features: np.ndarray, layout: Layout
) -> np.ndarray:
    """Two tables may give the same sensor, so long as they agree wherever both have a reading."""
    differing = features[(np.abs(later - earlier) > 0).any(axis=0)]
    if len(differing):
        name = layout.features[differing[0]].name
        raise InputError(f"Two tables differ in '{name}'. Rename one of them.")
    return np.fmax(later, earlier)

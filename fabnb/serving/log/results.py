"""The log's `results`, a row for each value that was recorded for a unit and target."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fabnb.policy.units import Results, Table
from fabnb.serving.log.database import Database, stamped_by
from fabnb.serving.log.decisions import SEEMS_EARLY_BY, units_in
from fabnb.serving.log.keys import NOT_LOGGED, KeyedUnits, same_lot
from fabnb.study.layout import Layout


@dataclass(frozen=True)
class LoggedResults(Table):
    """Some units' results, as `[unit, target]`."""

    number: np.ndarray  # `NOT_LOGGED` where there is none.
    actual: np.ndarray
    arrival: np.ndarray
    stated_time: np.ndarray  # The time that its file gave: its unit's, its measurement's, or NaN.
    waiting: np.ndarray  # Whether it was recorded before its unit was scored, and has no run yet.

    @classmethod
    def none(cls, units: int, targets: int) -> Self:
        blank = np.full((units, targets), np.nan)
        number = np.full(blank.shape, NOT_LOGGED)
        return cls(number, blank, blank, blank, waiting=np.zeros(blank.shape, bool))


class ResultTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self,
        units: KeyedUnits,
        actual: np.ndarray,
        stated_time: np.ndarray,
        layout: Layout,
        recorded_at: str,
    ) -> None:
        """Log each value of `actual` that is not NaN. Both arrays are `[unit, target]`."""
        rows, columns = np.nonzero(~np.isnan(actual))
        units = units[rows]
        has_run = units.run != NOT_LOGGED
        new = {
            "run": np.where(has_run, units.run, np.nan),
            "unit": units.unit,
            "key": units.key,
            "lot": units.lot,
            "target": np.array(list(layout.targets), object)[columns],
            "pass_fail": np.array([spec.binary for spec in layout.targets.values()])[columns],
            "actual": actual[rows, columns],
            # With no time of its own, a result is known to every unit after its own from now on.
            "arrival": np.fmax(units.arrival, np.where(has_run, units.time, np.nan)),
            "recorded_at": np.full(len(rows), recorded_at, object),
            "stated_time": stated_time[rows, columns],
        }
        self._database.insert("results", new)

    def supersede(self, numbers: np.ndarray) -> None:
        query = "UPDATE results SET current = 0 WHERE result IN (SELECT value FROM json_each(?))"
        self._database.rows(query, numbers)

    def current(
        self, units: KeyedUnits, layout: Layout, starting: np.ndarray | bool = False
    ) -> LoggedResults:
        """The results of each unit's run or, failing that, those that wait for it.

        One result waits for each key, lot, target and stated time. It is for a unit that has that
        time, or for any if either has none. But its time may be the measurement's, so a unit whose
        run is `starting` takes the first that is timed after it or, failing that, just before.
        """
        select = "SELECT n.key AS row, r.* FROM json_each(?) n CROSS JOIN results r ON r.current"
        of_runs = f"{select} AND r.run = n.value"
        waiting = f"{select} AND r.run IS NULL AND r.key = n.value"  # `n.key` is only a position.
        found = self._database.columns(f"{of_runs} UNION ALL {waiting}", units.run, units.key)
        rows = found["row"].astype(int)
        is_waiting = np.isnan(found["run"].astype(float))
        lag = found["stated_time"].astype(float) - units.time[rows]

        in_lot = np.fromiter(map(same_lot, units.lot[rows], found["lot"], strict=True), bool)
        may_be_measured = np.broadcast_to(starting, len(units))[rows] & (lag >= -SEEMS_EARLY_BY)
        fits = in_lot & (~is_waiting | np.isnan(lag) | (lag == 0) | may_be_measured)

        # The best goes last, where it counts: the run's own, then the nearest in time that does
        # not precede the unit, then the newest.
        distance = np.nan_to_num(np.abs(lag), nan=np.inf)
        order = np.lexsort([found["result"].astype(int), -distance, lag >= 0, ~is_waiting])
        order = order[fits[order]]
        found = {name: column[order] for name, column in found.items()}
        return _logged_results(found, _Grid.of(found, rows[order], len(units), layout))

    def newest(
        self, version: str, before: float, layout: Layout, most: int
    ) -> tuple[np.ndarray, Results]:
        """The last results to arrive before a time, by unit, and those units' current decisions.

        Only where `version` made a decision do its results come with answers and misses.
        """
        query = """
            SELECT d.decision, d.unit, d.lot, domain, chamber, time, arrival, r.target, pass_fail,
                actual, raw, abs(actual - predicted) / scale AS scaled_error
            FROM results r CROSS JOIN decisions d ON d.run = r.run AND d.current
            LEFT JOIN predictions p
                ON p.decision = d.decision AND p.target = r.target AND model = ? AND raw IS NOT NULL
            WHERE r.current AND r.run IS NOT NULL AND arrival < ? ORDER BY arrival DESC LIMIT ?"""
        found = self._database.columns(query, version, before, most)
        is_wanted = _target_columns(found, layout) >= 0
        found = {name: column[is_wanted] for name, column in found.items()}

        # A unit's first row has the last of its results to arrive, and gives the unit's `arrival`.
        numbers = found["decision"].astype(int)
        decisions, first_rows, rows = np.unique(numbers, return_index=True, return_inverse=True)
        grid = _Grid.of(found, rows, len(decisions), layout)
        results = Results(
            units=units_in(found)[first_rows],
            actual=grid.filled(found["actual"]),
            raw=grid.filled(found["raw"]),
            scaled_error=grid.filled(found["scaled_error"]),
        )
        return decisions, results

    def as_of(self, until: str, runs: np.ndarray, layout: Layout) -> LoggedResults:
        """The results that were current for these runs at a UTC time."""
        # Beside `max`, SQLite takes the other columns from the row that has the maximum.
        query = f"""
            SELECT *, max(result) FROM results WHERE run IS NOT NULL AND {stamped_by("recorded_at")}
            GROUP BY run, target"""
        found = self._database.columns(query, until)
        rows = pd.Index(runs).get_indexer(found["run"].astype(int))
        return _logged_results(found, _Grid.of(found, rows, len(runs), layout))

    def count_as_of(self, until: str) -> int:
        query = (
            f"SELECT count(*) FROM results WHERE run IS NOT NULL AND {stamped_by('recorded_at')}"
        )
        return self._database.value(query, until)


@dataclass(frozen=True)
class _Grid:
    """Where each row of a query belongs in an array of `[unit, target]`; -1 is nowhere."""

    rows: np.ndarray
    columns: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, found: dict[str, np.ndarray], rows: np.ndarray, units: int, layout: Layout) -> Self:
        return cls(rows, _target_columns(found, layout), (units, len(layout.targets)))

    def filled(self, values: np.ndarray, blank: float = np.nan) -> np.ndarray:
        """Of two values for one place, the later counts."""
        grid = np.full(self.shape, blank)
        belongs = (self.rows >= 0) & (self.columns >= 0)
        grid[self.rows[belongs], self.columns[belongs]] = values[belongs]
        return grid


def _target_columns(found: dict[str, np.ndarray], layout: Layout) -> np.ndarray:
    """Each result's place among the targets. It is -1 if none has both its name and its kind."""
    places = {(name, spec.binary): i for i, (name, spec) in enumerate(layout.targets.items())}
    targets = zip(found["target"], found["pass_fail"], strict=True)
    return np.array([places.get(target, -1) for target in targets], int)


def _logged_results(found: dict[str, np.ndarray], grid: _Grid) -> LoggedResults:
    return LoggedResults(
        number=grid.filled(found["result"], blank=NOT_LOGGED),
        actual=grid.filled(found["actual"]),
        arrival=grid.filled(found["arrival"]),
        stated_time=grid.filled(found["stated_time"]),
        waiting=grid.filled(np.isnan(found["run"].astype(float)), blank=False),
    )

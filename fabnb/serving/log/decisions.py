"""The log's `decisions`, a row for each scoring of a unit, with their `predictions`."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fabnb.durations import DAY
from fabnb.policy.batch import Batch, Entry, Ledger
from fabnb.policy.decisions import Action, Basis, Decisions, Predictions
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.plan import RANKED
from fabnb.policy.units import Table, Units
from fabnb.serving.log import cells, inputs
from fabnb.serving.log.database import Database, stamped_by
from fabnb.serving.log.keys import NOT_LOGGED, KeyedUnits, same_lot
from fabnb.study.layout import Layout
from fabnb.study.study import Study

MISSING_TIME = Doubt(DoubtKind.MISSING_TIME)
# A result cannot precede its run, but a bare date or another time zone makes it seem to.
SEEMS_EARLY_BY = DAY
MOST_RUNS = 1000  # Of one key, that are searched for the right lot.
# These decisions, in this order, as `d`.
LISTED = "json_each(?) n CROSS JOIN decisions d ON d.decision = n.value"
WITH_RESULTS = "LEFT JOIN results r ON r.current AND r.run = d.run AND r.target = p.target"
NUMBER_COLUMNS = ["raw", "scale", "predicted", "low", "high", "risk", "chance_measured", "priority"]
NUMBER_COLUMNS += ["time", "arrival", "actual"]
RECORD_COLUMNS: dict[str, Callable[[Any], Any]] = {
    "action": Action,
    "basis": Basis,
    "doubts": cells.read_doubts,
    "reasons": cells.read_reasons,
    "advice": cells.read_advice,
}


@dataclass(frozen=True)
class LoggedDecisions(Table):
    """What the log says of some decisions, apart from their readings and predictions."""

    number: np.ndarray
    units: KeyedUnits  # Their `arrival` is when a result was due.
    warning: np.ndarray  # A `Doubt` or None.
    model: np.ndarray
    basis: np.ndarray
    chance_measured: np.ndarray

    @property
    def untimed(self) -> np.ndarray:
        """Which units came without a time, so that the one in the log is made up."""
        return np.array([warning == MISSING_TIME for warning in self.warning], bool)


class DecisionTable:
    """Decisions are known by their numbers. Methods that take numbers answer in the same order."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Writing.

    def add(
        self, units: KeyedUnits, batch: Batch, decisions: Decisions, version: str, scored_at: str
    ) -> KeyedUnits:
        """Log the decisions on `batch`, and return its `units`, now each with its run."""
        # They are numbered in time order, so the last one has the plan's final state.
        in_time = np.argsort(units.time, kind="stable")
        last = self._database.value("SELECT coalesce(max(decision), 0) FROM decisions")
        numbers = last + 1 + np.argsort(in_time)
        runs = np.where(units.run == NOT_LOGGED, numbers, units.run)

        study = batch.study
        contexts = study.context.to_dict("records") or [{}] * len(study)
        columns: dict[str, np.ndarray | Sequence] = {
            "decision": numbers,
            "run": runs,
            "unit": units.unit,
            "key": units.key,
            "lot": units.lot,
            "domain": units.domain,
            "chamber": units.chamber,
            "time": units.time,
            "due": units.arrival,
            "warning": [cells.write_warning(warning) for warning in batch.warnings],
            "context": [json.dumps(context) for context in contexts],
            "layout": [inputs.layout_number(self._database, study.layout)] * len(study),
            "inputs": inputs.pack(study.table),
            "model": [version] * len(study),
            "scored_at": [scored_at] * len(study),
            "action": [action.value for action in decisions.action],
            "basis": [basis.value for basis in decisions.basis],
            "chance_measured": decisions.chance_measured,
            "priority": decisions.priority,
            "skips": decisions.skips,
            "debt": decisions.debt,
        }
        self._database.insert("decisions", columns)
        for target, predictions in decisions.predictions.items():
            self._add_predictions(numbers, target, predictions)
        return replace(units, run=runs)

    def _add_predictions(self, numbers: np.ndarray, target: str, predictions: Predictions) -> None:
        columns: dict[str, np.ndarray | Sequence] = {
            "decision": numbers,
            "target": [target] * len(numbers),
            "raw": predictions.raw,
            "scale": predictions.scale,
            "predicted": predictions.predicted,
            "low": predictions.low,
            "high": predictions.high,
            "risk": predictions.risk,
            "doubts": [cells.write_doubts(doubts) for doubts in predictions.doubts],
            "reasons": [cells.write_reasons(reasons) for reasons in predictions.reasons],
            "advice": [cells.write_advice(advice) for advice in predictions.advice],
        }
        self._database.insert("predictions", columns)

    def supersede(self, numbers: np.ndarray) -> None:
        query = (
            "UPDATE decisions SET current = 0 WHERE decision IN (SELECT value FROM json_each(?))"
        )
        self._database.rows(query, numbers)

    # Finding decisions.

    def find(self, units: KeyedUnits, any_time: np.ndarray) -> np.ndarray:
        """The number of each unit's current decision, or `NOT_LOGGED`.

        An id at another time or in another lot is another run. But where `any_time` is set, a
        unit that has no run at its time is taken to mean the latest one that had begun by then
        or, failing that, the latest of all.
        """
        numbers = np.full(len(units), NOT_LOGGED)
        units_with_key = Counter(units.key)
        for row, key in enumerate(units.key):
            runs = self._runs_of(key, float(units.time[row]), any_time[row])
            in_lot = [(number, unit) for number, unit, lot in runs if same_lot(lot, units.lot[row])]
            spelt_alike = [number for number, unit in in_lot if unit == units.unit[row]]
            if spelt_alike:
                numbers[row] = spelt_alike[0]
            elif in_lot and units_with_key[key] == 1:  # Beside a `7`, an `07` is another unit.
                numbers[row], _ = in_lot[0]
        return numbers

    def _runs_of(self, key: str, time: float, any_time: bool) -> list[tuple]:
        """The current decision, id and lot of each run that might be meant."""
        select = "SELECT decision, unit, lot, time FROM decisions WHERE current AND key = ?"
        runs = self._database.rows(f"{select} AND time = ?", key, time)
        if not runs:  # It may have been scored before its time was known.
            query = f"{select} AND json_extract(warning, '$.kind') = ?"
            runs = self._database.rows(query, key, DoubtKind.MISSING_TIME.value)
        if not runs and any_time:
            runs = self._database.rows(f"{select} ORDER BY time DESC LIMIT ?", key, MOST_RUNS)
            runs.sort(key=lambda run: run[-1] > time + SEEMS_EARLY_BY)
        return [(number, unit, lot) for number, unit, lot, _ in runs]

    def before(self, domain: str, chamber: str, time: float, most: int) -> list[int]:
        """The current decisions on the units that ran last in a chamber before `time`."""
        query = """
            SELECT decision FROM decisions WHERE current AND domain = ? AND chamber = ? AND time < ?
            ORDER BY time DESC LIMIT ?"""
        return [number for (number,) in self._database.rows(query, domain, chamber, time, most)]

    def newest(self, most: int) -> list[int]:
        """Those of the last decisions to be made that are still current."""
        query = "SELECT decision, current FROM decisions ORDER BY decision DESC LIMIT ?"
        return [number for number, current in self._database.rows(query, most) if current]

    def times(self, domain: str, chamber: str, until: float, most: int) -> np.ndarray:
        """When a chamber's last units up to a time ran."""
        query = """
            SELECT time FROM decisions WHERE current AND domain = ? AND chamber = ? AND time <= ?
            ORDER BY time DESC LIMIT ?"""
        return np.array(
            [time for (time,) in self._database.rows(query, domain, chamber, until, most)]
        )

    def first_of_runs(self, first_run: int, last_run: int) -> np.ndarray:
        """The decision with which each run in this range began, even if it is superseded."""
        query = "SELECT decision FROM decisions WHERE decision = run AND decision BETWEEN ? AND ?"
        return self._database.columns(query, first_run, last_run)["decision"].astype(int)

    def as_of(self, until: str) -> np.ndarray:
        """The decision that was current for each run at a UTC time."""
        query = f"""
            SELECT max(decision) AS decision FROM decisions WHERE {stamped_by("scored_at")}
            GROUP BY run ORDER BY run"""
        return self._database.columns(query, until)["decision"].astype(int)

    def count_as_of(self, until: str) -> int:
        query = f"SELECT count(*) FROM decisions WHERE {stamped_by('scored_at')}"
        return self._database.value(query, until)

    # Reading decisions.

    def read(self, numbers: np.ndarray) -> LoggedDecisions:
        query = f"""
            SELECT decision, run, unit, d.key, lot, domain, chamber, time, due AS arrival, warning,
                model, basis, chance_measured
            FROM {LISTED} ORDER BY n.key"""
        found = self._database.columns(query, numbers)
        units = KeyedUnits(**vars(units_in(found)), key=found["key"], run=found["run"].astype(int))
        return LoggedDecisions(
            number=found["decision"].astype(int),
            units=units,
            warning=np.fromiter(map(cells.read_warning, found["warning"]), object),
            model=found["model"],
            basis=np.fromiter(map(Basis, found["basis"]), object),
            chance_measured=found["chance_measured"].astype(float),
        )

    def inputs(self, numbers: np.ndarray | pd.Series, layout: Layout) -> Study:
        """The units as they were scored, without targets. `units` also says which were `held`."""
        query = f"""
            SELECT unit, lot, domain, chamber, time, due AS arrival, action, context, layout, inputs
            FROM {LISTED} ORDER BY n.key"""
        found = self._database.columns(query, np.asarray(numbers, int))
        units = units_in(found).frame()
        units["held"] = found["action"] == Action.HOLD
        contexts = json.loads(f"[{','.join(found['context'])}]")  # One call is much the faster.
        texts = {name: [context.get(name, "") for context in contexts] for name in layout.context}
        return Study(
            units=units,
            context=pd.DataFrame(texts, units.index, dtype=str),
            targets=pd.DataFrame(index=units.index),
            values=inputs.unpack(self._database, found["inputs"], found["layout"], layout),
            layout=layout,
        )

    def last_time(self) -> float:
        """The time of the unit that was decided last, or 0 in an empty log."""
        query = "SELECT time FROM decisions ORDER BY decision DESC LIMIT 1"
        return self._database.value(query) or 0.0

    def ledger(self, version: str, chambers: Iterable[str], runs: np.ndarray) -> Ledger:
        """The plan's state, for a batch of these runs. Only its priorities go by the model."""
        skips = {}
        for chamber in chambers:
            query = "SELECT skips FROM decisions WHERE chamber = ? ORDER BY decision DESC LIMIT 1"
            count = self._database.value(query, chamber)
            if count is not None:
                skips[chamber] = count

        # Twice as many as are ranked, since some will be untrusted or superseded.
        query = """
            SELECT priority FROM (
                SELECT decision, current, model, priority FROM decisions
                ORDER BY decision DESC LIMIT ?
            ) WHERE current AND model = ? AND priority IS NOT NULL ORDER BY decision"""
        priorities = [priority for (priority,) in self._database.rows(query, 2 * RANKED, version)]
        debt = self._database.value("SELECT debt FROM decisions ORDER BY decision DESC LIMIT 1")
        return Ledger(priorities, debt or 0.0, skips, self._entries(runs))

    def _entries(self, runs: np.ndarray) -> dict[int, Entry]:
        """For each run that is logged, by its position: its whole charge, and its last basis."""
        # A decision's charge is its change to the debt. Beside `max`, SQLite takes `basis` from
        # the row that has the maximum.
        query = """
            SELECT n.key, total(d.debt - coalesce(previous.debt, 0)), d.basis, max(d.decision)
            FROM json_each(?) n CROSS JOIN decisions d ON d.run = n.value
            LEFT JOIN decisions previous ON previous.decision = d.decision - 1
            GROUP BY n.key"""
        return {
            # A larger change came from a new plan, which wrote the debt off.
            row: Entry(charge if abs(charge) <= 1 else 0.0, Basis(basis))
            for row, charge, basis, _ in self._database.rows(query, runs)
        }

    # Reading them as tables of scores (see `fabnb.serving.scores`).

    def scores(self, numbers: np.ndarray, targets: Sequence[str]) -> pd.DataFrame:
        """A row for each of the targets and decisions, target by target."""
        query = f"""
            SELECT t.value AS target, raw, scale, predicted, low, high, risk, doubts, reasons,
                advice, action, basis, chance_measured, priority, model, scored_at
            FROM json_each(?) t CROSS JOIN {LISTED}
            LEFT JOIN predictions p ON p.decision = d.decision AND p.target = t.value
            ORDER BY t.key, n.key"""
        return self._table(query, np.array(targets, object), numbers)

    def newest_scores(self, unit: str) -> pd.DataFrame:
        """A row for each target of the last decision on this id, with its result."""
        query = f"""
            SELECT p.*, d.unit, chamber, actual, action, basis, chance_measured, priority, model,
                scored_at
            FROM decisions d JOIN predictions p USING (decision) {WITH_RESULTS}
            WHERE decision = (SELECT max(decision) FROM decisions WHERE current AND unit = ?)"""
        return self._table(query, unit)

    def outcomes(self, version: str | None, most_rows: int) -> pd.DataFrame:
        """A row for each target of a model's current decisions, newest first, with its result.

        With no `version`, they are those of every model.
        """
        query = f"""
            SELECT decision, d.unit, domain, chamber, time, scored_at, action, basis, p.target, raw,
                scale, predicted, low, high, risk, doubts, actual, arrival
            FROM decisions d JOIN predictions p USING (decision) {WITH_RESULTS}
            WHERE d.current AND model = coalesce(?, model) ORDER BY decision DESC LIMIT ?"""
        return self._table(query, version, most_rows)

    def _table(self, query: str, *values: Any) -> pd.DataFrame:
        table: dict[str, Any] = self._database.columns(query, *values)
        for name, column in table.items():
            if name == "decision":
                table[name] = column.astype(int)
            elif name in NUMBER_COLUMNS:
                table[name] = column.astype(float)
            elif name in RECORD_COLUMNS:
                records = {cell: RECORD_COLUMNS[name](cell) for cell in set(column)}
                table[name] = pd.Series([records[cell] for cell in column], dtype=object)
        table["trusted"] = np.array([not doubts for doubts in table["doubts"]], bool)
        return pd.DataFrame(table)


def units_in(found: dict[str, np.ndarray]) -> Units:
    """From a query that selected a column for each field."""
    return Units(
        unit=found["unit"],
        lot=found["lot"],
        domain=found["domain"],
        chamber=found["chamber"],
        time=found["time"].astype(float),
        arrival=found["arrival"].astype(float),
    )

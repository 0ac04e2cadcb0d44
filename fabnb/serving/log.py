"""The scoring log: a SQLite file of units, their inputs, the decisions and the results."""

import hashlib
import json
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fabnb.config.params import project_root
from fabnb.errors import InputError
from fabnb.spelling import key
from fabnb.study.splits import STAND_IN_LOTS
from fabnb.study.study import Columns, Layout, Study

FORMAT = 1
APPLICATION = int.from_bytes(b"fabn")
WAIT_SECONDS = 600  # For another scoring to finish.
# No row is ever deleted: one that is superseded loses its `current` mark. A `run` is one pass of
# a unit through the tool, however often it is scored.
SCHEMA = """
CREATE TABLE about (study TEXT NOT NULL);
CREATE TABLE layouts (layout INTEGER PRIMARY KEY, columns TEXT NOT NULL UNIQUE);
CREATE TABLE decisions (
    decision INTEGER PRIMARY KEY, run INTEGER NOT NULL, current INTEGER NOT NULL DEFAULT 1,
    unit TEXT NOT NULL, key TEXT NOT NULL, lot TEXT, domain TEXT, chamber TEXT,
    time REAL NOT NULL, due REAL, warning TEXT, context TEXT, layout INTEGER, inputs BLOB,
    model TEXT, scored_at TEXT, action TEXT, basis TEXT, chance_measured REAL,
    priority REAL, skips INTEGER, debt REAL);
CREATE INDEX decisions_of_key ON decisions (key, time) WHERE current;
CREATE INDEX decisions_warned ON decisions (key, warning) WHERE current;
CREATE INDEX decisions_of_run ON decisions (run);
CREATE INDEX decisions_of_chamber ON decisions (chamber);
CREATE INDEX decisions_in_time ON decisions (domain, chamber, time) WHERE current;
CREATE TABLE predictions (
    decision INTEGER, target TEXT, raw REAL, scale REAL, predicted REAL, low REAL, high REAL,
    risk REAL, doubts TEXT, reasons TEXT, advice TEXT, PRIMARY KEY (decision, target));
CREATE TABLE results (
    result INTEGER PRIMARY KEY, run INTEGER, current INTEGER NOT NULL DEFAULT 1,
    unit TEXT NOT NULL, key TEXT NOT NULL, lot TEXT, target TEXT NOT NULL,
    pass_fail INTEGER NOT NULL, actual REAL NOT NULL, arrival REAL, recorded_at TEXT);
CREATE INDEX results_of_run ON results (run, key) WHERE current;
CREATE INDEX results_in_time ON results (arrival) WHERE current AND run IS NOT NULL;
"""
SITES = "CREATE TABLE IF NOT EXISTS sites (key TEXT NOT NULL, recorded_at TEXT, measured TEXT)"
AMONG = "IN (SELECT value FROM json_each(?))"
NUMBERS = {"run", "time", "due", "arrival", "actual", "miss", "priority", "chance_measured"}
NUMBERS |= {"raw", "scale", "predicted", "low", "high", "risk"}
UNTIMED = "missing time"  # The warning of a unit whose time in the log is a stand-in.
NEARBY = 101  # Units around an audit, which show how many of the skipped went unmeasured.


def study_log(study: str) -> Path:
    """Where a study's log is by default: under the project, or else the current folder."""
    root = Path.cwd()
    with suppress(InputError):
        root = project_root()
    return root / "logs" / f"{study}.sqlite"


def keyed(study: Study, named: np.ndarray | bool) -> Columns:
    """The units, each with the `key` by which the log knows it: its id without what spreadsheets
    and typists lose or, if it has none, its time and readings."""
    units = {name: column.to_numpy(copy=True) for name, column in study.units.items()}
    keys = [re.sub(r"(^|/)0+(?=\d+(?:$|/))", r"\1", key(unit)) for unit in units["unit"]]
    seen = Counter[str]()
    for row in np.flatnonzero(~np.broadcast_to(named, len(study))):
        contents = np.nan_to_num(np.append(units["time"][row], study.table[row]), nan=np.inf)
        mark = hashlib.sha1(contents.tobytes()).hexdigest()
        keys[row] = f"#{mark}-{seen[mark]}"
        seen[mark] += 1
    return units | {"key": np.array(keys, object)}


def _same_lot(one: str, other: str) -> bool:
    return not (one and other) or key(one) == key(other)


class Log:
    """Each `with` block is one transaction, so a kill or a second scoring loses nothing."""

    def __init__(self, path: Path | None, study: str | None = None) -> None:
        """Without a path, the log lives in memory. Without a study, it must exist already."""
        self.path, self.study = path, study
        self._connection = sqlite3.connect(":memory:", isolation_level=None)

    def __enter__(self) -> Self:
        try:
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._connection = sqlite3.connect(
                    self.path, timeout=WAIT_SECONDS, isolation_level=None
                )
            self.run("BEGIN IMMEDIATE")
            self._check()
        except (sqlite3.Error, OSError, InputError) as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, _kind: Any, error: BaseException | None, _traceback: Any) -> None:
        try:
            if error is None:
                self.run("COMMIT")
        except sqlite3.Error as failure:
            error = failure
        if self.path:
            self._connection.close()  # Rolls back what was not committed.
        if isinstance(error, sqlite3.Error | OSError):
            raise InputError(f"The log {self.path} cannot be used, and is unchanged: {error}.")

    def _check(self) -> None:
        if not self.run("SELECT 1 FROM sqlite_master"):
            for statement in SCHEMA.split(";"):
                self.run(statement)
            self.run(f"PRAGMA application_id = {APPLICATION}")
            self.run(f"PRAGMA user_version = {FORMAT}")
        if self.run("PRAGMA application_id") != [(APPLICATION,)]:
            raise InputError(f"{self.path} is another program's database, not a scoring log.")
        if self.run("PRAGMA user_version")[0][0] > FORMAT:
            raise InputError(f"{self.path} was written by a later fabnb. Upgrade to open it.")
        self.run(SITES)  # Earlier logs lack it, and earlier versions of fabnb overlook it.
        self.run("CREATE INDEX IF NOT EXISTS sites_of_key ON sites (key)")
        owners = self.run("SELECT study FROM about")
        if self.study is not None and not owners:
            self.run("INSERT INTO about VALUES (?)", self.study)
        elif self.study is not None and owners != [(self.study,)]:
            raise InputError(
                f"{self.path} is the log of study '{owners[0][0]}', not of '{self.study}'. "
                "Name another file with --log."
            )

    def run(self, query: str, *values: Any) -> list[tuple]:
        return self._connection.execute(query, _bound(values)).fetchall()

    def columns(self, query: str, *values: Any) -> Columns:
        """Columns of `NUMBERS` are floats, with NaN for NULL."""
        cursor = self._connection.execute(query, _bound(values))
        names = [column[0] for column in cursor.description]
        table = np.array(cursor.fetchall(), object).reshape(-1, len(names))
        pairs = zip(names, table.T, strict=True)
        return {name: cells.astype(float) if name in NUMBERS else cells for name, cells in pairs}

    def add(self, table: str, rows: Columns) -> None:
        self._connection.executemany(  # SQLite stores NaN as NULL.
            f"INSERT INTO {table} ({', '.join(rows)}) VALUES ({', '.join('?' * len(rows))})",
            zip(*(column.tolist() for column in rows.values()), strict=True),
        )

    def decisions(self, numbers: np.ndarray) -> Columns:
        """These decisions in this order, with a blank row for each 0."""
        query = "SELECT d.* FROM json_each(?) n LEFT JOIN decisions d ON decision = n.value"
        return self.columns(f"{query} ORDER BY n.key", numbers)

    def find(self, units: Columns, any_time: np.ndarray) -> np.ndarray:
        """Each unit's current decision, or 0. An id at another time or in another lot is another
        run; where `any_time` allows, the id's latest run is taken."""
        found, sharing = np.zeros(len(any_time), int), Counter(units["key"])
        query = "SELECT decision, unit, lot FROM decisions WHERE current AND key = ?"
        columns = (units[name].tolist() for name in ("key", "unit", "lot", "time"))
        for row, (name, unit, lot, time) in enumerate(zip(*columns, strict=True)):
            runs = self.run(f"{query} AND time = ?", name, time)
            runs = runs or self.run(f"{query} AND warning = ?", name, UNTIMED)
            if not runs and any_time[row]:
                runs = self.run(f"{query} ORDER BY time DESC LIMIT 1000", name)
            runs = [run for run in runs if _same_lot(lot, run[2])]
            runs = [run for run in runs if run[1] == unit] or (runs if sharing[name] == 1 else [])
            found[row] = runs[0][0] if runs else 0
        return found

    def results(self, units: Columns, like: Study) -> Columns:
        """Each `result`, `actual`, `arrival` and `run` as `[unit, target]`, NaN where there is
        none. A result without a run has been waiting for its unit."""
        query = "SELECT n.key AS row, r.* FROM json_each(?) n CROSS JOIN results r ON r.current"
        found = self.columns(
            f"{query} AND run IS NULL AND r.key = n.value UNION ALL {query} AND run = n.value",
            *(units["key"], units["run"]),
        )
        row, column = found["row"].astype(int), target_columns(found, like)
        fits = (column >= 0) & np.fromiter(map(_same_lot, units["lot"][row], found["lot"]), bool)
        cells = {}
        for name in ("result", "actual", "arrival", "run"):
            cells[name] = np.full(like.targets.shape, np.nan)
            cells[name][row[fits], column[fits]] = found[name][fits]
        return cells

    def layout(self, study: Study) -> int:
        names = json.dumps(study.columns["name"].tolist())
        self.run("INSERT OR IGNORE INTO layouts (columns) VALUES (?)", names)
        return self.run("SELECT layout FROM layouts WHERE columns = ?", names)[0][0]

    def study_of(self, rows: Columns, like: Layout) -> Study:
        """Rows of `decisions` as a study. Inputs are matched by name, as models change."""
        layouts, inputs = rows["layout"], rows["inputs"]
        wanted, shape = column_names(like), (len(like.steps), len(like.features))
        table = np.full((len(inputs), len(wanted)), np.nan, np.float32)
        for layout, names in self.run(f"SELECT * FROM layouts WHERE layout {AMONG}", layouts):
            places, own = {n: i for i, n in enumerate(json.loads(names))}, layouts == layout
            source = np.array([places.get(name, -1) for name in wanted], int)
            stored = np.frombuffer(b"".join(inputs[own]), "<f4").reshape(own.sum(), -1)
            table[np.ix_(own, source >= 0)] = stored[:, source[source >= 0]]
        texts = json.loads(f"[{','.join(rows['context'].tolist())}]")
        words = {name: [text.get(name, "") for text in texts] for name in like.context}
        units = pd.DataFrame({n: rows[n] for n in ("lot", "domain", "chamber", "time", "action")})
        context = pd.DataFrame(words, units.index, dtype=str)
        return Study(units, context, units[[]], table.reshape(len(units), *shape), like)

    def weights(self, units: Columns, measured: np.ndarray) -> np.ndarray:
        """How many units each of an export's stands for; NaN where it was never scored.

        An audit stands for the skipped units around it, except those measured all the same.
        """
        dealt = [lot.startswith(STAND_IN_LOTS) for lot in units["lot"]]
        found = self.find(
            units | {"lot": np.where(dealt, "", units["lot"])}, np.isnan(units["time"])
        )
        run = pd.Series(self.decisions(found)["run"])
        query = "SELECT run, basis, chance_measured FROM decisions WHERE decision = run"
        first = self.columns(f"{query} AND decision BETWEEN ? AND ?", run.min(), run.max())
        first = pd.DataFrame(first).set_index("run")
        skipped = first["basis"] == "low risk"
        unseen = skipped & ~first.index.isin(run[measured])
        counts = [side.rolling(NEARBY, 1, center=True).sum() for side in (unseen, skipped)]
        others = (1 / first["chance_measured"] - 1) * (counts[0] / counts[1]).fillna(1)
        return run.map(1 + others.where(first["basis"] == "random audit", 0)).to_numpy(float)


def column_names(layout: Layout) -> list[str]:
    return [layout.column(*at) for at in np.ndindex(len(layout.steps), len(layout.features))]


def target_columns(results: Columns, like: Study) -> np.ndarray:
    """Each result's place among the study's targets, or -1 if it has no target of that kind."""
    places = {(name, spec.binary): i for i, (name, spec) in enumerate(like.layout.targets.items())}
    kinds = zip(results["target"], results["pass_fail"], strict=True)
    return np.array([places.get(kind, -1) for kind in kinds], int)


def _bound(values: Iterable[Any]) -> list[Any]:
    """Arrays travel as JSON, for `json_each`."""
    return [json.dumps(v.tolist()) if isinstance(v, np.ndarray) else v for v in values]

"""The scoring log's file: its tables, and how it is opened. `fabnb.serving.log` has the queries.

`dvc repro` imports this on every run, so it imports nothing heavy.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fabnb.errors import InputError
from fabnb.formats import log_1

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"fabn")
WAIT_SECONDS = 600  # For another scoring to finish.

# A *run* is one pass of a unit through the tool, however often it is scored. No row is ever
# deleted: one that is superseded loses its `current` mark, so the log's past can be read again.
# `time`, `due` and `arrival` are seconds on the line's clock. Stamps (`..._at`) are UTC.
TABLES = [
    """CREATE TABLE about (study TEXT NOT NULL)""",
    """CREATE TABLE layouts (
        layout INTEGER PRIMARY KEY,
        columns TEXT NOT NULL UNIQUE  -- JSON: the name of each number in a decision's inputs.
    )""",
    """CREATE TABLE decisions (
        decision INTEGER PRIMARY KEY,  -- Counts up in the order of deciding.
        run INTEGER NOT NULL,  -- The number of the run's first decision.
        current INTEGER NOT NULL DEFAULT 1,
        unit TEXT NOT NULL,
        key TEXT NOT NULL,  -- What the unit is looked up by, however its id was spelt.
        lot TEXT,
        domain TEXT,
        chamber TEXT,
        time REAL NOT NULL,
        due REAL,  -- When its result was expected.
        warning TEXT,  -- JSON: a doubt from reading the unit, or NULL.
        context TEXT,  -- JSON: its text columns.
        layout INTEGER,
        inputs BLOB,  -- Its readings, as little-endian float32.
        model TEXT,  -- The version that decided.
        scored_at TEXT,
        action TEXT,  -- A code, such as 'skip'.
        basis TEXT,  -- A code, such as 'low_risk'.
        chance_measured REAL,
        priority REAL,  -- This and the next two are the plan's state after the decision.
        skips INTEGER,
        debt REAL
    )""",
    """CREATE TABLE predictions (
        decision INTEGER,
        target TEXT,
        raw REAL,  -- The champion's answer before recalibration. NULL if its inputs were in doubt.
        scale REAL,  -- The usual size of the error.
        predicted REAL,
        low REAL,
        high REAL,
        risk REAL,
        doubts TEXT,  -- JSON: a list of records.
        reasons TEXT,  -- JSON: a list of records, or finished text.
        advice TEXT,  -- JSON: a record, finished text or null.
        PRIMARY KEY (decision, target)
    )""",
    """CREATE TABLE results (
        result INTEGER PRIMARY KEY,
        run INTEGER,  -- NULL while the result waits for its unit to be scored.
        current INTEGER NOT NULL DEFAULT 1,
        unit TEXT NOT NULL,
        key TEXT NOT NULL,
        lot TEXT,
        target TEXT NOT NULL,
        pass_fail INTEGER NOT NULL,  -- Whether the target is pass/fail. A fail is then 1.
        actual REAL NOT NULL,
        arrival REAL,
        recorded_at TEXT,
        stated_time REAL  -- From the time column of a file of results. It tells passes apart.
    )""",
    """CREATE TABLE sites (
        key TEXT NOT NULL,
        recorded_at TEXT,
        measured TEXT  -- JSON: a record for each site and target.
    )""",
]
# With these, scoring and recording read no more rows from a long log than from a short one.
INDEXES = [
    "CREATE INDEX decisions_of_key ON decisions (key, time) WHERE current",
    """CREATE INDEX decisions_warned ON decisions (key, json_extract(warning, '$.kind'))
        WHERE current""",
    "CREATE INDEX decisions_of_run ON decisions (run)",
    "CREATE INDEX decisions_of_chamber ON decisions (chamber)",
    "CREATE INDEX decisions_in_time ON decisions (domain, chamber, time) WHERE current",
    "CREATE INDEX results_of_run ON results (run, key) WHERE current",
    "CREATE INDEX results_in_time ON results (arrival) WHERE current AND run IS NOT NULL",
    "CREATE INDEX sites_of_key ON sites (key)",
]


@contextmanager
def open_log(path: Path) -> Iterator[sqlite3.Connection]:
    """The log in today's format, made if there is none, for the length of one transaction.

    Making or migrating it is part of that transaction, so an error or a kill leaves it as it was.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unusable(path, error) from error
    try:
        connection = sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None)
        with closing(connection), transaction(connection):
            _prepare(connection, path)
            yield connection
    except sqlite3.Error as error:  # The caller's queries too may meet a full disk or damage.
        raise _unusable(path, error) from error


def _unusable(path: Path, error: Exception) -> InputError:
    return InputError(f"The log {path} cannot be used, and is unchanged: {error}.")


def log_in_memory() -> sqlite3.Connection:
    """An empty log that lasts until it is closed, which any thread may do."""
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _create(connection)
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """Keeps other writers out, and commits at the end unless there was an error."""
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield connection


def bring_up_to_date(path: Path) -> None:
    """Migrate a log now, so that its bytes will not change when it is next only read."""
    with open_log(path):
        pass


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
        _create(connection)
    if _pragma(connection, "application_id") != APPLICATION_ID:
        raise InputError(f"{path} is another program's database, not a scoring log.")
    saved_format = _pragma(connection, "user_version")
    if saved_format > FORMAT:
        raise InputError(f"{path} was written by a later fabnb. Upgrade to open it.")
    if saved_format < FORMAT:
        _migrate(connection, path)


def _create(connection: sqlite3.Connection) -> None:
    for statement in (*TABLES, *INDEXES):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    try:
        log_1.to_format_2(connection)
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
            raise
        raise InputError(
            f"{path} was written by an earlier fabnb, and must be updated once before it can be "
            "read, but it or its folder is read-only. Run this command as a user who may write "
            "there, or copy the log to a folder of your own and name the copy with --log."
        ) from error
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return connection.execute(f"PRAGMA {name}").fetchall()[0][0]

"""SQLite with arrays going in and coming out. Only the log's tables use it."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def stamped_by(stamp: str) -> str:
    """SQL that says whether a row's `stamp` is no later than the query's `?1`.

    That is `latest`, or a time in ISO 8601. A date takes in its whole day.
    """
    return f"(?1 = 'latest' OR substr({stamp}, 1, length(?1)) <= ?1)"


class Database:
    """An array among a query's values is bound as JSON, which `json_each(?)` turns into a table.

    That table has each `value`, and its position as `key`.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(self, query: str, *values: Any) -> list[tuple]:
        return self._execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """The first row's first cell, or None if there is no row."""
        rows = self.rows(query, *values)
        return rows[0][0] if rows else None

    def columns(self, query: str, *values: Any) -> dict[str, np.ndarray]:
        """Arrays of objects, by name. `astype(float)` turns a NULL into NaN."""
        cursor = self._execute(query, values)
        names = [description[0] for description in cursor.description]
        cells = np.array(cursor.fetchall(), object).reshape(-1, len(names))
        return dict(zip(names, cells.T, strict=True))

    def insert(self, table: str, columns: Mapping[str, np.ndarray | Sequence]) -> None:
        """A NaN is stored as NULL."""
        placeholders = ", ".join("?" for _ in columns)
        query = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders})"
        cells = [c.tolist() if isinstance(c, np.ndarray) else c for c in columns.values()]
        self._connection.executemany(query, zip(*cells, strict=True))

    def _execute(self, query: str, values: Sequence[Any]) -> sqlite3.Cursor:
        bound = [json.dumps(v.tolist()) if isinstance(v, np.ndarray) else v for v in values]
        return self._connection.execute(query, bound)

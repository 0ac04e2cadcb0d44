"""The log's `sites`, a row for each time that a unit's map was recorded."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from fabnb.serving.log.database import Database, stamped_by

NEWEST_FIRST = "SELECT measured FROM sites WHERE key = ? ORDER BY rowid DESC"


class SiteTable:
    """Maps go by a unit's key, not by its run. Each is stored as rows of `Study.sites`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, sites: pd.DataFrame, key_of: Mapping[str, str], recorded_at: str) -> None:
        """Log each unit's rows of `sites`, unless they are just what was last logged for it."""
        records = sites.astype(object).to_dict("records")
        for unit, rows in sites.groupby("unit").indices.items():
            measured = json.dumps([records[row] for row in rows])
            if measured != self._database.value(f"{NEWEST_FIRST} LIMIT 1", key_of[unit]):
                query = "INSERT INTO sites (key, recorded_at, measured) VALUES (?, ?, ?)"
                self._database.rows(query, key_of[unit], recorded_at, measured)

    def newest_first(self, key: str) -> Iterator[pd.DataFrame]:
        """Every map that was recorded under a key."""
        for (measured,) in self._database.rows(NEWEST_FIRST, key):
            yield pd.DataFrame(json.loads(measured))

    def as_of(self, until: str) -> dict[str, list[dict[str, Any]]]:
        """Each key's last map at a UTC time, as records."""
        query = f"SELECT key, measured FROM sites WHERE {stamped_by('recorded_at')} ORDER BY rowid"
        last = dict(self._database.rows(query, until))
        return {key: json.loads(measured) for key, measured in last.items()}

"""From a format 1 log to format 2.

Format 1 held the sentences that users saw. Format 2 holds codes and records, which give the same
sentences back. Both are spelt out here, so that this stays right when today's words change.
"""

import json
import re
import sqlite3
from functools import lru_cache
from typing import Any

type Doubt = dict[str, Any]

SEPARATOR = "; "
MOST_LISTED = 3  # Further doubts of a unit were only counted.
COUNTED = re.compile(r"(?P<listed>.*); and (?P<figure>[1-9][0-9]*) more", re.DOTALL)
# The first that fits a sentence gives its kind.
SENTENCES = {
    "unlike_passing_units": r"unlike the passing units in (?P<subject>.+)",
    "shared_id": r"rows with other times and readings share its id",
    "missing_time": r"missing time",
    "missing_sensor": r"missing sensor (?P<subject>.+)",
    "missing_category": r"missing (?P<subject>.+)",
    "unseen_chamber": r"unseen chamber: (?P<subject>.*)",
    "unseen_category": r"unseen (?P<subject>.+?): (?P<value>.+)",
    "unseen_domain": r"not evaluated on domain (?P<subject>.*)",
    "dead_sensor": r"dead sensor (?P<subject>.+)",
    "far_reading": r"far from the training data in (?P<subject>.+)",
    "earlier_units_missing": r"the units that ran before it are not in the log",
    "unusable_model": r"the model was not shown to beat a constant guess",
    "gross_results": r"some of its chamber's latest results are far from all others",
    "too_few_results": r"too few results to judge (?P<subject>.+) here",
    "no_recent_result": (
        r"no result from its chamber for over (?P<figure>[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?) days"
    ),
    "old_model": r"the model's data is over (?P<figure>[0-9]+) days old",
    "before_memory": r"dated before the data that the model remembers",
}
STATEMENTS = [
    # The earliest logs of format 1 have no sites.
    "CREATE TABLE IF NOT EXISTS sites (key TEXT NOT NULL, recorded_at TEXT, measured TEXT)",
    "CREATE INDEX IF NOT EXISTS sites_of_key ON sites (key)",
    "ALTER TABLE results ADD COLUMN stated_time REAL",
    "DROP INDEX decisions_warned",
    # A basis's code is its label with underscores. An action's is its label.
    "UPDATE decisions SET basis = replace(basis, ' ', '_'), warning = warning_as_json(warning)",
    """CREATE INDEX decisions_warned ON decisions (key, json_extract(warning, '$.kind'))
        WHERE current""",
    # Reasons and advice were rounded for reading, so they stay as text.
    """UPDATE predictions SET
        doubts = doubts_as_json(doubts),
        reasons = CASE WHEN reasons != '' THEN json_quote(reasons) ELSE '[]' END,
        advice = CASE WHEN advice != '' THEN json_quote(advice) ELSE 'null' END""",
]


def to_format_2(connection: sqlite3.Connection) -> None:
    """Change the log in place, within the caller's transaction."""
    connection.create_function("warning_as_json", 1, _warning_as_json)
    connection.create_function("doubts_as_json", 1, _doubts_as_json)
    for statement in STATEMENTS:
        connection.execute(statement)


def _warning_as_json(sentence: str | None) -> str | None:
    return json.dumps(_parsed(sentence)) if sentence else None


@lru_cache(maxsize=1024)
def _doubts_as_json(cell: str | None) -> str:
    if not cell:
        return "[]"
    counted = COUNTED.fullmatch(cell)
    listed = counted["listed"] if counted else cell
    # A sensor's own name may hold the separator. It must not make more doubts than were listed.
    sentences = listed.split(SEPARATOR, maxsplit=MOST_LISTED - 1)
    doubts = [_parsed(sentence) for sentence in sentences]
    if counted:
        doubts.append({"kind": "not_listed", "figure": float(counted["figure"])})
    return json.dumps(doubts)


def _parsed(sentence: str) -> Doubt:
    for kind, pattern in SENTENCES.items():
        match = re.fullmatch(pattern, sentence, re.DOTALL)
        if match:
            doubt: Doubt = {"kind": kind, **match.groupdict()}
            if "figure" in doubt:
                doubt["figure"] = float(doubt["figure"])
            return doubt
    return {"kind": "unrecognised", "subject": sentence}

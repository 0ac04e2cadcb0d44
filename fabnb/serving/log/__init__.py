"""The scoring log: a SQLite file of units, their inputs, the decisions and the results.

Every query is in this package, with a class for each table. `fabnb.formats.log_file` defines the
tables, and says what a *run* and a *current* row are.

Scoring a unit adds a decision, with a prediction for each target. If its run is scored again with
other inputs or by another model, a new decision supersedes that one. A result belongs to the run,
so it outlasts decisions. One that comes before its unit has no run, and waits under the unit's key.

The tables only store and fetch. What to store is decided in `scoring.py` and `recording.py`, and
`recall.py` turns what is fetched into the arguments of `decide`.
"""

import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from fabnb.errors import InputError
from fabnb.files import project_root
from fabnb.formats.log_file import log_in_memory, open_log, transaction
from fabnb.serving.log.database import Database
from fabnb.serving.log.decisions import DecisionTable
from fabnb.serving.log.results import ResultTable
from fabnb.serving.log.sites import SiteTable


def study_log(study: str) -> Path:
    """Where a study's log is by default: under the project, or else the current folder."""
    root = Path.cwd()
    with suppress(InputError):
        root = project_root()
    return root / "logs" / f"{study}.sqlite"


class Log:
    """A log, whose tables can be used inside `with log:`.

    Each such block is one transaction, so a kill or a second scoring at the same time loses
    nothing. Without a `path` the log is kept in memory, for as long as this object lives. With a
    `study`, the log of any other study is refused.
    """

    decisions: DecisionTable
    results: ResultTable
    sites: SiteTable

    def __init__(self, path: Path | None, study: str | None = None) -> None:
        self.path = path
        self.study = study
        if path is None:
            self._memory = log_in_memory()
            weakref.finalize(self, self._memory.close)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            opening = open_log(self.path) if self.path else transaction(self._memory)
            database = Database(stack.enter_context(opening))
            self._check_study(database)
            self._transaction = stack.pop_all()  # It stays open, now that nothing has failed.
        self.decisions = DecisionTable(database)
        self.results = ResultTable(database)
        self.sites = SiteTable(database)
        return self

    def __exit__(self, *error: Any) -> None:
        self._transaction.__exit__(*error)

    def _check_study(self, database: Database) -> None:
        """A log belongs to the first study that opens it."""
        if self.study is None:
            return
        owner = database.value("SELECT study FROM about")
        if owner is None:
            database.insert("about", {"study": [self.study]})
        elif owner != self.study:
            raise InputError(
                f"{self.path} is the log of study '{owner}', not of '{self.study}'. "
                "Name another file with --log."
            )

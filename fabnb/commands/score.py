"""`fabnb score`: new units in, a file of predictions and actions out."""

from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError
from python_calamine import CalamineError

from fabnb.book.spreadsheet import as_csv
from fabnb.data.files import expand
from fabnb.data.options import Format
from fabnb.errors import InputError
from fabnb.evaluation.scorer import Scorer

SHEET_ROWS = 1_048_575
READERS = {
    ".csv": lambda path: pd.read_csv(path, dtype=str, keep_default_na=False).map(_unquoted),
    ".parquet": pd.read_parquet,
    ".xlsx": lambda path: pd.read_excel(path, dtype=str, keep_default_na=False, engine="calamine"),
}


def score_file(
    name: str,
    file: str | None,
    traces: list[str],
    output: Path,
    previous: Path | None = None,
    flags: dict[str, Any] | None = None,
) -> str:
    """Those `flags` that are `format` options override the ones saved with the model."""
    for path in filter(None, (output, previous)):
        if path.suffix.lower() not in READERS:
            raise InputError(f"{path} must end in .csv, .parquet or .xlsx.")
    table = [file] if file else []
    if output.resolve() in {path.resolve() for path in expand(table + traces, Path())}:
        raise InputError(f"{output} is one of the input files. Choose another name for -o.")
    scorer = Scorer.load(name)
    changes = {k: v for k, v in (flags or {}).items() if k in Format.model_fields and v is not None}
    try:
        scorer.data.format = Format(**scorer.data.format.model_dump() | changes)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"--{str(problem['loc'][0]).replace('_', '-')}: {problem['msg']}"
        ) from None
    scored = scorer.predict(table, traces or None, _read(previous) if previous else None)
    _write(scored, output)

    actions = ", ".join(f"{n:,} {action}" for action, n in scored["action"].value_counts().items())
    doubts = scored.loc[~scored["trusted"], "doubts"].str.split("; ").explode().value_counts()
    lines = [f"Wrote {len(scored):,} rows to {output}: {actions}."]
    return "\n".join(lines + [f"  Not trusted, {n:,}: {why}" for why, n in doubts.head(5).items()])


def _read(path: Path) -> pd.DataFrame:
    try:
        return READERS[path.suffix.lower()](path)
    except (OSError, ValueError, CalamineError) as error:
        raise InputError(f"--previous names {path}, which cannot be read: {error}") from None


def _unquoted(text: str) -> str:
    return text.removeprefix("'")


def _write(scored: pd.DataFrame, output: Path) -> None:
    """Written beside its place and then moved, so that a failure spares an earlier file."""
    kind = output.suffix.lower()
    if kind == ".xlsx" and len(scored) > SHEET_ROWS:
        raise InputError(f"A sheet holds {SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
    unfinished = output.with_name(f".partial-{output.name}")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if kind == ".csv":
            # The byte order mark makes Excel read the file as UTF-8.
            unfinished.write_text(as_csv(scored), encoding="utf-8-sig", newline="\n")
        elif kind == ".parquet":
            scored.to_parquet(unfinished, index=False)
        else:
            as_text = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
            scored.to_excel(unfinished, index=False, engine="xlsxwriter", engine_kwargs=as_text)
        unfinished.replace(output)
    except OSError as error:
        raise InputError(
            f"Cannot write {output}: {error.strerror}. Is it open elsewhere?"
        ) from None

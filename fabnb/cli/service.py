"""Commands for a model in service."""

from pathlib import Path
from typing import Annotated

import typer

from fabnb.cli.flags import (
    DateOrder,
    Decimal,
    Delimiter,
    Encoding,
    HeaderRow,
    Sheet,
    TimeUnit,
    flag,
)

app = typer.Typer()


@app.command()
def score(
    name: Annotated[str, typer.Argument(help="A study, or the path of a saved model.")],
    output: Annotated[Path, flag("A .csv, .parquet or .xlsx file.", "OUT", "-o", "--output")],
    file: Annotated[str | None, typer.Argument(help="The table of new units.")] = None,
    traces: Annotated[list[str] | None, flag("Trace files, quoted. Repeatable.", "GLOB")] = None,
    previous: Annotated[
        Path | None, flag("The last output, so that counts of skips carry on.", "FILE")
    ] = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    date_order: DateOrder = None,
    time_unit: TimeUnit = None,
) -> None:
    """Predict new units, and say whether to skip, measure or hold each."""
    given = dict(locals())
    from fabnb.commands.score import score_file

    typer.echo(score_file(name, file, traces or [], output, previous, given))

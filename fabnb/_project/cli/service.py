"""Commands for a model in service."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fabnb._project.cli.flags import flag, with_format_flags

app = typer.Typer()
Name = Annotated[str, typer.Argument(help="A study, or the path of a saved model.")]
LogFile = Annotated[Path | None, flag("The log, if not logs/<study>.sqlite.", "PATH", "--log")]


@app.command()
@with_format_flags
def score(
    name: Name,
    output: Annotated[Path, flag("A .csv, .parquet or .xlsx file.", "OUT", "-o", "--output")],
    file: Annotated[str | None, typer.Argument(help="The table of new units.")] = None,
    traces: Annotated[list[str] | None, flag("Trace files, quoted. Repeatable.", "GLOB")] = None,
    maps: Annotated[Path | None, flag("Also write each site's prediction.", "FILE")] = None,
    log: LogFile = None,
    no_log: Annotated[bool, typer.Option("--no-log", help="Neither read nor write a log.")] = False,
    **format: Any,
) -> None:
    """Predict new units, and say whether to skip, measure or hold each."""
    given = locals() | format
    from fabnb._project.commands.score import score_file

    typer.echo(score_file(name, file, traces or [], output, given))


@app.command()
@with_format_flags
def record(
    name: Name,
    file: Annotated[str, typer.Argument(help="A table with the id and target columns.")],
    log: LogFile = None,
    **format: Any,
) -> None:
    """Add results that have arrived to the log, for later scorings to learn from."""
    from fabnb._project.commands.score import model_for

    typer.echo(model_for(name, format).record([file], log=log))


@app.command()
def status(
    name: Name,
    log: LogFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say how the model in service is doing. Exits 3 on an alarm."""
    from fabnb._project.commands.service import Scorer, status_text

    found = Scorer.load(name).status(log=log)
    typer.echo(status_text(found, as_json))
    raise typer.Exit(3 if found.summary["alarms"] else 0)


@app.command()
def models(study: str) -> None:
    """List a study's versions, and say which is in service."""
    from fabnb._project.commands.service import list_versions

    typer.echo(list_versions(study))


@app.command()
def use(study: str, version: str) -> None:
    """Put a version into service: the start of its name, or `previous` or `newest`."""
    from fabnb._project.commands.service import use_version

    typer.echo(use_version(study, version))

"""Commands for a model in service."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fabnb._project.cli.flags import flag, with_format_flags
from fabnb._project.template import fitting_project
from fabnb.errors import InputError

ALARM_EXIT_STATUS = 3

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
    **formats: Any,
) -> None:
    """Predict new units, and say whether to skip, measure or hold each."""
    from fabnb._project.commands.score import chosen_log, model_for, score_files

    model = model_for(name, formats)
    tables = [file] if file else []
    log = chosen_log(model, log, no_log)
    typer.echo(score_files(model, tables, traces or [], log, output, maps))


@app.command()
@with_format_flags
def record(
    name: Name,
    file: Annotated[str, typer.Argument(help="A table with the id and target columns.")],
    log: LogFile = None,
    **formats: Any,
) -> None:
    """Add results that have arrived to the log, for later scorings to learn from."""
    from fabnb._project.commands.score import model_for

    typer.echo(model_for(name, formats).record([file], log=log))


@app.command()
def status(
    name: Name,
    log: LogFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say how the model in service is doing. Exits 3 on an alarm."""
    from fabnb._project.commands.service import report_status

    text, has_alarm = report_status(name, log, as_json)
    typer.echo(text)
    raise typer.Exit(ALARM_EXIT_STATUS if has_alarm else 0)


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


@app.command()
def show(
    name: Annotated[str, typer.Argument(help="The study's name.")],
    unit: Annotated[str, typer.Argument(help="The unit, as scores and the book name it.")],
    output: Annotated[Path, flag("An .html file.", "OUT", "-o", "--output")],
    file: Annotated[str | None, typer.Argument(help="A new unit's table.")] = None,
    traces: Annotated[list[str] | None, flag("A new unit's traces. Repeatable.", "GLOB")] = None,
    log: LogFile = None,
) -> None:
    """Draw one unit over the band of normal ones, with its map and reasons, as one page."""
    from fabnb._project.commands.show import unit_page

    if output.suffix.lower() != ".html" or not output.parent.is_dir():
        raise InputError(f"{output} must end in .html, and be in a folder that exists.")
    page = unit_page(fitting_project(), name, unit, file, traces or [], log)
    output.write_text(page, encoding="utf-8")
    typer.echo(f"Wrote {output}.")

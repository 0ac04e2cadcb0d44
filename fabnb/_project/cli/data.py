"""Commands that bring data into a project."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fabnb._project.cli.flags import flag, with_format_flags
from fabnb.files import project_root

app = typer.Typer()


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(metavar="secom|cmp|bosch_etch")],
    source: Annotated[
        Path | None, typer.Option("--from", help="A folder that holds the data. No download.")
    ] = None,
) -> None:
    """Get a public data set, verify it and add its studies."""
    from fabnb._project.commands.fetch import fetch as fetch_data_set

    typer.echo(fetch_data_set(project_root(), name, source))


@app.command()
@with_format_flags
def add(
    name: Annotated[str, typer.Argument(help="The study's name.")],
    file: Annotated[str, typer.Argument(help="The table of units: a file or a quoted glob.")],
    target: Annotated[
        list[str] | None, flag("What to predict. Repeatable. With none, learn what is normal.")
    ] = None,
    fail: Annotated[list[str] | None, flag("Means a failure. Repeatable.", "[COL=]VALUE")] = None,
    passing: Annotated[
        list[str] | None, flag("Means a pass, if several do. Repeatable.", "[COL=]VALUE", "--pass")
    ] = None,
    lower: Annotated[list[str] | None, flag("Lower spec limit. Repeatable.", "[COL=]X")] = None,
    upper: Annotated[list[str] | None, flag("Upper spec limit. Repeatable.", "[COL=]Y")] = None,
    limits_for: Annotated[
        list[str] | None, flag("sites, unless it is mean or spread. Repeatable.", "[COL=]WHAT")
    ] = None,
    join: Annotated[list[str] | None, flag("A table to join by id. Repeatable.", "FILE")] = None,
    id: Annotated[list[str] | None, flag("Identifies a unit. Repeatable.")] = None,
    time: Annotated[str | None, flag("When the unit was processed.")] = None,
    lot: Annotated[str | None, flag("The lot, which is never split.")] = None,
    domain: Annotated[list[str] | None, flag("Factory, recipe or tool set. Repeatable.")] = None,
    new: Annotated[list[str] | None, flag("A domain to transfer to. Repeatable.", "NAME")] = None,
    chamber: Annotated[list[str] | None, flag("Names the chamber. Repeatable.")] = None,
    site: Annotated[list[str] | None, flag("Names the site, or site columns: 'CD_*'.")] = None,
    x: Annotated[str | None, flag("A site's or die's X coordinate.")] = None,
    y: Annotated[str | None, flag("Its Y coordinate.")] = None,
    test_site: Annotated[str | None, flag("The tester site that probed a die.")] = None,
    bin: Annotated[str | None, flag("A die's bin.")] = None,
    context: Annotated[list[str] | None, flag("Numbers that are categories. Repeatable.")] = None,
    ignore: Annotated[list[str] | None, flag("Leave out. Repeatable.")] = None,
    keep: Annotated[list[str] | None, flag("Use although it seems to leak. Repeatable.")] = None,
    missing: Annotated[list[str] | None, flag("Means no value. Repeatable.", "VALUE")] = None,
    measured_at: Annotated[str | None, flag("When the measurement arrived.")] = None,
    delay_hours: Annotated[float | None, flag("Hours until a measurement arrives.", "H")] = None,
    traces: Annotated[list[str] | None, flag("Trace files, quoted. Repeatable.", "GLOB")] = None,
    trace_time: Annotated[str | None, flag("Sample time, if it is not --time.")] = None,
    step: Annotated[str | None, flag("The traces' recipe step.")] = None,
    segments: Annotated[int | None, flag("Segments per trace without --step.", "N")] = None,
    sensor: Annotated[str | None, flag("Long traces: names the sensor.")] = None,
    value: Annotated[str | None, flag("Long traces: holds the reading.")] = None,
    file_name: Annotated[
        str | None, flag("Where files' names hold the id: 'etch_{Wafer}_*'.", "PATTERN")
    ] = None,
    only: Annotated[bool, typer.Option("--only", help="Run this study alone.")] = False,
    **formats: Any,
) -> None:
    """Add a study of your own files to params.yaml, and print what was read."""
    flags = locals() | formats
    from fabnb._project.commands.add import add_study

    typer.echo(add_study(project_root(), flags))


@app.command()
def check(
    name: Annotated[str, typer.Argument(help="The study's name.")],
    output: Annotated[
        Path | None,
        flag("Write the study as read: .csv, .parquet or .xlsx.", "FILE", "-o", "--output"),
    ] = None,
) -> None:
    """Read a study's files without training, and print the audit."""
    from fabnb._project.commands.check import check_study

    typer.echo(check_study(project_root(), name, output))

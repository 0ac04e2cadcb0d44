"""The command line. Each command imports its work late, so that help is instant."""

import gc
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fabnb.errors import InputError

app = typer.Typer(
    help="Predict wafer quality from fab tool logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a project: notebooks, book, parameters, Git and DVC."""
    from fabnb.commands.init import init_project

    typer.echo(init_project(folder))


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(metavar="secom|cmp")],
    source: Annotated[
        Path | None, typer.Option("--from", help="A folder that holds the data. No download.")
    ] = None,
) -> None:
    """Get a public data set, verify it and add its studies."""
    from fabnb.commands.fetch import fetch as fetch_data_set
    from fabnb.params import project_root

    typer.echo(fetch_data_set(project_root(), name, source))


def _flag(help_text: str, metavar: str = "COL", *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar)


# How files are read, for `add` and `score` alike.
Encoding = Annotated[str | None, _flag("Text encoding, such as cp932.", "NAME")]
Delimiter = Annotated[str | None, _flag("Field separator.", "CHAR")]
Decimal = Annotated[str | None, _flag("Settles 1,234: '.' or ','.", "MARK")]
HeaderRow = Annotated[int | None, _flag("The table's line of column names.", "N")]
Sheet = Annotated[str | None, _flag("The table's Excel sheet.", "NAME")]
DateOrder = Annotated[str | None, _flag("day_first, month_first or year_first.", "ORDER")]
TimeUnit = Annotated[str | None, _flag("seconds, milliseconds or spreadsheet_days.", "UNIT")]


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="The study's name.")],
    file: Annotated[str, typer.Argument(help="The table of units: a file or a quoted glob.")],
    target: Annotated[list[str], _flag("What to predict. Repeatable.")],
    fail: Annotated[list[str] | None, _flag("Means a failure. Repeatable.", "VALUE")] = None,
    passing: Annotated[
        list[str] | None, _flag("Means a pass, if several do. Repeatable.", "VALUE", "--pass")
    ] = None,
    lower: Annotated[float | None, _flag("Lower spec limit.", "X")] = None,
    upper: Annotated[float | None, _flag("Upper spec limit.", "Y")] = None,
    id: Annotated[list[str] | None, _flag("Identifies a unit. Repeatable.")] = None,
    time: Annotated[str | None, _flag("When the unit was processed.")] = None,
    lot: Annotated[str | None, _flag("The lot, which is never split.")] = None,
    domain: Annotated[list[str] | None, _flag("Factory, recipe or tool set. Repeatable.")] = None,
    chamber: Annotated[list[str] | None, _flag("Names the chamber. Repeatable.")] = None,
    site: Annotated[str | None, _flag("The measured site on a wafer.")] = None,
    context: Annotated[list[str] | None, _flag("Numbers that are categories. Repeatable.")] = None,
    ignore: Annotated[list[str] | None, _flag("Leave out. Repeatable.")] = None,
    keep: Annotated[list[str] | None, _flag("Use although it seems to leak. Repeatable.")] = None,
    missing: Annotated[list[str] | None, _flag("Means no value. Repeatable.", "VALUE")] = None,
    measured_at: Annotated[str | None, _flag("When the measurement arrived.")] = None,
    delay_hours: Annotated[float | None, _flag("Hours until a measurement arrives.", "H")] = None,
    traces: Annotated[list[str] | None, _flag("Trace files, quoted. Repeatable.", "GLOB")] = None,
    trace_time: Annotated[str | None, _flag("Sample time, if it is not --time.")] = None,
    step: Annotated[str | None, _flag("The traces' recipe step.")] = None,
    segments: Annotated[int | None, _flag("Segments per trace without --step.", "N")] = None,
    sensor: Annotated[str | None, _flag("Long traces: names the sensor.")] = None,
    value: Annotated[str | None, _flag("Long traces: holds the reading.")] = None,
    encoding: Encoding = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    date_order: DateOrder = None,
    time_unit: TimeUnit = None,
    only: Annotated[bool, typer.Option("--only", help="Run this study alone.")] = False,
) -> None:
    """Add a study of your own files to params.yaml, and print what was read."""
    given = dict(locals())
    from fabnb.commands.add import add_study
    from fabnb.params import project_root

    typer.echo(add_study(project_root(), given))


@app.command()
def check(name: Annotated[str, typer.Argument(help="The study's name.")]) -> None:
    """Read a study's files without training, and print the audit."""
    from fabnb.commands.check import check_study
    from fabnb.params import project_root

    typer.echo(check_study(project_root(), name))


@app.command()
def score(
    name: Annotated[str, typer.Argument(help="A study, or the path of a saved model.")],
    output: Annotated[Path, _flag("A .csv, .parquet or .xlsx file.", "OUT", "-o", "--output")],
    file: Annotated[str | None, typer.Argument(help="The table of new units.")] = None,
    traces: Annotated[list[str] | None, _flag("Trace files, quoted. Repeatable.", "GLOB")] = None,
    previous: Annotated[
        Path | None, _flag("The last output, so that counts of skips carry on.", "FILE")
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


@app.command()
def diff(revision: str = typer.Argument("HEAD", help="The Git revision to compare with.")) -> None:
    """Print changed parameters, verdicts and metrics as Markdown."""
    from fabnb.commands.diff import describe_changes
    from fabnb.params import project_root

    typer.echo(describe_changes(project_root(), revision).encode(), nl=False)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context) -> None:
    """Open the project in JupyterLab, passing on any further options."""
    from fabnb.commands.lab import open_lab
    from fabnb.params import project_root

    raise typer.Exit(open_lab(project_root(), context.args))


@app.command(hidden=True)
def configure() -> None:
    """Validate params.yaml and note what each stage depends on."""
    from fabnb.pipeline.configure import write_settings

    write_settings()


@app.command(hidden=True)
def stage(name: str, study: str) -> None:
    """Run one notebook for one study."""
    from fabnb.pipeline.runner import run_stage

    run_stage(name, study)


@app.command(hidden=True)
def book() -> None:
    """Build the book from the executed notebooks."""
    from fabnb.book.build import build_book
    from fabnb.params import project_root

    print(f"The book is ready: {build_book(project_root()).as_uri()}")


def main() -> None:
    gc.set_threshold(100_000)  # At Python's usual pace, collecting slows imports and long lists.
    try:
        # On Windows a quoted glob would otherwise arrive as many arguments.
        app(prog_name="fabnb", windows_expand_args=False)
    except InputError as error:
        sys.exit(f"Error: {error}")

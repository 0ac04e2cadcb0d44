"""The command line. Each command imports its work late, so that help is instant."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from fabnb._project.cli import data, project, service
from fabnb._project.cli.flags import flag
from fabnb.errors import InputError

app = typer.Typer(
    help="Predict wafer quality from fab tool logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (project, data, service):
    app.add_typer(commands.app)


@app.command()
def show(
    name: Annotated[str, typer.Argument(help="The study's name.")],
    unit: Annotated[str, typer.Argument(help="The unit, as scores and the book name it.")],
    output: Annotated[Path, flag("An .html file.", "OUT", "-o", "--output")],
    file: Annotated[str | None, typer.Argument(help="A new unit's table.")] = None,
    traces: Annotated[list[str] | None, flag("A new unit's traces. Repeatable.", "GLOB")] = None,
    log: service.LogFile = None,
) -> None:
    """Draw one unit over the band of normal ones, with its map and reasons, as one page."""
    from fabnb._project.commands.show import unit_page
    from fabnb._project.commands.upgrade import fitting_project

    if output.suffix.lower() != ".html" or not output.parent.is_dir():
        raise InputError(f"{output} must end in .html, and be in a folder that exists.")
    page = unit_page(fitting_project(), name, unit, file, traces or [], log)
    output.write_text(page, encoding="utf-8")
    typer.echo(f"Wrote {output}.")


def main() -> None:
    gc.set_threshold(100_000)  # At Python's usual pace, collecting slows imports and long lists.
    for stream in (sys.stdout, sys.stderr):  # Redirected on Windows, they lack most letters.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        # On Windows a quoted glob would otherwise arrive as many arguments.
        app(prog_name="fabnb", windows_expand_args=False)
    except InputError as error:
        sys.exit(f"Error: {error}")

"""The command line. Each command imports its work late, so that help is instant."""

import gc
import sys

import typer

from fabnb._project.cli import data, project, service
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


def main() -> None:
    gc.set_threshold(100_000)  # At Python's usual pace, collecting slows imports and long lists.
    for stream in (sys.stdout, sys.stderr):  # Redirected on Windows, they lack most letters.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        # On Windows a quoted glob would otherwise arrive as many arguments.
        app(prog_name="fabnb", windows_expand_args=False)
    except InputError as error:
        sys.exit(f"Error: {error}")

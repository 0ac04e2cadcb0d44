"""The command line. Each command imports its work late, so that help is instant."""

import sys
from typing import Annotated

import typer

from fabnb import __version__
from fabnb._project.cli import data, project, service
from fabnb._project.process import prepare_process
from fabnb.errors import InputError

# Only training and building the book need these.
PIPELINE_LIBRARIES = {"dvc", "jinja2", "jupyter_book", "keras", "papermill", "pooch", "psutil"}
PIPELINE_LIBRARIES |= {"IPython", "matplotlib", "seaborn", "sklearn", "tensorflow", "tqdm"}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (project, data, service):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fabnb {__version__}")
        raise typer.Exit


VERSION = typer.Option("--version", callback=_print_version, help="Print the version and exit.")


@app.callback()
def fabnb(version: Annotated[bool, VERSION] = False) -> None:
    """Predict wafer quality from fab tool logs."""


def main() -> None:
    prepare_process()
    for stream in (sys.stdout, sys.stderr):  # Redirected on Windows, they lack most letters.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        # On Windows a quoted glob would otherwise arrive as many arguments.
        app(prog_name="fabnb", windows_expand_args=False)
    except InputError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in PIPELINE_LIBRARIES:
            raise
        sys.exit(
            f"Error: This needs {error.name}, which an installation that only scores does not "
            "have. Install the whole of fabnb for it."
        )

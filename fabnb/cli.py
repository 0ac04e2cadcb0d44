"""The command line. Each command imports its work late, so that help is instant."""

import sys

import typer

from fabnb.errors import InputError

app = typer.Typer(
    help="Predict wafer quality from fab tool logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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


def main() -> None:
    try:
        app(prog_name="fabnb")
    except InputError as error:
        sys.exit(f"Error: {error}")

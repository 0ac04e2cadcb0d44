"""Commands that make, build and review a project."""

from pathlib import Path
from typing import Annotated

import typer

from fabnb._project.commands.init import init_project
from fabnb._project.commands.lab import open_lab
from fabnb._project.commands.upgrade import upgrade_project
from fabnb._project.template import fitting_project
from fabnb.files import project_root

app = typer.Typer()


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a project: notebooks, book, parameters, Git and DVC."""
    typer.echo(init_project(folder))


@app.command()
def upgrade() -> None:
    """Bring the project's notebooks, pages and stages up to the installed package."""
    typer.echo(upgrade_project(project_root()).encode(errors="replace"))


@app.command()
def diff(revision: str = typer.Argument("HEAD", help="The Git revision to compare with.")) -> None:
    """Print changed parameters, verdicts and metrics as Markdown."""
    from fabnb._project.commands.diff import describe_changes

    typer.echo(describe_changes(project_root(), revision).encode(), nl=False)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context) -> None:
    """Open the project in JupyterLab, passing on any further options."""
    raise typer.Exit(open_lab(fitting_project(), context.args))


@app.command(hidden=True)
def configure() -> None:
    """Validate params.yaml and note what each stage depends on."""
    from fabnb._project.pipeline.configure import write_records

    write_records(fitting_project())


@app.command(hidden=True)
def stage(name: str, study: str) -> None:
    """Run one stage's notebook for one study."""
    from fabnb._project.pipeline.run import run_stage

    run_stage(name, study)


@app.command(hidden=True)
def book() -> None:
    """Build the book from the executed notebooks."""
    from fabnb._project.site.build import build_and_announce

    typer.echo(build_and_announce(fitting_project()))

"""Commands that make, build and review a project."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a project: notebooks, book, parameters, Git and DVC."""
    from fabnb._project.commands.init import init_project
    from fabnb._project.commands.upgrade import record_template

    typer.echo(init_project(folder))
    record_template(folder)


@app.command()
def upgrade() -> None:
    """Bring the project's notebooks, pages and stages up to the installed package."""
    from fabnb._project.commands.upgrade import upgrade_project
    from fabnb.config.params import project_root

    typer.echo(upgrade_project(project_root()).encode(errors="replace"))


@app.command()
def diff(revision: str = typer.Argument("HEAD", help="The Git revision to compare with.")) -> None:
    """Print changed parameters, verdicts and metrics as Markdown."""
    from fabnb._project.commands.diff import describe_changes
    from fabnb.config.params import project_root

    typer.echo(describe_changes(project_root(), revision).encode(), nl=False)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context) -> None:
    """Open the project in JupyterLab, passing on any further options."""
    from fabnb._project.commands.lab import open_lab
    from fabnb._project.commands.upgrade import fitting_project

    raise typer.Exit(open_lab(fitting_project(), context.args))


@app.command(hidden=True)
def configure() -> None:
    """Validate params.yaml and note what each stage depends on."""
    from fabnb._project.commands.upgrade import fitting_project
    from fabnb._project.pipeline.configure import write_settings

    write_settings(fitting_project())


@app.command(hidden=True)
def book() -> None:
    """Build the book from the executed notebooks."""
    from fabnb._project.commands.upgrade import fitting_project
    from fabnb._project.site.build import build_book
    from fabnb.config.params import read_params
    from fabnb.serving.versions import Versions

    print(f"The book is ready: {build_book(root := fitting_project()).as_uri()}")
    for note in filter(None, (Versions(root, study).waiting() for study in read_params(root).run)):
        print(note)

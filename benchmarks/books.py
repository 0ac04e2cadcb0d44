"""Times whole builds: the default book, and a book of the die casting table.

    python benchmarks/books.py [default] [die_casting] [--data DATA] [--release CLONE]

DATA holds `plants/die_casting.parquet`. `--keep` names a folder in which to leave the projects.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from commands import Figures, Project, print_table

DIE_CASTING = "--target y --fail 1 --id unit --time time --domain domain --delay-hours 1 --only"


def build(project: Project, book: str, data: Path) -> Figures:
    project.time("fabnb init .")
    if book == "die_casting":
        shutil.copyfile(data / "plants/die_casting.parquet", project.root / "castings.parquet")
        project.time(f"fabnb add castings castings.parquet {DIE_CASTING}")
    yield project.time("dvc repro", f"`dvc repro`, {book}")
    for study, stage, seconds in project.stages():
        yield f"... {stage}@{study}", seconds, float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("books", nargs="+", choices=["default", "die_casting"])
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--release", type=Path)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    columns = []
    with tempfile.TemporaryDirectory() as scratch:
        for package in filter(None, [Path(__file__).parents[1], options.release]):
            figures = []
            for book in options.books:
                root = (options.keep or Path(scratch)) / package.name / book
                root.mkdir(parents=True)
                figures += build(Project(root, package.resolve()), book, options.data)
            columns.append(figures)
    print_table(*columns)


if __name__ == "__main__":
    main()

"""What makes and runs a project: the command line, the stages and the book."""

from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# A wheel carries the files that a project starts from. In a clone they lie beside the package.
TEMPLATE = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parent
PARAMETER_REFERENCE = TEMPLATE / "docs" / "parameters.md"

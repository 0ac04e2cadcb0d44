"""Options that several commands share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def flag(help_text: str, metavar: str = "COL", *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar)


FORMAT_FLAGS = {  # Each sets the key of that name under `data.format`.
    "encoding": Annotated[str | None, flag("Text encoding, such as cp932.", "NAME")],
    "delimiter": Annotated[str | None, flag("Field separator.", "CHAR")],
    "decimal": Annotated[str | None, flag("Settles 1,234: '.' or ','.", "MARK")],
    "header_row": Annotated[int | None, flag("The table's line of column names.", "N")],
    "sheet": Annotated[str | None, flag("The table's Excel sheet, or a pattern: '*'.", "NAME")],
    "date_order": Annotated[str | None, flag("day_first, month_first or year_first.", "ORDER")],
    "time_unit": Annotated[str | None, flag("Such as milliseconds or spreadsheet_days.", "UNIT")],
    "time_format": Annotated[str | None, flag("Times' spelling, such as %y%m%d%H%M%S.", "FORMAT")],
}


def with_format_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Offer `FORMAT_FLAGS` on a command, which receives them in its last parameter, `**formats`.

    Typer makes a command's options from its signature, so that is what changes.
    """
    *parameters, _formats = inspect.signature(command).parameters.values()
    for name, annotation in FORMAT_FLAGS.items():
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command

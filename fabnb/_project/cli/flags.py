"""Options that several commands share."""

import inspect
from typing import Any

import typer


def flag(help_text: str, metavar: str = "COL", *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar)


FORMAT = {
    "encoding": ("Text encoding, such as cp932.", "NAME"),
    "delimiter": ("Field separator.", "CHAR"),
    "decimal": ("Settles 1,234: '.' or ','.", "MARK"),
    "header_row": ("The table's line of column names.", "N"),
    "sheet": ("The table's Excel sheet.", "NAME"),
    "date_order": ("day_first, month_first or year_first.", "ORDER"),
    "time_unit": ("Such as milliseconds or spreadsheet_days.", "UNIT"),
    "time_format": ("Spelling of times, such as %y%m%d%H%M%S.", "FORMAT"),
}


def with_format_flags(command: Any) -> Any:
    """Put the flags that say how files are read in place of the command's `**formats`."""
    *parameters, rest = inspect.signature(command).parameters.values()
    for name, (words, metavar) in FORMAT.items():
        option = typer.Option(None, help=words, metavar=metavar)
        kind = int | None if name == "header_row" else str | None
        parameters.append(
            inspect.Parameter(name, rest.KEYWORD_ONLY, default=option, annotation=kind)
        )
    command.__signature__ = inspect.Signature(parameters)
    return command

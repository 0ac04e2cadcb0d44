"""Options that several commands share."""

from typing import Annotated, Any

import typer


def flag(help_text: str, metavar: str = "COL", *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar)


# How files are read, for `add` and `score` alike.
Encoding = Annotated[str | None, flag("Text encoding, such as cp932.", "NAME")]
Delimiter = Annotated[str | None, flag("Field separator.", "CHAR")]
Decimal = Annotated[str | None, flag("Settles 1,234: '.' or ','.", "MARK")]
HeaderRow = Annotated[int | None, flag("The table's line of column names.", "N")]
Sheet = Annotated[str | None, flag("The table's Excel sheet.", "NAME")]
DateOrder = Annotated[str | None, flag("day_first, month_first or year_first.", "ORDER")]
TimeUnit = Annotated[str | None, flag("Such as milliseconds or spreadsheet_days.", "UNIT")]
TimeFormat = Annotated[str | None, flag("Spelling of times, such as %y%m%d%H%M%S.", "FORMAT")]

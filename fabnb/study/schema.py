"""How one kind of file is written: inferred once, shown in the audit, and saved with the model."""

from enum import StrEnum, auto
from typing import Self

from pydantic import BaseModel

from fabnb.config.options import Format

MOST_UNITS_SHOWN = 8


class FileKind(StrEnum):
    """A study has a schema for each of these."""

    TABLE = auto()
    TRACES = auto()


class Clock(StrEnum):
    """What a column of times counts from. Each is read as seconds."""

    DATES = auto()  # From 1970.
    SECONDS = auto()  # Plain numbers, from an origin of the tool's choosing.
    ELAPSED = auto()  # Such as 00:03:20, from the start of a run or a day.

    def describe(self) -> str:
        words = {Clock.DATES: "dates", Clock.SECONDS: "seconds", Clock.ELAPSED: "elapsed times"}
        return words[self]


class DateOrder(StrEnum):
    """How to read a date such as 03/04/05. The values are those of `format.date_order`."""

    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    YEAR_FIRST = auto()


class Schema(BaseModel, frozen=True):
    """The user's options for a kind of file, and what the files themselves showed."""

    options: Format = Format()
    # Whether the options were given for these very files, and so beat what their cells show.
    # Options that come from the table's files, or from training, only settle what is in doubt.
    options_win: bool = False

    numbers: dict[str, str] = {}  # The columns of numbers, each with its unit of measurement.
    texts: list[str] = []  # The columns of text that the options give no role.
    sites: dict[str, str] = {}  # The columns that are sites, each with the target it measures.
    encoding: str | None = None  # None for Unicode, which a file always shows by itself.
    decimal: str | None = None
    date_order: DateOrder | None = None
    clock: Clock | None = None
    none_is_a_category: bool = True  # Otherwise words such as `None` and `NA` are blank cells.
    cells_as_shown: bool = True  # Otherwise a workbook's 91.8% is 0.918, as the cell stores it.

    def filled_in(
        self,
        *,
        encoding: str | None = None,
        decimal: str | None = None,
        date_order: DateOrder | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """The schema with what one more file showed. What was already known stands."""
        return self.model_copy(
            update={
                "encoding": self.encoding or encoding,
                "decimal": self.decimal or decimal,
                "date_order": self.date_order or date_order,
                "clock": self.clock or clock,
            }
        )

    def describe(self) -> str:
        """For the audit, such as "cp1252, decimal commas, dates, day first, 'Flow' in sccm"."""
        phrases = [self.encoding] if self.encoding else []
        phrases.append("decimal commas" if self.decimal == "," else "decimal points")
        phrases.append(self.clock.describe() if self.clock else "no times")
        if self.date_order:
            phrases.append(self.date_order.replace("_", " "))
        units = [f"'{column}' in {unit}" for column, unit in self.numbers.items() if unit]
        return ", ".join(phrases + units[:MOST_UNITS_SHOWN])

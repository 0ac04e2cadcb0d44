"""How one kind of file is written: inferred once, shown, and saved with the model."""

from typing import Literal

from pydantic import BaseModel

from fabnb.config.options import Format


class Schema(BaseModel, frozen=True):
    given: Format = Format()  # The user's options. The other fields are what the files showed.
    firm: bool = False  # The options were given for these files, not inherited from others.
    numbers: dict[str, str] = {}  # The columns of numbers, each with the unit after them.
    texts: list[str] = []
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    clock: Literal["dates", "seconds", "elapsed times"] | None = None
    file_name: str | None = None  # The pattern by which file names give ids.

    def settle(self, option: str, misfits: dict[str, int]) -> str | None:
        """The choice for `decimal` or `date_order`, from how many cells each cannot read.

        Between one choice and another lies a band with none, so one cell never tips it.
        """
        given, usual = getattr(self.given, option), getattr(self, option)
        fitting = possible(misfits)
        if len(fitting) == 1 and not (given and self.firm):
            return fitting[0]
        return given or (usual if misfits.get(usual) == 0 else None)

    def __str__(self) -> str:
        units = [f"'{name}' in {unit}" for name, unit in self.numbers.items() if unit]
        found = [
            f"{self.encoding} text" if self.encoding else "",
            "decimal commas" if self.decimal == "," else "decimal points",
            f"{self.clock or 'no times'} {self.date_order or ''}".replace("_", " ").strip(),
            "ids from file names" if self.file_name else "",
        ]
        return ", ".join(filter(None, found + units[:8]))


def possible(misfits: dict[str, int]) -> list[str]:
    least = min(misfits.values())
    return [choice for choice, count in misfits.items() if count < max(2, 4 * least)]

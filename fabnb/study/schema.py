"""How one kind of file is written: inferred once, shown, and saved with the model."""

from pydantic import BaseModel

from fabnb.config.options import Format


class Schema(BaseModel, frozen=True):
    given: Format = Format()  # The user's options. The other fields are what the files showed.
    firm: bool = False  # The options were given for these files, not inherited from others.
    numbers: dict[str, str] = {}  # The columns of numbers, each with the unit after them.
    texts: list[str] = []
    sites: dict[str, str] = {}  # The columns that are sites, each with its target.
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    clock: str | None = None  # `dates`, `seconds` or `elapsed times`.

    def completed(self, **shown: str | None) -> Schema:
        return self.model_copy(update={k: getattr(self, k) or v for k, v in shown.items()})

    def __str__(self) -> str:
        found = [self.encoding, "decimal commas" if self.decimal == "," else "decimal points"]
        found += [self.clock or "no times", (self.date_order or "").replace("_", " ")]
        units = [f"'{name}' in {unit}" for name, unit in self.numbers.items() if unit]
        return ", ".join(filter(None, [*found, *units[:8]]))

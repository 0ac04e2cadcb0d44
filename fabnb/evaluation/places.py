"""Where in a study a finding lies: a sensor in a step, or one column."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from fabnb.study.layout import UNIT_STEP
from fabnb.study.study import Study


class Place(NamedTuple):
    """A sensor in one step. A traced sensor has a column there for each statistic.

    Attributes
    ----------
    sensor, step : str
        The user's names. A table's own columns are in the step ``"unit"``.
    label : str
        Both together, as the book writes them.

    Examples
    --------
    >>> fabnb.causes.Place("Pressure", "Purge").label
    'Pressure @ Purge'
    """

    sensor: str
    step: str

    @property
    def label(self) -> str:
        return self.sensor if self.step == UNIT_STEP else f"{self.sensor} @ {self.step}"


@dataclass(frozen=True)
class Column:
    """One column of `Study.table`."""

    position: int
    name: str
    sensor: str

    @classmethod
    def at(cls, study: Study, position: int) -> Self:
        described = study.columns.loc[position]
        return cls(int(position), described["name"], described["sensor"])

"""Inputs that are worked out from other units, rather than read from a unit's own row.

Each is a record that says what it is. Its `label` is for display, and is never read back.
"""

from dataclasses import dataclass
from enum import StrEnum, auto


class InputKind(StrEnum):
    """What one input of a model is."""

    SENSOR = auto()  # One of the unit's own readings.
    CATEGORY = auto()  # Whether a text column has one particular value.
    FEEDBACK = auto()  # What the results that had arrived by then say.
    IDLE_TIME = auto()  # log(1 + minutes) since an earlier unit ran in the same chamber.
    PLACE_IN_LOT = auto()  # How many of the earlier units were of the same lot.
    DEPARTURE = auto()  # The unit's reading, less the median of the earlier units' readings.
    EARLIER_LEVEL = auto()  # The median reading of some earlier units.


class Signal(StrEnum):
    """A summary of the results from a unit's own chamber that had arrived before it ran."""

    MOVING_AVERAGE = auto()
    LATEST = auto()  # The newest result, less the moving average.
    LONG_AVERAGE = auto()  # The mean of many results, less the moving average.
    HOURS_SINCE = auto()  # log(1 + hours) since the newest result arrived.
    LATEST_CHANGE = auto()  # The newest result, less the one before it.
    TOOL_WIDE_SURPRISE = auto()  # How far results in any chamber have lately been from expected.


SIGNAL_LABELS = {
    Signal.MOVING_AVERAGE: "moving average",
    Signal.LATEST: "latest",
    Signal.LONG_AVERAGE: "long average",
    Signal.HOURS_SINCE: "hours since",
    Signal.LATEST_CHANGE: "latest change",
    Signal.TOOL_WIDE_SURPRISE: "tool-wide surprise",
}
EARLIER_LABELS = {
    InputKind.IDLE_TIME: "log minutes since {furthest} back",
    InputKind.PLACE_IN_LOT: "place in the lot",
    InputKind.DEPARTURE: "{sensor} above their median",
    InputKind.EARLIER_LEVEL: "{sensor}, {nearest} to {furthest} back",
}


@dataclass(frozen=True)
class FeedbackSignal:
    """An input from a target's earlier results."""

    target: str
    signal: Signal

    @property
    def label(self) -> str:
        return f"{self.target}: {SIGNAL_LABELS[self.signal]}"


@dataclass(frozen=True)
class EarlierInput:
    """An input from the units that ran before in the same chamber."""

    kind: InputKind
    lag: tuple[int, int]  # The nearest and the furthest unit back that it rests on.
    sensor: str = ""  # The name in `Study.columns` of the readings that it is made from, if any.

    @property
    def label(self) -> str:
        nearest, furthest = self.lag
        words = EARLIER_LABELS[self.kind]
        return "Earlier units: " + words.format(
            sensor=self.sensor, nearest=nearest, furthest=furthest
        )


type Derived = FeedbackSignal | EarlierInput

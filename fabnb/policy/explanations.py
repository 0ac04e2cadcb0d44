"""What a decision comes with: why a unit got its prediction, and what might lower its risk."""

from dataclasses import dataclass
from enum import StrEnum


class ReasonKind(StrEnum):
    READING = "reading"
    MISSING_READING = "missing_reading"
    CATEGORY = "category"


@dataclass(frozen=True, slots=True)
class Reason:
    """One input that moved a unit's prediction. Only a `READING` has the numbers."""

    kind: ReasonKind
    name: str
    value: float = 0.0
    usual_low: float = 0.0
    usual_high: float = 0.0


@dataclass(frozen=True, slots=True)
class Change:
    """A new value for an adjustable setting."""

    setting: str
    value: float


@dataclass(frozen=True, slots=True)
class Advice:
    """The smallest change of settings that brings a unit's risk under `threshold`, or near it."""

    threshold: float
    changes: tuple[Change, ...] = ()
    risk_after: float | None = None  # None where no allowed change helps much.

    @property
    def reaches_threshold(self) -> bool:
        return self.risk_after is not None and self.risk_after < self.threshold

"""What `decide` is given beside the policy: the units to decide, and what came before them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fabnb.policy.decisions import Basis
from fabnb.policy.doubts import Doubt
from fabnb.policy.units import Results, Units
from fabnb.study.study import Study


@dataclass(frozen=True)
class Batch:
    """Units to decide, in any order. Each field has an entry for each of them."""

    # Their readings, and any results that they have already. Every unit has a time.
    study: Study
    # Whether that time is made up, because the unit came without one.
    untimed: np.ndarray
    # A doubt that arose while the unit was read.
    warnings: Sequence[Doubt | None]
    # Text that only this run of this unit has. It seeds the unit's random draws.
    tickets: Sequence[str]
    # The basis of the decision that the same model has already made on the unit, if any.
    previous_bases: Sequence[Basis | None]

    def __len__(self) -> int:
        return len(self.study)

    @cached_property
    def units(self) -> Units:
        return Units.of(self.study.units)


@dataclass(frozen=True)
class Entry:
    """What the sampling plan has counted for a unit that was decided before, by any model."""

    charge: float  # What it added to the debt.
    basis: Basis


@dataclass(frozen=True)
class Ledger:
    """What the sampling plan has done so far."""

    priorities: Sequence[float] = ()  # Of the newest trusted units, the oldest first.
    debt: float = 0.0  # Measurements made beyond the budget. Savings are negative.
    skips: Mapping[str, int] = field(default_factory=dict)  # Since each chamber's last audit.
    entries: Mapping[int, Entry] = field(default_factory=dict)  # By row of the batch.


@dataclass(frozen=True)
class History:
    """What has happened since the model was saved. `History()` says that nothing has."""

    # The newest results, which recalibrate the model and are fed back to it.
    results: Results | None = None
    # The readings of those same units, in the same order, for models that go on learning.
    measured: Study | None = None
    # The units that ran just before the batch, measured or not. They show a stuck sensor, and
    # some models take inputs from them.
    preceding_units: Study | None = None
    # For each stream of the batch, when its newest units ran. They show whether it has stopped.
    logged_times: Mapping[str, np.ndarray] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)

"""Units as they are handed in, to be scored or to have their results recorded."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.policy import Policy
from fabnb.study.study import Study


@dataclass(frozen=True)
class Submission:
    """A study with a model's layout, and what reading found out about each of its units."""

    study: Study
    named: np.ndarray  # Whether its id is the user's own, and not only a row number.
    warnings: np.ndarray  # A `Doubt` or None.

    def __len__(self) -> int:
        return len(self.study)

    @classmethod
    def of(cls, study: Study) -> Self:
        """From units of a prepared study. They lose what splitting and deriving had added."""
        units = study.units[["unit", "lot", "domain", "chamber", "time", "arrival"]]
        as_read = Study(
            units=units.assign(lot=study.real_lots),
            context=study.context,
            targets=study.targets,
            values=study.values,
            layout=study.layout,
            site_rows=study.site_rows,
        )
        return cls(as_read, named=np.ones(len(study), bool), warnings=np.full(len(study), None))

    @classmethod
    def screened(cls, study: Study, policy: Policy) -> Self:
        """From units that were just read, and still have the columns that no model may see."""
        warnings = np.fromiter(policy.intake.find_doubts(study), object)
        warnings[study.units["conflicting_rows"].to_numpy() > 1] = Doubt(DoubtKind.SHARED_ID)
        visible = policy.trust.respell(study.without(policy.intake.left_out))
        return cls(visible, study.units["named"].to_numpy(), warnings)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.study.take(rows), self.named[rows], self.warnings[rows])

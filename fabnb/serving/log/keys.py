"""How the log recognises a unit that it has met before."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from fabnb import spelling
from fabnb.policy.units import Units
from fabnb.study.study import Study

NOT_LOGGED = 0  # In place of the number of a run, a decision or a result. Those start at 1.


@dataclass(frozen=True)
class KeyedUnits(Units):
    """Units with what the log knows them by."""

    key: np.ndarray  # Shared by all runs of a unit.
    run: np.ndarray  # `NOT_LOGGED` until the run has been found in the log, or added to it.

    @classmethod
    def of_study(cls, study: Study, named: np.ndarray | bool) -> Self:
        """`named` says whether each unit's id is the user's own, and not only a row number."""
        return cls(
            **vars(Units.of(study.units)),
            key=unit_keys(study, named),
            run=np.full(len(study), NOT_LOGGED),
        )


def unit_keys(study: Study, named: np.ndarray | bool) -> np.ndarray:
    """Each id without what spreadsheets and typists lose, or else a hash of time and readings."""
    ids = study.units["unit"].tolist()
    keys = [spelling.without_leading_zeros(spelling.key(unit)) for unit in ids]
    times = study.units["time"].to_numpy()
    copies = Counter[str]()  # Rows that are exactly alike are still different units.
    for row in np.flatnonzero(~np.broadcast_to(named, len(study))):
        contents = np.nan_to_num(np.append(times[row], study.table[row]), nan=np.inf)
        digest = hashlib.sha1(contents.tobytes()).hexdigest()
        keys[row] = f"#{digest}-{copies[digest]}"
        copies[digest] += 1
    return np.array(keys, object)


def same_lot(one: str, other: str) -> bool:
    """Ids may repeat between lots. A lot that is not stated could be any."""
    return not one or not other or spelling.key(one) == spelling.key(other)

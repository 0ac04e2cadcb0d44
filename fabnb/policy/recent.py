"""The newest results, kept in a saved model so that service carries on where training ended."""

from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from fabnb.models.base import Model
from fabnb.policy.correction import FAIL_WINDOWS
from fabnb.study.history import known_at, streams
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Columns, Study

NEWEST, NEWEST_PER_STREAM = 2500, 100
TEXT, TIMES = ["unit", "lot", "domain", "chamber"], ["time", "arrival"]


class Recent(Stored):
    text: Array = np.empty((0, len(TEXT)), str)
    times: Array = np.empty((0, len(TIMES)))
    targets: Array = np.empty((0, 1))
    raw: Array = np.empty((0, 1))  # The champion's own answers; NaN for all but the newest.

    @classmethod
    def fit(cls, study: Study, champion: Model) -> Self:
        """Where arrival times are unknown, results count as known from their unit's time."""
        units = study.units
        if units["feedback"].any():
            units = units[units["feedback"]]
        else:
            units = units[study.targets.notna().any(axis=1)].fillna({"time": 0.0})
            units = units.assign(arrival=units["time"])
        units = units.iloc[np.argsort(known_at(units), kind="stable")]
        rows = units.tail(NEWEST).index.union(
            units.groupby(streams(units)).tail(NEWEST_PER_STREAM).index
        )
        newest = units.index[-max(FAIL_WINDOWS) :]  # As far as recalibration looks back.
        raw = pd.DataFrame(champion.predict(study.take(newest), study), newest).reindex(rows)
        return cls(
            text=units.loc[rows, TEXT].to_numpy().astype(str),
            times=units.loc[rows, TIMES].to_numpy(float),
            targets=study.targets.loc[rows].to_numpy(float),
            raw=raw.to_numpy(),
        )

    @cached_property
    def results(self) -> Columns:
        """`actual`, `raw` and `miss` (an error in the intervals' usual scale) are by target."""
        units = dict(zip(TEXT + TIMES, [*self.text.T.astype(object), *self.times.T], strict=True))
        return units | {"actual": self.targets, "raw": self.raw, "miss": self.raw * np.nan}
